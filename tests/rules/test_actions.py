"""Actions reach the payoff as they were given, and a problem is known by its arguments."""

import numba
import numpy as np
import pytest

import parallel_la as la


def played(actions):
    seen = []
    rule = la.RewardInaction(actions, 1e-3)
    la.learn(rule, lambda a, rng: seen.append(a) or 0, members=99, workers=1, seed=1, max_steps=1)
    return seen


@pytest.mark.parametrize(
    "actions",
    [
        [1, 1.0, True, 0.5],
        [0.0, -0.0, False],
        [np.float32(0.1), 0.1, np.int8(3), np.bool_(True)],
        [2**53, 2**53 + 1, float("inf"), float("nan")],
        [np.timedelta64(5, "ns"), np.datetime64("2020-01-01T00:00:00.000000001"), np.str_("a")],
        [np.longdouble(1) / 3, np.complex64(1)],
        [object(), object(), None],
    ],
)
def test_every_action_is_the_very_object_that_was_given(actions):
    assert set(map(id, played(actions))) == set(map(id, actions))


def test_the_entries_of_an_array_keep_its_type():
    assert set(map(type, played(np.arange(3, dtype=np.uint8)))) == {np.uint8}


def test_a_payoff_that_changes_its_action_does_not_change_the_set():
    def payoff(action, rng):
        action["layers"].append(0)
        return len(action["layers"]) == 3

    rule = la.RewardInaction([{"layers": [1]}, {"layers": [1, 2]}], 0.1)
    assert la.learn(rule, payoff, seed=1).action == {"layers": [1, 2]}


def test_compiled_code_refuses_actions_that_it_could_not_tell_apart():
    with pytest.raises(TypeError, match="takes numbers as actions"):
        la.learn(la.RewardInaction([1, 1.0], 0.1), numba.njit(lambda action, rng: 1))


@pytest.mark.parametrize("value", [np.ma.masked, np.ma.masked_invalid([np.nan]).mean()])
def test_a_masked_payoff_is_a_failure(value):
    rule = la.RewardInaction(2, 0.1)
    with pytest.raises(la.PayoffError, match="masked"):
        la.learn(rule, lambda action, rng: value)
    assert la.learn(rule, lambda action, rng: value, max_steps=3, max_failures=3).failures == 3


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (la.Pursuit([1, 2], 0.1), la.Pursuit([1.0, 2.0], 0.1)),
        (la.Pursuit([np.zeros(2000)], 0.1), la.Pursuit([np.eye(1, 2000, 1000)[0]], 0.1)),
        (la.RewardInaction(2, 0.005), la.RewardInaction(2)),
        (la.RewardPenalty(2), la.RewardPenalty(2, 0.005)),
        (la.PLA(2, 0.1, initial=[0.3, 0.7]), la.PLA(2, 0.1, initial=[0.4, 0.6])),
    ],
)
def test_other_arguments_are_another_problem(one, other):
    earlier = la.learn(one, lambda action, rng: 1, max_steps=2)
    with pytest.raises(la.CheckpointError, match="differ in automaton"):
        la.learn(other, lambda action, rng: 1, resume=earlier)


def test_a_processor_that_rounds_differently_resumes_the_same_problem(monkeypatch):
    def run(**settings):
        return la.learn(la.PLA(2, 0.1, initial=[0.3, 0.7]), lambda action, rng: 1, **settings)

    earlier, log = run(max_steps=2), np.log
    monkeypatch.setattr(np, "log", lambda x: np.nextafter(log(x), 0))
    assert run(max_steps=4, resume=earlier).timing.steps == 2


@pytest.mark.parametrize("count", [1, 2, 5, 6, 9, 10, 33, 34])
@pytest.mark.parametrize(
    "value", [lambda i: 3 - 2 * i, lambda i: 0.1 * i + 0.7, lambda i: -float(i), lambda i: i * i]
)
def test_a_block_of_members_draws_what_each_would_alone(count, value):
    rule = la.RewardInaction([value(i) for i in range(count)], 1e-3)
    with la.Module(rule, members=150, seed=1) as block, la.Module(rule, members=150, seed=1) as one:
        assert repr(block.ask()) == repr([one.ask(count=1)[0].action for _ in range(150)])


def test_among_many_actions_the_update_is_the_papers_to_the_bit():
    with la.Module(la.RewardInaction(1000, 0.01), members=20, seed=1) as module:
        actions, payoffs = module.ask(), np.random.default_rng(1).random(20)
        found, q = module.tell(payoffs).probabilities, np.bincount(actions, payoffs, 1000)
    assert np.array_equal(found, 0.001 * (1 - 0.01 * q.cumsum()[-1]) + 0.01 * q)
