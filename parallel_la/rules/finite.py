"""What all finite automata share: a state that starts with the action probabilities p."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fusers.native import (
    Floats,
    Ints,
    bits,
    choose,
    compiled,
    compiled_apart,
    from_bits,
    unit_interval,
    unsigned,
)
from fusers.sums import add_terms
from parallel_la.rules.interface import Actions, Part, Player, Plays, Rule, member_key
from parallel_la.streams import hashed, nth, uniform

_MANY = 8  # From so many members in a block, searching for all of them at once is faster.
_FEW = 33  # Up to so many actions, counting is faster than searching.
_STRETCH = 64  # So many values are tested for zeros at once.
_NEGLIGIBLE = 1e-200  # This is far below what 53 bits can draw, and far above subnormal floats.


@compiled
def flush(probability: float) -> float:
    """Zero in place of a probability that would go on to turn subnormal, and slow."""
    return probability if probability > _NEGLIGIBLE else 0.0


@compiled
def total(values: Floats) -> float:
    """The sum, from first to last. Among many values, stretches of zeros are passed over."""
    result, start = 0.0, 0
    while start + _STRETCH < len(values):
        stretch, seen = values[start : start + _STRETCH], 0
        for i in range(_STRETCH):
            seen |= bits(stretch[i])
        for i in range(_STRETCH if seen else 0):
            result += stretch[i]
        start += _STRETCH
    for i in range(unsigned(start), unsigned(len(values))):
        result += values[i]
    return result


@compiled
def is_distribution(p: Any) -> bool:
    """Whether these are probabilities that sum to 1, but for rounding."""
    whole, negative = 0.0, False
    for i in range(len(p)):
        whole, negative = whole + p[i], negative | (p[i] < -1e-9)
    return abs(whole - 1) < 1e-6 and not negative


@compiled
def take_distribution(given: Any, p: Floats) -> float:
    """Copy the probabilities that a user's function gave. Returns the largest, or -1 if invalid."""
    if len(given) != len(p) or not is_distribution(given):
        return -1.0
    best = 0.0
    for i in range(len(p)):
        p[i] = flush(given[i])
        best = max(best, p[i])
    return best


@compiled
def accumulate(p: Floats, cumulative: Floats) -> None:
    running = 0.0
    for i in range(len(cumulative)):
        running += p[i]
        cumulative[i] = running


@compiled
def search(cumulative: Floats, u: float) -> int:
    """The action that a uniform number picks. It is never one of probability 0."""
    u *= cumulative[-1]
    low, size = 0, len(cumulative)
    if size <= _FEW:
        for i in range(size - 1):
            low += cumulative[i] <= u
        return low
    while size > 1:
        half = size >> 1
        low = choose(cumulative[unsigned(low + half - 1)] <= u, low + half, low)
        size -= half
    return low


@compiled
def _edge(cumulative: Floats, i: int) -> float:
    return cumulative[unsigned(i)] if i < len(cumulative) - 1 else math.inf


@compiled
def _edges(sums: Floats, i: int) -> tuple[float, float, float, float]:
    """Four of the edges between actions. Those past the last are infinite."""
    return _edge(sums, i), _edge(sums, i + 1), _edge(sums, i + 2), _edge(sums, i + 3)


@compiled
def _search_together(cumulative: Floats, u: Floats, found: Ints, count: int) -> None:
    """`search` for many members at once, so that vector instructions or cache misses overlap.

    Among few actions, `found` must already count the first four edges.
    """
    size, i = len(cumulative), 4
    while i + 1 < size <= _FEW:
        a, b, c, d = _edges(cumulative, i)
        for j in range(count):
            found[j] += (a <= u[j]) + (b <= u[j]) + (c <= u[j]) + (d <= u[j])
        i += 4
    while size > 1 and len(cumulative) > _FEW:
        half = size >> 1
        for j in range(count):
            low = found[j]
            found[j] = choose(cumulative[unsigned(low + half - 1)] <= u[j], low + half, low)
        size -= half


