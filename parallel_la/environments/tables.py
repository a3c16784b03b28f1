"""Ready-made payoffs. They are compiled once and cached, so a new one costs nothing to start."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fusers.native import OwnFloats, OwnInts, compiled, generator, inlined, unsigned
from parallel_la import checks
from parallel_la.rules.interface import Signal
from parallel_la.step.compiled_payoffs import column, make_calls
from parallel_la.step.evaluator import Evaluator, third_word
from parallel_la.step.payoffs import COMMON, Call, Environment


def _entry(e: Evaluator, values: OwnFloats, j: int, rng: Any) -> int:
    data, players, entry = e.call.data, len(e.outputs), 0
    for i in range(players):
        entry = entry * int(data[1 + i]) + int(e.signals[e.outputs[i], j])
    payoffs, returned = max(int(data[0]), 1), column(e, values, j)
    for i in range(payoffs):
        returned[i] = rng.random() < data[1 + players + entry * payoffs + i]
    return 1 + payoffs if data[0] else COMMON


_attempt_entry = inlined(_entry, third_word)


def _entries(e: Evaluator, values: OwnFloats, sizes: OwnInts, start: int, stop: int) -> int:
    return make_calls(_attempt_entry, e, values, sizes, start, stop)


class PayoffTable(Environment):
    """A game whose payoff is 1 with the probability `table[action]`, and otherwise 0.

    The table has an axis for each player. With `individual=True` (default False) it has one more,
    last, that gives each player a probability of its own.
    """

    loop = staticmethod(_entries)

    def __init__(self, table: Any, *, individual: bool = False) -> None:
        self.table, self.individual = checks.array("the table", table), bool(individual)
        self._shape = self.table.shape[:-1] if individual else self.table.shape
        if not self._shape or (individual and self.table.shape[-1] != len(self._shape)):
            raise ValueError(
                "the table needs an axis for each player and, if individual, a last one with an "
                f"entry for each player; its shape is {self.table.shape}"
            )
        if ((self.table < 0) | (self.table > 1)).any():
            raise ValueError("the table must hold probabilities, from 0 to 1")
        self.data = np.append([individual * len(self._shape), *self._shape], self.table)

    def check(self, outputs: Sequence[Signal]) -> None:
        sets = [actions for _, actions in outputs]
        if len(sets) != len(self._shape) or not all(
            actions is not None and np.array_equal(actions.signals, np.arange(size))
            for actions, size in zip(sets, self._shape, strict=True)
        ):
            raise ValueError(
                f"this environment is for {len(self._shape)} player(s) with the action counts "
                f"{list(self._shape)}, and the automaton's actions are {sets}"
            )


def _reward(e: Evaluator, values: OwnFloats, j: int, rng: Any) -> int:
    values[j] = 1.0 if rng.random() < e.call.data[unsigned(2 + int(e.first_output[j]))] else 0.0
    return COMMON


_attempt_reward = inlined(_reward, third_word)


def _rewards(e: Evaluator, values: OwnFloats, sizes: OwnInts, start: int, stop: int) -> int:
    return make_calls(_attempt_reward, e, values, sizes, start, stop)


class RewardProbabilities(PayoffTable):
    """One automaton's payoff: 1 with the probability `rewards[action]`, and otherwise 0."""

    loop = staticmethod(_rewards)

    def __init__(self, rewards: Any) -> None:
        super().__init__(checks.array("rewards", rewards, 1))


_NOISE, _CLASSES, _ROWS, _PATTERNS = range(4)


@compiled
def _below(count: float, call: Call) -> int:
    return int(generator(call.generator).random() * count)


def _pattern(call: Call) -> int:
    data, context = call.data, call.context
    row = _PATTERNS + _below(data[_ROWS], call) * len(context)
    for i in range(len(context)):
        context[i] = data[row + i]
    if generator(call.generator).random() < data[_NOISE]:
        context[-1] = (context[-1] + 1 + _below(data[_CLASSES] - 1, call)) % data[_CLASSES]
    return 0


def _matches(e: Evaluator, values: OwnFloats, sizes: OwnInts, start: int, stop: int) -> int:
    for j in range(start, stop):
        values[j], sizes[j] = e.first_output[j] == e.contexts[j * (1 - e.shared), -1], COMMON
    return COMMON


class LabelledPatterns(Environment):
    """Classification: the context is a random row of `patterns`, and a right label earns 1.

    `labels` count from 0. At each presentation, with probability `noise` (default 0), the label
    is replaced by another. With `shared` (the default, as in the papers) all members of a step see
    one pattern; otherwise each has its own, which keeps large modules accurate.
    """

    loop, source = staticmethod(_matches), staticmethod(_pattern)

    def __init__(
        self, patterns: Any, labels: Any, *, noise: float = 0.0, shared: bool = True
    ) -> None:
        patterns, labels = checks.array("patterns", patterns, 2), checks.array("labels", labels, 1)
        if not 0 < len(labels) == len(patterns):
            raise ValueError(f"there are {len(patterns)} patterns and {len(labels)} labels")
        if (labels < 0).any() or (labels % 1).any():
            raise ValueError("labels must be whole numbers, counting from 0")
        self.features, self.classes = patterns.shape[1], max(int(labels.max()) + 1, 2)
        header = [checks.real("noise", noise, 0, 1), self.classes, len(labels)]
        self.data = np.concatenate([header, np.column_stack([patterns, labels]).ravel()])
        self.context_size, self.shared_context = self.features + 1, bool(shared)

    def check(self, outputs: Sequence[Signal]) -> None:
        (_, actions), *others = outputs
        if others or actions is None or not np.isin(range(self.classes), actions.signals).all():
            raise ValueError(
                f"these patterns need one output whose actions include 0 to {self.classes - 1}, "
                f"and the automaton has {len(outputs)} output(s) of {len(actions or ())} actions; "
                "end a network with Or() for two classes, or with Largest for more"
            )
