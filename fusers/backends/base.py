"""What every back end offers."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from fusers.job import Job, Report, Request
from fusers.memory.state import Layout, Placement, SharedState, Snapshot

T = TypeVar("T")


class Backend:
    """Runs a job's steps. With several callers (MPI ranks), all make the same calls in turn."""

    shared: SharedState
    workers = 1
    callers: Sequence[int] = (0,)  # These workers make the calls in a `dispatch`.
    root = True  # Only the root prints, and writes files.
    leads = True  # A caller that leads may write to `shared` between requests.
    in_process = False  # It is true if the caller is the only worker.
    shares_state = True  # If not, workers only serve calls, and `run` takes steps in the caller.
    signal = 0  # This is a signal that has arrived and has not been dealt with.
    _kept: Request | None = None

    @property
    def room(self) -> int:
        """How many of the `callers` are worth keeping busy now."""
        return len(self.callers)

    @property
    def goes_onward(self) -> bool:
        """Whether the next request may have an `onward`."""
        return self.in_process

    def enlist(self, everyone: bool = True) -> None:
        """Say that the work is worth all the workers, or only one, if their number may change."""

    def start(self, job: Job, start: Snapshot) -> None:
        """Set up the segment."""
        raise NotImplementedError

    def prepare(self) -> None:
        """Begin a run: have workers ready, whose calls see the user's model as it is now."""

    def finish(self) -> None:
        """End a run that went well. It raises if the workers' calls prove to be wrong."""

    def run(self, request: Request) -> Report:
        """Carry out a request. Afterwards `shared` holds a whole step, and no call runs."""
        raise NotImplementedError

    def dispatch(self, schedule: Callable[[], T]) -> T:
        """Run `schedule` on the root, which may `send`, `collect` and `abandon` meanwhile.

        Every rank calls this, and gets what `schedule` returns or raises. Afterwards no call
        runs, and `signal` is the same on all.
        """
        try:
            return schedule()
        finally:
            self.abandon()

    def send(self, index: int, request: Request) -> None:
        """Give a request to one of the `callers` that is idle."""
        self._kept = request  # A lone worker in this process carries it out in `collect`.

    def collect(self, seconds: float) -> list[tuple[int, Report]]:
        """The reports of busy workers, after waiting up to `seconds` for the first.

        A worker that is dead or overdue is ended, and its report has a crash or timeout fault.
        """
        request, self._kept = self._kept, None
        return [] if request is None else [(0, Report() if self.signal else self.serve(request))]

    def abandon(self) -> list[tuple[int, Report]]:
        """Give the busy workers a moment, break off their calls, and return what they report."""
        self._kept = None
        return []

    def forward(self, news: Any) -> list[Any]:
        """From a thread beside `run`, on each caller that leads: pass news on to the root.

        The root gets its own news and whatever has arrived, and the others get nothing.
        """
        return [news]

    def interrupt(self, signal: int) -> None:
        """From a signal handler: end this request soon, and any other until `signal` is 0."""
        self.signal = signal

    def together(self, action: Callable[[], T]) -> list[T]:
        """Every caller's result of `action`. If it raises for one, it raises for all."""
        return [action()]

    def close(self) -> None:
        """Release everything. It may be called again, and after a failed `start`."""
        vars(self).pop("shared", None)

    def serve(self, request: Request) -> Report:
        """Carry out a request in this very process, which must be a lone worker or a rank."""
        raise NotImplementedError


def footprint(placement: Placement) -> int:
    """About how many bytes the segment, a copy of its history and the workers' arrays need."""
    layout, shape = Layout(placement), placement.shape
    own = 3 * shape.record + shape.width
    return 8 * (layout.words + layout.rows * shape.record + placement.workers * own)
