"""Showing runs to the user's callback, each step at most once."""

import time
from collections.abc import Callable

from fusers.memory.state import Snapshot
from fusers.native import Floats
from parallel_la.replication.result import Replication
from parallel_la.result import Result
from parallel_la.run.arguments import Stops, is_called_off
from parallel_la.step.engine import SETTLED


class RunCallback:
    """The user's callback for the runs `so_far`, whose arrays are those of the table."""

    def __init__(
        self, callback: Callable[[Result], object], so_far: Replication, stops: Stops
    ) -> None:
        self._callback, self._so_far, self._stops = callback, so_far, stops
        self._last: dict[int, tuple[int, bool]] = {}  # the step shown, and whether it ended the run
        self._raised: list[BaseException] = []

    def calls_off(self, run: int, step: int) -> bool:
        """Show a run as the table has it, unless it was shown at that step, and give the answer."""
        if self._raised:
            raise self._raised.pop()
        return self._show(run, step, lambda: self._so_far[run])

    def onward(self, runs: list[int], seconds: float) -> Callable[[int, int, Floats], int]:
        """For a lone worker, which then needs no request for each callback.

        The function shows one of these runs at a step and a record, and gives the step to go on to.
        It gives 0 if the worker is to report first.
        """
        max_steps, threshold, every = self._stops
        deadline, starts = time.perf_counter() + seconds, {}

        def onward(i: int, step: int, record: Floats) -> int:
            over = step >= max_steps or record.item(SETTLED) >= threshold
            if over or step % every or self._raised or time.perf_counter() > deadline:
                return 0
            if i not in starts:
                starts[i] = self._so_far[runs[i]].stored()
            start = starts[i]
            snapshot = Snapshot(step, record.copy(), start.snapshot.kept)
            try:
                called_off = self._show(
                    runs[i], step, lambda: Result(start._replace(snapshot=snapshot))
                )
            except BaseException as error:  # It must not be taken for a fault of the payoff.
                self._raised.append(error)
                return 0
            return 0 if called_off else min(step + every, max_steps)

        return onward

    def _show(self, run: int, step: int, result: Callable[[], Result]) -> bool:
        """A run may come to a step again, if its worker was lost before it could report."""
        shown, called_off = self._last.get(run, (0, False))
        if step <= shown:
            return called_off and step == shown
        self._last[run] = step, (called_off := is_called_off(self._callback, result()))
        return called_off
