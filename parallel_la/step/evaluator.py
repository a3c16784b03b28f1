"""The evaluator. Every value that a rule learns from comes through `evaluate`.

It takes a block of actions and streams, and fills in values, a status and seconds. A value comes
from the log if the call has been made before or was told, and otherwise from the payoff. Where
there is no payoff, the call's arguments go to the log, for somebody else to make it.

A payoff takes one of three forms: a function of one `Call`; a compiled loop over some columns
(`LOOP`); or a vectorised function, which is given the whole block as one batch.
"""

import math

import numpy as np

from fusers.job import ABANDONED, CALL, HALT, NO_CALL, OutOfTime
from fusers.native import (
    FloatRows,
    Floats,
    Ints,
    Keys,
    OwnFloats,
    OwnInts,
    Prototype,
    Struct,
    bits,
    clock,
    compiled,
    compiled_apart,
    from_bits,
    load_acquire,
    raise_again,
    store_release,
    unsigned,
    words_at,
)
from parallel_la.step import log
from parallel_la.step.payoffs import COMMON, FAILURE, PAYOFF, SIT_OUT_BITS, Call
from parallel_la.streams import batch_key, generator_state, nth, payoff_key, reseed

# How a block is evaluated. LOGGED calls are timed, and read from or written to the log. GIVEN
# calls take their arguments from it as well. MADE calls have only to be checked.
LOGGED, GIVEN, MADE = 1, 2, 4

_call = PAYOFF.call


class CallFailed(Exception):
    """A call failed and no more may. The evaluator's `refused` and `size` describe it."""


class Calls(Struct):
    """The results of a block of calls. Arrays have a column for each call.

    A loop or a vectorised payoff leaves what a call returned at the top of its column of `values`,
    and its size code in `sizes`. A negative size is an exception, for `raise_again`.
    """

    evaluation: int  # 0 for the sampled actions, and 1 for their baselines
    payoffs: Floats
    values: FloatRows  # The first row is `payoffs`, and any sequence that was returned follows.
    sizes: Ints
    status: Ints
    irregular: int  # whether `sizes` or `status` holds anything but zeros


class Evaluator(Struct):
    """One worker's way of calling the payoff."""

    # The block's arguments
    step: int
    first: int  # the member in column 0
    count: int
    signals: FloatRows
    outputs: Ints  # the rows of the signals that make up an action
    first_output: Floats
    contexts: FloatRows  # a row for each call, or one for all if `shared`
    shared: int
    streams: Ints  # read only if the rule or the log has chosen them
    chosen_streams: int
    # The payoff
    payoff: int
    loop: int
    evaluate: int  # the address of that function
    vectorized: int
    singly: int  # whether the loop must be given one column at a time, so that calls can be ended
    first_step: int  # the first in which this worker made a call, or -1
    call: Call
    refused: Floats  # what the call that was reported as failed returned
    size: int
    status: Ints  # the worker's
    members: int
    evaluations: int
    seed: Keys
    generator_state: Keys
    keys: Keys  # of each call's generator
    firsts: Keys  # The first two words of its state are found for all calls at once, since that
    seconds: Keys  # is vectorised even where the payoff is not. One draw needs no third.
    # What it may return
    low: float
    high: float
    lows: Floats  # the bounds of each number in a sequence; empty if it may return none
    highs: Floats
    averaged: int  # whether a sequence's payoff is its mean, and not its first number
    allowance: int  # how many more calls may fail before this worker reports it
    failure_payoff: float
    deadline: int  # A logged call that ends after this reading of the clock is the last.
    # The log
    log: int  # its address
    row_words: int
    log_plays: int  # how many plays it holds before it starts over
    log_base: int  # the play in its first row


EVALUATE = Prototype(int, Evaluator, Calls, int)
# loop(e, values, sizes, start, stop) fills some columns of those arrays of a `Calls`. It returns 0
# if every call gave a single number.
LOOP = Prototype(int, Evaluator, OwnFloats, OwnInts, int, int)
_call_loop, _evaluate = LOOP.call, EVALUATE.call


