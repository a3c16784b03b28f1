"""Calls that the user makes elsewhere: asking for their arguments, and telling their results."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fusers.native import Floats, IntRows
from parallel_la import checks, streams
from parallel_la.errors import RunError
from parallel_la.run.delayed import Draw
from parallel_la.run.stepper import Stepper
from parallel_la.step import engine, log
from parallel_la.step.payoffs import COMMON, sits_out
from parallel_la.step.python_payoffs import as_context, measure

_USUAL = frozenset({bool, int, float, np.bool_, np.float64})
_NOTE_BYTES = 2**16

# This is what decides a call's generator (the seed, the members, its stream and its evaluation),
# and its signals. Another module's call has other ones.
_CallMark = tuple[int, int, int, int, list[int]]


@dataclass(frozen=True)
class Ticket:
    """One call to make elsewhere. `tell` takes its payoff under the ticket or its number.

    `action`, `context` and `rng` are what a payoff would be given. `context` is None without one.
    """

    number: int
    action: Any = field(compare=False)
    context: Floats | None = field(compare=False, repr=False)
    mark: _CallMark = field(compare=False, repr=False)

    @functools.cached_property
    def rng(self) -> np.random.Generator:
        """The call's generator. It is made when first used, as it costs more than all the rest."""
        seed, members, stream, evaluation, _ = self.mark
        return streams.payoff_generators(seed, members, [stream], [evaluation])[0]


