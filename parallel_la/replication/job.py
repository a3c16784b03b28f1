"""A worker's side: it takes runs on, one after another, in the fusers' loop on private memory."""

import copy
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fusers.backends.base import footprint
from fusers.job import CALL, HALT, STEP, UPDATING, WORKING, Buffers, Request, Shape
from fusers.memory import onward
from fusers.memory.state import Layout, Placement, SharedState
from fusers.native import FloatRows, Floats, IntRows, Ints, is_jitted
from fusers.runner import Runner
from fusers.sums import CELL
from parallel_la import streams
from parallel_la.replication.curves import CurveRows, CurveSums, curve_rows
from parallel_la.replication.freshness import Stretch, examine
from parallel_la.replication.kernels import LANES
from parallel_la.replication.lanes import Lanes
from parallel_la.step import log
from parallel_la.step.binding import Binding, CallSample, Settings, StepJob, private_buffers
from parallel_la.step.engine import SETTLED
from parallel_la.step.payoffs import Environment

_ENDLESS = 1e9  # seconds
_WHICH, _STEP, _RECORD = range(3)  # A worker's question to the caller has these words.


class Assignment(NamedTuple):
    """Some runs, with an entry or a row for each."""

    seeds: list[int]
    steps: list[int]  # A run at step 0 has no record yet.
    records: FloatRows
    until: list[int]
    allowances: list[int]  # how many calls may fail without a report
    ended: dict[int, log.Rows]  # the calls that have ended in the next step, for runs that have any
    clean: list[bool]  # whether no call has failed, so that the run's steps can be made again
    sampled: bool  # whether to send back the calls of whole steps too
    together: bool  # whether to take them on in lanes; they then have one `until`
    seconds: float  # After so long, the worker reports at the end of a step.
    onward: Callable[[int, int, Floats], int] | None  # It is as `RunCallback.onward` gives it.
    asks: bool  # whether the caller has kept that function, and reads its arguments in the log


class Outcome(NamedTuple):
    """The runs that a worker began. Only the last can be at fault."""

    steps: list[int]
    records: FloatRows
    failures: list[int]  # in the whole steps that each has gained
    ended: log.Rows | None  # the last run's calls in its next step, or all if it is sampled
    curves: CurveRows
    seconds: float
    stepping: float  # the part of those that went to steps, without callbacks and starts of runs
    declined: bool  # whether the lanes were asked for, and gave up


class RunsJob(NamedTuple):
    """A problem, as a job whose workers share no state and only serve requests."""

    problem: StepJob
    start: Floats  # the record from which the curves are measured
    payoff_for: Callable[[int], Any] | None  # It makes a run's own payoff, from the run's seed.

    @property
    def may_carry_state(self) -> bool:
        """Whether all the runs call one Python function, which could remember its calls."""
        payoff, context = self.problem.payoff, self.problem.context
        shared = [context] if self.payoff_for else [context, payoff]
        return any(callable(function) and not is_jitted(function) for function in shared)

    @property
    def shape(self) -> Shape:
        question = _RECORD + len(self.start)
        return Shape(items=1, block=1, record=1, width=1, log=question, slow=0, history=False)

    @property
    def placement(self) -> Placement:
        """How a worker holds the run that it is making."""
        shape = self.problem.shape
        return Placement(shape, range(shape.items), 1, fan_in=1, exclusive=False, spin=False)

    @property
    def footprint(self) -> int:
        """About how many bytes a worker needs, with its curves on their way to the caller."""
        rows = curve_rows(len(self.start), Layout(self.placement).rows)
        return footprint(self.placement) + 3 * rows * len(self.start) * 2 * 8 * CELL

    def curve_sums(self) -> CurveSums:
        return CurveSums(self.start, Layout(self.placement).rows)

    def bind(self, buffers: Buffers) -> "_Replicator":
        return _Replicator(self, buffers.status, buffers.log)


def answer(question: Ints, onward: Callable[[int, int, Floats], int]) -> int:
    """In the caller: what `onward` says to the question that a worker has put in the log."""
    return onward(question.item(_WHICH), question.item(_STEP), question[_RECORD:].view(np.float64))


