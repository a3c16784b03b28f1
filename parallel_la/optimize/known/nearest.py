"""The nearest points that meet linear limits, within bounds and on grids.

Every function takes many points at once, as rows, since NumPy's time goes to its calls. A point
that has no solution comes back as a row of NaN.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fusers.native import FloatRows, Floats
from parallel_la.optimize.search.axes import Axes

Mask = NDArray[np.bool_]

# A sum's rounding is taken to be this share of the sum of its terms' sizes.
_ROUNDING = 1e-14
# A real that a repair moves keeps this share of its distance from a bound, where a cost such as
# 1/x blows up.
_KEPT = 0.05


class LinearLimits(NamedTuple):
    """weights @ values <= bounds, or == bounds in the rows that are `equal`.

    For several points, `bounds` has a row for each.
    """

    weights: FloatRows
    bounds: Floats
    equal: Mask

    def rounding(self, values: Floats) -> Floats:
        """How far each row's sum may be off, by the order in which it is added up."""
        return _ROUNDING * (np.abs(values) @ np.abs(self.weights).T + np.abs(self.bounds))

    def broken(self, values: Floats) -> Mask:
        """Which rows the values break by more than rounding."""
        excess = values @ self.weights.T - self.bounds
        return np.where(self.equal, np.abs(excess), excess) > self.rounding(values)

    def tightened(self, values: Floats, axes: Axes, times: float) -> "LinearLimits":
        """With room for so many times the rounding, in the inequalities that have a real."""
        real = ~self.equal & self.weights[:, ~axes.gridded].any(1)
        return self._replace(bounds=self.bounds - times * real * self.rounding(values))

    def only(self, points: Any) -> "LinearLimits":
        return self._replace(bounds=self.bounds[points])


def missing(points: FloatRows) -> Any:
    """Which points have no solution."""
    return np.isnan(points).any(1)


def nearest(
    rows: LinearLimits, axes: Axes, wanted: FloatRows, scales: FloatRows, patience: int
) -> FloatRows:
    """Playable values that meet the rows, near those wanted in units of `scales`.

    This is branch and bound (Land and Doig 1960; Dakin 1965), depth first, which ends at a point's
    first solution. It gives up on one that has none in its first `patience` branches.
    """
    found = np.full(wanted.shape, np.nan)
    boxes = {point: [(axes.low, axes.high)] for point in range(len(wanted))}
    for _ in range(patience):
        if not (left := [point for point, own in boxes.items() if own]):
            break
        low, high = map(np.array, zip(*(boxes[point].pop() for point in left), strict=True))
        relaxed = project(rows.only(left), wanted[left], scales[left], low, high)
        possible = ~missing(relaxed)
        points = np.array(left)[possible]
        low, high, relaxed = low[possible], high[possible], relaxed[possible]
        rounded = np.where(axes.gridded, axes.values(axes.places(relaxed)), relaxed)
        own = _with_reals_moved(rows.only(points), axes, rounded, wanted[points], scales[points])
        found[points], unsolved = own, missing(own)
        off = np.where(axes.gridded, (relaxed - rounded) / (axes.step + ~axes.gridded), 0)
        for i, worst in enumerate(np.abs(off).argmax(1).tolist()):
            if not unsolved[i]:
                del boxes[points[i]]
            elif off[i, worst]:
                below = rounded[i, worst] - axes.step[worst] * (off[i, worst] < 0)
                lower, upper = high[i].copy(), low[i].copy()
                lower[worst], upper[worst] = below, below + axes.step[worst]
                halves = [(upper, high[i]), (low[i], lower)]  # The last is tried first.
                boxes[points[i]] += halves if off[i, worst] > 0 else halves[::-1]
    return found


def _with_reals_moved(
    rows: LinearLimits, axes: Axes, rounded: FloatRows, wanted: FloatRows, scales: FloatRows
) -> FloatRows:
    """The nearest values that meet the rows and keep those on the grids."""
    if axes.gridded.all():
        return np.where(rows.broken(rounded).any(1, keepdims=True), np.nan, rounded)
    inside = wanted.clip(axes.low, axes.high)
    tight = rows.tightened(np.maximum(np.abs(rounded), np.abs(inside)), axes, 3)
    found = np.full(rounded.shape, np.nan)
    # Limits may leave no room to keep off the bounds, or even to allow for rounding.
    for aim, kept in (tight, _KEPT), (tight, 0), (rows, 0):
        if not (left := missing(found)).any():
            break
        low, high = (
            np.where(axes.gridded, rounded, bound + kept * (inside - bound))[left]
            for bound in (axes.low, axes.high)
        )
        found[left] = project(aim.only(left), wanted[left], scales[left], low, high)
    return found


