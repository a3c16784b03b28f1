"""The parameters whose values are numbers, or arrays of them."""

import dataclasses
import functools
import reprlib
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import KW_ONLY, dataclass
from decimal import Decimal
from typing import Any, ClassVar

import numpy as np

from fusers.native import FloatRows, Floats
from parallel_la import checks
from parallel_la.optimize.parameters.base import MOST_NUMBERS, Axis, Parameter
from parallel_la.optimize.search.axes import Axes

_EXACT = 2**50  # Floats tell all integers up to here, and their halves, apart.


@dataclass(frozen=True, repr=False)
class _Range(Parameter):
    low: Any
    high: Any
    _: KW_ONLY
    log: bool = False
    step: Any = None
    size: int | None = None

    number: ClassVar[type]

    def _arguments(self) -> str:
        options = {"log": self.log, "step": self.step, "size": self.size}
        given = "".join(f", {name}={value!r}" for name, value in options.items() if value)
        low, high = (list(x) if isinstance(x, tuple) else x for x in (self.low, self.high))
        return f"{low!r}, {high!r}{given}"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.log, bool):
            raise TypeError(f"log must be true or false, not {self.log!r}")
        if self.size is not None:
            vars(self)["size"] = checks.whole("size", self.size, 1, MOST_NUMBERS)
        for name in "low", "high":
            vars(self)[name] = self._checked_bound(name, getattr(self, name))
        if self.step is not None:
            vars(self)["step"] = self._checked("step", self.step)
        for low, high in dict.fromkeys(self._bounds()):
            self._check_range(low, high)

    def _checked_bound(self, name: str, bound: Any) -> Any:
        """A number, or a tuple with one for each entry, whose length is then the size."""
        if isinstance(bound, str | Set | Mapping) or not np.iterable(bound):
            return self._checked(name, bound)
        bounds = tuple(self._checked(f"{name}[{i}]", x) for i, x in enumerate(bound))
        if self.size not in (None, len(bounds)):
            raise ValueError(f"{name} has {len(bounds)} entries, where {self.size} are needed")
        vars(self)["size"] = checks.whole(f"the length of {name}", len(bounds), 1, MOST_NUMBERS)
        return bounds

    def _check_range(self, low: Any, high: Any) -> None:
        if low > high:
            fix = f"write {type(self).__name__}({high}, {low})"
            if isinstance(self.low, tuple) or isinstance(self.high, tuple):
                fix = f"the low {low} is above the high {high}"
            raise ValueError(f"{self} has its bounds reversed; {fix}")
        if self.log and low <= 0:
            raise ValueError(f"{self} needs a low above 0; raise it, or leave out log")
        if low == high and self.number is float:
            raise ValueError(f"{self} is empty; widen it, or fix it with Choice([{low}])")
        if (
            self.step is not None
            and not max(abs(low), abs(high)) / _EXACT < self.step <= high - low
        ):
            raise ValueError(
                f"{self} needs a step that is positive, no longer than its range, and large "
                "enough for floats to tell its values apart"
            )

    def _bounds(self) -> list[tuple[Any, Any]]:
        """The low and the high of each entry."""
        lows, highs = (
            x if isinstance(x, tuple) else [x] * self.width for x in (self.low, self.high)
        )
        return list(zip(lows, highs, strict=True))

    def _checked(self, name: str, value: Any, *bounds: Any) -> Any:
        """The value as a number of this kind, within any bounds."""
        raise NotImplementedError

    @property
    def width(self) -> int:
        """How many numbers it takes in a point."""
        return self.size or 1

    def axes(self) -> list[Axis]:
        distinct = {bounds: self._axis(*bounds) for bounds in set(self._bounds())}
        return [distinct[bounds] for bounds in self._bounds()]

    def _axis(self, low: Any, high: Any) -> Axis:
        if not (step := self.step or int(self.number is int)):
            return low, high, self.log, 0, 0
        # In decimals, steps of 0.1 lead from 0 to 0.3 exactly.
        first, end, exact = (Decimal(repr(x)) for x in (low, high, step))
        digits = max(-int(x.normalize().as_tuple().exponent) for x in (first, exact, Decimal(1)))
        last = float(first + (end - first) // exact * exact)
        return low, last, self.log, step, min(digits, 300)

    def reader(self, span: slice) -> Callable[[Sequence[float]], Any]:
        number, first = self.number, span.start
        if self.size:
            return lambda point: np.array(point[span], number)
        return lambda point: number(point[first])

    def entries(self, where: str, value: Any) -> Sequence[float]:
        several = bool(self.size and np.ndim(value))
        if several and np.shape(value) != (self.size,):
            raise ValueError(
                f"{where} must be one number or {self.size}, not {reprlib.repr(value)}"
            )
        given = list(value) if several else [value] * self.width
        pairs = zip(given, self._bounds(), strict=True)
        found = np.array([self._checked(where, x, *bounds) for x, bounds in pairs], float)
        if not self.step:
            return found.tolist()
        axes = _grid(self)
        nearest = axes.values(axes.places(found))
        worst = np.abs(nearest - found).argmax()
        if abs(nearest[worst] - found[worst]) > 1e-6 * self.step:
            raise ValueError(
                f"{where} must be on the grid from {axes.low[worst]:g} to {axes.high[worst]:g} "
                f"in steps of {self.step:g}, not {reprlib.repr(value)}"
            )
        return nearest.tolist()

    def batch(self, entries: FloatRows) -> np.ndarray:
        values: np.ndarray = entries.astype(self.number)
        return values if self.size else values[:, 0]

    def labels(self, name: Any) -> list[str]:
        return super().labels(name) if self.size else [str(name)]

    def from_cells(self, cells: Sequence[Any]) -> Any:
        return list(cells) if self.size else cells[0]


@functools.lru_cache(MOST_NUMBERS)
def _grid(kind: _Range) -> Axes:
    """Making it takes far longer than placing a value, which a table needs for every row."""
    return Axes(*np.transpose(kind.axes()))


@dataclass(frozen=True, repr=False)
class Real(_Range):
    """Any float from `low` to `high`. With `log=True`, ratios count rather than differences.

    With a `step`, only `low`, `low + step` and so on are tried. With a `size`, the parameter is a
    NumPy array of so many such numbers. So it is if a bound is a list, with one for each entry.
    """

    number = float

    def _checked(self, name: str, value: Any, *bounds: Any) -> float:
        return checks.real(name, value, *bounds)


@dataclass(frozen=True, repr=False)
class Integer(_Range):
    """Any int from `low` to `high`, both included. `log`, `step` and `size` are as for `Real`.

    Neighbouring values are taken to cost much the same. If they do not, use a `Choice`.
    """

    number = int

    def _checked(self, name: str, value: Any, *bounds: Any) -> int:
        return checks.whole(name, value, *(bounds or (-_EXACT, _EXACT)))


@dataclass(frozen=True, repr=False)
class Simplex(Parameter):
    """A NumPy array of `size` shares, none negative, that sum to 1."""

    size: int

    total = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self)["size"] = checks.whole("the size of a Simplex", self.size, 2, MOST_NUMBERS)

    def _arguments(self) -> str:
        return str(self.size)

    @property
    def width(self) -> int:
        """How many numbers it takes in a point."""
        return self.size

    def axes(self) -> list[Axis]:
        return [(0, 1, False, 0, 0)] * self.size

    def reader(self, span: slice) -> Callable[[Sequence[float]], Any]:
        return lambda point: np.array(point[span], float)

    def entries(self, where: str, value: Any) -> Sequence[float]:
        if np.shape(value) != (self.size,):
            raise ValueError(f"{where} must be {self.size} shares, not {reprlib.repr(value)}")
        shares = np.array([checks.real(where, share, 0, 1) for share in value])
        if (off := abs(shares.sum() - 1)) > 1e-6:
            raise ValueError(f"{where} must sum to 1, not to {shares.sum():.9g}")
        return (shares if off < 1e-14 else shares / shares.sum()).tolist()

    def batch(self, entries: FloatRows) -> np.ndarray:
        return entries.copy()

    def untied(self, entries: FloatRows, shifts: FloatRows) -> FloatRows:
        """With any excess over 1 counted as evenly spread, so that it means nothing."""
        return np.minimum(entries + shifts / 5, 1)

    def entry(self, entries: Floats, place: int) -> Any:
        return float(entries[place] - (entries.sum() - 1) / self.size)


def as_one(kinds: Sequence[Parameter]) -> str:
    """What a list of parameters may have meant."""
    first = kinds[0]
    if isinstance(first, _Range) and all(kind == first for kind in kinds):
        return repr(dataclasses.replace(first, size=len(kinds)))
    return "each as a parameter with a name of its own"