class _PrivateState(SharedState):
    """One run's memory. Its status words are the worker's, by which calls are timed or halted."""

    def __init__(self, placement: Placement, status: Ints) -> None:
        super().__init__(placement, np.zeros(Layout(placement).words, np.int64))
        self._status = status

    def status(self, worker: int) -> Ints:
        return self._status

    def begin(self, step: int, record: Floats) -> None:
        """Put a run in place of the last."""
        self._flags[self._slots[(step + 1) % 2]], self._status[STEP] = 0, step
        self._write(step, record)


class _Reseedable(Binding):
    """A binding whose seed can be changed."""

    def __init__(self, problem: StepJob, buffers: Buffers) -> None:
        super().__init__(problem, buffers)
        self._keys = self._workspace.plays.seeds = streams.seeds(problem.seed).copy()
        self._evaluator.seed = self._keys[streams.PAYOFFS :]

    def reseed(self, seed: int) -> None:
        self._problem.reseed(seed)
        self._keys[:] = streams.seeds(seed)

    def use_data(self, data: Floats) -> None:
        """Play another ready-made environment of the same class."""
        self._call.data = data


class _OneRun:
    """A problem as the job that a worker's own loop runs, and that loop."""

    def __init__(self, problem: StepJob, state: _PrivateState) -> None:
        self.problem, self.shape = copy.copy(problem), problem.shape
        self.runner = Runner(self, state, 0, "", root=True)
        self.runner.keep_gil()

    def bind(self, buffers: Buffers) -> Binding:
        self.binding = _Reseedable(self.problem, buffers)
        return self.binding


