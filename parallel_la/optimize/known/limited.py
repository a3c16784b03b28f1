"""A searcher that proposes and recommends only the points that a region allows."""

from typing import NamedTuple

import numpy as np

from fusers.native import FloatRows, Floats, Ints
from parallel_la.optimize.known.nearest import missing
from parallel_la.optimize.known.region import LegalRegion
from parallel_la.optimize.layout import StateLayout
from parallel_la.optimize.searcher import Finalists, Pace, Searcher, Tried


class _LimitedState(NamedTuple):
    answer: Floats  # This is the inner searcher's answer, made allowed,
    wanted: Floats  # and this is that answer as it was.
    inner: Floats


class Limited:
    """Every point passes through here, so none breaks a limit, whatever the inner searcher does.

    That searcher learns from the points that were played. `centre` is an allowed point.
    """

    def __init__(self, inner: Searcher, region: LegalRegion, centre: Floats) -> None:
        self._inner, self._region, self._centre = inner, region, centre
        size = (len(centre),)
        self._layout = StateLayout(_LimitedState, answer=size, wanted=size, inner=(inner.size,))
        self.size = self._layout.size

    def begin(self, flat: Floats) -> None:
        state = self._layout.view(flat)
        self._inner.begin(state.inner)
        state.answer[:] = state.wanted[:] = self._centre
        self._follow(state)

    def propose(
        self, flat: Floats, plays: Ints, rng: np.random.Generator
    ) -> tuple[FloatRows, Ints]:
        state, region, axes = self._layout.view(flat), self._region, self._region.axes
        points, streams = self._inner.propose(state.inner, plays, rng)
        # Without these shifts within their cells, ties would always move the same integers.
        shifts = axes.step * rng.uniform(-0.5, 0.5, (len(plays), len(axes)))
        found = region.repaired(points, shifts)
        if (refused := missing(found)).any():
            found[refused] = region.pulled(points[refused], self._centre)
        return found, streams

    def learn(self, flat: Floats, tried: Tried, pace: Pace, rng: np.random.Generator) -> None:
        state = self._layout.view(flat)
        self._inner.learn(state.inner, tried, pace, rng)
        self._follow(state)

    def answer(self, flat: Floats) -> Floats:
        return self._layout.view(flat).answer

    def exact_limits(self, flat: Floats) -> bool:
        return self._inner.exact_limits(self._layout.view(flat).inner)

    def finalists(self, flat: Floats, pace: Pace) -> Finalists:
        state = self._layout.view(flat)
        found = self._inner.finalists(state.inner, pace)
        points = np.array([self._allowed(point, state.answer) for point in found.points])
        return found._replace(points=points, fallback=self._allowed(found.fallback, state.answer))

    def _follow(self, state: _LimitedState) -> None:
        if ((wanted := self._inner.answer(state.inner)) != state.wanted).any():
            state.answer[:], state.wanted[:] = self._allowed(wanted, state.answer), wanted

    def _allowed(self, point: Floats, latest: Floats) -> Floats:
        """An allowed point near this one: its repair, or one on the way from an allowed point."""
        region, widths = self._region, self._region.widths(point)
        if not missing(found := region.repaired(point[None])):
            return found[0]
        pulled = region.pulled(np.array([point, point]), np.array([latest, self._centre]))
        away = np.square((pulled - point)[:, : len(widths)] / widths).sum(1)
        return pulled[(away + (pulled != point)[:, len(widths) :].sum(1)).argmin()]
