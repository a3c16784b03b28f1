"""A request's `onward`, when the caller has the function and a lone worker takes the steps.

    worker   takes some steps | counts a question | spins          | goes on, or reports
    caller   spins            | calls `onward`    | writes an order, and counts an answer

That takes a microsecond, and a new request some hundreds. Neither spins for longer than about that:
the worker then reports as usual, and the caller waits for the report as usual. Each word has one
writer, and a side that has left counts to the end.
"""

import itertools
import time
from collections.abc import Callable

from fusers.job import ANSWERS, ORDER, QUESTIONS
from fusers.native import Ints

_PATIENCE = 0.0005  # seconds
_END = 2**62


def lead(status: Ints, send: Callable[[], None], onward: Callable[[], int]) -> None:
    """In the caller: `send` the request to the idle worker of this status, and answer it."""
    words, now = status.data, time.perf_counter
    words[QUESTIONS] = words[ANSWERS] = 0
    try:
        send()
        for question in itertools.count(1):
            deadline = now() + _PATIENCE
            while (asked := words[QUESTIONS]) < question and now() < deadline:
                pass
            if asked != question:
                return
            words[ORDER] = onward()
            words[ANSWERS] = question
    finally:
        words[ORDER], words[ANSWERS] = 0, _END


def is_heard(status: Ints) -> bool:
    """In the worker: whether it may ask. If not, the caller may be busy with its last question."""
    return status.data[QUESTIONS] != _END


def ask(status: Ints) -> int:
    """The worker's stand-in for `onward`."""
    words, now = status.data, time.perf_counter
    if words[QUESTIONS] == _END:
        return 0
    words[QUESTIONS] = question = words[QUESTIONS] + 1
    deadline = now() + _PATIENCE
    while words[ANSWERS] < question:
        if now() > deadline:
            leave(status)
            return 0
    return words[ORDER]


def leave(status: Ints) -> None:
    """In the worker: say that no more questions will come."""
    status.data[QUESTIONS] = _END
