"""Worker processes that hold the caller's model and answer requests.

caller --- line: requests ------------------------------> worker     each in its own session
       <-- line: log records, a reply --------------------
       <-- news, from the template: its id, its exit code
"""

import contextlib
import logging
import os
import select
import signal
import time
import weakref
from collections.abc import Collection, Iterator, Sequence
from multiprocessing.connection import Pipe
from typing import TYPE_CHECKING, Any

import psutil

from fusers.backends import timeouts
from fusers.backends.processes import logs, template
from fusers.backends.processes.forking import Frozen, Hazard
from fusers.backends.processes.worker import Service
from fusers.job import Report
from fusers.system import machine, processes

if TYPE_CHECKING:  # Most runs fork, and need not wait for this import.
    from fusers.backends.processes.spawning import Pickled

_LOG = logging.getLogger("parallel_la")
_EXIT_SECONDS = 2.0  # Idle workers get this long to run their exit handlers.
_WORKER_BYTES = 10 * 10**6  # A fork of a template has about this much memory to itself.


class _Process:
    """One worker, with whatever it starts."""

    def __init__(self, source: "Frozen | Pickled", descriptors: Sequence[int]) -> None:
        self._source = source  # It must last, to report how this worker ends.
        self.line, far = Pipe()
        self._pid: int | None = None
        self.ending = ""
        with far:
            self.news = source.fork([far.fileno(), *descriptors])
        template.OWN.update((self.line, self.news))
        self.ends = self.line.fileno(), self.news.fileno()

    @property
    def pid(self) -> int | None:
        """The worker's id, if it has started and is not known to have ended."""
        return None if self.ending else self._pid

    def read_news(self, seconds: float = 0.0) -> None:
        """Take in what the template has said, waiting up to `seconds` for the worker to end."""
        deadline = time.monotonic() + seconds
        try:
            while not self.ending and self.news.poll(max(deadline - time.monotonic(), 0)):
                if self._pid is None:
                    self._pid = self.news.recv()
                else:
                    self.ending = processes.describe_exit(self.news.recv())
        except (EOFError, OSError):
            self.ending = "was lost with the process that starts workers"

    def is_stopped(self) -> bool:
        with contextlib.suppress(psutil.Error):
            return bool(self.pid) and psutil.Process(self.pid).status() == psutil.STATUS_STOPPED
        return False

    def bury(self) -> None:
        """Once it has been ended: kill what is left of its process group, and hear how it ended."""
        if self._pid:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._pid, signal.SIGKILL)
            self.read_news(_EXIT_SECONDS)
        self.release()

    def release(self) -> None:
        self.line.close()
        self.news.close()


def _end(workers: Collection[_Process], seconds: float = 0.0) -> None:
    """Give workers so long to exit by themselves, and then end them and all that they started."""
    deadline = time.monotonic() + seconds
    for worker in workers:
        worker.line.close()
    for worker in workers:
        worker.read_news(deadline - time.monotonic())
    template.end_workers(pid for worker in workers if (pid := worker.pid))
    for worker in workers:
        worker.bury()