def evaluate(e: Evaluator, calls: Calls, how: int) -> int:
    """Fill in the block's results. Returns 0 if the worker was halted or any call is pending."""
    if how == MADE:
        return _go_through(e, calls, 0, 0)
    if calls.irregular:
        _make_regular(calls)
    if e.count == 1 and not how | e.chosen_streams and _may_loop(e):
        return 1 if _call_one(e, calls) else _go_through(e, calls, 0, 0)
    if e.chosen_streams | how & GIVEN:
        _start_chosen_streams(e, calls, how)
    else:
        _start_streams(e, calls.evaluation)
    together = not how and _may_loop(e)
    if not (together or (e.vectorized and not _is_logged(e, calls, how))):
        return _go_through(e, calls, how, -1)
    began = clock() if how else 0
    e.status[CALL] = e.first * e.evaluations + calls.evaluation
    irregular = _loop(e, calls, 0, e.count) if together else _call_batch(e, calls)
    calls.irregular |= irregular
    if irregular | how or not _within(calls.payoffs, e.count, e.low, e.high):
        return _go_through(e, calls, how, (clock() - began) // e.count + 1 if how else 0)
    e.status[CALL] = NO_CALL
    return 1


@compiled
def evaluate_one(e: Evaluator, calls: Calls) -> float:
    """The payoff of a step's only call. It is NaN, with no call made, if `evaluate` is needed."""
    if not _may_loop(e):
        return math.nan
    if not _call_one(e, calls):
        _evaluate(e.evaluate, e, calls, MADE)
    return calls.payoffs[0]


@compiled
def evaluate_block(e: Evaluator, calls: Calls) -> bool:
    """Fill in a step's only block. Returns False, with no call made, if `evaluate` is needed."""
    if not _may_loop(e):
        return False
    _start_streams(e, calls.evaluation)
    if not _call_loop_over(e, calls, e.count) or not _within(calls.payoffs, e.count, e.low, e.high):
        _evaluate(e.evaluate, e, calls, MADE)
    return True


@compiled
def _call_one(e: Evaluator, calls: Calls) -> bool:
    """Make a block's only call, without the loops over columns. Returns whether all is in order."""
    start_generator(e, 0, payoff_key(e.seed[0], e.step, e.first, calls.evaluation))
    return _call_loop_over(e, calls, 1) and e.low <= calls.payoffs[0] <= e.high


@compiled
def _call_loop_over(e: Evaluator, calls: Calls, count: int) -> bool:
    """Make the first so many calls. Returns whether each gave a single number."""
    e.status[CALL] = e.first * e.evaluations + calls.evaluation
    irregular = _loop(e, calls, 0, count)
    calls.irregular |= irregular
    e.status[CALL] = NO_CALL
    return not irregular


@compiled
def _loop(e: Evaluator, calls: Calls, start: int, stop: int) -> int:
    return _call_loop(e.loop, e, calls.payoffs.ctypes, calls.sizes.ctypes, start, stop)


@compiled
def _may_loop(e: Evaluator) -> bool:
    """A worker that replaces a crashed one must find out which call it was, so it starts singly."""
    return e.loop != 0 and not e.singly and 0 <= e.first_step != e.step


@compiled
def _number(e: Evaluator, evaluation: int, j: int) -> int:
    return (e.step * e.members + e.first + j) * e.evaluations + evaluation


@compiled
def _row_address(e: Evaluator, evaluation: int, j: int) -> int:
    """Where the log has its row for column j."""
    play = e.step * e.members + e.first + j - e.log_base
    place = (play if play < e.log_plays else play % e.log_plays) * e.evaluations + evaluation
    return e.log + 8 * place * e.row_words


@compiled_apart
def _is_logged(e: Evaluator, calls: Calls, how: int) -> bool:
    """Whether the log has a result for every call of the block."""
    j = 0
    while how and j < e.count and _has_result(e, calls, j):
        j += 1
    return j == e.count


@compiled
def _has_result(e: Evaluator, calls: Calls, j: int) -> bool:
    row = words_at(_row_address(e, calls.evaluation, j), e.row_words)
    return row[log.STAMP] == _number(e, calls.evaluation, j) + 1 and row[log.STATUS] != log.PENDING


@compiled_apart
def _make_regular(calls: Calls) -> None:
    calls.irregular = 0
    for j in range(len(calls.sizes)):
        calls.sizes[j] = calls.status[j] = 0


@compiled
def _start_streams(e: Evaluator, evaluation: int) -> None:
    """Give the columns the streams of their own plays. A batch has that of its first."""
    key = payoff_key(e.seed[0], e.step, e.first, evaluation)
    for j in range(1 if e.vectorized else e.count):
        start_generator(e, unsigned(j), key)
        key = nth(key, 2)  # This is `payoff_key` without its multiplication.


@compiled_apart
def _start_chosen_streams(e: Evaluator, calls: Calls, how: int) -> None:
    if how & GIVEN:
        _recall_arguments(e, calls)
    for j in range(e.count):
        step, member = e.streams[j] // e.members, e.streams[j] % e.members
        start_generator(e, j, payoff_key(e.seed[0], step, member, calls.evaluation))
    if e.vectorized:
        e.keys[0] = batch_key(e.keys[0], e.streams, e.count)


@compiled
def start_generator(e: Evaluator, j: int, key: np.uint64) -> None:
    """Give column j the stream with this key."""
    e.keys[j] = key
    e.firsts[j], e.seconds[j], _ = generator_state(key)


@compiled
def start_state(e: Evaluator, j: int) -> tuple[np.uint64, np.uint64, np.uint64]:
    """The state in which column j's generator starts."""
    return e.firsts[j], e.seconds[j], e.keys[j]


@compiled
def third_word(key: np.uint64) -> np.uint64:
    return generator_state(key)[2]


@compiled
def _within(values: Floats, count: int, low: float, high: float) -> bool:
    inside = 0
    for j in range(count):
        inside += (low <= values[j]) & (values[j] <= high)
    return inside == count


@compiled
def _call_batch(e: Evaluator, calls: Calls) -> int:
    reseed(e.generator_state, generator_state(e.keys[0]))
    e.call.count, e.call.evaluation = e.count, calls.evaluation
    return _call(e.payoff, e.call)


@compiled_apart
def _go_through(e: Evaluator, calls: Calls, how: int, made: int) -> int:
    """Take the columns in turn: recall or make each call, check it, and log it.

    If the calls were all made beforehand, `made` is the nanoseconds of each, and otherwise -1. A
    failure that is not logged ends the step.
    """
    whole, reported, base = 1, NO_CALL, e.step * e.members * e.evaluations
    for j in range(e.count):
        row = words_at(_row_address(e, calls.evaluation, j) if how else 0, e.row_words)
        number, began, nanoseconds = _number(e, calls.evaluation, j), 0, made
        if how and _has_result(e, calls, j):
            _recall(e, calls, j, row)
            continue
        if not e.payoff | e.loop:
            _log_arguments(e, j, row, how)
            row[log.STAMP], row[log.STATUS], whole = number + 1, log.PENDING, 0
            continue
        e.status[CALL] = number - base
        if made < 0:
            if load_acquire(e.status, HALT):
                whole = 0
                break
            began = clock() if how else 0
            _make_call(e, calls, j)
            nanoseconds = clock() - began if how else 0
        size = _fetch(e, calls, j)
        status = _keep(e, calls, j, size)
        if e.status[ABANDONED]:
            whole = 0
            break
        if how:
            _log_call(e, calls, j, row, how, size, nanoseconds)
        if status != log.OK and reported == NO_CALL:
            if how and e.allowance:
                e.allowance -= 1
            else:
                reported, e.size = number - base, size
                for i in range(len(e.refused)):
                    e.refused[i] = e.call.returned[i]
                if made <= 0:  # The rest of a logged batch must not be lost.
                    break
        elif how and made < 0 and began + nanoseconds > e.deadline:
            raise OutOfTime
    e.status[CALL] = reported
    if reported != NO_CALL:
        raise CallFailed
    return whole


@compiled
def _make_call(e: Evaluator, calls: Calls, j: int) -> None:
    call = e.call
    reseed(e.generator_state, generator_state(e.keys[j]))
    if e.first_step < 0:
        e.first_step = e.step
    if e.loop:
        _loop(e, calls, j, j + 1)
        return
    for i in range(len(e.outputs)):
        call.action[i] = e.signals[e.outputs[i], j]
    for i in range(len(call.context)):
        call.context[i] = e.contexts[0 if e.shared else j, i]
    call.notes[0, 0] = 0
    calls.sizes[j] = _call(e.payoff, call)


@compiled
def _fetch(e: Evaluator, calls: Calls, j: int) -> int:
    """Have what column j's call gave in `call.returned`, and return its size code."""
    size = calls.sizes[j]
    if size < 0:
        raise_again(size)
    for i in range(len(e.call.returned) if e.loop | e.vectorized else 0):
        e.call.returned[i] = calls.values[i, j]
    return size


@compiled
def _log_call(
    e: Evaluator, calls: Calls, j: int, row: Ints, how: int, size: int, nanoseconds: int
) -> None:
    returned, notes, own, status = e.call.returned, e.call.notes, j * e.vectorized, calls.status[j]
    if len(row) > log.BRIEF:
        row[log.SIZE], row[log.NANOSECONDS], row[log.NOTE_BYTES] = size, nanoseconds, notes[own, 0]
        for i in range(len(e.lows)):
            row[log.SEQUENCE + i] = bits(returned[i if 0 < size < FAILURE else 0])
        end = _log_arguments(e, j, row, how)
        for i in range((notes[own, 0] + 7) >> 3):
            row[end + i] = notes[own, 1 + i]
    if len(row) > log.BRIEF or size == COMMON or status != log.OK:
        row[log.PAYOFF] = bits(returned[0] if status else calls.payoffs[j])
        row[log.STATUS] = status
        # The stamp goes in last, so that a worker that is killed leaves no half of a row.
        store_release(row, log.STAMP, _number(e, calls.evaluation, j) + 1)


@compiled
def _keep(e: Evaluator, calls: Calls, j: int, size: int) -> int:
    """Check what a call returned, and put that or the failure payoff in column j."""
    returned, count = e.call.returned, len(e.lows)
    payoff, fits = returned[0], e.low <= returned[0] <= e.high
    if size != COMMON:
        fits, mean, present = count > 0 and size == 1 + count, 0.0, 0
        for i in range(count):
            present += bits(returned[i]) != SIT_OUT_BITS
        for i in range(count):
            calls.values[1 + i, j] = returned[i]
            if not (e.averaged and bits(returned[i]) == SIT_OUT_BITS):
                fits &= e.lows[i] <= returned[i] <= e.highs[i]
                mean += returned[i] / present
        payoff = mean if e.averaged else payoff
    status = log.OK if fits else size - FAILURE if size > FAILURE else log.INVALID
    _settle(e, calls, j, status, size, payoff)
    return status


@compiled
def _settle(e: Evaluator, calls: Calls, j: int, status: int, size: int, payoff: float) -> None:
    calls.payoffs[j] = payoff if status == log.OK else e.failure_payoff
    calls.sizes[j], calls.status[j] = size if status == log.OK else COMMON, status
    calls.irregular |= size | status


@compiled
def _recall(e: Evaluator, calls: Calls, j: int, row: Ints) -> None:
    size = row[log.SIZE] if len(row) > log.BRIEF else COMMON
    for i in range(len(e.lows) if size else 0):
        calls.values[1 + i, j] = from_bits(row[log.SEQUENCE + i])
    _settle(e, calls, j, row[log.STATUS], size, from_bits(row[log.PAYOFF]))


@compiled_apart
def _log_arguments(e: Evaluator, j: int, row: Ints, how: int) -> int:
    """Write a column's stream, action and context, and return where they end in the row."""
    chosen, at = e.chosen_streams | how & GIVEN, log.SEQUENCE + len(e.lows)
    row[log.STREAM] = e.streams[j] if chosen else e.step * e.members + e.first + j
    for i in range(len(e.outputs)):
        row[at + i] = bits(e.signals[e.outputs[i], j])
    at += len(e.outputs)
    for i in range(e.contexts.shape[1]):
        row[at + i] = bits(e.contexts[0 if e.shared else j, i])
    return at + e.contexts.shape[1]


@compiled
def _recall_arguments(e: Evaluator, calls: Calls) -> None:
    for j in range(e.count):
        row = words_at(_row_address(e, calls.evaluation, j), e.row_words)
        e.streams[j] = row[log.STREAM]
        for i in range(len(e.outputs)):
            e.signals[e.outputs[i], j] = from_bits(row[log.SEQUENCE + len(e.lows) + i])
        recall_context(e, calls.evaluation, j)


@compiled
def recall_context(e: Evaluator, evaluation: int, j: int) -> None:
    """Give column j the context that its row of the log holds."""
    row = words_at(_row_address(e, evaluation, j), e.row_words)
    at = log.SEQUENCE + len(e.lows) + len(e.outputs)
    for i in range(e.contexts.shape[1]):
        e.contexts[0 if e.shared else j, i] = from_bits(row[at + i])