def project(
    rows: LinearLimits, wanted: FloatRows, scales: FloatRows, low: FloatRows, high: FloatRows
) -> FloatRows:
    """The nearest values between the bounds that meet the rows.

    For given multipliers the nearest values are `wanted` less the rows' push, cut at the bounds.
    The multipliers maximise a concave function that is quadratic in pieces, and Newton's method
    with an exact line search finds them. If that function has no maximum, the rows contradict
    each other.
    """
    found, left = np.full(wanted.shape, np.nan), np.arange(len(wanted))
    lengths = np.sqrt(np.square(scales) @ np.square(rows.weights).T) + 1e-300
    prices, pushed, going = np.zeros(lengths.shape), wanted, np.ones(len(wanted), bool)
    for _ in range(50 + 5 * len(rows.weights)):
        values = pushed.clip(low, high)
        excess, rounding = values @ rows.weights.T - rows.bounds, rows.rounding(values)
        binding = rows.equal | (prices > 0)
        # Being nearest needs far fewer digits than meeting the rows does.
        near = (np.where(binding, np.abs(excess), excess) <= 1e-9 * lengths + rounding).all(1)
        for snapping in False, True:
            if (near & going).any():
                own = _snapped(values, 1e-9 * scales, low, high) if snapping else values
                solved = near & going & ~rows.broken(own).any(1)
                found[left[solved]], going = own[solved], going & ~solved
        if not going.any():
            break
        if not going.all():
            rows, left, binding = rows.only(going), left[going], binding[going]
            pushed, scales, low, high = (x[going] for x in (pushed, scales, low, high))
            prices, lengths, excess, rounding = (
                x[going] for x in (prices, lengths, excess, rounding)
            )
        excess /= lengths
        free = (low <= pushed) & (pushed <= high) & (low < high)
        change = _newton(rows.weights, scales * free, lengths, excess, binding)
        push = np.square(scales) * ((change / lengths) @ rows.weights)
        falling = ~rows.equal & (change < 0)
        ends = np.where(falling, prices, np.inf) / np.where(falling, -change, 1)
        slope = (change * excess).sum(1)
        spare = (np.abs(change) * rounding / lengths).sum(1) + 1e-9 * slope
        length = np.minimum(ends.min(1), _peak(pushed, push, scales, low, high, slope, spare))
        going = length < np.inf
        length = np.where(going, length, 0)[:, None]
        prices = np.where(ends <= length, 0, prices + length * change)
        pushed = pushed - length * push
    return found


def _snapped(values: FloatRows, near: FloatRows, low: FloatRows, high: FloatRows) -> FloatRows:
    """Values that are within rounding of 0 or a bound, put on it. A row may need just that."""
    for mark in np.zeros(values.shape).clip(low, high), low, high:
        values = np.where(np.abs(values - mark) <= near, mark, values)
    return values


def _newton(
    weights: FloatRows, scales: FloatRows, lengths: FloatRows, excess: FloatRows, binding: Mask
) -> FloatRows:
    """The change of the multipliers, of which none that is 0 may fall."""
    change, working = np.zeros(excess.shape), binding | (excess > 0)
    used = np.flatnonzero(working.any(0))
    normals = weights[used] * scales[:, None] / lengths[:, used, None]
    curvature, left = normals @ normals.transpose(0, 2, 1), np.arange(len(excess))
    working, excess, binding = working[:, used], excess[:, used], binding[:, used]
    while len(left):
        own = working[left]
        aims = excess[left] * own
        # The diagonal serves rows that depend on each other, or have no free entry. As in the
        # method of Levenberg and Marquardt, it shrinks with what is left to do.
        damping = 1e-12 + 1e-2 * np.abs(aims).max(1, initial=0)
        matrix = curvature[left] * (own[:, None] & own[..., None])
        matrix += damping[:, None, None] * np.eye(len(used))
        solved = np.linalg.solve(matrix, aims[..., None])[..., 0]
        change[left[:, None], used] = solved
        held = np.where(own & ~binding[left] & (solved < 0), solved, 0)
        left, held = (x[(held < 0).any(1)] for x in (left, held))
        if len(left):
            working[left, held.argmin(1)] = False
    return change


def _peak(
    pushed: FloatRows,
    push: FloatRows,
    scales: FloatRows,
    low: FloatRows,
    high: FloatRows,
    slope: Floats,
    spare: Floats,
) -> Floats:
    """How far to push until the slope is used up. Each entry lowers it while within its bounds.

    A slope that never falls to within `spare` of 0 has no peak.
    """
    moving, each = (push != 0) & (low < high), np.arange(len(push))
    first, second = ((pushed - bound) / np.where(moving, push, np.inf) for bound in (low, high))
    times = np.hstack([np.minimum(first, second), np.maximum(first, second)]).clip(0)
    bends, order = np.square(push / scales) * moving, (each[:, None], times.argsort(1, "stable"))
    times, rates = times[order], np.hstack([bends, -bends])[order].cumsum(1)
    # What rounding leaves of a rate would add up, on the long way to an entry that hardly moves.
    rates *= rates > _ROUNDING * bends.sum(1, keepdims=True)
    slopes = np.repeat(slope[:, None], times.shape[1], 1)
    slopes[:, 1:] -= (rates[:, :-1] * (times[:, 1:] - times[:, :-1])).cumsum(1)
    after = (slopes <= slopes[:, -1:].clip(0)).argmax(1)
    within, before = slopes[each, after] < 0, (each, after - 1)
    between = times[before] + slopes[before] / np.where(within & (after > 0), rates[before], 1)
    peaks = (slope > 0) & moving.any(1) & (slopes[:, -1] <= spare)
    return np.where(peaks, np.where(within, between, times[each, after]), np.inf)