class WorkerGroup:
    """Up to `size` workers, each started when it is first sent a message.

    They are forked or spawned as `start_method` says, or by default forked where that is safe.
    `tick` is the seconds between looks at the busy ones.
    """

    def __init__(self, size: int, start_method: str | None, tick: float) -> None:
        self.size, self._start_method, self._tick = size, start_method, tick
        self.why_spawned = ""  # This is empty while they are forks of the caller.
        self._processes: dict[int, _Process] = {}
        self._busy: dict[int, timeouts.CallTimer] = {}
        # The descriptors of busy workers stay registered, so that a reply costs the same for any
        # number of workers.
        self._poll, self._looked = select.poll(), 0.0
        self._owners: dict[int, int] = {}
        self._source: Frozen | Pickled | None = None
        self._finalizer = weakref.finalize(self, _dismiss, self._processes)
        _GROUPS.add(self)

    def load(self, service: Service, descriptors: Sequence[int]) -> None:
        """Take a snapshot of the service and of the model behind it. No worker may be busy."""
        self._service, self._descriptors = service, descriptors
        earlier = None if isinstance(self._source, Frozen) else self._source
        if earlier is None:
            self._dismiss()
        source = self._snapshot(earlier)
        if earlier and not isinstance(source, Frozen) and source.model is earlier.model:
            return
        self._dismiss()
        private = 0 if isinstance(source, Frozen) else source.model.private_bytes
        machine.require_memory(self.size * (_WORKER_BYTES + private))
        self._source = source

    def _snapshot(self, earlier: "Pickled | None") -> "Frozen | Pickled":
        self.why_spawned = 'start_method is "spawn"'
        if self._start_method != "spawn":
            try:
                frozen = Frozen(self._service, self.size, forced=self._start_method == "fork")
            except Hazard as hazard:
                self.why_spawned = str(hazard)
            else:
                self.why_spawned = ""
                return frozen
        from fusers.backends.processes.spawning import Pickled

        _LOG.info("parallel-la: workers are spawned, because %s", self.why_spawned)
        try:
            return Pickled(self._service, self.size, earlier)
        except TypeError as error:
            raise TypeError(f"{error}. They are not forked, because {self.why_spawned}") from error

    def _dismiss(self) -> None:
        _dismiss(self._processes)
        self._source = None

    @property
    def busy(self) -> list[int]:
        """The workers that have been sent a message and have not answered."""
        return list(self._busy)

    def pids(self) -> dict[int, int]:
        """The process id of each worker that is running."""
        return {i: pid for i, worker in self._processes.copy().items() if (pid := worker.pid)}

    def send(self, index: int, message: Any, watch: timeouts.CallTimer) -> None:
        """Give an idle worker a request, or None to hear when it is ready. `watch` times it."""
        assert self._source and index not in self._busy
        if new := index not in self._processes:
            if self._source.is_lost():
                self._source = self._snapshot(None)
            self._processes[index] = _Process(self._source, self._descriptors)
        self._busy[index], line = watch, self._processes[index].line
        for end in self._processes[index].ends:
            self._owners[end] = index
            self._poll.register(end, select.POLLIN)
        with self._ending_on_error(), contextlib.suppress(ConnectionError):  # `collect` notices.
            if new:
                line.send(index)
            line.send(message)

    def collect(self, seconds: float) -> list[tuple[int, Any]]:
        """The replies that have come, after waiting up to `seconds` for the first.

        A worker that is dead or overdue is ended, and its reply is a Report with that fault.
        """
        deadline, replies = time.monotonic() + seconds, []
        with self._ending_on_error():
            while self._busy:
                patience = min(max(deadline - time.monotonic(), 0), self._tick)
                ready = {end for end, _ in self._poll.poll(1000 * patience)}
                heard = {self._owners[end] for end in ready}
                if time.monotonic() >= self._looked + self._tick:
                    heard, self._looked = set(self._busy), time.monotonic()
                for index in sorted(heard):
                    ends = self._processes[index].ends
                    for reply in self._hear(index, ready):
                        replies.append((index, reply))
                        del self._busy[index]
                        for end in ends:
                            self._poll.unregister(end)
                if replies or time.monotonic() >= deadline:
                    break
        return replies

    def abandon(self) -> list[tuple[int, Any]]:
        """Give the busy workers a moment, return the replies that come, and end the rest."""
        deadline, replies = time.monotonic() + timeouts.GRACE, []
        while self._busy and (left := deadline - time.monotonic()) > 0:
            replies += self.collect(left)
        self.end_busy()
        return replies

    def end_busy(self) -> None:
        self._poll = select.poll()
        busy, self._busy = self._busy, {}
        _end([self._processes.pop(index) for index in busy if index in self._processes])

    def close(self) -> None:
        """End all workers. It may be called again."""
        self.end_busy()
        self._finalizer()
        self._source = None

    def disown(self) -> None:
        """In a fork of the caller, which must neither drive the workers nor keep them alive."""
        while self._processes:
            self._processes.popitem()[1].release()
        self.close()

    def _hear(self, index: int, ready: set[int]) -> list[Any]:
        """A worker's reply, or one made for it if it is dead or overdue; none while it works."""
        worker, watch = self._processes[index], self._busy[index]
        line, news = worker.ends
        if news in ready:
            worker.read_news()
        if line in ready:
            try:
                message = worker.line.recv()
            except (EOFError, OSError):
                return [Report(faults=[watch.crash(self._end(index, timeouts.GRACE))])]
            if not isinstance(message, logs.Forwarded):
                return [message]
            message.handle()
        elif worker.ending:  # A child of its own may hold the line open.
            return [Report(faults=[watch.crash(self._end(index))])]
        fault = watch.overdue()
        if not fault and watch.stalled() and worker.is_stopped():
            fault = watch.crash("was stopped for longer than the timeout")
        if not fault:
            return []
        self._end(index)
        return [Report(faults=[watch.excused(fault)])]

    def _end(self, index: int, seconds: float = 0.0) -> str:
        """End a worker, and say how it ended."""
        _end([worker := self._processes.pop(index)], seconds)
        return worker.ending

    @contextlib.contextmanager
    def _ending_on_error(self) -> Iterator[None]:
        """A block after whose failure a line may hold half a message, and is of no more use."""
        try:
            yield
        except BaseException:
            self.end_busy()
            raise


def _dismiss(workers: dict[int, _Process]) -> None:
    """End idle workers. Each exits once its line is closed."""
    _end([workers.pop(index) for index in list(workers)], _EXIT_SECONDS)


def _after_fork() -> None:
    for group in _GROUPS:
        group.disown()


_GROUPS: weakref.WeakSet[WorkerGroup] = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)
