"""One step of a module, as the two compiled functions that the fusers' loop calls.

`work` takes a block of members through sample, payoff and contribute. `update` applies every
rule to the sums. Neither knows how many workers there are.
"""

import math

import numpy as np

from fusers.job import CALL, CAREFUL, HALT, NO_CALL, TIMED
from fusers.native import (
    FloatRows,
    Floats,
    IntRows,
    Ints,
    Keys,
    Prototype,
    Struct,
    bits,
    clock,
    compiled,
    from_bits,
    load_acquire,
    store_release,
)
from fusers.sums import add
from parallel_la.payoffs import COMMON, PLAY, Play
from parallel_la.rule import APPLY, KERNEL, Part, Plays
from parallel_la.streams import CONTEXTS, PAYOFFS, SAMPLING, hashed, nth, reseed

# The record starts with these. The step's context follows, and then the state.
SETTLED, EARNED, HEADER = range(3)
# A note keeps one call's payoffs, so that a replay need not make the call again.
STAMP, SIZE, VALUES = range(3)

_kernel, _apply, _call, _part = KERNEL.call, APPLY.call, PLAY.call, Part.at


class BadPayoff(Exception):
    """`play.payoffs` holds a number out of range, or the wrong number of them."""


class Frame(Struct):
    """All that one worker needs for a step."""

    parts: Ints
    plays: Plays
    record: Floats
    state: Floats
    sums: IntRows  # one cell, for the payoffs themselves
    totals: Floats
    status: Ints
    notes: IntRows
    # The payoff
    payoff: int
    play: Play
    generator_state: Keys
    outputs: Ints  # the rows of the signals that it gets
    evaluations: int
    paired: int
    size: int  # what it last returned: COMMON, or 1 + the number of payoffs
    players: int  # the number of payoffs that it may return instead of one; negative if none
    low: Floats  # the bounds of each player's payoff, and last those of a common one
    high: Floats
    individual: int  # whether any call in this block gave each player a payoff
    sizes: IntRows  # by evaluation and column
    each: FloatRows  # a row for each column and evaluation, an entry for each player
    # The context
    source: int
    shared: int
    features: int
    contexts: FloatRows  # by column; one row, in the record, if it is shared


_frame = Frame.at


def work(address: int, step: int, first: int, count: int, how: int) -> int:
    f, spent = _frame(address), 0
    _deal(f, step, first, count)
    f.individual = 0
    for evaluation in range(f.evaluations - 1, -1, -1):  # the sampled actions stay for `contribute`
        _sample(f, evaluation)
        began = clock() if how & TIMED else 0
        if not _evaluate(f, evaluation, how & CAREFUL):
            return 0
        spent += clock() - began if how & TIMED else 0
    _contribute(f)
    return spent


def update(address: int, step: int, threshold: float) -> int:
    f, settled = _frame(address), 1.0
    f.plays.step = step
    for part in f.parts:
        if _part(part).apply:
            settled = min(settled, _apply(_part(part).apply, _part(part), f.plays))
    if not _finite(f.state):
        raise FloatingPointError("the state is no longer finite; a smaller rate may help")
    f.record[SETTLED] = settled
    f.record[EARNED] += f.totals[0] / f.plays.members
    if f.source and f.shared:
        _draw(f, step + 1, 0, 0)
    return settled >= threshold


LOOK = Prototype(None, Frame, int, int, int)


def look(f: Frame, step: int, member: int, evaluation: int) -> None:
    """Set up `f.play` and the generator as for one call of the payoff, without making it."""
    _deal(f, step, member, 1)
    _sample(f, evaluation)
    _present(f, 0)
    key = hashed(f.plays.seeds[PAYOFFS], step)
    reseed(f.generator_state, nth(key, _stream(f, member, evaluation)))


DRAW = Prototype(None, Frame, int)


def draw(f: Frame, step: int) -> None:
    """Put a step's shared context in the record."""
    _draw(f, step, 0, 0)


@compiled
def _deal(f: Frame, step: int, first: int, count: int) -> None:
    """Start a block: its keys and contexts."""
    plays = f.plays
    plays.step, plays.first, plays.count = step, first, count
    plays.key = int(np.int64(hashed(plays.seeds[SAMPLING], step)))
    if not f.shared:
        for j in range(count):
            _draw(f, step, first + j, j)
    signals, contexts, own = plays.signals, f.contexts, 1 - f.shared
    for i in range(f.features):
        for j in range(count):
            signals[i, j] = contexts[j * own, i]


