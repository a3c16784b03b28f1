"""The segment that the workers of one machine share: who is where in it, and in the tree.

    state      two slots, each a flag and a record. Step s is in slot s % 2. Only worker 0 writes.
    inboxes    in exclusive mode, a flag and a record for each worker, written by its parent
    outboxes   a flag and the packed sums of each worker's subtree, read by its parent
    statuses   each worker's halt word, and what it is doing
    claims     the next item that nobody has started, while items are slow
    history    a bounded sample of past records
    log        the job's finished calls

A step counts once the flag of its slot is posted. Until then the other slot is whole, so any
worker may die at any instant.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fusers.job import ABANDONED, CALL, HALT, NO_CALL, STATUS_WORDS, STEP, Shape
from fusers.memory import flags
from fusers.native import FloatRows, Floats, IntRows, Ints, compiled
from fusers.sums import CELL

# Regions start at multiples of so many words, because processors fetch cache lines in pairs.
ALIGN = 16
_HISTORY_ROWS, _HISTORY_WORDS = 511, 2**19


def children(node: int, size: int, fan_in: int) -> range:
    """A node's children in a tree of `size` nodes, numbered level by level from the root."""
    return range(min(fan_in * node + 1, size), min(fan_in * (node + 1) + 1, size))


def parent(node: int, fan_in: int) -> int:
    return (node - 1) // fan_in


