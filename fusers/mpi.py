"""The MPI back end. Every rank is a worker, and every rank is a caller.

The ranks of a node share one segment, an MPI window, and run the same loop as worker processes do.
The lowest rank of each node leads it, and only leaders use the network (`fusers.uplink`).
"""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import threadpoolctl

from fusers import flags, generators, launcher, machine, segment
from fusers.backend import Backend, footprint
from fusers.board import Board, Layout, Plan, Snapshot, share
from fusers.job import NO_CALL, PHASES, Fault, Job, Order, Report, describe
from fusers.native import Floats
from fusers.seat import Seat
from fusers.uplink import Uplink, finish
from fusers.watchdog import Watchdog

T = TypeVar("T")


def split_into_nodes(comm: Any) -> Any:
    """The ranks that will share a segment with this one."""
    return comm.Split_type(launcher.load_mpi().COMM_TYPE_SHARED, key=comm.rank)


class Ranks(Backend):
    """The ranks of a communicator. Ours is a duplicate, so the user's messages are untouched."""

    def __init__(self, comm: Any, fan_in: int, exclusive: bool, timeout: float | None) -> None:
        self._mpi = launcher.load_mpi()
        self._fan_in, self._exclusive, self._timeout = fan_in, exclusive, timeout
        self._comm, request = comm.Idup()
        finish(request)
        self.workers, self.root = comm.size, comm.rank == 0
        self._name = f"rank {comm.rank}"
        self._resources = contextlib.ExitStack()
        self._resources.callback(self._comm.Free)
        self._open = True
        self._window: Any = None
        self._uplink: Uplink | None = None

    def start(self, job: Job, start: Snapshot) -> None:
        node = self._own(split_into_nodes(self._comm))
        self.leads = node.rank == 0
        leaders = self._own(self._comm.Split(not self.leads, self._comm.rank))
        host = self._own(self._comm.Split_type(self._mpi.COMM_TYPE_SHARED))
        cores = machine.usable_cores(set().union(*host.allgather(machine.affinity())))
        self._threads = max(cores // host.size, 1)

        # Ranks may be dealt to nodes in any order, so count them off node by node.
        before = node.bcast((leaders.exscan(node.size) or 0) if self.leads else None)
        everything = range(job.shape.items)
        first, last = (share(everything, before + i, self.workers) for i in (0, node.size - 1))
        items = range(first.start, last.stop)
        plan = Plan(job.shape, items, node.size, self._fan_in, self._exclusive, host.size <= cores)
        self.board = Board(plan, self._allocate(node, plan))

        def sit() -> None:
            if self.leads:
                self.board.words[:] = 0
                self.board.load(start)
                self.board.rewind()
            self._seat = Seat(job, self.board, node.rank, self._name, self.root)
            if self.leads and leaders.size > 1:
                self._uplink = Uplink(leaders, self._seat, self._fan_in)
            self._watchdog = Watchdog(self._seat, self._timeout)
            self._resources.callback(self._watchdog.close)

        # The root goes first, so that the others find its compiled code in the cache.
        self.together(lambda: sit() if self.root else None)
        self.together(lambda: None if self.root else sit())
        self._generators = generators.find() if self.workers > 1 else []
        pools = threadpoolctl.ThreadpoolController()
        busy = [pool.filepath for pool in pools.lib_controllers if pool.num_threads > self._threads]
        self._thread_pools = pools.select(filepath=busy)

    def run(self, order: Order) -> Report:
        step = self.board.step
        if self.leads:
            self.board.rewind()
        self._meet()
        if self.signal:
            self.board.halt()
        with (
            generators.reseeded(self._generators),
            self._thread_pools.limit(limits=self._threads),
            self._watchdog.watching(order) as timeouts,
        ):
            report = self._seat.run(order)
        if self._uplink:
            now = self.board.step
            paused = now > step and self._seat.worker.marks == flags.PAUSE
            if not (ended := now >= order.until or paused):
                self.board.halt()
            self._uplink.conclude(ended)
        faults, signal = timeouts or report.faults, self.signal
        seconds, news = self._meet((faults, signal) if faults or signal else None, report.seconds)
        total = Report(seconds)
        for faults, signal in filter(None, news):
            total.faults += faults
            total.interrupted |= bool(signal)
            self.signal = self.signal or signal
        return total

    def interrupt(self, signal: int) -> None:
        self.signal = signal
        if self._open:
            self._seat.abandon()

    def together(self, action: Callable[[], T]) -> list[T]:
        error = None
        try:
            value: Any = action()
        except BaseException as raised:
            error = raised
            value = Fault("error", self._name, 0, NO_CALL, describe(raised), raised)
        values = self._meet(value)[1]
        if error is not None:
            raise error
        for fault in values:
            if isinstance(fault, Fault):
                cause = RuntimeError(f"on {fault.where}:\n{fault.text}")
                raise fault.error or cause from (cause if fault.error else None)
        return values

    def close(self) -> None:
        if self._open and not self._mpi.Is_finalized():
            self._meet(leaving=True)

    def _own(self, comm: Any) -> Any:
        self._resources.callback(comm.Free)
        return comm

    def _allocate(self, node: Any, plan: Plan) -> Any:
        words = Layout(plan).words + plan.align  # MPI promises no alignment

        def check() -> None:
            machine.require_memory(footprint(plan))
            segment.require_room(words)

        self.together(check)
        window = self._mpi.Win.Allocate_shared(8 * words if self.leads else 0, 8, comm=node)
        self._resources.callback(window.Free)
        window.Lock_all(self._mpi.MODE_NOCHECK)
        self._resources.callback(window.Unlock_all)
        self._window = window
        memory = np.frombuffer(window.Shared_query(0)[0], np.int64, words)
        skip = node.bcast(-memory.ctypes.data // 8 % plan.align)
        return memory[skip : skip + words - plan.align]

    def _meet(
        self, news: Any = None, seconds: Floats | None = None, leaving: bool = False
    ) -> tuple[Floats, list[Any]]:
        """A barrier that gives the sum of all `seconds`, and every rank's `news`.

        It is the one collective between orders, so ranks that have strayed apart still meet here:
        if one is `leaving`, all release the segment, and those that meant to go on raise.
        """
        if not self._open:
            raise RuntimeError("the module is closed, because a rank left it")
        counts = np.zeros(PHASES + 2)
        counts[:PHASES] = 0 if seconds is None else seconds
        counts[PHASES:] = news is not None, leaving
        self._sync()
        finish(self._comm.Iallreduce(self._mpi.IN_PLACE, counts))
        self._sync()
        if counts[-1]:
            left = [rank for rank, gone in enumerate(self._comm.allgather(leaving)) if gone]
            self._open = False
            super().close()
            self._resources.close()
            if not leaving:
                raise RuntimeError(f"rank {left[0]} closed its module while this rank went on")
            return counts[:PHASES], []
        return counts[:PHASES], self._comm.allgather(news) if counts[-2] else [None] * self.workers

    def _sync(self) -> None:
        # MPI asks for this on both sides of a barrier that orders plain loads and stores.
        if self._window is not None:
            self._window.Sync()
