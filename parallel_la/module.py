"""A module of learning automata: the one way in to running any rule."""

import contextlib
import copy
import functools
import math
import os
import secrets
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import numpy as np

from fusers import signals
from fusers.board import Board, Snapshot
from fusers.job import PHASES, Fault, Order, Report
from fusers.native import Ints
from parallel_la import checks, engine, payoffs
from parallel_la.checkpoint import Checkpoint, differences
from parallel_la.faults import Ledger
from parallel_la.placement import choose_backend
from parallel_la.problem import Problem, Viewer
from parallel_la.result import Result, Timing
from parallel_la.rule import Automaton, Rule

MAX_STEPS = 1_000_000
_STEP_LIMIT = 2**53
_SECONDS = 0.25  # how often the workers report back, for the progress bar and the checkpoint


class Module:
    """`members` copies of an automaton that share one state, on workers that stay alive.

    Close it, or use it in a `with` block. Under MPI every rank makes the same calls.

    Parameters
    ----------
    automaton
        A rule, team or network.
    payoff
        `payoff(action, rng)`, or `payoff(action, context, rng)` if there is a context: any Python
        callable, a `numba.njit` function, or a ready-made environment. Draw from `rng`, and the
        answer depends on the seed alone. None, for `ask` and `tell`.
    members : default 1
        The module size n. It changes the answer: about n times fewer steps.
    workers : default one for each member, up to the usable cores
        Processes. It never changes the answer. 1 runs in the calling process, unless there is a
        `timeout`. Under an MPI launcher without `comm`, and without a payoff, the default is 1.
    seed : default a new one, or the checkpoint's
        Any non-negative int.
    comm
        An mpi4py communicator, whose ranks are then the workers.
    fan_in : default 8
        The children of each fuser. 1: workers add in turn. At least `workers`: one global fuser.
    read : default "concurrent"
        "concurrent" (CREW): all read the one state. "exclusive" (EREW): it is handed down the tree.
    context
        `context(step, rng)`, which returns the numbers that a GLA, a network or the payoff reads.
    shared_context : default True
        Whether all members of a step see one context, as in the papers, or each draws its own.
    checkpoint
        A file to save to and resume from.
    timeout : default none
        The seconds that one call of the payoff may take.
    max_failures : default 0
        How many calls may raise, time out or keep crashing before that is an error.
    failure_payoff : default the lowest that the rule takes
        What such a call earns. A CALA has no lowest payoff, and needs one.
    """

    def __init__(
        self,
        automaton: Automaton,
        payoff: Any = None,
        *,
        members: int = 1,
        workers: int | None = None,
        seed: int | None = None,
        comm: Any = None,
        fan_in: int | None = None,
        read: Literal["concurrent", "exclusive"] = "concurrent",
        context: Callable[[int, np.random.Generator], Any] | None = None,
        shared_context: bool = True,
        checkpoint: str | os.PathLike[str] | None = None,
        timeout: float | None = None,
        max_failures: int = 0,
        failure_payoff: float | None = None,
    ) -> None:
        began = time.perf_counter()
        if payoff is None and comm is None and workers is None:
            workers = 1
        self._backend = backend = choose_backend(members, workers, comm, fan_in, read, timeout)
        self._checkpoint: Checkpoint | None = None
        self._signals = [signal.SIGINT] + [signal.SIGTERM] * (checkpoint is not None)
        self._lock = threading.Lock()
        self._seconds, self._run_seconds, self._startup = np.zeros(PHASES), 0.0, 0.0
        self._threshold = math.inf
        self._asked = -1

        def find_start() -> tuple[int, Any] | None:
            if not backend.root:
                return None
            if checkpoint is not None:
                self._checkpoint = Checkpoint(checkpoint)
            held = self._checkpoint and self._checkpoint.held
            return (held.problem["seed"], held) if held else (secrets.randbits(48), None)

        def pose() -> dict[str, Any]:
            own = default_seed if seed is None else checks.whole("seed", seed, 0)
            self._problem = Problem(automaton, payoff, members, own, context, shared_context)
            self._ledger = Ledger(self._problem, max_failures, failure_payoff)
            self._identity = self._problem.identity()
            if self._checkpoint:
                self._checkpoint.require(self._identity)
            settings = {"fan_in": fan_in, "read": read, "max_failures": max_failures}
            return self._identity | {name: repr(value) for name, value in settings.items()}

        def begin() -> Snapshot | None:
            if not backend.root:
                return None
            # This compiles the problem, so workers and other ranks find its code in the cache.
            record = self._viewer.first_record()
            return held.snapshot if held else Snapshot(0, record, np.zeros(1, int), record[None])

        try:
            default_seed, held = backend.together(find_start)[0]  # type: ignore[misc]
            _require_agreement(backend.together(pose))
            start = backend.together(begin)[0]
            assert start is not None
            self._first_step = start.step
            self._ledger.failures = held.failures if held else 0
            backend.start(self._problem, start)
            while self._carry_out(Order(until=start.step)).faults:
                pass  # a worker died as it started
            self._startup, self._run_seconds = time.perf_counter() - began, 0.0
            if not held:
                backend.together(self._save)
        except BaseException:
            self.close()
            raise

    @property
    def workers(self) -> int:
        """The number of processes or ranks."""
        return self._backend.workers

    @property
    def steps(self) -> int:
        """The whole steps done since step 0."""
        return self._board.step

    def run(
        self,
        max_steps: int = MAX_STEPS,
        threshold: float | None = 0.99,
        *,
        callback: Callable[[Result], Any] | None = None,
        callback_every: int = 1,
        progress: bool | None = None,
    ) -> Result:
        """Go on from the last whole step.

        Parameters
        ----------
        max_steps : default 1,000,000
            Steps in all since step 0, so that a resumed script finishes the same job.
        threshold : default 0.99
            Stop once every player's best action has this probability, or passes the test that its
            rule has instead. None runs to `max_steps`.
        callback
            Called with the result so far. It may raise StopIteration to end the run.
        callback_every : default 1
            Steps between calls. Each call costs tens of microseconds, so raise it for cheap steps.
        progress : default on at a terminal
            Whether to show a progress bar.
        """
        if self._problem.payoff is None:
            raise TypeError("this module has no payoff to call; use ask() and tell()")
        with self._exclusively():
            return self._run(max_steps, threshold, callback, callback_every, progress)

    def ask(self, context: Any = None) -> list[Any]:
        """The actions of the next step, to evaluate elsewhere and `tell`.

        There is one for each member. With a CALA there are two: the sample, and then the mean.
        A GLA or network that has no source of contexts is given this step's `context` here.
        """
        problem, board = self._problem, self._board
        needs_context = problem.context_size and problem.payoff is problem.context is None
        if (context is not None) != bool(needs_context):
            raise TypeError("ask() takes a context if, and only if, the module needs one from you")
        if needs_context:
            given = payoffs.as_context(context, problem.context_size)
            board.record(board.step)[engine.HEADER : problem.state_offset] = given
        self._asked = step = board.step
        self._viewer.show(board.record(step))
        return [self._viewer.arguments(step, call)[0] for call in range(problem.calls)]

    def arguments(self, index: int) -> tuple[Any, ...]:
        """What `run` would pass to the payoff for entry `index` of `ask`, `rng` included."""
        index = checks.whole("index", index, 0, self._problem.calls - 1)
        self._viewer.show(self._board.record(self.steps))
        action, context, rng = self._viewer.arguments(self.steps, index)
        return action, *[context.copy()] * bool(len(context)), copy.deepcopy(rng)

    def tell(self, payoffs: Sequence[Any], threshold: float | None = 0.99) -> Result:
        """Finish the step with a payoff for each action that `ask` gave, in the same order.

        `threshold` (default 0.99) decides the result's `converged`.
        """
        with self._exclusively():
            problem, step = self._problem, self.steps
            if self._asked != step:
                raise RuntimeError("tell() must follow ask()")
            if len(payoffs) != problem.calls:
                raise ValueError(f"ask() gave {problem.calls} actions, not {len(payoffs)}")
            notes = [problem.note(step, call, value) for call, value in enumerate(payoffs)]
            self._set_threshold(threshold)
            self._write_notes(range(problem.calls), notes)
            while self.steps == step:
                with self._saving():
                    self._carry_out(Order(step + 1, careful=True))
            return self.result()

    def result(self) -> Result:
        """The result so far."""
        problem, snapshot = self._problem, self._board.snapshot()
        steps = snapshot.step - self._first_step
        seconds = self._seconds.tolist()
        return Result(
            self._converged(),
            self._ledger.failures,
            Timing(self.workers, self._startup, self._run_seconds, steps, *seconds),
            self._identity,
            snapshot,
            problem.state_offset,
            problem.wiring.players,
            problem.automaton.joint or not isinstance(problem.automaton, Rule),
        )

    def close(self) -> None:
        """End the workers, and release the segment and the checkpoint."""
        with self._exclusively():
            if self._checkpoint:
                self._checkpoint.close()
            self._backend.close()

    def __enter__(self) -> "Module":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    # Running

    def _run(
        self, max_steps: Any, threshold: Any, callback: Any, every: Any, progress: bool | None
    ) -> Result:
        def settings() -> tuple[dict[str, Any], float]:
            self._set_threshold(threshold)
            if callback is not None:
                payoffs.require_arguments("callback", callback, ["result"])
            goal = {"max_steps": checks.whole("max_steps", max_steps, 0, _STEP_LIMIT)}
            stride = checks.whole("callback_every", every, most=_STEP_LIMIT)
            return goal | {"threshold": self._threshold}, stride if callback else _STEP_LIMIT

        goals, strides = zip(*self._backend.together(settings), strict=True)
        _require_agreement(goals)
        max_steps, every = goals[0]["max_steps"], min(strides)
        reported, careful, stopped = self.steps, False, False

        def unfinished() -> bool:
            return not stopped and self.steps < max_steps and not self._converged()

        def report() -> bool | None:
            nonlocal reported
            self._save(only_if_due=True)
            step, before, reported = self.steps, reported, self.steps
            advance(step - before)
            if callback and step > before and (step % every == 0 or not unfinished()):
                try:
                    callback(self.result())
                except StopIteration:
                    return True
            return None

        with self._progress_bar(progress, max_steps) as advance:
            while unfinished():  # again, if the user's own signal handler lets the run go on
                with self._saving():
                    while unfinished():
                        until = min(max_steps, (self.steps // every + 1) * every)
                        careful = careful or self._ledger.max_failures > 0
                        order = Order(until, _SECONDS, self._threshold, careful)
                        outcome = self._carry_out(order)
                        careful = bool(outcome.faults)
                        stopped = any(self._backend.together(report))
                        if outcome.interrupted:
                            break
        return self.result()

    def _carry_out(self, order: Order) -> Report:
        """Run an order, and make ready to replay its last step if there was a fault."""
        began = time.perf_counter()
        report = self._backend.run(order._replace(patient=self._ledger.tolerant))
        self._run_seconds += time.perf_counter() - began
        self._seconds += report.seconds
        self._ledger.reach(step := self.steps)
        # A signal that reached the payoff's own children too is no failure of the payoff.
        if report.faults and not report.interrupted:
            calls = self._ledger.settle(report.faults, self._action_of)
            self._write_notes(
                calls, [self._problem.failure(step, self._ledger.payoff) for _ in calls]
            )
        return report

    def _action_of(self, fault: Fault) -> Any:
        self._viewer.show(self._board.record(fault.step))
        return self._viewer.arguments(fault.step, fault.call)[0]

    def _write_notes(self, calls: Sequence[int], notes: Sequence[Ints]) -> None:
        if self._backend.leads and len(calls):
            self._board.notes.reshape(self._problem.calls, -1)[calls] = notes

    def _set_threshold(self, threshold: Any) -> None:
        self._threshold = (
            math.inf if threshold is None else checks.positive("threshold", threshold, 1)
        )

    def _converged(self) -> bool:
        return bool(self._board.record(self.steps)[engine.SETTLED] >= self._threshold)

    def _save(self, only_if_due: bool = False) -> None:
        if self._checkpoint:
            self._checkpoint.save(self.result, only_if_due=only_if_due)

    @contextlib.contextmanager
    def _saving(self) -> Iterator[None]:
        """However the block ends, save; only then let Ctrl-C or SIGTERM take effect."""
        with signals.deferred(self._backend, self._signals):
            try:
                yield
            finally:
                if hasattr(self._backend, "board"):
                    self._backend.together(self._save)

    @contextlib.contextmanager
    def _progress_bar(self, wanted: bool | None, total: int) -> Iterator[Callable[[int], Any]]:
        if wanted is None:
            wanted = sys.stderr is not None and sys.stderr.isatty()
        if not (wanted and self._backend.root):
            yield lambda steps: None
            return
        from tqdm import tqdm

        with tqdm(
            total=total, initial=self.steps, unit="step", unit_scale=True, leave=False
        ) as bar:
            yield bar.update

    @contextlib.contextmanager
    def _exclusively(self) -> Iterator[None]:
        if not self._lock.acquire(blocking=False):
            raise RuntimeError("this module is in the middle of a run; wait for it to return")
        try:
            yield
        finally:
            self._lock.release()

    @property
    def _board(self) -> Board:
        if not hasattr(self._backend, "board"):
            raise RuntimeError("the module is closed")
        return self._backend.board

    @functools.cached_property
    def _viewer(self) -> Viewer:
        return Viewer(self._problem)


def _require_agreement(settings: Sequence[dict[str, Any]]) -> None:
    for rank, theirs in enumerate(settings):
        if found := differences(settings[0], theirs):
            raise ValueError(f"all ranks must agree, and ranks 0 and {rank} differ in {found}")


def learn(
    automaton: Automaton,
    payoff: Any,
    *,
    max_steps: int = MAX_STEPS,
    threshold: float | None = 0.99,
    callback: Callable[[Result], Any] | None = None,
    callback_every: int = 1,
    progress: bool | None = None,
    **settings: Any,
) -> Result:
    """Open a module, run it and close it. The keywords are those of `Module` and `Module.run`."""
    if payoff is None:
        raise TypeError("payoff must be a function of (action, rng), and None cannot be called")
    with Module(automaton, payoff, **settings) as module:
        return module.run(
            max_steps,
            threshold,
            callback=callback,
            callback_every=callback_every,
            progress=progress,
        )