def share(items: range, index: int, parts: int) -> range:
    """One of `parts` near-equal runs of items. The first is never the empty one."""
    return items[-(-index * len(items) // parts) : -(-(index + 1) * len(items) // parts)]


@compiled
def is_kept(step: int, rows: int) -> bool:
    """Whether a history of so many rows keeps this step, in row `step % rows`.

    It keeps the multiples of a stride that doubles whenever they would not fit. The rows are odd
    in number, so each new multiple lands on a row that the doubling has freed.
    """
    return step < rows * (step & -step)


@dataclass(frozen=True)
class Placement:
    """How a job is spread over the workers of one segment."""

    shape: Shape
    items: range
    workers: int
    fan_in: int
    exclusive: bool
    spin: bool
    futex: int = field(default_factory=lambda: flags.futex_call())
    align: int = field(default_factory=lambda: ALIGN)


class Snapshot:
    """A copy of what has been published.

    `kept` lists steps with their records, singly or as arrays, in the order in which they entered
    a history of so many `rows`. Later snapshots may share the list and append to it.
    """

    def __init__(self, step: int, record: Floats, kept: list[tuple[Any, Any]], rows: int = 0):
        self.step, self.record, self.kept = step, record, kept
        self._count, self.rows = len(kept), rows
        self._past: tuple[Ints, FloatRows] | None = None

    @property
    def past(self) -> tuple[Ints, FloatRows]:
        """The steps that the history holds, ascending, and a record for each."""
        if self._past:
            return self._past
        each_step, each_record = zip(*self.kept[: self._count], strict=True)
        steps, records = np.hstack(each_step), np.vstack(each_record)
        chosen = np.argsort(steps)
        if self.rows:  # Of the steps that share a row, only the last is still there.
            latest = np.unique(steps[chosen][::-1] % self.rows, return_index=True)[1]
            chosen = chosen[np.sort(len(steps) - 1 - latest)]
        self._past = steps[chosen], records[chosen]
        return self._past

    def after(self, step: int, record: Floats, is_in_history: bool) -> "Snapshot":
        """The snapshot that follows this one. It builds on a `past` that has been worked out."""
        kept: list[tuple[Any, Any]] = [self._past] if self._past else self.kept
        if is_in_history:
            kept.append((step, record.copy()))
        following = Snapshot(step, record, kept, self.rows)
        following._past = None if is_in_history else self._past
        return following

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshot, (self.step, self.record, [self.past])


class Layout:
    """Where each region starts, in words."""

    def __init__(self, placement: Placement) -> None:
        shape, self.words = placement.shape, 0

        def place(count: int, words: int) -> range:
            stride = -(-max(words, 1) // placement.align) * placement.align
            self.words += count * stride
            return range(self.words - count * stride, self.words, stride)

        self.rows = max(min(_HISTORY_ROWS, _HISTORY_WORDS // shape.record), 3) * shape.history | 1
        self.state = place(2, 1 + shape.record)
        self.inboxes = place(placement.workers * placement.exclusive, 1 + shape.record)
        self.outboxes = place(placement.workers, CELL * (1 + shape.width))
        self.statuses = place(placement.workers, STATUS_WORDS)
        (self.claims,) = place(1, 1)
        (self.history,) = place(1, self.rows * (1 + shape.record))
        (self.log,) = place(1, shape.log)


class SharedState:
    """A segment, seen from Python. Only `halt` and `status` may be used while workers run."""

    def __init__(self, placement: Placement, words: Ints) -> None:
        self.placement, self.words = placement, words
        self.layout = at = Layout(placement)
        self.log = words[at.log :][: placement.shape.log]
        self.history = words[at.history :][: at.rows * (1 + placement.shape.record)].reshape(
            at.rows, -1
        )
        self._slots, self._flags = tuple(at.state), words.data
        size = placement.shape.record
        self._records = [words[slot + 1 :][:size].view(np.float64) for slot in at.state]
        self._last: Snapshot | None = None

    def status(self, worker: int) -> Ints:
        return self.words[self.layout.statuses[worker] :][:STATUS_WORDS]

    def outbox(self, worker: int) -> IntRows:
        """A worker's room for sums, after one cell that starts with their flag."""
        cells = 1 + self.placement.shape.width
        return self.words[self.layout.outboxes[worker] :][: CELL * cells].reshape(cells, CELL)

    @property
    def step(self) -> int:
        """The number of whole steps so far."""
        even, odd = self._flags[self._slots[0]], self._flags[self._slots[1]]
        return ((even if even > odd else odd) >> flags.SHIFT) - 1

    def record(self, step: int) -> Floats:
        return self._records[step % 2]

    def load(self, start: Snapshot) -> None:
        """Take the state and the history of a snapshot."""
        steps, records = start.past
        self.history[:, 0] = 0
        rows = steps % len(self.history)
        self.history[rows, 0], self.history[rows, 1:] = steps + 1, records.view(np.int64)
        self._write(start.step, start.record)

    def publish(self, step: int, record: Floats) -> None:
        """The exclusive write, for a step that the caller has fused outside the loop."""
        if is_kept(step, len(self.history)):
            row = step % len(self.history)
            self.history[row, 0], self.history[row, 1:] = step + 1, record.view(np.int64)
        self._write(step, record)

    def snapshot(self) -> Snapshot:
        step, last = self.step, self._last
        record = self._records[step % 2].copy()
        again = last and step == last.step and record.tobytes() == last.record.tobytes()
        if last and (again or step - 1 == last.step):
            # A callback sees every step, so the history is extended and not read again.
            self._last = last = last.after(step, record, not again and is_kept(step, last.rows))
            return last
        steps = self.history[:, 0] - 1
        rows = np.flatnonzero((steps >= 0) & (steps <= step))
        kept = [(steps[rows], self.history[rows, 1:].view(np.float64))]
        self._last = last = Snapshot(step, record, kept, len(self.history))
        return last

    def _write(self, step: int, record: Floats) -> None:
        self._records[step % 2][:] = record
        self._flags[self._slots[step % 2]] = (step + 1) << flags.SHIFT | flags.SLOW

    def rewind(self) -> None:
        """Forget any unfinished step, so that it can start again."""
        at, step = self.layout, self.step
        for flag in (*at.inboxes, *at.outboxes, at.claims):
            self.words[flag] = 0
        for status in at.statuses:
            self.words[status + HALT] = self.words[status + ABANDONED] = 0
            self.words[status + STEP] = step
            self.words[status + CALL] = NO_CALL

    def halt(self) -> None:
        """Make every worker leave the loop once its present call returns."""
        at = self.layout
        for status in at.statuses:
            self.words[status + HALT] = 1
        if self.placement.workers > 1:
            for flag in (*at.state, *at.inboxes, *at.outboxes):
                flags.wake(self.words, flag, self.placement.futex)
