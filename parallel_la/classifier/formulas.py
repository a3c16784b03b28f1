"""Formulas in the features' own units, which compute exactly what they print."""

import keyword
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Term:
    """A feature, or with a `bend` the feature's distance from that value."""

    column: int
    bend: float | None = None

    def __call__(self, table: Floats) -> Floats:
        """Return the term's value for each row."""
        values = table[:, self.column]
        return values if self.bend is None else np.abs(values - self.bend)

    def text(self, names: Sequence[str]) -> str:
        """Return the term as `pandas.DataFrame.eval` reads it."""
        name = names[self.column]
        if not name.isidentifier() or keyword.iskeyword(name):
            name = "`" + name.replace("`", "``") + "`"
        return name if self.bend is None else f"abs({name} {_signed(-self.bend)})"


@dataclass(frozen=True)
class Formula:
    """A constant plus a weighted sum of terms."""

    constant: float
    weights: dict[Term, float]

    def __call__(self, table: Floats) -> Floats:
        """Return the value for each row, added in the printed order so that ties fall alike."""
        total = np.full(len(table), self.constant)
        for term, weight in self.weights.items():
            total += weight * term(table)
        return total

    def text(self, names: Sequence[str]) -> str:
        """Return the formula as `pandas.DataFrame.eval` reads it, one term a line."""
        lines = (f"{_signed(weight)} * {term.text(names)}" for term, weight in self.weights.items())
        return "\n    ".join([repr(self.constant), *lines])


def _signed(number: float) -> str:
    return f"{'-' if number < 0 else '+'} {abs(number)!r}"
