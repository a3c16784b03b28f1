"""A problem: all that decides the answer, checked and laid out."""

import copy
import itertools
import math
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from fusers import sums
from fusers.job import Shape
from fusers.native import Floats, IntRows, Linker
from fusers.system.machine import require_memory
from parallel_la import checks, streams
from parallel_la.rules.batch import BatchRule
from parallel_la.rules.interface import Automaton, Wiring
from parallel_la.step import engine, log
from parallel_la.step.global_streams import Guard
from parallel_la.step.payoffs import COMMON, Described, Environment, sits_out
from parallel_la.step.python_payoffs import action_decoder, as_context

_BLOCK, _BLOCK_SIGNALS = 256, 2**15  # A block's signals should stay in the processor's cache.
# A log holds as many steps as fit in the first size. One step that passes the second is brief.
_LOG_WORDS, _MOST_LOG_WORDS = 2**19, 2**23
# Payoffs this slow hide the cost of taking members one at a time, which grows with the team.
_SLOW_NS, _SLOW_NS_A_PART, _SLOW_NS_A_PLAY = 20_000, 1_000, 200

_Kind = TypeVar("_Kind", bound="Problem")


class Problem:
    """An automaton, its payoff and contexts, the module size and the seed.

    If it is `logged`, the log has room for several steps, and with `trials` its rows are whole.
    A run that goes on from an earlier one may bring the `wiring` that it began with.
    A vectorised payoff has a `batch` size. If calls are `timed`, each is made on its own.
    """

    def __init__(
        self,
        automaton: Automaton,
        payoff: Any,
        members: int,
        seed: int,
        context: Callable[..., Any] | None,
        shared_context: bool,
        logged: bool = False,
        trials: bool = False,
        wiring: Wiring | None = None,
        batch: int = 0,
        timed: bool = False,
    ) -> None:
        if not isinstance(automaton, Automaton):
            raise TypeError(
                f"the first argument must be an automaton, such as RewardInaction(5, rate=0.01), "
                f"not {automaton!r}"
            )
        self.members = members
        self.payoff, self.context, self.seed = payoff, context, seed
        self.batch, self.timed = batch, timed
        if batch and (payoff is None or isinstance(payoff, Environment)):
            raise ValueError("vectorized=True is for a payoff function of your own")
        self.described = payoff if isinstance(payoff, Described) else Described()
        self.automaton, self.wiring = automaton, wiring or Wiring(automaton, self.members)
        self.linker, rules = Linker(), self.wiring.rules
        for rule in rules:
            rule.check(self.members)
        self.evaluations = 1 + any(rule.baseline for rule in rules)
        self.calls = self.members * self.evaluations
        self._find_contexts(shared_context)
        self.wiring.shared_context = self.shared and self.context_size > 0
        self._find_bounds()

        self.batch_rule = automaton if isinstance(automaton, BatchRule) else None
        self.chooses_streams = bool(self.batch_rule)
        outputs, note = len(self.wiring.outputs), self.described.note_bytes // 8
        self.row_format = log.RowFormat(len(self.low) - 1, outputs, self.context_size)
        self.log_words = self.row_format.words + note
        if self.calls * self.log_words > _MOST_LOG_WORDS and not trials:
            self.log_words = log.BRIEF
        steps = max(_LOG_WORDS // (self.calls * self.log_words), 1) if logged else 1
        self.log_plays = steps * self.members
        self.state_offset = engine.HEADER + self.context_size * self.shared
        self.block = batch or min(self.members, _BLOCK, max(_BLOCK_SIGNALS // self.wiring.rows, 64))
        self.shape = Shape(
            items=math.ceil(self.members / (batch or 1)),
            block=1 if batch else self.block,
            record=self.state_offset + self.wiring.state,
            width=1 + self.wiring.width,
            log=steps * self.calls * self.log_words,
            history=not self.batch_rule,
            slow=_SLOW_NS + _SLOW_NS_A_PART * len(self.wiring.parts) + _SLOW_NS_A_PLAY * batch,
        )
        asked = self.calls * self.row_format.words * (payoff is None)
        require_memory(
            8 * (asked + self.shape.log + sums.CELL * self.shape.width + self.shape.record)
        )

    def _find_contexts(self, shared: bool) -> None:
        payoff, features = self.payoff, self.automaton.features
        self.first_context: Floats | None = None
        self.context_size = available = features * (payoff is None)
        self.shared = True
        if self.context is not None and (isinstance(payoff, Environment) or self.described.context):
            raise ValueError("a ready-made environment takes no context= of yours")
        self.context = self.context or self.described.context
        if isinstance(payoff, Environment):
            payoff.check(self.wiring.outputs)
            self.context_size, self.shared = payoff.context_size, payoff.shared_context
            available = payoff.features
        elif self.context is not None:
            checks.require_arguments("context", self.context, ["step", "rng"])
            self.first_context = self._first_context(self.context)
            self.context_size = available = len(self.first_context)
            self.shared = bool(shared)
        if features > available:
            fix = "lower features" if available else "pass context=, a function of (step, rng)"
            raise ValueError(
                f"the automaton reads {features} features and the context has {available}; {fix}"
            )
        if payoff is not None and not isinstance(payoff, Environment):
            arguments = ["action", "context", "rng"] if self.context_size else ["action", "rng"]
            checks.require_arguments("payoff", payoff, arguments)

    def _first_context(self, source: Callable[..., Any], size: int | None = None) -> Floats:
        key, drawn = [self.seed, streams.CONTEXTS], []

        def draw() -> int:
            drawn.append(source(0, np.random.default_rng(key)))
            return 0

        Guard(draw, streams.seeds(self.seed).copy(), None).call()
        return as_context(drawn[-1], size)

    def reseed(self, seed: int) -> None:
        """Become the same problem with another seed."""
        self.seed = seed
        if self.context is not None:
            self.first_context = self._first_context(self.context, self.context_size)

    def with_payoff(self: _Kind, payoff: Any) -> _Kind:
        """The same problem with another payoff, which must have the same kind of context."""
        other = copy.copy(self)
        other.payoff, other.linker = payoff, Linker()
        other.described = payoff if isinstance(payoff, Described) else Described()
        other.context = None if self.described.context else self.context
        other._find_contexts(self.shared)
        if payoff is None or (other.context_size, other.shared) != (self.context_size, self.shared):
            raise TypeError(f"{payoff!r} is not the same kind of payoff as {self.payoff!r}")
        return other

    def _find_bounds(self) -> None:
        """Each player's payoff must suit its rules, and a common one, which is last, all rules."""
        low = [-sys.float_info.max] * len(self.wiring.outputs)
        high = [sys.float_info.max] * len(low)
        for part in self.wiring.parts:
            low[part.player] = max(low[part.player], part.rule.bounds[0])
            high[part.player] = min(high[part.player], part.rule.bounds[1])
        common, measures = (max(low), min(high)), self.wiring.rules[0].measures
        if not self.wiring.individual:
            count = measures if measures > 1 else 0
            low, high = ([bound] * count for bound in common)
        self.low, self.high = np.array([*low, common[0]]), np.array([*high, common[1]])

    @property
    def draws_first_context(self) -> bool:
        """Whether the record at step 0 has a context that only compiled code can draw."""
        return self.shared and isinstance(self.payoff, Environment) and bool(self.payoff.source)

    def first_record(self) -> Floats:
        """The record at step 0, but for such a context."""
        start = np.zeros(self.state_offset)
        if self.shared and self.first_context is not None:
            start[engine.HEADER :] = self.first_context
        return np.concatenate([start, *(part.rule.start for part in self.wiring.parts)])

    def objection(self, values: Floats, size: int) -> str:
        """What is wrong with the numbers that a payoff returned; empty if nothing is."""
        count, individual = len(self.low) - 1, self.wiring.individual
        if size != COMMON and not (count and size == 1 + count):
            wanted = f", or one for each of {count} players" if individual else ""
            return (
                f"the payoff returned a sequence of {size - 1}, and must return one number{wanted}"
            )
        for i in [-1] if size == COMMON else range(count):
            if individual and size != COMMON and sits_out(values[i]):
                continue
            if not self.low[i] <= (value := values[max(i, 0)]) <= self.high[i]:
                whose = f" for player {i}" if individual and size != COMMON else ""
                bounded = f"a number in [{self.low[i]:g}, {self.high[i]:g}]"
                wanted = bounded if self.high[i] < sys.float_info.max else "a finite number"
                return f"the payoff returned {value}{whose}, which is not {wanted}"
        return ""

    def batches(self, rows: IntRows) -> list[Any]:
        """The places of some rows, in the groups that one call of the payoff takes."""
        return log.batches(rows, self.members, self.evaluations, self.batch)

    def blocks(self, rows: IntRows) -> list[IntRows]:
        """Some rows in their order, cut into stretches of consecutive plays that fit a block."""
        stamps = rows[:, log.STAMP].tolist()
        # A block has one shared context, and late plays of one step may have had several.
        size = 1 if self.shared and self.context_size else self.block
        starts = [
            i
            for i, stamp in enumerate(stamps)
            if not i
            or stamp - stamps[i - 1] != self.evaluations
            or (stamp - 1) // self.evaluations % self.members % size == 0
        ]
        return [rows[start:stop] for start, stop in itertools.pairwise([*starts, len(rows)])]

    def rest_of_batch(self, play: int) -> int:
        """How many plays, from this one on, one call of the payoff takes."""
        member, size = play % self.members, self.batch or 1
        return min(size - member % size, self.members - member)

    def actions(self, rows: IntRows) -> list[Any]:
        """The actions in some rows, as the user's values."""
        outputs, values = self.wiring.outputs, self.wiring.outputs[0].actions
        if self.automaton.joint:
            return list(map(action_decoder(outputs, True), self.row_format.actions(rows).tolist()))
        signals = rows.view(np.float64)[:, log.SEQUENCE + self.row_format.sequence]
        if values is None:
            return signals.tolist()
        if values.decode is int:
            return signals.astype(np.int64).tolist()
        return list(map(values.decode, signals.tolist()))

    def generators(self, rows: IntRows) -> list[np.random.Generator]:
        """The generators that the calls in some rows get."""
        evaluations = (rows[:, log.STAMP] - 1) % self.evaluations
        return streams.payoff_generators(self.seed, self.members, rows[:, log.STREAM], evaluations)