class _Replicator:
    """The job, bound to one worker."""

    address = work = update = alone = 0  # The back end's own loop is never run.
    calls_python = False

    def __init__(self, job: RunsJob, status: Ints, question: Ints) -> None:
        self._question = question
        self._problem, self._status, self._curves = job.problem, status, job.curve_sums()
        self._state, self._start = _PrivateState(job.placement, status), job.start
        self._common, self._payoff_for = _OneRun(job.problem, self._state), job.payoff_for
        self._own: dict[int, _OneRun] = {}  # the runs under way that have a payoff of their own
        self._log = self._state.log.reshape(-1, job.problem.log_words)
        self._lanes: Lanes | None = None
        self._samples: list[CallSample] = []

    def configure(self, settings: Settings) -> None:
        self._settings, self._sampled = settings, False

    def keep_samples(self) -> None:
        self._sampled, self._samples = True, []

    def samples(self) -> list[CallSample]:
        return self._samples

    def serve(self, calls: Assignment | Stretch | IntRows) -> Iterator[Any]:
        """Take some runs on, check that the payoff is as it was, or make some calls again."""
        if isinstance(calls, Assignment):
            outcome = self._advance_together(calls) if calls.together else None
            return iter([outcome]) if outcome else self._advance(calls)
        if isinstance(calls, Stretch):
            model = self._problem.payoff, self._problem.context
            return iter([examine(calls, self._remake, model)])
        run = self._new_run(self._problem.seed if (seed := self._settings.seed) is None else seed)
        run.binding.configure(self._settings)
        return run.binding.serve(calls)

    def _new_run(self, seed: int) -> _OneRun:
        run, first = self._common, self._problem.payoff
        if self._payoff_for:
            problem = self._problem.with_payoff(payoff := self._payoff_for(seed))
            if isinstance(payoff, Environment) and type(payoff) is type(first):
                run.binding.use_data(payoff.data)  # This is far quicker than a new binding.
            else:
                run = _OneRun(problem, self._state)
        run.binding.reseed(seed)
        return run

    def _remake(self, stretch: Stretch) -> Floats | None:
        run = self._new_run(stretch.seed)
        self._place(run, stretch.first, stretch.start)
        report = run.runner.run(Request(stretch.last, _ENDLESS, self._settings))
        self._curves.add(self._state.history, 0)
        whole = self._state.step == stretch.last and not report.faults
        return self._state.record(stretch.last).copy() if whole else None

    def _advance_together(self, task: Assignment) -> Outcome | None:
        if not self._lanes:
            # The lanes have a workspace of their own, so they may give up at any point.
            problem = copy.copy(self._problem)
            problem.block = LANES
            self._wide = Binding(problem, private_buffers(problem)._replace(status=self._status))
            self._lanes = Lanes(problem, self._wide.address, self._curves)
        began, runs = time.perf_counter(), (task.seeds, task.steps, task.records)
        self._wide.configure(self._settings)
        self._curves.clear()
        if not (reached := self._lanes.advance(*runs, task.until[0], task.seconds)):
            self._lanes = None
            return None
        failures, seconds = [0] * len(reached[0]), time.perf_counter() - began
        return Outcome(*reached, failures, None, self._curves.rows(), seconds, seconds, False)

    def _advance(self, task: Assignment) -> Iterator[Outcome]:
        """Take the runs on until they stop, the time is up, or one has a fault."""
        state, status, words = self._state, self._status, self._problem.row_format.words
        began, records = time.perf_counter(), task.records
        deadline, show = began + task.seconds, self._ask_the_caller if task.asks else task.onward
        steps: list[int] = []
        failures: list[int] = []
        ended, stepping = None, 0.0
        self._curves.clear()
        self._own = {seed: self._own[seed] for seed in task.seeds if seed in self._own}
        try:
            for i, allowance in enumerate(task.allowances):
                steps.append(task.steps[i])
                failures.append(0)
                run = self._begin(task, i)
                settings = self._settings._replace(allowance=allowance)
                left = deadline - time.perf_counter()
                sampled = self._sampled and (i == 0 or settings.logged)
                ask = functools.partial(self._onward, show, i) if show else None
                request = Request(task.until[i], left, settings, onward=ask, sampled=sampled)
                report = run.runner.run(request)
                self._samples += report.samples
                stepping += report.seconds.item(WORKING) + report.seconds.item(UPDATING)
                steps[i] = step = state.step
                records[i] = state.record(step)
                if settings.logged:
                    statuses = self._log[self._places(task.steps[i], step), log.STATUS]
                    failures[i] = int(np.count_nonzero(statuses != log.OK))
                self._curves.add(state.history, step)
                if report.faults or status[HALT] or task.sampled:
                    first = task.steps[i] if task.sampled else step
                    ended = log.read(self._log, self._places(first, step + 1), words)
                for fault in report.faults:
                    status[CALL] = fault.call
                    raise fault.error or RuntimeError(fault.text)
                if records[i, SETTLED] >= settings.threshold:
                    self._own.pop(task.seeds[i], None)
                if ended or time.perf_counter() >= deadline:
                    break
        finally:
            yield Outcome(
                steps=steps,
                records=records[: len(steps)],
                failures=failures,
                ended=ended,
                curves=self._curves.rows(),
                seconds=time.perf_counter() - began,
                stepping=stepping,
                declined=task.together,
            )

    def _onward(self, show: Callable[[int, int, Floats], int], i: int) -> int:
        step = self._state.step
        return show(i, step, self._state.record(step))

    def _ask_the_caller(self, i: int, step: int, record: Floats) -> int:
        if not onward.is_heard(self._status):
            return 0
        question = self._question
        question[_WHICH], question[_STEP], question[_RECORD:] = i, step, record.view(np.int64)
        return onward.ask(self._status)

    def explain(self, error: BaseException) -> BaseException:
        """The error is explained already, and only `_advance` is left out of its traceback."""
        return error.with_traceback(error.__traceback__ and error.__traceback__.tb_next)

    def _begin(self, task: Assignment, i: int) -> _OneRun:
        seed, step, calls = task.seeds[i], task.steps[i], task.ended.get(i)
        self._status[STEP] = 0
        run = self._own.get(seed) or self._new_run(seed)
        if run is not self._common and seed not in self._own:
            if task.clean[i] and (step or calls):
                # The payoff that came so far is lost, so the new one is taken through its calls.
                self._place(run, 0, self._start)
                run.runner.run(Request(step, _ENDLESS, self._settings))
                self._curves.add(self._state.history, 0)
                calls = None
            if not self._status[HALT]:
                self._own[seed] = run
        self._place(run, step, task.records[i])
        if calls:
            log.write(self._log, (calls.words[:, log.STAMP] - 1) % len(self._log), calls)
        return run

    def _place(self, run: _OneRun, step: int, record: Floats) -> None:
        """Put a run at a step."""
        if step:
            self._state.begin(step, record)
        elif self._problem.context_size:  # Its first context depends on its seed.
            self._state.begin(0, run.binding.first_record())
        else:
            self._state.begin(0, self._start)
        # Every run numbers its calls from 0, so those of the last must not be recalled.
        self._log[:, log.STAMP] = 0

    def _places(self, first: int, stop: int) -> Ints:
        """Where the log has the calls of a range of steps."""
        steps = (self._log[:, log.STAMP] - 1) // self._problem.calls
        return np.flatnonzero((first <= steps) & (steps < stop))
