"""Gates: rules with no state, which compute a layer's outputs from its inputs and weights.

`part.inputs` lists the rows of the signals that hold the layer's inputs x, and then those that hold
each unit's weights.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fusers.native import Floats, allocating, compiled
from parallel_la.rules.fields import Fields
from parallel_la.rules.interface import MAX_BLOCK, Actions, Part, Plays, Rule

# The sizes are the number of inputs, and where a gate needs them, the number of units, the weights
# of each, and whether only the largest counts.
FIELDS = Fields(params="sizes[k]", scratch="scores[block] best[block] x[inputs] w[weights]")


@compiled
def _score(part: Part, plays: Plays, unit: int, out: Floats) -> None:
    """A unit's w·x + w_0 in every play."""
    size, signals, count = int(FIELDS(part).params.sizes[0]), plays.signals, plays.count
    weights = part.inputs[size + unit * (size + 1) :]
    threshold = signals[weights[size]]
    for j in range(count):
        out[j] = threshold[j]
    for i in range(size):
        w, x = signals[weights[i]], signals[part.inputs[i]]
        for j in range(count):
            out[j] += w[j] * x[j]


def hyperplanes(part: Part, plays: Plays) -> None:
    for unit in range(len(part.actions)):
        out = part.actions[unit]
        _score(part, plays, unit, out)
        for j in range(plays.count):
            out[j] = 1.0 if out[j] >= 0 else 0.0  # (5)


def largest(part: Part, plays: Plays) -> None:
    own = FIELDS(part)
    out, scores, best = part.actions[0], own.scratch.scores, own.scratch.best
    for unit in range(int(own.params.sizes[1])):
        _score(part, plays, unit, scores)
        for j in range(plays.count):
            if unit == 0 or scores[j] > best[j]:
                out[j], best[j] = unit, scores[j]


def conjunctions(part: Part, plays: Plays) -> None:
    size, signals, count = int(FIELDS(part).params.sizes[0]), plays.signals, plays.count
    for unit in range(len(part.actions)):
        out = part.actions[unit]
        for j in range(count):
            out[j] = 1.0  # An AND of nothing is true.
        for i in range(size):
            used, x = signals[part.inputs[size + unit * size + i]], signals[part.inputs[i]]
            for j in range(count):
                out[j] *= 1.0 if (used[j] == 0) | (x[j] != 0) else 0.0


def disjunction(part: Part, plays: Plays) -> None:
    out = part.actions[0]
    for j in range(plays.count):
        out[j] = 0.0
    for row in part.inputs:
        x = plays.signals[row]
        for j in range(plays.count):
            out[j] = 1.0 if x[j] else out[j]


class Gate(Rule):
    bounds = (-np.inf, np.inf)

    def __init__(self, kernel: Callable[..., None], outputs: list[Actions], *sizes: int) -> None:
        self.sample, self.outputs = kernel, outputs
        self.declare(
            FIELDS, {"k": len(sizes), "block": MAX_BLOCK, "inputs": 0, "weights": 0}, sizes=sizes
        )

    def identity(self) -> list[bytes]:
        return [*super().identity(), self.sample.__name__.encode()]


@functools.cache
def _discriminants(function: Any) -> Callable[[Part, Plays], None]:
    """A gate's `sample` for the user's function G(x, w)."""

    checked = allocating(function.py_func)

    def discriminants(part: Part, plays: Plays) -> None:
        own = FIELDS(part)
        x, w, sizes = own.scratch.x, own.scratch.w, own.params.sizes
        for j in range(plays.count):
            best = -np.inf
            for i in range(len(x)):
                x[i] = plays.signals[part.inputs[i], j]
            for unit in range(int(sizes[1])):
                for i in range(len(w)):
                    w[i] = plays.signals[part.inputs[len(x) + unit * len(w) + i], j]
                score = checked(x.copy(), w)
                if np.isnan(score):
                    raise ValueError("a discriminant function returned NaN")
                if not sizes[3]:
                    part.actions[unit, j] = score >= 0  # (5)
                elif unit == 0 or score > best:
                    part.actions[0, j], best = unit, score

    return discriminants


class FunctionGate(Rule):
    """A gate whose units compute the user's function of their inputs and weights."""

    bounds = (-np.inf, np.inf)

    def __init__(self, function: Any, inputs: int, units: int, weights: int, largest: bool) -> None:
        self._function = function
        self.outputs = [Actions(units)] if largest else [Actions(2)] * units
        lengths = {"k": 4, "block": 0, "inputs": inputs, "weights": weights}
        self.declare(FIELDS, lengths, sizes=[inputs, units, weights, largest])

    @property
    def sample(self) -> Callable[[Part, Plays], None]:  # type: ignore[override]
        return _discriminants(self._function)

    def identity(self) -> list[bytes]:
        return [*super().identity(), self._function.__name__.encode()]
