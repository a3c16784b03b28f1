"""What a back end is given, and what it reports."""

import contextlib
import pickle
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

import cloudpickle
import numpy as np

from fusers.native import Floats, IntRows, Ints, Prototype
from fusers.system import census

# A worker's status words. A job sets CALL around each call of foreign code, and stops on HALT.
# ABANDONED says that the call was interfered with, so that what it returns means nothing.
# A change of LAP starts a call's timeout anew, and while LAP is odd no time counts. MEMO is for
# the job, and outlasts the worker. If it is REPLAY, a call that timed out is to be made again.
# The job sets ALONE once its calls need their process to themselves. `memory/onward` has the rest.
HALT, STEP, CALL, ABANDONED, LAP, MEMO, ALONE, QUESTIONS, ORDER, ANSWERS, STATUS_WORDS = range(11)
NO_CALL = REPLAY = UNKNOWN_STEP = -1

# How a job is asked to work. CAREFUL means that items are slow, and worth keeping for a replay.
TIMED, CAREFUL = 1, 2

# work(job, step, first item, item count, how) adds the items' vectors to the sums. If TIMED, it
# returns the nanoseconds that it spent in foreign code.
WORK = Prototype(int, int, int, int, int, int)
# update(job, step) turns the totals into the next record, in place. It returns 1 to pause.
UPDATE = Prototype(int, int, int)
# A job of one block may have alone(job, step), which does what `work` and then `update` would, more
# quickly. It may leave any step to them, by returning this.
DECLINED = -1

# Where time goes. FOREIGN is a part of WORKING.
READING, WORKING, FOREIGN, SUMMING, UPDATING, WRITING, WAITING = range(PHASES := 7)


class OutOfTime(Exception):
    """A job raises this between two items, to halt all workers without a fault."""


class Shape(NamedTuple):
    """The sizes of a job."""

    items: int  # independent pieces of work in a step
    block: int  # the most that one call of `work` takes
    record: int  # floats in the published state
    width: int  # cells in the sum
    log: int  # words of the segment in which the job keeps its finished calls
    slow: int  # nanoseconds of foreign code above which items are claimed one by one, with care
    history: bool = True  # whether to keep a sample of past records


class Buffers(NamedTuple):
    """The memory through which the loop and a job talk. Their addresses never change."""

    record: Floats  # this worker's copy of the state
    sums: IntRows
    totals: Floats  # the sums of all workers, for `update`
    status: Ints
    log: Ints


class BoundJob(Protocol):
    """A job bound to one worker's buffers."""

    address: int
    work: int  # the addresses of compiled functions
    update: int
    alone: int  # 0 if there is none
    calls_python: bool

    def configure(self, settings: Any) -> None:
        """Take the settings of the request that is about to start."""

    def serve(self, calls: Any) -> Iterator[Any]:
        """Make some calls outside the loop, and yield what each gave."""

    def keep_samples(self) -> None:
        """After `configure`: keep some of this request's calls, for an audit."""

    def samples(self) -> list[Any]:
        """The calls that were kept."""

    def explain(self, error: BaseException) -> BaseException:
        """The error to report for one that `work` or `update` raised."""


class Job(Protocol):
    """A picklable description of the work."""

    @property
    def shape(self) -> Shape: ...

    def bind(self, buffers: Buffers) -> BoundJob: ...


class Request(NamedTuple):
    """What workers are asked to do: a stretch of steps, which ends on a whole one or in faults.

    A request that has `calls` is for one worker, which hands them to the job's `serve` instead.
    One that has `onward` is for a lone worker. Where that would report, it calls `onward` and goes
    on to the step that this returns, unless that is 0. If it has both, `serve` does the asking.
    """

    until: int  # the step to stop at
    seconds: float = 0.0  # pause at the end of the first step after this long
    settings: Any = None
    patient: bool = False  # after an error or a timeout, let the other workers end their calls
    calls: Any = None
    onward: Callable[[], int] | None = None
    workers: int = 0  # If it is not 0, only so many of the first workers take part.
    sampled: bool = False  # whether the report is to have samples
    follows: bool = False  # whether `onward` has stayed in the caller, which answers in the segment


@dataclass(frozen=True)
class Fault:
    """Why a worker did not finish a step."""

    kind: Literal["error", "crash", "timeout"]
    where: str  # "worker 3" or "rank 3"
    step: int
    call: int
    text: str
    error: BaseException | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return _rebuild, (self.kind, self.where, self.step, self.call, self.text, _pack(self.error))


def describe(error: BaseException) -> str:
    """An error with its traceback."""
    return "".join(traceback.format_exception(error)).rstrip()


# An exception may fail to pickle, or to unpickle. A fault's text always arrives.
def _pack(error: BaseException | None) -> tuple[bytes, int]:
    with contextlib.suppress(Exception):
        return cloudpickle.dumps(error), id(type(error))
    return b"", 0


def _rebuild(*fields: Any) -> Fault:
    *plain, (packed, address) = fields
    error = None
    with contextlib.suppress(Exception):
        error = pickle.loads(packed)
        # A script's class comes back as a copy. In a fork, the original had the same address.
        for kind in census.subclasses(BaseException):
            if id(kind) == address and kind.__qualname__ == type(error).__qualname__:
                error.__class__ = kind
    return Fault(*plain, error)  # type: ignore[call-arg]


@dataclass
class Report:
    """How a request went."""

    seconds: Floats = field(default_factory=lambda: np.zeros(PHASES))  # summed over the workers
    faults: list[Fault] = field(default_factory=list)
    interrupted: bool = False  # by a signal, which every caller now holds
    served: list[Any] = field(default_factory=list)  # what `serve` yielded
    samples: list[Any] = field(default_factory=list)
