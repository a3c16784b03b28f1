"""One worker: it binds the job to the shared state, and runs the loop in this process."""

import functools

import numpy as np

from fusers import loop
from fusers.job import (
    ABANDONED,
    CALL,
    HALT,
    NO_CALL,
    PHASES,
    STEP,
    Buffers,
    Fault,
    Job,
    OutOfTime,
    Report,
    Request,
    describe,
)
from fusers.memory import flags, onward
from fusers.memory.state import SharedState, children, share
from fusers.sums import CELL


class Abandoned(KeyboardInterrupt):
    """Raised inside a Python call whose step has been given up."""


class Runner:
    """Worker `index` of a segment. `name` labels its faults; only the `root` updates."""

    def __init__(self, job: Job, shared: SharedState, index: int, name: str, root: bool) -> None:
        self.shared, self.name, self.status = shared, name, shared.status(index)
        self._index, self._root, shape = index, root, shared.placement.shape
        record, totals = np.zeros(shape.record), np.zeros(shape.width)
        # Worker 0 has no parent to pack its sums for, so it keeps them where other machines look.
        sums = np.zeros((shape.width, CELL), np.int64) if index else shared.outbox(0)[1:]
        self._buffers = Buffers(record, sums, totals, self.status, shared.log)
        self._job = job.bind(self._buffers)
        self._workers = shared.placement.workers
        self.worker = self._place(self._workers)
        self._loop = loop.RUN.entry(loop.run)

    def _place(self, workers: int) -> loop.Worker:
        """This worker's place in a tree of the segment's first so many."""
        shared, job, index = self.shared, self._job, self._index
        placement, at = shared.placement, shared.layout
        below = children(index, workers, placement.fan_in)
        own = share(placement.items, index, workers)
        # A counter that all read would break the exclusive-read model.
        claiming = 1 < workers < len(placement.items) and not placement.exclusive
        sources = [at.inboxes[index]] * 2 if placement.exclusive and index else at.state
        futex = placement.futex if workers > 1 else 0
        return loop.Worker(
            waiter=flags.waiter(shared.words, at.statuses[index] + HALT, placement.spin, futex),
            status=self.status,
            job=job.address,
            work=job.work,
            update=job.update if self._root else 0,
            alone=job.alone if self._root and workers == 1 else 0,
            record=self._buffers.record.view(np.int64),
            sums=self._buffers.sums,
            totals=self._buffers.totals,
            block=placement.shape.block,
            slow=placement.shape.slow,
            first=own.start,
            last=own.stop,
            claims=at.claims if claiming else 0,
            shared_first=placement.items.start,
            shared_last=placement.items.stop,
            leads=index == 0,
            sources=np.array(sources, np.int64),
            inboxes=np.array(at.inboxes[below.start : below.stop], np.int64),
            outbox=at.outboxes[index],
            children=np.array(at.outboxes[below.start : below.stop], np.int64),
            history=shared.history,
            nanoseconds=np.zeros(PHASES, np.int64),
        )

    def keep_gil(self) -> None:
        """For a worker that never waits: if its job calls Python, do not let go between calls.

        Another busy thread would otherwise take the GIL, and keep it for milliseconds, each time.
        """
        if self._job.calls_python:
            relay = loop.RELAY.entry(loop.relay, nogil=False)
            self._loop = functools.partial(relay, loop.RUN.address(loop.run))

    def run(self, request: Request) -> Report:
        """Carry out a request. For one of steps, the shared state must have been rewound."""
        report, status = Report(), self.status
        if request.workers not in (0, self._workers):
            self._workers, self.worker = request.workers, self._place(request.workers)
        self.worker.nanoseconds[:] = 0
        try:
            self._job.configure(request.settings)
            if request.sampled:
                self._job.keep_samples()
            if request.calls is None:
                until, nanoseconds = request.until, request.seconds * 1e9
                ask = functools.partial(onward.ask, status) if request.follows else request.onward
                self._loop(self.worker, status[STEP], until, int(nanoseconds))
                while ask and not status[HALT] and (until := ask()):
                    self._loop(self.worker, self.shared.step, until, int(nanoseconds))
            else:
                status[HALT] = status[ABANDONED] = 0
                for served in self._job.serve(request.calls):
                    report.served.append(served)
        except BaseException as raised:  # Foreign code that calls sys.exit fails like any other.
            call, status[CALL] = int(status[CALL]), NO_CALL
            if request.calls is None:
                self.shared.halt()
            if not isinstance(raised, Abandoned | OutOfTime):
                own_frames = raised.__traceback__
                error = self._job.explain(raised.with_traceback(own_frames and own_frames.tb_next))
                report.faults.append(
                    Fault("error", self.name, int(status[STEP]), call, describe(error), error)
                )
        if request.follows:
            onward.leave(status)
        report.seconds = self.worker.nanoseconds / 1e9
        if request.sampled:
            report.samples = self._job.samples()
        return report

    def abandon(self) -> None:
        """From a signal handler: halt, and break out of the Python call that it interrupted."""
        self.shared.halt()
        if self.status[CALL] != NO_CALL:
            self.status[ABANDONED] = 1
            raise Abandoned
