"""What every back end offers, and the simplest one: a single worker in this process."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from fusers import machine
from fusers.board import Board, Layout, Plan, Snapshot
from fusers.job import Job, Order, Report
from fusers.seat import Seat

T = TypeVar("T")


class Backend:
    """Runs a job's steps. With several callers (MPI ranks), all make the same calls in turn."""

    board: Board
    workers = 1
    root = True  # this caller speaks for all: it prints, and writes files
    leads = True  # this caller may write to `board` between orders
    signal = 0  # a signal that has arrived and not been dealt with

    def start(self, job: Job, start: Snapshot) -> None:
        """Set up the segment and the workers."""
        raise NotImplementedError

    def prepare(self) -> None:
        """Orders are about to follow each other, for as long as a run lasts."""

    def run(self, order: Order) -> Report:
        """Carry out an order. Afterwards `board` holds a whole step, and nothing is running."""
        raise NotImplementedError

    def interrupt(self, signal: int) -> None:
        """From a signal handler: end the present order soon, and any other until `signal` is 0."""
        self.signal = signal

    def together(self, action: Callable[[], T]) -> list[T]:
        """Every caller's result of `action`. If it raises for one, it raises for all."""
        return [action()]

    def close(self) -> None:
        """Release everything. It may be called again, and after a failed `start`."""
        vars(self).pop("board", None)


class Local(Backend):
    """The caller's own process as the only worker."""

    def start(self, job: Job, start: Snapshot) -> None:
        plan = Plan(job.shape, range(job.shape.items), 1, fan_in=1, exclusive=False, spin=False)
        machine.require_memory(footprint(plan))
        self.board = Board(plan, np.zeros(Layout(plan).words, np.int64))
        self.board.load(start)
        self.board.rewind()
        self._seat = Seat(job, self.board, 0, "the calling process", root=True)
        self._seat.keep_gil()

    def run(self, order: Order) -> Report:
        self.board.rewind()
        report = Report() if self.signal else self._seat.run(order)
        report.interrupted = bool(self.signal)
        return report

    def interrupt(self, signal: int) -> None:
        self.signal = signal
        self._seat.abandon()


def footprint(plan: Plan) -> int:
    """About how many bytes a plan needs: the segment, a copy of its trail, each worker's own."""
    layout, shape = Layout(plan), plan.shape
    own = 3 * shape.record + shape.width
    return 8 * (layout.words + layout.rows * shape.record + plan.workers * own)
