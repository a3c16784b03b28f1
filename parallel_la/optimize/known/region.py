"""The points of a space that its known limits allow."""

import functools
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from typing import Any

import cloudpickle
import numpy as np

from fusers.native import FloatRows, Floats, Ints
from parallel_la import checks
from parallel_la.optimize.known import text
from parallel_la.optimize.known.nearest import LinearLimits, missing, nearest
from parallel_la.optimize.space import Params, Space
from parallel_la.values import digest

Limit = str | Callable[[Params], Any]

# So many branches may go to putting one draw on the grids, and to showing that any point can be.
_PATIENCE, _UTMOST = 100, 5000
# A region's centre comes from so many allowed points, which are sought among so many random ones.
_SAMPLE, _MOST_TRIES = 32, 20_000
_NUMBERS = 2**20  # Points are repaired so many at once that their arrays have about this size.
_POLLED = 500  # A checkpoint knows the functions by their verdicts on so many points.
_HALVINGS = 16  # These find an edge to 1 part in 65,000 of the distance that they search.
_SIDESTEP = 0.03  # An edge's slope is taken over this share of its distance from the centre.


class LegalRegion:
    """The limits of a space: its parameters' own sums, and those of `subject_to`.

    A linear limit holds wherever all the parameters that it names apply.
    """

    def __init__(self, space: Space, subject_to: Limit | Iterable[Limit] | None) -> None:
        self.space, self.axes, self.limits = space, space.axes(), _listed(subject_to)
        self.texts = [limit for limit in self.limits if isinstance(limit, str)]
        self.functions = [limit for limit in self.limits if not isinstance(limit, str)]
        self._comparisons = [found for limit in self.texts for found in text.read(limit, space)]
        for name, kind in space.parameters.items():
            if kind.total is not None:
                weights = np.zeros(space.size)
                weights[space.spans[name]] = 1
                own = f"sum({name}) == {kind.total:g}"
                self._comparisons.append(text.LinearLimit(own, weights, kind.total, True))
        self._weights = np.reshape([c.weights for c in self._comparisons], (-1, space.size))
        self._bounds = np.array([c.bound for c in self._comparisons], float)
        self._equal = np.array([c.equal for c in self._comparisons], bool)
        self._amounts = {
            at: choice.amounts()
            for name, choice in space.choices.items()
            if self._weights[:, at := space.spans[name].start].any()
        }

    def __reduce__(self) -> tuple[Any, ...]:
        # A result holds its region, and must be picklable even if a limit is a lambda.
        return _unpickled, (self.space, cloudpickle.dumps(self.limits))

    def __bool__(self) -> bool:
        return bool(self._comparisons or self.functions)

    def signature(self) -> list[Any]:
        """What tells these limits from others, however their texts are spaced."""
        linear = [[c.weights.tolist(), c.bound, c.equal] for c in self._comparisons]
        return [linear, self.verdicts] if self.limits else []

    @functools.cached_property
    def verdicts(self) -> str:
        """A digest of what the functions say of some fixed points, if there are any functions."""
        if not self.functions:
            return ""
        rng = np.random.default_rng(1)
        points = [self._drawn(rng) for _ in range(_POLLED)]
        return digest([self._passes(own, x) for own in self.functions for x in points]).hex()

    def rows(self, point: Floats) -> LinearLimits:
        """The linear limits on the axes, at a point's choices. Any that is void is 0 <= 0."""
        weights, bounds = self._weights[:, : len(self.axes)], self._bounds
        for at, amounts in self._amounts.items():
            bounds = bounds - self._weights[:, at] * amounts[int(point[at])]
        if self.space.conditions:
            holds = np.count_nonzero(self._weights[:, ~self.space.applies(point[None])[0]], 1) == 0
            weights, bounds = weights * holds[:, None], bounds * holds
        return LinearLimits(weights, bounds, self._equal)

    def breach(self, point: Floats) -> str:
        """The first limit that a point breaks, in words, or an empty string."""
        if (broken := self.rows(point).broken(point[: len(self.axes)])).any():
            return repr(self._comparisons[broken.argmax()].text)
        for function in self.functions:
            if not self._passes(function, point):
                return f"subject_to[{self.limits.index(function)}]"
        return ""

    def repaired(self, points: FloatRows, shifts: Any = 0) -> FloatRows:
        """Each point if it is allowed, or the nearest that meets the linear limits if that is.

        Otherwise its row is NaN. Distances are shares of the ranges, and count from the point's
        values plus its shift.
        """
        found = self._within_rows(points, shifts, _PATIENCE)
        for i in np.flatnonzero(~missing(found)).tolist() if self.functions else ():
            if not all(self._passes(function, found[i]) for function in self.functions):
                found[i] = np.nan
        return found

    def pulled(self, points: FloatRows, anchors: FloatRows) -> FloatRows:
        """Allowed points, as far as can be on the way to these from some allowed anchors."""
        axes, anchors = len(self.axes), np.broadcast_to(anchors, points.shape)
        # Each keeps all of its point's choices if it can, and else all but one.
        every = np.hstack([anchors[:, :axes], points[:, axes:]])
        inner = self.repaired(every)
        for i in np.flatnonzero(missing(inner)):
            dropped = np.flatnonzero(every[i] != anchors[i])[:, None] == np.arange(self.space.size)
            others = self.repaired(np.where(dropped, anchors[i], every[i]))
            inner[i] = [*others[~missing(others)], anchors[i]][0]
        found, outer = inner, np.hstack([points[:, :axes], inner[:, axes:]])
        for _ in range(_HALVINGS):
            halfway = inner / 2 + outer / 2
            allowed = self.repaired(self._playable(halfway))
            refused = missing(allowed)[:, None]
            inner, outer = np.where(refused, inner, halfway), np.where(refused, halfway, outer)
            found = np.where(refused, found, allowed)
        return found

    def widths(self, point: Floats) -> Floats:
        """How much each value would change over the whole box, at the rate that it has here."""
        values, axes = point[..., : len(self.axes)], self.axes
        ratios = np.log(np.where(axes.log, axes.high / np.where(axes.log, axes.low, 1), 1))
        return np.maximum(np.where(axes.log, values * ratios, axes.high - axes.low), axes.step)

    def centre(self, fixed: Floats, start: Floats) -> Floats | None:
        """An allowed point amid the others, or None if none is found.

        It has the entries of `fixed` that are not NaN. `start` is a point to fall back on.
        """
        rng, axes = np.random.default_rng(0), self.axes
        found: list[Floats] = []
        solvable: dict[bytes, bool] = {}  # The linear limits may differ with the choices.
        choosing = (
            bool(self._amounts or self.space.conditions) and np.isnan(fixed[len(axes) :]).any()
        )
        for tries in range(_MOST_TRIES):
            drawn = self._drawn(rng)
            if not tries:
                drawn = np.where(np.isnan(start), drawn, start)
            drawn = np.where(np.isnan(fixed), drawn, fixed)
            key = b"".join(map(np.ndarray.tobytes, self.rows(drawn)))
            if solvable.get(key, True):
                patience = _PATIENCE if found or key in solvable else _UTMOST
                (point,) = self._within_rows(drawn[None], 0, patience)
                solvable.setdefault(key, solved := not np.isnan(point).any())
                if solved and not self.breach(point):
                    found.append(point)
            hopeless = not any(solvable.values()) and (not choosing or tries > _MOST_TRIES / 20)
            if hopeless or len(found) == _SAMPLE or (found and tries > _MOST_TRIES / 10):
                break
        if not found:
            return None
        mean = self._playable(np.append(np.mean(found, 0)[: len(axes)], found[0][len(axes) :]))
        mean = np.where(np.isnan(fixed), mean, fixed)
        (centre,) = self.repaired(mean[None])
        return found[0] if np.isnan(centre).any() else centre

    def nothing_allowed(self) -> ValueError:
        """The error for a region that has no centre."""
        free = np.full(self.space.size, np.nan)
        for limit in self.texts:
            alone = LegalRegion(self.space, limit)
            if len(self.limits) > 1 and alone.centre(free, free) is None:
                return alone.nothing_allowed()
        if self.functions:
            return ValueError(
                f"subject_to allows none of {_MOST_TRIES:,} random points. If it allows any, give "
                "one as x0, or write the linear limits as text"
            )
        together = " together" if len(self.texts) > 1 else ""
        return ValueError(
            f"no point within the bounds was found to meet {', '.join(map(repr, self.texts))}"
            f"{together}; loosen subject_to, or widen the bounds"
        )

    def planes(self, point: Floats, centre: Floats | None = None) -> tuple[FloatRows, Floats]:
        """The limits near a point, as rows @ values <= most.

        With an allowed `centre` to look from, each function gives the tangent of its edge too.
        """
        rows = self.rows(point)
        weights = [*rows.weights, *-rows.weights[rows.equal]]
        most = [*rows.bounds, *-rows.bounds[rows.equal]]
        for function in self.functions:
            if centre is not None and (tangent := self._tangent(function, point, centre)):
                weights.append(tangent[0])
                most.append(tangent[1])
        table = np.reshape(weights, (len(most), len(self.axes)))
        return table[table.any(1)], np.array(most)[table.any(1)]

    def _drawn(self, rng: np.random.Generator) -> Floats:
        """A point at random, which need not be allowed."""
        values = self.axes.values(rng.uniform(*self.axes.box))
        for name, kind in self.space.parameters.items():
            if kind.total is not None:
                values[self.space.spans[name]] = kind.total * rng.dirichlet(np.ones(kind.width))
        return np.append(values, rng.integers(np.array(self.space.counts, int)))

    def _within_rows(self, points: FloatRows, shifts: Any, patience: int) -> FloatRows:
        axes, found = self.axes, points.copy()
        values, wanted = points[:, : len(axes)], points[:, : len(axes)] + shifts
        for which, rows in self._sharing_weights(points):
            # A real must be so far inside that its limit holds however the user adds it up.
            broken = rows.tightened(values[which], axes, 2).broken(values[which]).any(1)
            if len(which := which[broken]):
                aims = np.where(rows.weights.any(0), wanted[which], values[which])
                scales = self.widths(points[which])
                found[which, : len(axes)] = nearest(rows.only(broken), axes, aims, scales, patience)
        found[missing(found)] = np.nan
        return found

    def _sharing_weights(self, points: FloatRows) -> Iterator[tuple[Ints, LinearLimits]]:
        """The points in groups to which the same linear limits apply, with those limits."""
        each = [self.rows(point) for point in points] if self._comparisons else []
        groups: dict[bytes, list[int]] = {}
        for i, rows in enumerate(each):
            key = rows.weights.any(1).tobytes() if self.space.conditions else b""
            groups.setdefault(key, []).append(i)
        most = max(_NUMBERS // (1 + len(self._bounds) * (len(self._bounds) + len(self.axes))), 1)
        for group in groups.values():
            for which in np.split(np.array(group), range(most, len(group), most)):
                bounds = np.array([each[i].bounds for i in which])
                yield which, each[group[0]]._replace(bounds=bounds)

    def _tangent(
        self, function: Callable[[Params], Any], point: Floats, centre: Floats
    ) -> tuple[Floats, float] | None:
        """The plane at which a function's verdict changes, on the way out through a point.

        A step aside on each axis shows how much further out the edge then lies.
        """
        axes, choices = self.axes, point[len(self.axes) :]
        inside, outwards = centre[: len(axes)], (point - centre)[: len(axes)]

        def passes(values: FloatRows) -> Any:
            points = self._playable(np.hstack((values, np.tile(choices, (len(values), 1)))))
            return np.array([self._passes(function, own) for own in points])

        def edges(starts: FloatRows, way: Floats, near: float, far: float) -> Floats:
            inner, outer = np.full(len(starts), near), np.full(len(starts), far)
            for _ in range(_HALVINGS):
                halfway = (inner + outer) / 2
                allowed = passes(starts + halfway[:, None] * way)
                inner, outer = np.where(allowed, halfway, inner), np.where(allowed, outer, halfway)
            return inner

        if passes(np.array([inside, inside + 2 * outwards])).tolist() != [True, False]:
            return None
        edge = (inside + edges(inside[None], outwards, 0, 2) * outwards).clip(axes.low, axes.high)
        way = np.where((axes.low < edge) & (edge < axes.high), edge - inside, 0)
        widths = self.widths(edge)
        aside = np.diag(np.maximum(_SIDESTEP * np.abs(way / widths).max() * widths, 2 * axes.step))
        ups, downs = ((edge + x).clip(axes.low, axes.high) for x in (aside, -aside))
        closer = edges(downs, way, -1, 1) - edges(ups, way, -1, 1)
        normal = closer / np.maximum((ups - downs).diagonal(), 1e-300)
        return normal, float(normal @ edge)

    def _playable(self, points: Floats) -> Floats:
        """Points within the bounds, and on the grids."""
        axes, points = self.axes, points.copy()
        values = points[..., : len(axes)].clip(axes.low, axes.high)
        if axes.gridded.any():
            values = np.where(axes.gridded, axes.values(axes.places(values)), values)
        points[..., : len(axes)] = values
        return points

    def _passes(self, function: Callable[[Params], Any], point: Floats) -> bool:
        try:
            verdict = function(self.space.decode(point.tolist()))
        except Exception as error:
            raise ValueError(
                f"subject_to[{self.limits.index(function)}] raised {error!r} for "
                f"{self.space.decode(point.tolist())}; it must answer for every point of the space"
            ) from error
        if not isinstance(verdict, bool | np.bool_):
            raise TypeError(
                f"subject_to[{self.limits.index(function)}] must return whether a point is "
                f"allowed, as True or False, not {reprlib.repr(verdict)}"
            )
        return bool(verdict)


def _listed(subject_to: Any) -> Sequence[Limit]:
    if subject_to is None:
        return []
    if isinstance(subject_to, str) or callable(subject_to):
        subject_to = [subject_to]
    if isinstance(subject_to, Mapping | Set) or not isinstance(subject_to, Iterable):
        raise TypeError(
            "subject_to must be a list of texts such as 'a + b <= 20' and functions of params, not "
            f"{reprlib.repr(subject_to)}; limits on f's outputs go in constraints="
        )
    limits = list(subject_to)
    for number, limit in enumerate(limits):
        if not isinstance(limit, str):
            checks.require_arguments(f"subject_to[{number}], if it is no text,", limit, ["params"])
    return limits


def _unpickled(space: Space, limits: bytes) -> LegalRegion:
    return LegalRegion(space, cloudpickle.loads(limits))
