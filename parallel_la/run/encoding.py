"""A stored run as a header and arrays, and back. docs/checkpoints.md describes the format."""

import dataclasses
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np

from fusers.memory.state import Snapshot
from parallel_la.rules.interface import Player
from parallel_la.run.stored import Fingerprint, OpenPlays, Outline, Provenance, Stored, TrialRows
from parallel_la.run.timing import Timing
from parallel_la.step import log
from parallel_la.values import decode_values, encode_values

HEADER = "parallel-la.json"
END = b"\0end of a parallel-la save\0"  # This is each save's comment, and so its last bytes.
GROWING = "trials", "trial_notes"  # These arrays may be stored in pieces.
_PLAIN = "problem", "offset", "team", "joint", "evaluations", "about", "version"


def encode(stored: Stored) -> tuple[dict[str, Any], dict[str, Any]]:
    """A run's header, which JSON can hold, and its arrays but for those that are `GROWING`."""
    outline, snapshot, opened = stored.outline, stored.snapshot, stored.open
    sets = {id(s): s for s in (*(s for _, s in outline.players), *outline.outputs) if s is not None}
    numbers = {key: number for number, key in enumerate(sets)}
    header = {
        "steps": snapshot.step,
        "converged": stored.converged,
        "failures": stored.failures,
        "timing": vars(Timing(*stored.timing)),
        **{name: getattr(outline, name) for name in _PLAIN},
        "row": outline.row_format,
        "players": [[offset, numbers.get(id(actions))] for offset, actions in outline.players],
        "outputs": [numbers.get(id(actions)) for actions in outline.outputs],
        "actions": list(map(encode_values, sets.values())),
    }
    arrays: dict[str, Any] = {"record": snapshot.record}
    arrays["past_steps"], arrays["past_records"] = snapshot.past
    if stored.trials:
        header["trials_from"] = stored.trials.first_step
    if opened:
        header["issued"], header["open_notes"] = opened.issued, _note_texts(opened.calls)
        arrays |= {
            "open": opened.calls.words,
            "origin_of": opened.origin_of,
            "origins": opened.origins,
        }
    if stored.provenance:
        probes, fingerprint = stored.provenance
        header["fingerprint"] = fingerprint and fingerprint._asdict()
        arrays["probes"], header["probe_notes"] = probes.words, _note_texts(probes)
    if stored.runs:
        header["runs"] = list(stored.runs)
        arrays |= {f"runs_{name}": array for name, array in stored.runs.items()}
    return header, arrays


def decode(header: dict[str, Any], load: Callable[[str], Any]) -> Stored:
    """The run that a header describes. `load` gives its arrays by name."""
    sets = list(map(decode_values, header["actions"]))
    outline = Outline(
        players=[Player(offset, None if i is None else sets[i]) for offset, i in header["players"]],
        outputs=[None if i is None else sets[i] for i in header["outputs"]],
        row_format=log.RowFormat(*header["row"]),
        **{name: header[name] for name in _PLAIN},
    )
    past = load("past_steps"), load("past_records")
    snapshot = Snapshot(header["steps"], load("record"), [past])
    trials = opened = provenance = None
    if "trials_from" in header:
        trials = TrialRows(header["trials_from"], load("trials"), load("trial_notes").tobytes())
        calls = outline.problem["members"] * outline.evaluations
        if len(trials.rows) != (snapshot.step - trials.first_step) * calls:
            raise ValueError("some of its trials are missing")
    if "issued" in header:
        open_calls = _noted(load("open"), header["open_notes"])
        opened = OpenPlays(header["issued"], open_calls, load("origin_of"), load("origins"))
    if "fingerprint" in header:
        fingerprint = header["fingerprint"] and Fingerprint(**header["fingerprint"])
        provenance = Provenance(_noted(load("probes"), header["probe_notes"]), fingerprint)
    return Stored(
        converged=header["converged"],
        failures=header["failures"],
        timing=dataclasses.astuple(Timing(**header["timing"])),
        outline=outline,
        snapshot=snapshot,
        trials=trials,
        open=opened,
        provenance=provenance,
        runs={name: load(f"runs_{name}") for name in header.get("runs", ())} or None,
    )


def trial_arrays(trials: TrialRows, row: int = 0, byte: int = 0) -> dict[str, Any]:
    """The `GROWING` arrays from a row on, whose notes start at a byte."""
    rows = trials.rows[row:]
    notes = trials.notes[byte : byte + int(rows[:, log.NOTE_BYTES].sum())]
    return {"trials": rows, "trial_notes": np.frombuffer(notes, np.uint8)}


def write_array(archive: zipfile.ZipFile, name: str, array: np.ndarray) -> zipfile.ZipInfo:
    with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
        np.save(entry, array, allow_pickle=False)
    return archive.infolist()[-1]


def read_array(archive: zipfile.ZipFile, name: str) -> Any:
    """An array, which is put together if it is in pieces."""
    pieces = sorted(x for x in archive.namelist() if x.startswith(f"{name}/"))
    if pieces:
        return np.concatenate([read_array(archive, x.removesuffix(".npy")) for x in pieces])
    with archive.open(f"{name}.npy") as entry:
        array = np.load(entry, allow_pickle=False)
        entry.read()  # The checksum is verified at the end of the entry.
        return array


def _note_texts(calls: log.Rows) -> dict[int, str]:
    return {stamp: note.decode() for stamp, note in calls.notes.items()}


def _noted(rows: Any, texts: dict[str, str]) -> log.Rows:
    return log.Rows(rows, {int(stamp): note.encode() for stamp, note in texts.items()})
