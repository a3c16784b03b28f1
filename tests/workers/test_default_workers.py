"""By default a run uses as many workers as pay."""

import os
import time

import numba
import numpy as np
import pytest

import parallel_la as la
from fusers.backends.processes import elastic
from fusers.backends.processes.tuner import Tuner
from fusers.job import PHASES, WORKING
from parallel_la.run import placement
from tests import catalogue, support
from tests.faults.tools import AUTOMATON, PROBLEM, assert_same, reference, workers_of
from tests.support import graded


@pytest.fixture(autouse=True)
def four_cores(monkeypatch):
    monkeypatch.setattr(placement, "most_workers", lambda: 4)


def loss(tuner, work, hand_over, seconds=20):
    """How much longer a modelled run takes than on the best count. A step has so much work."""
    paces = {n: work / n + hand_over * (n - 1) for n in range(1, 33)}
    spent = steps = 0
    while spent < seconds:
        count, phases = (
            max(round(min(tuner.seconds, 0.25) / paces[tuner.count]), 1),
            np.zeros(PHASES),
        )
        phases[WORKING], took = count * work, count * paces[tuner.count]
        tuner.note(count, took, phases)
        spent, steps = spent + took, steps + count
    return spent / (steps * min(paces.values()))


@pytest.mark.parametrize("first", [1, 32])
@pytest.mark.parametrize("work", [1e-7, 1e-5, 6e-5, 1e-2])
def test_the_tuner_finds_the_best_count(work, first):
    assert loss(Tuner(32, first), work, 1e-6) < 1.1


def test_it_never_tries_fewer_workers_for_slow_calls_and_follows_a_change():
    tuner = Tuner(32, 32)
    assert loss(tuner, 3600, 1e-6, 10**5) == pytest.approx(1)
    assert loss(tuner, 1e-7, 1e-6) < 1.15 and loss(tuner, 1e-2, 1e-6) < 1.15


class Restless:
    """Stands for a tuner, and changes the count at every request."""

    def __init__(self, *arguments):
        self.count, self.seconds = 1, 1e-9

    def note(self, *arguments):
        self.count = {1: 3, 3: 4, 4: 2, 2: 1}[self.count]

    def choose(self, count):
        self.count = count


@pytest.mark.parametrize("payoff", [graded, catalogue.graded], ids=["Python", "compiled"])
@pytest.mark.parametrize("tree", [{}, {"fan_in": 1, "read": "exclusive"}], ids=["CREW", "EREW"])
def test_a_changing_count_gives_the_same_bits(monkeypatch, payoff, tree):
    monkeypatch.setattr(elastic, "Tuner", Restless)
    settings = {"max_steps": 40, "threshold": None, "trials": True, **PROBLEM, **tree}
    result, expected = la.learn(AUTOMATON, payoff, **settings), reference(40, payoff, trials=True)
    assert_same(result, expected)
    assert result.trials["value"].tolist() == expected.trials["value"].tolist()


def test_a_short_compiled_run_starts_no_worker_and_a_slow_one_starts_all(monkeypatch):
    monkeypatch.setattr(elastic, "_SLOW_STEP", 0.2)
    sleep = numba.types.ExternalFunction("usleep", numba.int32(numba.int32))
    slow = numba.njit(lambda action, rng: sleep(300_000) + rng.random())
    for payoff, workers in (la.RewardProbabilities(support.REWARD), 0), (slow, 4):
        with la.Module(AUTOMATON, payoff, **PROBLEM) as module:
            result = module.run(1)
            assert len(workers_of(module)) == workers
    assert_same(result, reference(1, lambda action, rng: rng.random()))


def test_a_cheap_python_payoff_that_crashes_does_not_take_the_caller(tmp_path):
    def payoff(action, rng):
        if time.monotonic() > late and not (tmp_path / "crashed").exists():
            (tmp_path / "crashed").touch()
            os._exit(1)
        return graded(action, rng)

    def stop(result):
        if (tmp_path / "crashed").exists():
            raise StopIteration

    late, settings = time.monotonic() + 0.3, {"callback": stop, "callback_every": 1000}
    result = la.learn(AUTOMATON, payoff, threshold=None, **settings, **PROBLEM)
    assert_same(result, reference(result.steps))


