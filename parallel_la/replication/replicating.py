"""`replicate`: from its arguments, through a back end, to its result."""

import contextlib
import functools
import os
import time
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

import numpy as np

from fusers.memory.state import Snapshot
from fusers.system.machine import require_memory
from parallel_la import checks
from parallel_la.errors import warn
from parallel_la.replication.callbacks import RunCallback
from parallel_la.replication.freshness import CarriedStateError
from parallel_la.replication.job import RunsJob
from parallel_la.replication.result import Replication
from parallel_la.replication.schedule import Schedule
from parallel_la.replication.table import RunTable, first_seed
from parallel_la.result import Result
from parallel_la.rules.interface import Automaton
from parallel_la.run.arguments import MAX_STEPS, Arguments, Stops, require_payoff
from parallel_la.run.driver import Driver, Series
from parallel_la.run.placement import StartMethod
from parallel_la.run.progress import Meter, duration
from parallel_la.run.stored import Stored

_NO_TREE = "each run stays on one worker, so there is no tree of fusers"
# The keywords of `learn` that cannot apply: the default of each, and the reason.
_REFUSED: dict[str, tuple[Any, str]] = {
    "fan_in": (None, _NO_TREE),
    "read": ("concurrent", _NO_TREE),
    "asynchronous": (False, "each run stays on one worker, so none waits for another"),
    "trials": (False, "for the calls of run i, use learn(..., seed=runs.seeds[i], trials=True)"),
    "resume": (None, "to go on with run i, use learn(..., resume=runs[i])"),
}


def replicate(
    automaton: Automaton,
    payoff: Any = None,
    *,
    make_payoff: Callable[[np.random.Generator], Any] | None = None,
    runs: int = 100,
    seed: int | None = None,
    members: int = 1,
    max_steps: int = MAX_STEPS,
    threshold: float | None = 0.99,
    workers: int | None = None,
    start_method: StartMethod | None = None,
    executor: Executor | None = None,
    comm: Any = None,
    context: Callable[[int, np.random.Generator], Any] | None = None,
    shared_context: bool = True,
    checkpoint: str | os.PathLike[str] | None = None,
    timeout: float | None = None,
    max_failures: int = 0,
    failure_payoff: float | None = None,
    vectorized: bool = False,
    batch_size: int | None = None,
    callback: Callable[[Result], Any] | None = None,
    callback_every: int = 1,
    progress: bool | None = None,
    **others: Any,
) -> Replication:
    """Run one experiment with many seeds. Run i is exactly `learn(..., seed=result.seeds[i])`.

    The keywords are those of `learn`, and hold for each run: each may have `max_failures`, for
    instance. `fan_in`, `read`, `asynchronous`, `trials` and `resume` cannot apply.

    Parameters
    ----------
    payoff
        It serves all the runs, so one that carries state from call to call is refused.
    make_payoff
        In place of `payoff`: run i gets `make_payoff(numpy.random.default_rng(seeds[i]))`. Use it
        for an environment that keeps state, or that is drawn at random for each run.
    runs : default 100
        How many runs. More of them with the same `seed` begin with the same ones.
    seed : default a new one
        Any non-negative int. It decides every run's seed.
    workers : default as many as pay, up to `runs` and the usable cores
        Processes, which take different runs. It never changes the answer.
    checkpoint
        A file to save all the runs to, and resume them from. `runs` and `max_steps` may be raised.
    callback
        Called in this process, or on rank 0, with a run's result so far. It may raise
        StopIteration to end that run. The runs take turns, and `result.seed` tells them apart.
    """
    _refuse(others)
    if make_payoff is None:
        require_payoff(payoff)
    elif payoff is None:
        checks.require_arguments("make_payoff", make_payoff, ["rng"])
    else:
        raise TypeError("give a payoff for all the runs or make_payoff, and not both")
    stops = Stops.checked(max_steps, threshold, callback, callback_every)
    payoff_for = functools.partial(_made_payoff, make_payoff) if make_payoff else None
    series = Series(checks.whole("runs", runs), stops, first_seed, payoff_for)
    given = Arguments(
        automaton=automaton,
        payoff=payoff,
        members=members,
        seed=seed,
        context=context,
        shared_context=shared_context,
        checkpoint=checkpoint,
        timeout=timeout,
        max_failures=max_failures,
        failure_payoff=failure_payoff,
        vectorized=vectorized,
        batch_size=batch_size,
        workers=workers,
        start_method=start_method,
        executor=executor,
        comm=comm,
    )
    with contextlib.closing(Driver(given, series)) as driver:
        return _Experiment(driver, series).run(callback, progress)