@compiled
def _draw(f: Frame, step: int, member: int, row: int) -> None:
    play = f.play
    play.step = step
    reseed(f.generator_state, nth(hashed(f.plays.seeds[CONTEXTS], step), member))
    _call(f.source, play)
    for i in range(len(play.context)):
        f.contexts[row, i] = play.context[i]


@compiled
def _sample(f: Frame, evaluation: int) -> None:
    f.plays.evaluation = evaluation
    for part in f.parts:
        _kernel(_part(part).sample, _part(part), f.plays)


@compiled
def _stream(f: Frame, member: int, evaluation: int) -> int:
    return 2 * (member if f.paired == 1 else member // f.paired) + evaluation


@compiled
def _present(f: Frame, j: int) -> None:
    """Put column j's actions and context where the payoff reads them."""
    play, signals, outputs = f.play, f.plays.signals, f.outputs
    play.action[0] = signals[outputs[0], j]
    for i in range(1, len(outputs)):
        play.action[i] = signals[outputs[i], j]
    for i in range(len(play.context)):
        play.context[i] = f.contexts[0 if f.shared else j, i]


@compiled
def _evaluate(f: Frame, evaluation: int, careful: int) -> bool:
    """Get the block's payoffs. Returns False if the worker was halted."""
    plays, play, status, state = f.plays, f.play, f.status, f.generator_state
    step, first, returned = plays.step, plays.first, play.payoffs
    payoffs, sizes = plays.baselines if evaluation else plays.payoffs, f.sizes[evaluation]
    key, low, high = hashed(plays.seeds[PAYOFFS], step), f.low[-1], f.high[-1]
    for j in range(plays.count):
        call = (first + j) * f.evaluations + evaluation
        if careful and f.notes[call, STAMP] == step + 1:
            size = _recall(f.notes[call], returned)
        else:
            if load_acquire(status, HALT):
                return False
            _present(f, j)
            reseed(state, nth(key, _stream(f, first + j, evaluation)))
            status[CALL] = call
            size = _call(f.payoff, play)
            if not (low <= returned[0] <= high if size == COMMON else _each_fits(f, size)):
                f.size = size
                raise BadPayoff
            status[CALL] = NO_CALL
            if careful:
                _note(f.notes[call], step, size, returned)
        sizes[j] = size
        payoffs[j] = returned[0] if size == COMMON else _keep_each(f, evaluation, j)
    return True


@compiled
def _each_fits(f: Frame, size: int) -> bool:
    fits = size == 1 + f.players
    for i in range(f.players):
        fits &= f.low[i] <= f.play.payoffs[i] <= f.high[i]
    return fits


@compiled
def _keep_each(f: Frame, evaluation: int, j: int) -> float:
    """Store a payoff for each player, and return their mean."""
    f.individual = 1
    each, total = f.each[2 * j + evaluation], 0.0
    for i in range(f.players):
        each[i] = f.play.payoffs[i]
        total += each[i]
    return total / f.players


@compiled
def _note(note: Ints, step: int, size: int, payoffs: Floats) -> None:
    count = max(size - 1, 1)
    if VALUES + count <= len(note):
        note[SIZE] = size
        for i in range(count):
            note[VALUES + i] = bits(payoffs[i])
        store_release(note, STAMP, step + 1)  # last, so that a kill leaves no half of a note


@compiled
def _recall(note: Ints, payoffs: Floats) -> int:
    for i in range(max(note[SIZE] - 1, 1)):
        payoffs[i] = from_bits(note[VALUES + i])
    return note[SIZE]


@compiled
def _contribute(f: Frame) -> None:
    plays = f.plays
    payoffs, sums = plays.payoffs, f.sums
    for j in range(plays.count):
        add(sums, 0, payoffs[j] if math.isfinite(payoffs[j]) else 0.0)
    for address in f.parts:
        part = _part(address)
        if not part.contribute:
            continue
        for evaluation in range(f.evaluations * f.individual):
            own = plays.baselines if evaluation else payoffs
            for j in range(plays.count):
                if f.sizes[evaluation, j] != COMMON:
                    own[j] = f.each[2 * j + evaluation, part.player]
        _kernel(part.contribute, part, plays)


@compiled
def _finite(values: Floats) -> bool:
    finite = True
    for i in range(len(values)):
        finite &= abs(values[i]) < math.inf
    return finite
