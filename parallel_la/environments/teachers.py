"""Several teachers, which the 1998 paper's conclusion leaves open.

Each play meets one teacher, drawn at random. The module then faces one environment whose expected
payoff is the teachers' weighted mean, so every rule and every schedule works unchanged. Tying a
teacher to a worker would not do that: in an asynchronous run the quickest would count most.
"""

import bisect
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numba
import numpy as np

from fusers.native import Floats, is_jitted
from parallel_la import checks
from parallel_la.environments.changing import MixedRewards, SwitchingRewards
from parallel_la.environments.tables import PayoffTable
from parallel_la.step.payoffs import Described


def teachers(payoffs: Iterable[Any], weights: Any = None) -> Any:
    """One payoff from several, so that a module learns what is best on average over them.

    Each play is judged by one teacher, drawn in proportion to `weights` (default equal). A teacher
    is a payoff function or a table: a `RewardProbabilities`, a `PayoffTable`, or rewards that
    switch or drift. If all are `numba.njit` functions, or all are tables, the result is compiled
    too. With changing rewards, the mixture takes no `context=`.
    """
    if not isinstance(payoffs, Iterable) or not (given := list(payoffs)):
        raise TypeError(f"teachers takes a list of one or more payoffs, not {payoffs!r}")
    shares = checks.array("weights", np.ones(len(given)) if weights is None else weights, 1)
    if len(shares) != len(given) or shares.min() < 0 or not 0 < shares.sum() < np.inf:
        raise ValueError(
            f"weights must have a number for each of {len(given)} teachers, none negative and "
            f"not all 0, and is {shares}"
        )
    for i, teacher in enumerate(given):
        if not (callable(teacher) or _is_table(teacher)):
            raise TypeError(
                f"teacher {i} must be a payoff function, or a table such as RewardProbabilities, "
                f"not {teacher!r}"
            )
    if len({(t.table.shape, t.individual) for t in given if _is_table(t)}) > 1:
        raise ValueError("the teachers' tables must all have the same shape")
    given = [teacher for teacher, share in zip(given, shares, strict=True) if share]
    shares = shares[shares > 0] / shares.sum()
    changing = any(isinstance(teacher, SwitchingRewards) for teacher in given)
    if changing and all(map(_is_table, given)):
        return MixedRewards(list(map(_as_changing, given)), shares.tolist())
    if all(map(_is_table, given)):  # A mixture of coins is a coin.
        mean = np.average([teacher.table for teacher in given], axis=0, weights=shares)
        return PayoffTable(mean.clip(0, 1), individual=given[0].individual)
    if all(map(is_jitted, given)):
        context = _takes_context(given)
        if len(given) == 1:
            return given[0]
        return numba.njit(_choice(list(map(_for_compiled_callers, given)), shares, context))
    return (SteppedMixture if changing else Mixture)(given, shares)


class Mixture:
    """A Python payoff that passes each call to one of some teachers."""

    def __init__(self, payoffs: Sequence[Any], shares: Floats) -> None:
        self.payoffs, self.edges = payoffs, np.cumsum(shares)[:-1].tolist()

    def choose(self, rng: np.random.Generator) -> Any:
        return self.payoffs[bisect.bisect(self.edges, rng.random())]

    def __call__(self, action: Any, *rest: Any) -> Any:
        return _ask(self.choose(rest[-1]), action, *rest)


class SteppedMixture(Mixture, Described):
    """A mixture in which some rewards change. Its context is the step."""

    @staticmethod
    def context(step: int, rng: np.random.Generator) -> int:
        return step

    def __call__(self, action: Any, context: Floats, rng: np.random.Generator) -> Any:
        teacher = self.choose(rng)
        if isinstance(teacher, SwitchingRewards):
            return rng.random() < teacher.at(context[0])[action]
        return _ask(teacher, action, rng)


def _ask(teacher: Any, action: Any, *rest: Any) -> Any:
    if callable(teacher):
        return teacher(action, *rest)
    chances = teacher.table[action]
    return rest[-1].random(chances.shape) < chances


def _is_table(teacher: Any) -> bool:
    return isinstance(teacher, PayoffTable)


def _as_changing(table: PayoffTable) -> SwitchingRewards:
    return table if isinstance(table, SwitchingRewards) else SwitchingRewards([table.table], 1)


def _takes_context(functions: Sequence[Any]) -> bool:
    """Whether these compiled payoffs, which must agree, take a context."""
    parameters = inspect.signature(functions[0].py_func).parameters.values()
    context = sum(parameter.default is parameter.empty for parameter in parameters) > 2
    arguments = ["action", "context", "rng"] if context else ["action", "rng"]
    for i, function in enumerate(functions):
        checks.require_arguments(f"teacher {i}", function, arguments)
    return context


def _for_compiled_callers(teacher: Any) -> Any:
    """Most of the time to compile a short function goes to the wrappers that Python calls it by."""
    if teacher.signatures:  # It has frozen its globals, and a copy would see them anew.
        return teacher
    options = teacher.targetoptions | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.jit(locals=teacher.locals, **options)(teacher.py_func)


def _choice(payoffs: Sequence[Any], shares: Floats, context: bool) -> Callable[..., Any]:
    """A balanced tree of choices between two, since compiled code cannot index its functions.

    It is written out as one expression. numba takes longer over a function for each choice than
    over all the teachers.
    """
    arguments = "action, x, rng" if context else "action, rng"
    chances: list[float] = []

    def branch(start: int, stop: int) -> str:
        if stop - start == 1:
            return f"teacher_{start}({arguments})"
        half, node = (start + stop) // 2, len(chances)
        chances.append(float(shares[start:half].sum() / shares[start:stop].sum()))
        first, second = branch(start, half), branch(half, stop)
        return f"({first} if rng.random() < chances[{node}] else {second})"

    names = ", ".join(f"teacher_{i}" for i in range(len(payoffs)))
    source = f"lambda chances, {names}: lambda {arguments}: {branch(0, len(payoffs))}"
    return eval(source)(np.array(chances), *payoffs)
