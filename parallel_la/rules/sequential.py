"""The general procedure (1998, section III): any sequential rule becomes a module.

If one automaton moves its state by b·G(state, action, payoff), (14) of 1998, the module moves it by
b times the sum of its members' G, all computed from the same state: (17) of 1998.
"""

import copy
import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fusers.native import Floats, OwnFloats, Prototype, compiled, generator, is_jitted
from fusers.native.specialising import array_at
from fusers.sums import add
from parallel_la import checks
from parallel_la.rules.fields import Fields
from parallel_la.rules.finite import FiniteRule, take_distribution, total
from parallel_la.rules.interface import Part, Plays, Rule, Stream, member_key
from parallel_la.streams import generator_state, hashed, reseed

# Without a generating function p is the user's whole state, and u is empty.
# A rule that starts certain also keeps a running mean of p, for its stopping test.
FIELDS = Fields(
    params="rate limits[ends]",
    state="p[r] u[hidden] usual[certain]",
    sums="direction[k]",
    scratch="given[k] direction[k]",
)
# direction(state, out, their length, index, payoff, key, rng)
_DIRECTION = Prototype(None, OwnFloats, OwnFloats, int, int, float, int, Stream)
_direct = _DIRECTION.call
_CERTAIN = 0.99
_MEMORY = 500  # The running mean remembers about so many steps.


@compiled
def _project(p: Floats) -> None:
    """A direction that was computed from an older p may overshoot 0, so cut it off there."""
    for i in range(len(p)):
        p[i] = max(p[i], 0.0)
    whole = total(p)
    for i in range(len(p)):
        p[i] /= whole


@compiled
def _confine(p: Floats, low: float, high: float) -> None:
    """Move to the nearest probabilities within limits, which are p less some shift, clipped."""
    inside, below, above = True, 0.0, 0.0
    for x in p:
        inside &= low <= x <= high
        below, above = min(below, x - high), max(above, x - low)
    if inside:
        return
    for _ in range(64):  # The sum falls as the shift grows, so bisect.
        shift, whole = (below + above) / 2, 0.0
        for x in p:
            whole += min(max(x - shift, low), high)
        below, above = (shift, above) if whole > 1 else (below, shift)
    for i in range(len(p)):
        p[i] = min(max(p[i] - above, low), high)


@compiled
def _move(part: Part) -> None:
    own = FIELDS(part)
    state, limits = own.state.u if len(own.state.u) else own.state.p, own.params.limits
    for i in range(len(state)):
        state[i] += own.params.rate * own.totals.direction[i]
        if len(limits) and len(own.state.u):
            state[i] = min(max(state[i], limits[0]), limits[1])
    if len(limits) and not len(own.state.u):
        _confine(state, max(limits[0], 0.0), min(limits[1], 1.0))
    elif part.late and not len(own.state.u):
        _project(state)


@compiled
def _take(part: Part, probabilities: Any) -> float:
    """Put these in p, and return how settled they are. If they are invalid, p fails its check."""
    own, lasting = FIELDS(part), 0.0
    p, usual = own.state.p, own.state.usual
    best = take_distribution(probabilities, p)
    p[0] = math.nan if best < 0 else p[0]
    for i in range(len(usual)):
        usual[i] += (p[i] - usual[i]) / _MEMORY
        lasting = max(lasting, min(usual[i], p[i]))
    return lasting if len(usual) else best


def contribute(part: Part, plays: Plays) -> None:
    own = FIELDS(part)
    state = own.state.u if len(own.state.u) else own.state.p
    given, direction, rng = own.scratch.given, own.scratch.direction, plays.rng
    for j in range(plays.count):
        for i in range(len(state)):  # The update may change what it is given.
            given[i] = state[i]
        key, choice, payoff = member_key(part, plays, j), part.choices[j], plays.payoffs[j]
        _direct(part.extra, given.ctypes, direction.ctypes, len(state), choice, payoff, key, rng)
        for i in range(len(state)):
            add(own.sums.direction, i, direction[i])


def apply(part: Part, plays: Plays) -> float:
    _move(part)
    return _take(part, FIELDS(part).state.p)


@functools.cache
def _own_apply(generating: Any) -> Callable[[Part, Plays], float]:
    def apply(part: Part, plays: Plays) -> float:
        _move(part)
        return _take(part, generating(FIELDS(part).state.u))

    return apply


@functools.cache
def _own_direction(update: Any) -> Callable[..., None]:
    """The user's update as a `_DIRECTION`. Being called by address, it leaves the rest cached."""

    def plainly(state: Any, out: Any, k: int, i: int, payoff: float, key: int, rng: Stream) -> None:
        _put(update(array_at(state, k), i, payoff), array_at(out, k))

    def drawing(state: Any, out: Any, k: int, i: int, payoff: float, key: int, rng: Stream) -> None:
        reseed(rng.state, generator_state(hashed(key, 1)))
        _put(update(array_at(state, k), i, payoff, generator(rng.words)), array_at(out, k))

    return drawing if _draws(update) else plainly