def _made_payoff(make_payoff: Callable[[np.random.Generator], Any], seed: int) -> Any:
    if (payoff := make_payoff(np.random.default_rng(seed))) is None:
        raise TypeError("make_payoff must return a payoff, and it returned None")
    return payoff


def _refuse(keywords: dict[str, Any]) -> None:
    for name, value in keywords.items():
        if name not in _REFUSED:
            raise TypeError(f"replicate() got an unexpected keyword argument {name!r}")
        default, reason = _REFUSED[name]
        if value != default:
            raise TypeError(f"replicate cannot take {name}={value!r}: {reason}")


class _Experiment:
    """All the runs of a problem. Under MPI the root schedules them, and tells the other ranks."""

    def __init__(self, driver: Driver, series: Series) -> None:
        self._driver, self._state, self._series = driver, driver.state, series
        start = driver.first_record()
        self._job = RunsJob(self._state.problem, start, series.payoff_for)
        self._start = self._state.stored(Snapshot(0, start, [(0, start)]))
        driver.backend.together(self._make_table)
        driver.start(self._job, Snapshot(0, np.zeros(1), [(0, np.zeros(1))]), self._checkpointed)

    def run(self, callback: Callable[[Result], Any] | None, progress: bool | None) -> Replication:
        driver, state, table = self._driver, self._state, self._table
        backend, so_far = driver.backend, self._result()
        schedule = Schedule(
            backend,
            self._job,
            table,
            state.policy,
            self._series.stops,
            callback=RunCallback(callback, so_far, self._series.stops) if callback else None,
            # The calls of a run's own payoff could not be made again out of their turn.
            probes=None if self._job.payoff_for else state.probes,
        )

        def line() -> str:
            done, runs, spent = schedule.finished, len(table.seeds), time.monotonic() - began
            text = f"{done:,} of {runs:,} runs, {table.steps.sum():,} steps"
            if done == first:
                return text
            return f"{text}; about {duration((runs - done) / (done - first) * spent)} left"

        def between() -> None:
            meter.show(schedule.finished)
            driver.save(only_if_due=True)

        def lead() -> bool:
            try:
                return schedule.run(between)
            except CarriedStateError:  # No later call may take these runs from the checkpoint.
                self._start.outline.problem["payoffs"] = "one that kept state"
                raise

        driver.prepare()
        first, began = schedule.finished, time.monotonic()
        meter = Meter(backend.root and progress, first, len(table.seeds), "run", line)
        with contextlib.closing(meter):
            driver.run(lambda: backend.dispatch(lead))
        contents: Any = backend.together(lambda: backend.root and table.contents())[0]
        if not backend.root:
            table.load(contents)
        return self._result()

    def _make_table(self) -> None:
        """Make the table, and fill it from a checkpoint of these runs or of a beginning of them."""
        driver, job, series = self._driver, self._job, self._series
        backend, (earlier, path) = driver.backend, driver.earlier or (None, None)
        here = backend.workers if 0 in backend.callers else 1  # Each rank checks for itself.
        require_memory((here + 1) * job.footprint, "this experiment")
        self._table = RunTable(series.runs, job.problem.seed, job.start, job.curve_sums())
        if not (earlier and earlier.runs):
            return
        steps = earlier.runs["steps"]
        if len(steps) > series.runs or steps.max() > series.stops.max_steps:
            raise driver.refusal(
                f"it has {len(steps)} runs of up to {steps.max()} steps, and runs and max_steps "
                "can be raised but not lowered",
                ["runs" if len(steps) > series.runs else "max_steps"],
            )
        self._table.load(earlier.runs)
        earlier.runs.clear()  # The table has its own copy.
        warn(f"resuming {path}, whose runs have made {steps.sum():,} steps")

    def _checkpointed(self) -> Stored:
        probes = self._state.probes  # They are calls of run 0.
        provenance = probes.provenance() if probes else None
        # Closing writes this again, and by then the table may have moved on.
        runs = {name: array.copy() for name, array in self._table.contents().items()}
        return self._start._replace(runs=runs, provenance=provenance)

    def _result(self) -> Replication:
        return Replication(self._start, self._table.contents())
