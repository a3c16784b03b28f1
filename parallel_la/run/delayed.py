"""The caller as the global fuser, for plays whose results come late and in any order.

A play is drawn from the latest state, and stays open until its results are in. Whenever n plays
are complete, each is contributed from the state that it was drawn from, and the rule is applied.
So a step's plays that are told together give the bits that the fusers' loop would.
"""

import functools
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fusers.native import Floats, IntRows
from parallel_la.errors import RunError
from parallel_la.run.stored import OpenPlays
from parallel_la.step import engine, log
from parallel_la.step.binding import Binding, Settings
from parallel_la.step.problem import Problem

_LAST_USED = np.zeros(0)
_LAG_MEMORY = 16  # The mean lag remembers about so many steps.


@dataclass(eq=False, slots=True)
class Draw:
    """Consecutive plays that were drawn from one record."""

    first: int
    rows: IntRows  # a row for each call, whose stamp is 0 once it has been applied
    origin: Floats | None  # None for a rule that learns from the rows alone
    unapplied: int  # how many of the plays
    notes: dict[int, bytes] = field(default_factory=dict)


class Fuser:
    """Draws plays and fuses their results. It never changes a record that it has been given."""

    def __init__(self, problem: Problem, failure_payoff: float) -> None:
        self._problem, self.binding = problem, Binding(problem)
        self.binding.configure(Settings(np.inf, True, 0, failure_payoff))
        self.step, self.record, self._loaded = -1, _LAST_USED, _LAST_USED
        self._words = problem.row_format.words
        self.issued = 0  # the number of the next play to draw
        self.draws: dict[int, Draw] = {}  # those with open plays, by their first
        self.complete = 0  # how many plays wait to be applied
        self._ready: deque[tuple[Draw, int, int]] = deque()
        self._lag, self._at_once = 0.0, 0  # how many plays are in flight, and what the rules expect

    def restart(self, step: int, record: Floats) -> None:
        """Go on from the start of a step, with no play open."""
        self.step, self.record, self.issued = step, record, step * self._problem.members
        self.draws, self.complete, self._ready = {}, 0, deque()

    def preview(self, record: Floats, first: int, count: int) -> IntRows:
        """The rows that some plays would have if they were drawn from a record."""
        rows = np.zeros((count * self._problem.evaluations, self._words), np.int64)
        self._run(self._play, record, rows, first, -1)
        return rows

    def draw(self, count: int) -> Draw:
        """Open so many plays."""
        origin = None if self._problem.chooses_streams else self.record
        draw = Draw(self.issued, self.preview(self.record, self.issued, count), origin, count)
        self.draws[draw.first] = draw
        self.issued += count
        return draw

    def withdraw(self, draw: Draw) -> None:
        """Forget a draw, none of whose plays has been applied."""
        self.retract(draw, np.ones(len(draw.rows), bool))
        if self.draws.pop(draw.first, None) and self.issued == draw.first + draw.unapplied:
            self.issued = draw.first

    def retract(self, draw: Draw, which: np.ndarray) -> None:
        """Make some of a draw's calls pending again, unless they have been applied."""
        which = which & (draw.rows[:, log.STAMP] > 0) & (draw.rows[:, log.STATUS] != log.PENDING)
        if not which.any():
            return
        for stamp in draw.rows[which, log.STAMP].tolist():
            draw.notes.pop(stamp, None)
        draw.rows[which, log.STATUS], draw.rows[which, log.NOTE_BYTES] = log.PENDING, 0
        plays = set((np.flatnonzero(which) // self._problem.evaluations).tolist())
        ready = [(own, i, i + 1) for own, start, stop in self._ready for i in range(start, stop)]
        self._ready = deque(run for run in ready if run[0] is not draw or run[1] not in plays)
        self.complete = len(self._ready)

    def pending(self) -> list[tuple[Draw, int]]:
        """Every open call that has no result, as its draw and its row there."""
        return [
            (draw, row)
            for draw in self.draws.values()
            for row in np.flatnonzero(draw.rows[:, log.STATUS] == log.PENDING).tolist()
        ]

    def receive(self, draw: Draw, row: int, call: log.Rows) -> None:
        """Take the result of one call."""
        evaluations = self._problem.evaluations
        draw.rows[row], play = call.words[0], row // evaluations
        draw.notes |= call.notes
        if log.PENDING not in draw.rows[play * evaluations :][:evaluations, log.STATUS].tolist():
            self.finish(draw, play, play + 1)

    def open_plays(self) -> OpenPlays:
        """A copy of all that is open, for `reopen`."""
        draws, evaluations = self.draws.values(), self._problem.evaluations
        origins = {id(d.origin): d.origin for d in draws if d.origin is not None}
        numbers = {key: number for number, key in enumerate(origins)}
        notes = {stamp: note for d in draws for stamp, note in d.notes.items()}
        calls = log.Rows(np.concatenate([d.rows for d in draws]), notes)
        origin_of = np.repeat(
            [numbers.get(id(d.origin), -1) for d in draws], [len(d.rows) for d in draws]
        )
        kept = calls.words[:, log.STAMP] > 0
        records = np.array([*origins.values()])
        return OpenPlays(self.issued, calls.take(kept), origin_of[kept][::evaluations], records)

    def reopen(self, opened: OpenPlays) -> None:
        """Take over open plays, after a restart."""
        evaluations, origins = self._problem.evaluations, [*opened.origins, None]
        self.issued = max(self.issued, opened.issued)
        for i, origin in enumerate(opened.origin_of.tolist()):
            rows, notes = opened.calls.take(slice(i * evaluations, (i + 1) * evaluations))
            first = int(rows[0, log.STAMP] - 1) // evaluations
            self.draws[first] = draw = Draw(first, rows.copy(), origins[origin], 1, notes)
            if log.PENDING not in rows[:, log.STATUS]:
                self.finish(draw, 0, 1)

    def finish(self, draw: Draw, start: int, stop: int) -> None:
        """Note that the plays from `start` to `stop` of a draw have their results in its rows."""
        self._ready.append((draw, start, stop))
        self.complete += stop - start

    def fuse(self) -> log.Rows:
        """Apply the first n complete plays, and return their calls. An error changes nothing."""
        wanted, evaluations, runs = self._problem.members, self._problem.evaluations, []
        for draw, start, stop in self._ready:
            runs.append((draw, start, min(stop, start + wanted)))
            if (wanted := wanted - (stop - start)) <= 0:
                break
        rest = (draw, stop + wanted, stop) if wanted else None
        self._allow_for_lag(runs)
        runs.sort(key=lambda run: run[0].first + run[1])
        pieces = [draw.rows[start * evaluations : stop * evaluations] for draw, start, stop in runs]
        notes = {stamp: note for draw, _, _ in runs for stamp, note in draw.notes.items()}
        calls, slot = log.Rows(np.concatenate(pieces), notes).take(slice(None)), 0
        for origin, first, count in _stretches(runs):
            rows = calls.words[slot * evaluations : (slot + count) * evaluations]
            self._run(self._play, self.record if origin is None else origin, rows, first, slot)
            slot += count
        self._apply(calls.words[:0])
        self.complete -= slot
        for (draw, start, stop), piece in zip(runs, pieces, strict=True):
            self._ready.popleft()
            piece[:, log.STAMP] = 0
            draw.unapplied -= stop - start
            if not draw.unapplied:
                del self.draws[draw.first]
        if rest:
            self._ready.appendleft(rest)
        return calls

    def _allow_for_lag(self, runs: list[tuple[Draw, int, int]]) -> None:
        """Tell the rules how many plays are in flight, once any has come late.

        By Little's law that is the mean number drawn while a play was out, which leaves out
        tickets that are never told. A step's own lag counts only afterwards, or a slow action
        would get a lower rate than a quick one.
        """
        members = self._problem.members
        if not self._at_once and all(d.origin is None or d.origin is self.record for d, *_ in runs):
            return
        unapplied = self.issued - self.step * members
        lag = sum((self.issued - d.first) * (stop - start) for d, start, stop in runs) / members
        self._lag = self._lag if self._at_once else unapplied
        at_once = max(min(round(self._lag), unapplied), members)
        self._lag += (lag - self._lag) / _LAG_MEMORY
        if not 0.8 * self._at_once <= at_once <= 1.25 * self._at_once:
            self._at_once = at_once
            self.binding.allow_for_late_plays(at_once)

    def is_in_step(self, draw: Draw) -> bool:
        """Whether a draw is from the latest state, with no other play complete or ever late."""
        return (draw.origin is None or draw.origin is self.record) and not (
            self.complete or self._at_once
        )

    def fuse_whole(self, draw: Draw) -> None:
        """`finish` and `fuse` at once, for a draw of n plays that is in step."""
        self._apply(draw.rows)
        del self.draws[draw.first]

    def fill(self, rows: IntRows, payoffs: Floats) -> bool:
        """Put a payoff in each row, if all are within the bounds."""
        return self._tell(self.binding.address, rows, payoffs)

    def _apply(self, rows: IntRows) -> None:
        record, self.binding.plays.drawn = np.empty(len(self.record)), self.issued
        self._run(self._fuse, self.record, rows, self.step, record)
        self.step, self.record, self._loaded = self.step + 1, record, record

    # A run in lockstep needs none of these, so each is compiled when it is first used.
    _play = functools.cached_property(lambda self: engine.PLAY.entry(engine.play))
    _tell = functools.cached_property(lambda self: engine.TELL.entry(engine.tell))
    _fuse = functools.cached_property(lambda self: engine.FUSE.entry(engine.fuse))

    def _run(self, entry: Any, record: Floats, *arguments: Any) -> None:
        loaded, self._loaded = self._loaded, _LAST_USED
        try:
            entry(self.binding.address, _LAST_USED if record is loaded else record, *arguments)
        except Exception as error:
            raise RunError(f"step {self.step} failed: {type(error).__name__}: {error}") from error
        self._loaded = record


def _stretches(runs: list[tuple[Draw, int, int]]) -> list[tuple[Floats | None, int, int]]:
    """Runs in order as stretches of plays from one record: that, the first number and a count."""
    found: list[tuple[Floats | None, int, int]] = []
    for draw, start, stop in runs:
        first, count = draw.first + start, stop - start
        if found and found[-1][0] is draw.origin and found[-1][1] + found[-1][2] == first:
            _, first, before = found.pop()
            count += before
        found.append((draw.origin, first, count))
    return found
