"""The tree between machines. Each leader sends one message up and gets one down in a step."""

import os
import time
from typing import Any

import numpy as np

from fusers import sums
from fusers.board import children, parent
from fusers.flags import HALTED
from fusers.native import IntRows, Prototype
from fusers.seat import Seat

_MERGE = Prototype(None, IntRows, IntRows)
_EAGER_SECONDS, _NAP_SECONDS = 0.001, 0.005


def finish(*requests: Any) -> None:
    """Wait for MPI requests. A blocking call would burn a core for as long as it waited."""
    began = time.perf_counter()
    for request in requests:
        while not request.Test():
            waited = time.perf_counter() - began
            if waited < _EAGER_SECONDS:
                os.sched_yield()
            else:
                time.sleep(min(waited / 20, _NAP_SECONDS))


class Uplink:
    """Connects the worker 0 of one machine to the others in `leaders`.

    The first word of either message says whether the step failed, so that a fault anywhere
    reaches every machine within that step and all stop on the same one.
    """

    def __init__(self, leaders: Any, seat: Seat, fan_in: int) -> None:
        self._leaders, self._worker = leaders, seat.worker
        self._children = children(leaders.rank, leaders.size, fan_in)
        self._parent = parent(leaders.rank, fan_in) if leaders.rank else None
        self._up = seat.board.outbox(0)  # a leader has no use for its flag
        self._heard = [np.empty_like(self._up) for _ in self._children]
        self._down = np.empty(1 + len(seat.worker.record), np.int64)
        self._merge = _MERGE.entry(sums.merge)
        self._gathered = self._halted = False
        self._callbacks = self._gather, self._scatter
        seat.worker.gather, seat.worker.scatter = map(id, self._callbacks)

    def conclude(self, ended: bool) -> None:
        """After the loop: unless all machines `ended` it together, tell them that this one left."""
        if not (ended or self._halted):
            if not self._gathered:
                self._gather(failed=True)
            if not self._halted:
                self._worker.marks = HALTED
                self._scatter()
        self._halted = False

    def _gather(self, failed: bool = False) -> int:
        pairs = zip(self._heard, self._children, strict=True)
        finish(*[self._leaders.Irecv(message, child) for message, child in pairs])
        for message in self._heard:
            failed = failed or bool(message[0, 0])
            self._merge(self._up[1:], message[1:])
        self._up[0, 0], self._gathered = failed, True
        if self._parent is not None:
            finish(self._leaders.Isend(self._up, self._parent))
        if failed:
            self._worker.marks = HALTED
            self._scatter()
        return not failed

    def _scatter(self) -> int:
        down, worker = self._down, self._worker
        if self._parent is None:
            down[0], down[1:] = worker.marks, worker.record
        else:
            finish(self._leaders.Irecv(down, self._parent))
            worker.marks, worker.record[:] = int(down[0]), down[1:]
        finish(*[self._leaders.Isend(down, child) for child in self._children])
        self._gathered, self._halted = False, bool(down[0] == HALTED)
        return 0
