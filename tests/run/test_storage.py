"""A file is whole after any save, and after any that was broken off."""

import zipfile

import numpy as np
import pytest

import parallel_la as la
from tests.faults.tools import assert_same, reference


@pytest.fixture
def appended(tmp_path):
    """The bytes of a checkpoint after each of some saves, of which the last ones were appended."""
    path, seen = tmp_path / "run.zip", []
    rule = la.RewardInaction(5, 1e-4)
    with la.Module(rule, members=500, seed=1, trials=True, checkpoint=path) as module:
        for _ in range(6):
            module.tell(np.array(module.ask()) / 4)
            seen.append(path.read_bytes())
    with zipfile.ZipFile(path) as archive:  # Closing has put the trials in one piece.
        assert len(np.load(archive.open("trials.npy"))) == 3000
    return seen


def test_a_save_appends_only_the_new_trials(appended):
    assert appended[-1].startswith(appended[-2])
    assert len(appended[-1]) - len(appended[-2]) < len(appended[-1]) / 4


def test_a_save_that_was_cut_short_leaves_the_one_before(appended, tmp_path):
    path, (before, after) = tmp_path / "cut.zip", appended[-2:]
    for size in [*range(len(before), len(after), 997), len(after) - 1, len(after)]:
        path.write_bytes(after[:size])
        loaded = la.Result.load(path)
        assert loaded.steps == 5 + (size == len(after))
        assert np.array_equal(loaded.trials["value"], loaded.trials["action"] / 4)
        assert len(loaded.trials["value"]) == 500 * loaded.steps


def test_a_save_with_a_page_that_never_reached_the_disk_leaves_the_one_before(appended, tmp_path):
    path, (before, after) = tmp_path / "torn.zip", appended[-2:]
    for start in range(len(before), len(after) - 4096, 4096):
        path.write_bytes(after[:start] + bytes(4096) + after[start + 4096 :])
        loaded = la.Result.load(path)
        assert (loaded.steps, len(loaded.trials["value"])) == (5, 2500)


def test_numpy_reads_all_the_trials_of_a_file_that_is_still_being_written(tmp_path):
    path, rule = tmp_path / "run.zip", la.RewardInaction(5, 1e-4)
    with la.Module(rule, members=2000, seed=1, trials=True, checkpoint=path) as module:
        for step in range(1, 41):
            module.tell(np.array(module.ask()) / 4)
            with np.load(path) as file:
                pieces = sorted(name for name in file if name.startswith("trials/"))
                stamps = np.concatenate([file[name][:, 0] for name in pieces])
                assert np.array_equal(stamps, 1 + np.arange(2000 * step))
                assert len(pieces) <= 12 and "trials" not in file


def test_damage_among_the_earlier_trials_is_an_error(appended, tmp_path):
    damaged = bytearray(appended[-1])
    damaged[damaged.index(b"trials/") + 1000] ^= 1
    (tmp_path / "damaged.zip").write_bytes(damaged)
    with pytest.raises(la.CheckpointError, match="damaged"):
        la.Result.load(tmp_path / "damaged.zip")


def test_a_result_and_a_checkpoint_may_be_given_together(tmp_path):
    path, first = tmp_path / "run.zip", reference(5)
    assert_same(reference(9, resume=first, checkpoint=path), reference(9))
    assert reference(12, resume=first, checkpoint=path).timing.steps == 3  # The file is ahead.


def test_a_ticket_appends_little_to_a_large_checkpoint_and_the_file_stays_small(tmp_path):
    path, sizes = tmp_path / "run.zip", []
    with la.Module(la.RewardInaction(50_000, 1e-4), members=3, seed=1, checkpoint=path) as module:
        for _ in range(40):
            (ticket,) = module.ask(count=1)
            before, result = path.stat().st_size, module.tell({ticket: 1.0})
            loaded = la.Result.load(path)
            assert np.array_equal(loaded.history.states, result.history.states)
            sizes.append((before, path.stat().st_size))
    compact = path.stat().st_size
    assert sum(0 < after - before < 5000 for before, after in sizes) > len(sizes) / 2
    assert compact < max(map(max, sizes)) < 3 * compact


def test_closing_does_not_bring_back_a_checkpoint_that_was_deleted(tmp_path):
    with la.Module(la.RewardInaction(5, 0.01), checkpoint=tmp_path / "run.zip") as module:
        module.tell([1.0 for _ in module.ask()])
        (tmp_path / "run.zip").unlink()
    assert not (tmp_path / "run.zip").exists()
