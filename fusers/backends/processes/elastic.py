"""A pool that takes steps on as many of its workers as pay, and changes its mind during a run."""

import functools
import threading
import time
from typing import Any

from fusers.backends.processes.pool import Pool
from fusers.backends.processes.tuner import Tuner
from fusers.job import Job, Report, Request
from fusers.memory import onward
from fusers.memory.state import Snapshot
from fusers.runner import Runner

# Starting workers takes some hundredths of a second, so the caller first works alone for this
# long. A first step that lasts the second of these times is broken off and given to all of them.
_ALONE_SECONDS, _SLOW_STEP = 0.1, 0.02


class Elastic(Pool):
    """Up to `workers` processes. If the job is `harmless`, the caller itself stands for one.

    It then starts alone. Otherwise all start, since a slow call cannot be taken back.
    """

    def __init__(self, *arguments: Any, harmless: bool) -> None:
        super().__init__(*arguments)
        self._harmless, self._has_stepped, self._prepared = harmless, False, False
        alone = Tuner(self.workers, 1, _ALONE_SECONDS)
        self._tuner = alone if harmless else Tuner(self.workers, self.workers)
        self._here: Runner | None = None
        self._own: tuple[int, Request] | None = None  # This was sent while the caller is alone.

    @property
    def in_process(self) -> bool:  # type: ignore[override]
        return self._harmless and self._tuner.count == 1

    @property
    def goes_onward(self) -> bool:
        return self._tuner.count == 1

    @property
    def room(self) -> int:
        return 1 if self._tuner.count == 1 else self.workers

    def enlist(self, everyone: bool = True) -> None:
        self._tuner.choose(self.workers if everyone else 1)

    def start(self, job: Job, start: Snapshot) -> None:
        super().start(job, start)
        if self._harmless:
            self._here = Runner(job, self.shared, 0, "the calling process", root=True)

    def prepare(self) -> None:
        self._prepared, self.auditor = False, None
        if not self._harmless:
            self._start_workers()

    def send(self, index: int, request: Request) -> None:
        if self.in_process:
            self._own = index, request
            return
        self._start_workers()
        if request.onward is None:
            super().send(index, request)
            return
        send = functools.partial(super().send, index, request._replace(onward=None, follows=True))
        onward.lead(self.shared.status(index), send, request.onward)

    def collect(self, seconds: float) -> list[tuple[int, Report]]:
        if not (self._own and self._here):
            return super().collect(seconds)
        (index, request), self._own = self._own, None
        return [(index, Report() if self.signal else self._here.run(request))]

    def abandon(self) -> list[tuple[int, Report]]:
        self._own = None
        return super().abandon()

    def run(self, request: Request) -> Report:
        tuner = self._tuner
        request = request._replace(workers=tuner.count, seconds=min(request.seconds, tuner.seconds))
        if not self.in_process:
            self._start_workers()
        first, began = self.shared.step, time.perf_counter()
        report = self._run_here(request) if self.in_process else super().run(request)
        if steps := self.shared.step - first:
            self._has_stepped = True
            tuner.note(steps, time.perf_counter() - began, report.seconds)
        return report

    def close(self) -> None:
        self._here = None
        super().close()

    def interrupt(self, signal: int) -> None:
        super().interrupt(signal)
        if self._here and self.in_process:
            self.shared.halt()

    def _start_workers(self) -> None:
        if not self._prepared:
            self._prepared = True
            super().prepare()

    def _run_here(self, request: Request) -> Report:
        assert self._here
        self.shared.rewind()
        if self.signal:
            report = Report()
        elif self._has_stepped:
            report = self._here.run(request)
        else:
            report = self._run_first_step(self._here, request)
        report.interrupted = bool(self.signal)
        return report

    def _run_first_step(self, runner: Runner, request: Request) -> Report:
        first, slow = self.shared.step, threading.Event()

        def break_off() -> None:
            slow.set()
            self.shared.halt()

        timer = threading.Timer(_SLOW_STEP, break_off)
        timer.start()
        try:
            return runner.run(request._replace(until=min(request.until, first + 1), onward=None))
        finally:
            timer.cancel()
            timer.join()
            if slow.is_set():
                self.enlist()