class AskTell:
    """A module's calls that are out with the user."""

    def __init__(self, stepper: Stepper) -> None:
        self._stepper, self._state, self._problem = stepper, stepper.state, stepper.state.problem
        self._step: Draw | None = None  # what a plain `ask` gave
        self._tickets: dict[int, tuple[Draw, int]] = {}
        self._alone = self._state.backend.in_process and not self._state.saving
        self._signals = log.SEQUENCE + self._problem.row_format.sequence  # their place in a row
        self._most_asked = self._problem.members  # The rules can take so many plays at once.
        self.refresh()

    def refresh(self) -> None:
        """Find the calls that are open, after something else has moved the module."""
        pending = self._state.fuser.pending() if self._state.has_open_plays else []
        self._tickets = {int(draw.rows[row, log.STAMP]) - 1: (draw, row) for draw, row in pending}

    def withdraw(self) -> None:
        """Forget a step that was asked for and not told."""
        if self._step:
            self._state.fuser.withdraw(self._step)
            self._step = None

    def ask_step(self, context: Any) -> list[Any]:
        if context is not None:
            self.withdraw()
        self._step = self._step or self._draw(self._problem.members, context)
        return self._problem.actions(self._step.rows)

    def ask_tickets(self, count: int, context: Any) -> list[Ticket]:
        count = checks.whole("count", count, 0, 2**31 - 1)
        if count > self._most_asked:
            self._require_safe_rate(count)
            self._most_asked = count
        if not count:
            return []
        draw = self._draw(count, context)
        first = draw.first * self._problem.evaluations
        for row in range(len(draw.rows)):
            self._tickets[first + row] = draw, row
        if self._state.saving:
            self._state.backend.together(self._stepper.driver.save)
        return self._as_tickets(draw.rows)

    def outstanding(self) -> list[Ticket]:
        rows = [draw.rows[row] for draw, row in self._tickets.values()]
        return self._as_tickets(np.array(rows)) if rows else []

    def asked(self, method: str) -> IntRows:
        """The rows of the step that was asked for."""
        if self._step is None:
            hint = "; tell tickets in a dict" if method == "tell" and self._tickets else ""
            raise RuntimeError(f"{method}() must follow ask(){hint}")
        return self._step.rows

    def tell_step(self, payoffs: Sequence[Any]) -> None:
        rows = self.asked("tell")
        assert self._step
        if len(payoffs) != len(rows):
            raise ValueError(f"ask() gave {len(rows)} actions, not {len(payoffs)}")
        self._tell_whole(self._step, payoffs, "entry", range(len(rows)))
        self._step = None

    def tell_tickets(self, payoffs: Mapping[Any, Any]) -> None:
        numbers, values = list(map(self._number, payoffs)), list(payoffs.values())
        if len(set(numbers)) < len(numbers):
            raise ValueError("a ticket is told twice, once under its number")
        places = [self._tickets[number] for number in numbers]
        draw = places[0][0] if places else None
        if draw and places == [(draw, row) for row in range(len(draw.rows))]:
            self._tell_whole(draw, values, "ticket", numbers)
            for number in numbers:
                del self._tickets[number]
            return
        rows = np.array([draw.rows[row] for draw, row in places] or self._state.nothing.words)
        told = log.Rows(rows, {})
        if not self._fill_plainly(rows, values):
            told = self._filled(rows, values, "ticket", numbers)
        for i, (draw, row) in enumerate(places):
            self._state.fuser.receive(draw, row, told.take(slice(i, i + 1)))
            del self._tickets[numbers[i]]
        self._stepper.fuse()

    def _tell_whole(self, draw: Draw, payoffs: Any, kind: str, names: Sequence[Any]) -> None:
        """Take a payoff for every call of a draw."""
        rows, state, members = draw.rows, self._state, self._problem.members
        fuser = state.fuser
        if not self._fill_plainly(rows, payoffs):
            rows[:], draw.notes = self._filled(rows, payoffs, kind, names)
        try:
            if self._alone and draw.unapplied == members and fuser.is_in_step(draw):
                with state.stepping:
                    fuser.fuse_whole(draw)
                    state.commit(log.Rows(rows, draw.notes))
                    state.publish()
            else:
                fuser.finish(draw, 0, draw.unapplied)
                if not self._alone or fuser.complete >= members:
                    self._stepper.fuse()
        except RunError:  # The draw can be told again, with other payoffs.
            fuser.retract(draw, np.ones(len(rows), bool))
            if draw is not self._step:
                self.refresh()
            state.policy.forget(state.open_plays().calls.words)
            raise

    def _number(self, ticket: Ticket | int) -> int:
        """The number of a ticket, if that is one of this module's and still out."""
        number = ticket.number if isinstance(ticket, Ticket) else ticket
        if number not in self._tickets:
            raise ValueError(f"ticket {number!r} was not given by ask(count=), or has been told")
        draw, row = self._tickets[number]
        if isinstance(ticket, Ticket) and ticket.mark != self._mark(draw.rows[row].tolist()):
            raise ValueError(f"ticket {number} was given by another module")
        return number

    def _require_safe_rate(self, count: int) -> None:
        try:
            for rule in self._problem.wiring.rules:
                rule.check(count)
        except ValueError as error:
            raise ValueError(
                f"plays that are asked for together count as members do: {error}"
            ) from None

    def _draw(self, count: int, context: Any) -> Draw:
        problem, fuser = self._problem, self._state.present_fuser()
        needs_context = problem.context_size > 0 and problem.payoff is problem.context is None
        if (context is not None) != needs_context:
            raise TypeError(
                f"this module's ask() {'needs a' if needs_context else 'takes no'} context"
            )
        if needs_context:
            given, record = as_context(context, problem.context_size), fuser.record.copy()
            record[engine.HEADER : problem.state_offset] = given
            fuser.record = record
        return fuser.draw(count)

    def _as_tickets(self, rows: IntRows) -> list[Ticket]:
        problem = self._problem
        contexts: Any = (
            problem.row_format.contexts(rows).copy() if problem.context_size else [None] * len(rows)
        )
        calls = zip(rows.tolist(), problem.actions(rows), contexts, strict=True)
        return [Ticket(row[log.STAMP] - 1, action, x, self._mark(row)) for row, action, x in calls]

    def _mark(self, row: list[int]) -> _CallMark:
        problem = self._problem
        evaluation = (row[log.STAMP] - 1) % problem.evaluations
        return problem.seed, problem.members, row[log.STREAM], evaluation, row[self._signals :]

    def _filled(self, rows: IntRows, payoffs: Any, kind: str, names: Sequence[Any]) -> log.Rows:
        """A copy of the rows with these results. If any is refused, nothing has changed."""
        problem, policy, rows = self._problem, self._state.policy, rows.copy()
        rows[:, log.STATUS], rows[:, log.SIZE], rows[:, log.NANOSECONDS] = log.OK, COMMON, 0
        notes, returned = {}, np.zeros(len(problem.low))
        failed: list[int] = []
        sequences, floats = problem.row_format.sequences(rows), rows.view(np.float64)
        for i, (stamp, value) in enumerate(zip(rows[:, log.STAMP].tolist(), payoffs, strict=True)):
            missing = value is None or np.ma.is_masked(value)
            try:
                size, note = measure(value, returned, _NOTE_BYTES)
                missing = not np.isfinite(returned[: max(size - 1, 1)]).all()
                if objection := problem.objection(returned, size):
                    raise ValueError(objection)
            except (TypeError, ValueError, OverflowError) as error:
                if not missing or len(failed) >= policy.room:
                    raise type(error)(f"at {kind} {names[i]}, {error}") from None
                size, note, rows[i, log.STATUS] = COMMON, log.reason_note(str(error)), log.INVALID
                failed.append(stamp)
            floats[i, log.PAYOFF], rows[i, log.SIZE] = returned[0], size
            if size != COMMON:
                sequences[i] = returned[:-1]
                if problem.wiring.individual:
                    floats[i, log.PAYOFF] = _mean(returned[:-1].tolist())
            if note:
                notes[stamp], rows[i, log.NOTE_BYTES] = note, len(note)
        policy.open.update(failed)
        return log.Rows(rows, notes)

    def _fill_plainly(self, rows: IntRows, payoffs: Any) -> bool:
        """Put the payoffs in the rows, if each is a single number within the bounds."""
        if type(payoffs) is np.ndarray:
            plain = payoffs.ndim == 1 and payoffs.dtype.kind in "biuf"
        else:
            plain = _USUAL.issuperset(map(type, payoffs))
        try:
            return plain and self._state.fuser.fill(rows, np.array(payoffs, np.float64))
        except OverflowError:
            return False


def _mean(values: list[float]) -> float:
    """The mean, added up as the evaluator does, so that `tell` gives the bits that `run` would."""
    mean, present = 0.0, [value for value in values if not sits_out(value)]
    for value in present:
        mean += value / len(present)
    return mean