def test_a_given_count_is_obeyed():
    settings = {"workers": 2, "max_steps": 20_000, "threshold": None, "trials": True, "members": 2}
    result = la.learn(AUTOMATON, lambda action, rng: os.getpid() / 2**32, **settings)
    assert len(set(result.trials["value"][-2:])) == 2


class One(Restless):
    def note(self, *arguments):
        self.seconds = 1.0


@pytest.mark.parametrize("pause", [0, 0.002], ids=["quick", "slow"])
def test_a_callback_sees_each_step_of_a_lone_worker_once_and_stops_it_there(monkeypatch, pause):
    monkeypatch.setattr(elastic, "Tuner", One)
    seen = []

    def callback(result):
        seen.append((result.steps, result.probabilities.tolist()))
        time.sleep(pause * (result.steps % 7 == 0))
        if result.steps == 150:
            raise StopIteration

    result = la.learn(AUTOMATON, graded, threshold=None, callback=callback, **PROBLEM)
    assert_same(result, reference(150))
    theirs, seen = seen, []
    la.learn(AUTOMATON, graded, threshold=None, callback=callback, workers=1, **PROBLEM)
    assert theirs == seen


def test_a_lone_worker_stops_at_convergence_between_callbacks(monkeypatch):
    monkeypatch.setattr(elastic, "Tuner", One)
    rule, settings = la.RewardInaction(5, 0.01), {"members": 4, "seed": 1}
    result = la.learn(rule, graded, callback=lambda result: None, callback_every=7, **settings)
    assert result.steps % 7 and result.converged
    assert_same(result, la.learn(rule, graded, workers=1, **settings))


@pytest.mark.parametrize(("alone", "started"), [(1e3, False), (1e-9, True)])
def test_replicate_starts_workers_only_for_work_that_is_worth_it(monkeypatch, alone, started):
    monkeypatch.setattr("parallel_la.replication.schedule._ALONE_SECONDS", alone)
    starts, prepare = [], elastic.Pool.prepare
    monkeypatch.setattr(elastic.Pool, "prepare", lambda pool: starts.append(prepare(pool)))
    rule, payoff = la.RewardInaction(5, 0.05), la.RewardProbabilities(support.REWARD)
    runs, alone = (la.replicate(rule, payoff, runs=20, seed=1, workers=n) for n in (None, 1))
    assert bool(starts) == started and runs.steps.tolist() == alone.steps.tolist()


@pytest.mark.parametrize("crashes", [False, True])
def test_replicate_shows_a_lone_workers_runs_as_it_does_its_own(monkeypatch, tmp_path, crashes):
    monkeypatch.setattr(elastic, "Tuner", One)
    monkeypatch.setattr("parallel_la.replication.schedule._ALONE_SECONDS", 1e3)
    monkeypatch.setattr("fusers.memory.onward._PATIENCE", 0.5)
    caller, seen, requests, send = os.getpid(), [], [], elastic.Pool.send
    monkeypatch.setattr(elastic.Pool, "send", lambda *given: requests.append(send(*given)))

    def payoff(action, rng):
        if (tmp_path / "crash").exists() and os.getpid() != caller:
            (tmp_path / "crash").unlink()
            os._exit(1)
        return graded(action, rng)

    def callback(result):
        seen.append((result.seed, result.steps, result.probabilities.tolist()))
        if crashes and len(seen) == 70:
            (tmp_path / "crash").touch()
        if result.steps == 50 + result.seed % 7:
            raise StopIteration

    settings = {"runs": 5, "seed": 1, "threshold": None, "callback": callback}
    runs, theirs = la.replicate(AUTOMATON, payoff, **settings), sorted(seen)
    assert len(requests) < (130 if crashes else 30) and not (tmp_path / "crash").exists()
    seen.clear()
    own = la.replicate(AUTOMATON, payoff, workers=1, **settings)
    assert theirs == sorted(seen) and np.array_equal(runs.states, own.states)
    assert np.array_equal(runs.history.states, own.history.states)