@compiled
def _draw_together(part: Part, plays: Plays) -> None:
    values, choices, actions, count = part.values, part.choices, part.actions[0], plays.count
    key, cumulative, whole = member_key(part, plays, 0), part.cumulative, part.cumulative[-1]
    # The processor overlaps more turns of short loops, so the hashes have their own.
    for j in range(count):
        choices[j], key = hashed(key, 0), nth(key, 1)
    if len(values) > 5 or not part.spacing:
        _choose_among_any(part, count)
        return
    (a, b, c, d), first, spacing = _edges(cumulative, 0), values[0], part.spacing
    for j in range(count):
        u = unit_interval(unsigned(choices[j])) * whole
        choices[j] = choice = (a <= u) + (b <= u) + (c <= u) + (d <= u)
        actions[j] = first + spacing * _as_float(choice)


@compiled_apart
def _choose_among_any(part: Part, count: int) -> None:
    """Turn the hashes in `choices` into choices, and fill in their actions."""
    values, choices, actions = part.values, part.choices, part.actions[0]
    cumulative, whole = part.cumulative, part.cumulative[-1]
    first, spacing = values[0], part.spacing
    a, b, c, d = _edges(cumulative, 0 if len(values) <= _FEW else len(values))
    for j in range(count):
        actions[j] = u = unit_interval(unsigned(choices[j])) * whole
        choices[j] = (a <= u) + (b <= u) + (c <= u) + (d <= u)
    _search_together(cumulative, actions, choices, count)
    if spacing:
        for j in range(count):
            actions[j] = first + spacing * _as_float(choices[j])
    else:
        for j in range(count):
            actions[j] = values[unsigned(choices[j])]


@compiled
def _action(part: Part, choice: int) -> float:
    """In the lanes of `replicate`, whose sums are plain, a look-up would not be vectorised."""
    if part.sums.ndim == 2:
        return part.values[unsigned(choice)]
    word = 0
    for i in range(len(part.values)):
        word |= bits(part.values[i]) & -int(i == choice)
    return from_bits(word)


@compiled
def _as_float(choice: int) -> float:
    """`float(choice)`, without the conversion that AVX2 lacks for vectors."""
    return from_bits(bits(2.0**52) | choice) - 2.0**52


def spacing(values: Floats) -> float:
    """The step between some values, if it gives each of them to the bit, and otherwise 0."""
    step = values[1] - values[0] if len(values) > 1 else 0.0
    with np.errstate(all="ignore"):
        made = values[:1] + step * np.arange(len(values))
    return float(step) if made.tobytes() == values.tobytes() else 0.0


@compiled
def draw_one(part: Part, plays: Plays) -> None:
    """`draw` for a step that has one play. The running sums are not worth storing for it."""
    p, whole, running, choice = part.state, 0.0, 0.0, 0
    for i in range(len(part.values)):
        whole += p[i]
    u = uniform(member_key(part, plays, 0), 0) * whole
    for i in range(len(part.values) - 1):
        running += p[i]
        choice += running <= u
    part.choices[0], part.actions[0, 0] = choice, part.values[unsigned(choice)]


@compiled
def draw(part: Part, plays: Plays) -> None:
    """Sample every member's action from p."""
    if plays.fresh:
        accumulate(part.state, part.cumulative)
    if plays.count >= _MANY:
        _draw_together(part, plays)
        return
    for j in range(plays.count):
        part.choices[j] = choice = search(part.cumulative, uniform(member_key(part, plays, j), 0))
        part.actions[0, j] = _action(part, choice)


def sample(part: Part, plays: Plays) -> None:
    draw(part, plays)


def sum_payoffs(part: Part, plays: Plays) -> None:
    """q_i, the total payoff of the members that chose action i (2002, section VI)."""
    add_terms(part.sums, part.choices, plays.terms)


class FiniteRule(Rule):
    """A rule over a finite set of actions. It samples from p, and by default sums the q_i."""

    sample = staticmethod(sample)
    contribute = staticmethod(sum_payoffs)

    @property
    def checked(self) -> bool:
        """Whether p is checked after every step, as it is wherever a user's code moves it."""
        return not type(self).__module__.startswith("parallel_la.")

    def __init__(self, actions: int | Sequence[Any]) -> None:
        self.actions = Actions(actions)
        self.values = self.actions.signals
        self.outputs, self.players = [self.actions], [Player(0, self.actions.values)]
