"""The caller's side: it hands runs to free workers, and deals with what comes back."""

import copy
import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from fusers.backends import timeouts
from fusers.backends.base import Backend
from fusers.backends.exchange import Exchange
from fusers.job import NO_CALL, Fault, Report, Request
from fusers.native import IntRows
from parallel_la.errors import RunError, warn
from parallel_la.replication import lanes
from parallel_la.replication.callbacks import RunCallback
from parallel_la.replication.freshness import Finding, Freshness, Stretch
from parallel_la.replication.job import Assignment, Outcome, RunsJob, answer
from parallel_la.replication.kernels import LANES
from parallel_la.replication.table import RunTable
from parallel_la.run.arguments import Stops
from parallel_la.run.checkpoint.probes import Probes
from parallel_la.run.delayed import Fuser
from parallel_la.run.failures import FailurePolicy
from parallel_la.step import engine, log
from parallel_la.step.binding import Settings

_SECONDS = 0.25  # A worker reports this often.
_MOST_NUMBERS = 2**18  # A request holds records of at most so many numbers, or a single one.
# The root of a few ranks makes runs too. The others wait for it meanwhile, so it works in short
# turns, and their requests are longer by this factor.
_FEW_RANKS, _ROOT_SECONDS, _TURNS = 16, 0.01, 25
# Lanes may have to be compiled. They are for so many runs or more, with so many seconds to go, and
# with plays so quick that most of the time is not in the payoff.
_FEWEST_LANES, _LANES_SECONDS, _QUICK_PLAY = 6, 0.1, 2e-6
_START = 1e-4  # A run that is not in a lane takes up to so long to start.
# One worker, or the caller itself, works alone until all would have gained so many seconds.
_ALONE_SECONDS = 0.05
# With several, each callback costs the first of these seconds, and a share of a request's.
_SHOWING, _REQUEST = 5e-5, 3e-4


@dataclass
class _Trouble:
    """What is known of a run that has had a fault, or was broken off in a step."""

    policy: FailurePolicy
    ended: log.Rows | None = None  # the calls that have ended in its next step
    ahead: list[Fault] = field(default_factory=list)  # faults in a step that it has yet to reach


