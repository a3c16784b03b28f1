"""A numba payoff is inlined in a loop. It must give what the same function gives in Python."""

import platform
import re

import numba
import numpy as np
import pytest

import parallel_la as la
from fusers.native import ziggurat
from parallel_la.rules.interface import Wiring
from parallel_la.step.compiled_payoffs import compiled_payoff
from parallel_la.step.evaluator import LOOP

pytestmark = pytest.mark.slow

REWARDS = np.linspace(0.9, 0.1, 40)
SETTINGS = {"workers": 1, "seed": 5, "threshold": None}


def arithmetic(action, rng):
    """LLVM can vectorise this one."""
    return REWARDS[action] * rng.random() * (rng.random() < 0.7) + rng.random() / 16


def halves_and_rejections(action, rng):
    first, second = rng.integers(0, 7), rng.standard_normal()
    return (first + rng.integers(0, 2**40) % 3 + rng.integers(0, 5) + (second > action)) / 13


def ziggurats(action, rng):
    """So many draws meet the wedges and the tails."""
    x = 0.0
    for _ in range(6):
        x += rng.normal(action, 2.0) - rng.exponential()
    return 1 / (1 + x * x + rng.gamma(2.5))


def hands_rng_to_python(action, rng):
    first = rng.random()
    with numba.objmode(second="float64"):
        second = rng.random()
    return first * second * rng.random()


@pytest.mark.parametrize(
    "payoff", [arithmetic, halves_and_rejections, ziggurats, hands_rng_to_python]
)
def test_the_steps_are_those_of_the_python_function(payoff):
    jitted = numba.njit(payoff)
    for members, actions, steps in (1, 5, 600), (3, 2, 30), (45, 4, 30), (45, 7, 9), (300, 40, 9):
        rule, settings = la.RewardInaction(actions, 0.002), {"members": members, "max_steps": steps}
        fast, plain = (la.learn(rule, f, **settings, **SETTINGS) for f in (jitted, payoff))
        assert np.array_equal(fast.state, plain.state)
        assert np.array_equal(fast.history.payoff, plain.history.payoff, equal_nan=True)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="LLVM's choice depends on the processor")
def test_a_payoff_that_divides_and_looks_up_is_vectorised():
    @numba.njit
    def queue(action, rng):
        wait = 0.0
        for _ in range(4):
            wait = max(wait + REWARDS[action] * rng.random() - rng.random(), 0.0)
        return 1 / (1 + wait)

    outputs = Wiring(la.RewardInaction(3, 0.1)).outputs
    loop = LOOP.result(compiled_payoff(queue, outputs, joint=False, context=False))
    assert re.search(r"fdiv <\d+ x double>", loop.library.get_llvm_str())


def test_the_rewrites_find_numbas_ziggurats():
    both = numba.njit(lambda rng: rng.normal() * rng.exponential())
    both(np.random.default_rng(1))
    before = both.inspect_llvm(both.signatures[0])
    after = ziggurat.quicken(before)
    found = [after.count(text) - before.count(text) for text in ("i32 98", "icmp ult", ".sign =")]
    assert found[0] >= 2 and min(found) >= 1


@pytest.mark.parametrize("members", [1, 4, 9])
def test_a_lone_worker_stops_where_the_python_function_does(members):
    def python(action, rng):
        return rng.random() < REWARDS[8 * action]

    rule, ready_made = la.RewardInaction(5, 0.01 / members), la.RewardProbabilities(REWARDS[::8])
    settings = {"members": members, "workers": 1, "seed": 1}
    fast, plain = (la.learn(rule, f, **settings) for f in (ready_made, python))
    assert fast.converged and fast.steps == plain.steps > 1000
    assert np.array_equal(fast.history.states, plain.history.states)


def test_a_team_of_one_may_sit_out():
    def payoff(actions, rng):
        return (la.SIT_OUT if rng.random() < 0.5 else REWARDS[actions[0]],)

    team = la.Team([la.PLA(3, 0.01)])
    for members in 1, 4:
        settings = {"members": members, "max_steps": 300, **SETTINGS}
        fast, plain = (la.learn(team, f, **settings) for f in (numba.njit(payoff), payoff))
        assert np.array_equal(fast.state, plain.state)


def rarely_fails(action, rng):
    u = rng.random()
    if u < 0.0005:
        raise ValueError("the queue is full")
    return 1.5 if u < 0.001 else 1 // int(u > 0.0015)


def test_a_late_failure_is_reported_as_from_python():
    jitted, kinds = numba.njit(rarely_fails), set()
    for members, seed in [(1, seed) for seed in range(12)] + [(200, seed) for seed in range(12)]:
        found = []
        for payoff in jitted, rarely_fails:
            with pytest.raises(la.PayoffError) as caught:
                settings = SETTINGS | {"seed": seed, "members": members}
                la.learn(la.RewardInaction(3, 1e-6), payoff, **settings)
            error = caught.value
            found.append((error.step, error.member, error.action, repr(error.__cause__)[:17]))
        assert found[0] == found[1]
        kinds |= {(members, found[0][-1])} if error.step else set()
    assert len(kinds) == 6


def test_a_late_crash_names_its_member():
    end = numba.types.ExternalFunction("_exit", numba.void(numba.int32))

    @numba.njit
    def crashes(action, rng):
        if rng.random() < 0.0005:
            end(1)
        return 0.5

    found, settings = [], SETTINGS | {"members": 50}
    for payoff, workers in (crashes, 2), (lambda action, rng: 2 * (rng.random() < 0.0005), 1):
        with pytest.raises(la.PayoffError) as caught:
            la.learn(la.RewardInaction(3, 1e-6), payoff, **settings | {"workers": workers})
        found.append((caught.value.step, caught.value.member))
    assert found[0] == found[1] and found[0][0] > 1 and found[0][1] % 25


@pytest.mark.parametrize("actions", [[0, 2**31 - 1], [1, 2**31], [-1, 1]])
def test_whole_actions_arrive_as_they_are(actions):
    def payoff(action, rng):
        return REWARDS[action % 7] / (1 + (action < 0))

    rule, settings = la.RewardInaction(actions, 0.002), {"members": 20, "max_steps": 5}
    fast, plain = (la.learn(rule, f, **settings, **SETTINGS) for f in (numba.njit(payoff), payoff))
    assert np.array_equal(fast.state, plain.state)
