"""A numba payoff as a loop over a block, and a numba source of contexts as a function of a `Call`.

The payoff and its generator are inlined in the loop, so LLVM can vectorise it across members.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import literal_unroll, types
from numba.extending import overload

from fusers.native import (
    Floats,
    Ints,
    OwnFloats,
    OwnInts,
    compiled,
    generator,
    inlined,
    returning_array,
    strided,
    unsigned,
)
from parallel_la.rules.interface import Signal
from parallel_la.step.evaluator import Evaluator, start_state, third_word
from parallel_la.step.payoffs import COMMON, Call
from parallel_la.step.python_payoffs import store

Loop = Callable[[Evaluator, OwnFloats, OwnInts, int, int], int]


def compiled_payoff(payoff: Any, outputs: Sequence[Signal], joint: bool, context: bool) -> Loop:
    """A numba payoff as the evaluator's loop, for these actions."""
    sets = [actions for _, actions in outputs]
    if not all(actions is None or actions.numeric for actions in sets):
        raise TypeError(
            "a compiled payoff takes numbers as actions; give the automaton a count and look the "
            "value up in the payoff, or leave out numba.njit"
        )
    whole = all(actions is not None and actions.whole for actions in sets)
    if joint:
        return _adapt(payoff, _wholes if whole else _reals, context)
    if whole and sets[0] and 0 <= sets[0].signals.min() <= sets[0].signals.max() < 2**31:
        return _adapt(payoff, _index, context)
    return _adapt(payoff, _whole if whole else _real, context)


@compiled
def _real(e: Evaluator, j: int) -> float:
    return e.first_output[j]


@compiled
def _whole(e: Evaluator, j: int) -> int:
    return int(e.first_output[j])


@compiled
def _index(e: Evaluator, j: int) -> int:
    """LLVM can see that this is not negative, so a look-up needs no test for that."""
    return int(np.int32(e.first_output[j])) & 2**31 - 1


@returning_array
def _reals(e: Evaluator, j: int) -> Floats:
    for i in range(len(e.outputs)):
        e.call.action[i] = e.signals[unsigned(e.outputs[i]), j]
    return e.call.action


@returning_array
def _wholes(e: Evaluator, j: int) -> Ints:
    for i in range(len(e.outputs)):
        e.call.whole_action[i] = int(e.signals[unsigned(e.outputs[i]), j])
    return e.call.whole_action


@returning_array
def _context(e: Evaluator, j: int) -> Floats:
    for i in range(len(e.call.context)):  # It gets a copy, which it may change.
        e.call.context[i] = e.contexts[unsigned(0) if e.shared else j, i]
    return e.call.context


@returning_array
def column(e: Evaluator, values: OwnFloats, j: int) -> Floats:
    """Where a loop puts the numbers that call j returns."""
    return strided(values, j, len(e.call.returned), len(e.keys))


@compiled
def make_calls(
    attempt: Any, e: Evaluator, values: OwnFloats, sizes: OwnInts, start: int, stop: int
) -> int:
    """The body of a loop. `attempt` is an `inlined` function of `(e, values, j, rng)`."""
    irregular = python = 0
    for j in range(unsigned(start), unsigned(stop)):
        size, python = attempt(e.call.generator, start_state(e, j), e, values, j)
        sizes[j] = size
        irregular |= size
    e.singly |= python
    return irregular


@functools.cache
def _adapt(payoff: Any, action: Callable[[Evaluator, int], Any], context: bool) -> Loop:
    def with_context(e: Evaluator, values: OwnFloats, j: int, rng: Any) -> int:
        return store(payoff(action(e, j), _context(e, j), rng), column(e, values, j))

    def without(e: Evaluator, values: OwnFloats, j: int, rng: Any) -> int:
        return store(payoff(action(e, j), rng), column(e, values, j))

    attempt = inlined(with_context if context else without, third_word)
    return lambda e, values, sizes, start, stop: make_calls(attempt, e, values, sizes, start, stop)


@functools.cache
def compiled_source(source: Any) -> Callable[[Call], int]:
    """A numba source of contexts as a function of a `Call`."""

    def draw(call: Call) -> int:
        size = store(source(call.step, generator(call.generator)), call.context)
        if max(size - 1, 1) != len(call.context) or size == 1:
            raise ValueError("every context must have as many entries as the first")
        for x in call.context:
            if not math.isfinite(x):
                raise ValueError("a context must hold finite numbers")
        return 0

    return draw


@overload(store)
def _store(value: Any, out: Any) -> Any:
    def is_number(kind: Any) -> bool:
        return isinstance(kind, types.Boolean | types.Integer | types.Float)

    def number(value: Any, out: Any) -> int:
        out[0] = value
        return COMMON

    def truth(value: Any, out: Any) -> int:
        out[0] = 1.0 if value else 0.0  # As a conversion this takes five vector instructions.
        return COMMON

    def sequence(value: Any, out: Any) -> int:
        for i in range(min(len(value), len(out))):
            out[i] = value[i]
        return 1 + len(value)

    def mixed_tuple(value: Any, out: Any) -> int:
        size = 0
        for x in literal_unroll(value):
            if size < len(out):
                out[size] = x
            size += 1
        return 1 + size

    def optional(value: Any, out: Any) -> int:
        if value is None:
            raise TypeError("the payoff returned None, which is not a number")
        return store(value * 1, out)

    def other(value: Any, out: Any) -> int:
        if len(out):
            raise TypeError(message)
        return COMMON

    message = f"the payoff returned a value of type {value}, which is not a number"
    if is_number(value):
        return truth if isinstance(value, types.Boolean) else number
    if isinstance(value, types.Optional) and is_number(value.type):
        return optional
    if isinstance(value, types.Tuple) and len(value) and all(map(is_number, value)):
        return mixed_tuple
    flat = isinstance(value, types.UniTuple | types.List) or getattr(value, "ndim", 0) == 1
    return sequence if flat and is_number(value.dtype) else other