class Schedule:
    """Fills a table of runs.

    Run 0 sends its calls back for as long as the `probes` want them.
    """

    def __init__(
        self,
        backend: Backend,
        job: RunsJob,
        table: RunTable,
        policy: FailurePolicy,
        stops: Stops,
        callback: RunCallback | None,
        probes: Probes | None,
    ) -> None:
        self._backend, self._problem, self._table = backend, job.problem, table
        self._policy, self._stops, self._callback = policy, stops, callback
        self._probes = probes
        self._troubles: dict[int, _Trouble] = {}
        self._failed = False  # The first call that fails is reported, and later ones only counted.
        self._most = 1 if job.problem.timed else max(_MOST_NUMBERS // len(job.start), 1)
        self._sizes: dict[int, int] = {}  # how many runs each worker gets next
        self._suspects: set[int] = set()  # the runs of a request whose worker crashed
        plain = not (callback or job.problem.timed or policy.max_failures or job.payoff_for)
        self._lanes_suit, self._in_lanes = plain and lanes.suits(job.problem), False
        # A run that has a payoff of its own stays with the worker that holds it.
        self._pinned, self._held = bool(job.payoff_for), dict[int, list[int]]()
        shared = job.may_carry_state and len(table.seeds) > 1
        self._freshness = Freshness(job.problem.calls, self._pinned) if shared else None
        self._to_share = 0.0
        self.finished = int(self._stopped(slice(None)).sum())

    def run(self, between: Callable[[], None]) -> bool:
        """In a dispatch: go on until all runs have stopped, and say so, or a signal arrives."""
        backend, self._turn = self._backend, _ROOT_SECONDS
        helping = 0 not in backend.callers and backend.workers <= _FEW_RANKS
        self._waiting = waiting = deque(np.flatnonzero(~self._stopped(slice(None))).tolist())
        self._exchange = exchange = Exchange(backend, self._next, self._receive)
        self._held.clear()
        while self._has_work() and not backend.signal:
            exchange.send()
            if helped := helping and bool(waiting or self._held.get(0)):
                self._help()
            exchange.turn(0.0 if helped else timeouts.TICK)
            between()
        for worker, runs, report in exchange.abandon():  # After a signal, keep what they have done.
            self._receive(worker, runs, report)
        return not self._has_work()

    def _has_work(self) -> bool:
        unchecked = self._freshness and self._freshness.pending
        return bool(self._waiting or self._exchange.busy or self._held or unchecked)

    def _next(self, worker: int) -> tuple[list[int], Request] | None:
        over = not (self._waiting or self._held or self._exchange.busy)
        if self._freshness and (stretch := self._freshness.due(over)):
            failing = self._policy.max_failures > 0
            settings = Settings(math.inf, failing, 2**62 if failing else 0, self._policy.payoff)
            return [], Request(0, 0, settings, True, stretch)
        if not (self._waiting or worker in self._held):
            return None
        runs = self._take(worker)
        if self._backend.goes_onward and self._backend.workers > 1:
            return runs, self._request(runs, _ALONE_SECONDS)
        return runs, self._request(runs, max(_SECONDS, _TURNS * self._turn))

    def _help(self) -> None:
        """Have the root take a short turn at some runs."""
        runs, began = self._take(0), time.perf_counter()
        report = self._backend.serve(self._request(runs, _ROOT_SECONDS))
        self._turn = time.perf_counter() - began
        self._receive(0, runs, report)

    @property
    def _sampling(self) -> bool:
        return bool(self._probes and self._probes.wanted)

    def _take(self, worker: int) -> list[int]:
        """The next runs for a worker. Towards the end it gets few, so that all finish together."""
        if worker in self._held:
            return self._held.pop(worker)
        waiting, workers = self._waiting, self._backend.workers
        share = math.ceil(len(waiting) / (2 * workers - 1))
        alone = waiting[0] in self._suspects or (waiting[0] == 0 and self._sampling)
        size = 1 if alone else max(self._sizes.get(worker, 1), LANES if self._in_lanes else 1)
        return [waiting.popleft() for _ in range(min(size, share, self._most))]

    def _request(self, runs: list[int], seconds: float) -> Request:
        table, stops, policy, problem = self._table, self._stops, self._policy, self._problem
        sampled, steps = runs[0] == 0 and self._sampling, table.steps[runs]
        until = np.minimum((steps // stops.every + 1) * stops.every, stops.max_steps)
        if logged := sampled or policy.max_failures > 0:
            until = np.minimum(until, steps + problem.log_plays // problem.members)
        room = min(policy.max_failures, 2**62) - table.failures[runs]
        ended: dict[int, log.Rows] = {}
        clean = table.failures[runs] == 0
        for i, run in enumerate(runs) if self._troubles else ():
            if trouble := self._troubles.get(run):
                until[i] = min([until[i], *(fault.step for fault in trouble.ahead)])
                clean[i] &= not trouble.policy.open
                if len((calls := self._ended(run)).words):
                    ended[i] = calls
                    room[i] -= np.count_nonzero(calls.words[:, log.STATUS] != log.OK)
        alike = not ended and bool(until.min() == stops.max_steps)
        backend, onward = self._backend, None
        if self._callback and backend.goes_onward and not (logged or self._troubles):
            onward = self._callback.onward(runs, seconds)
        here = backend.in_process
        task = Assignment(
            seeds=table.seeds[runs].tolist(),
            steps=steps.tolist(),
            records=table.records[runs],
            until=until.tolist(),
            allowances=room.clip(0).tolist() if self._failed else [0] * len(runs),
            ended=ended,
            clean=clean.tolist(),
            sampled=sampled,
            together=self._in_lanes and len(runs) >= _FEWEST_LANES and alike,
            seconds=seconds,
            onward=onward if here else None,
            asks=bool(onward) and not here,
        )
        settings = Settings(stops.threshold, logged, 0, policy.payoff)
        if here or not onward:
            return Request(0, 0, settings, True, task)
        return Request(0, 0, settings, True, task, lambda: answer(backend.shared.log, onward))

    def _receive(self, worker: int, runs: list[int], report: Report) -> None:
        if self._freshness and not runs:  # A check that had a fault shows nothing.
            finding = report.served[0] if report.served else Finding()
            self._freshness.hear(None if self._backend.signal else finding)
            return
        if self._freshness and report.served and worker in self._backend.callers:
            self._note_first(self._freshness, runs[0], report.served[0])
            self._exchange.prefer(worker)  # Only a payoff that has been used can show its state.
        # A signal may be the cause of a fault, so a call that failed is then made again.
        faults = [] if self._backend.signal else report.faults
        begun = runs[: len(report.served[0].steps)] if report.served else []
        stopped = self._keep(begun, report.served[0]) if begun else set()
        if faults and not begun and len(runs) > 1 and faults[0].kind == "crash":
            # Nothing says which run it was in, so each is tried again alone.
            warn(f"{faults[0].where} {faults[0].text}; making its runs again")
            self._suspects.update(runs)
        elif faults:
            self._settle((begun or runs[:1])[-1], faults)
        self._sizes[worker] = 2 * len(runs) if begun == runs else max(len(begun), 1)
        going = [run for run in runs if run not in stopped]
        if self._pinned and begun and (held := [run for run in going if self._table.steps[run]]):
            self._held[worker], going = held, [run for run in going if not self._table.steps[run]]
        for holder in self._held:
            self._exchange.prefer(holder)
        self._waiting.extendleft(reversed(going))

    def _note_first(self, freshness: Freshness, run: int, outcome: Outcome) -> None:
        table = self._table
        if outcome.steps and outcome.steps[0] > table.steps[run]:
            before = table.seeds.item(run), table.steps.item(run), table.records[run].copy()
            made = Stretch(*before, outcome.steps[0], outcome.records[0].copy())
            freshness.note(made, outcome.seconds / len(outcome.steps))

    def _choose_ways(self, runs: list[int], outcome: Outcome) -> None:
        """From how some runs went, decide whether the rest go to workers, and side by side."""
        steps = sum(outcome.steps) - int(self._table.steps[runs].sum())
        callbacks, size = steps / self._stops.every, 1 + len(self._waiting) / self._backend.workers
        cost = callbacks * (_SHOWING + _REQUEST / size)
        self._to_share += outcome.stepping - cost if self._callback else outcome.seconds
        if not -_ALONE_SECONDS / 10 < self._to_share < _ALONE_SECONDS:
            self._backend.enlist(self._to_share > 0)
            self._to_share = 0.0
        if outcome.declined:
            self._lanes_suit = self._in_lanes = False  # They would give up again.
        elif self._lanes_suit and not self._in_lanes and len(self._waiting) >= _FEWEST_LANES:
            plays = steps * self._problem.members
            left = outcome.seconds / len(runs) * len(self._waiting)
            if left > _LANES_SECONDS and outcome.seconds < plays * _QUICK_PLAY + len(runs) * _START:
                lanes.compile_lanes(self._problem)  # The workers then find it in the cache.
                self._in_lanes = True

    def _keep(self, runs: list[int], outcome: Outcome) -> set[int]:
        """Take in how far some runs have come, and return those that have stopped."""
        self._choose_ways(runs, outcome)
        table, moved = self._table, np.array(runs)[self._table.steps[runs] < outcome.steps]
        table.steps[runs], table.records[runs] = outcome.steps, outcome.records
        table.failures[runs] += outcome.failures
        table.curves.merge(outcome.curves)
        if ended := outcome.ended:
            if self._probes and runs == [0]:
                self._probes.add(ended.words)
            if self._backend.signal:
                ended = ended.take(ended.words[:, log.STATUS] == log.OK)
            self._trouble(runs[-1]).ended = ended
        for run in self._troubles.keys() & runs:
            trouble = self._troubles[run]
            if faults := trouble.ahead:
                trouble.ahead = []
                self._settle(run, [] if self._stopped(run) else faults)
        if self._callback:
            due = (table.steps[moved] % self._stops.every == 0) | self._stopped(moved)
            for run in moved[due].tolist():
                table.called_off[run] = self._callback.calls_off(run, table.steps.item(run))
        stopped = set(np.array(runs)[self._stopped(runs)].tolist())
        for run in stopped & self._troubles.keys():
            del self._troubles[run]
        self.finished += len(stopped)
        return stopped

    def _stopped(self, runs: int | slice | list[int] | np.ndarray) -> np.ndarray:
        table, stops = self._table, self._stops
        converged = table.records[runs, engine.SETTLED] >= stops.threshold
        return converged | (table.steps[runs] >= stops.max_steps) | table.called_off[runs]

    def _trouble(self, run: int) -> _Trouble:
        if run not in self._troubles:
            policy = self._policy.for_run(f"in run {run} (seed={self._table.seeds[run]}), ")
            self._troubles[run] = _Trouble(policy)
        return self._troubles[run]

    def _settle(self, run: int, faults: list[Fault]) -> None:
        """Have a run's call made again, count it as failed, or raise, as `learn` would."""
        table, trouble, problem = self._table, self._trouble(run), self._problem
        step, policy = int(table.steps[run]), trouble.policy
        if any(fault.step > step and fault.call != NO_CALL for fault in faults):
            trouble.ahead = faults  # The steps before it were lost with the worker.
            return
        ended = self._ended(run)
        policy.failures, policy.open, policy.quiet = int(table.failures[run]), set(), self._failed
        try:
            failed = list(policy.settle(faults, ended.words, lambda stamp: self._row(run, stamp)))
        except RunError as error:
            error.run, error.seed = run, int(table.seeds[run])
            raise
        width = problem.log_words
        trouble.ended = log.merge([log.Rows(x.words[:, :width], x.notes) for x in (ended, *failed)])
        self._failed |= bool(policy.open)

    def _ended(self, run: int) -> log.Rows:
        """The calls that have ended in the next step of a run that has had trouble."""
        problem, step = self._problem, self._table.steps[run]
        if ended := self._troubles[run].ended:
            return ended.take((ended.words[:, log.STAMP] - 1) // problem.calls == step)
        return log.Rows(np.zeros((0, problem.row_format.words), np.int64), {})

    def _row(self, run: int, stamp: int) -> IntRows:
        """The arguments of a call in a run's next step."""
        table, problem = self._table, copy.copy(self._problem)
        problem.reseed(int(table.seeds[run]))
        fuser = Fuser(problem, self._policy.payoff)
        record = table.records[run].copy() if table.steps[run] else fuser.binding.first_record()
        play, evaluation = divmod(stamp - 1, self._problem.evaluations)
        rows = fuser.preview(record, play, problem.rest_of_batch(play))
        return rows[evaluation :: problem.evaluations]