@compiled
def _put(direction: Any, out: Floats) -> None:
    if len(direction) != len(out):
        raise ValueError("update must return one number for each entry of the state")
    for i in range(len(out)):
        out[i] = direction[i]


def _draws(update: Any) -> bool:
    """Whether an update takes a generator."""
    parameters = inspect.signature(update.py_func).parameters.values()
    return sum(parameter.default is parameter.empty for parameter in parameters) > 3


def _checked_limits(limits: Any, start: Floats) -> Floats:
    if limits is None:
        return np.empty(0)
    if np.shape(limits) != (2,) or not limits[0] <= start.min() <= start.max() <= limits[1]:
        raise ValueError(
            f"limits must be two numbers, with the starting state between them, which runs from "
            f"{start.min():g} to {start.max():g}; they are {limits!r}"
        )
    return np.array(limits, np.float64)


class SequentialRule(FiniteRule):
    """Your own rule for one automaton, run as a module. Payoffs are in [0, 1].

    If one action starts with a probability of 0.99 or more, as in a Tsetlin automaton, it meets a
    threshold only when that probability's mean over the last 500 steps or so does.

    Parameters
    ----------
    actions
        A count or a sequence of values.
    update
        A `numba.njit` function of `(state, index, payoff)`, where `index` is the chosen action's.
        It returns the direction in which one automaton would move its state, as an array. With a
        fourth argument, `rng`, it gets a NumPy generator that the seed decides.
    rate : default 0.002, or less with many actions or members
        Each member's step size, which multiplies that direction.
    initial : default equal probabilities, or with `generating` a zero for each action
        The starting state.
    generating
        A `numba.njit` function from the state to the action probabilities. Without it the state
        is the probabilities, and members × rate may not exceed 1.
    limits : default none
        The least and the most that an entry of the state may be, which may be infinite. After each
        step the state moves to the nearest within them. Probabilities still sum to 1.
    """

    contribute, extra_prototype = staticmethod(contribute), _DIRECTION
    checked, counts_payoffs = True, False

    def __init__(
        self,
        actions: int | Sequence[Any],
        update: Callable[..., Floats],
        rate: float | None = None,
        *,
        initial: Any = None,
        generating: Callable[[Floats], Floats] | None = None,
        limits: tuple[float, float] | None = None,
    ) -> None:
        super().__init__(actions)
        if not is_jitted(update) or not (generating is None or is_jitted(generating)):
            raise TypeError("a rule runs in the compiled loop: put @numba.njit on its functions")
        arguments = ["state", "index", "payoff"] + (["rng"] if _draws(update) else [])
        checks.require_arguments("update", update, arguments)
        self.update, self.generating, r = update, generating, len(self.actions)
        rate = self.take_rate(rate, 0.005)
        u = np.empty(0)
        if generating is not None:
            u = checks.array("initial", np.zeros(r) if initial is None else initial, 1).copy()
        p = checks.distribution(initial if generating is None else generating(u), r)
        self._sizes = {"r": r, "hidden": len(u), "k": len(u) or r, "certain": 0}
        ends = _checked_limits(limits, u if len(u) else p)
        self._sizes["ends"] = len(ends)
        self._values: dict[str, Any] = {"rate": rate, "limits": ends, "p": p, "u": u}
        self.declare(FIELDS, self._sizes, **self._values)
        self._try((u if len(u) else p).copy())

    def _try(self, state: Floats) -> None:
        rng = [np.random.default_rng(0)] if _draws(self.update) else []
        direction = self.update(state, 0, 1.0, *rng)
        if np.shape(direction) != state.shape:
            raise TypeError(f"update must return {len(state)} numbers, and returned {direction!r}")
        if self.generating is None and abs(total := np.sum(direction)) > 1e-9:
            raise ValueError(
                f"update must return a direction, which sums to 0, and this one sums to {total:g}; "
                "return the change in the probabilities, not their new values"
            )

    @property
    def extra(self) -> Callable[..., None]:  # type: ignore[override]
        """The update, as `contribute` calls it."""
        return _own_direction(self.update)

    @property
    def apply(self) -> Callable[[Part, Plays], float]:  # type: ignore[override]
        return _own_apply(self.generating) if self.generating else apply

    def check(self, members: int) -> None:
        if self.generating is None:
            checks.module_rate(members, "rate", self.rate)

    def chosen_params(self, plays: int, players: int) -> Floats:
        # No race verifies a user's rule, which may not seek the best mean, so its rate is lower.
        return self.with_rate(0.4 * super().chosen_params(plays, players)[0])

    def form(self) -> Rule:
        """This rule with the running mean in its state, if it needs one."""
        r = len(self.actions)
        if r == 1 or self.start[:r].max() < _CERTAIN:
            return self
        rule = copy.copy(self)
        for name in "params", "start", "cells", "scratch", "edges":
            delattr(rule, name)
        rule.declare(FIELDS, {**self._sizes, "certain": r}, **self._values)
        return rule

    def given_start(self) -> Floats:
        return self._values["u" if self.generating else "p"]

    def identity(self) -> list[bytes]:
        return [*super().identity(), self.update.__name__.encode(), str(len(self.start)).encode()]
