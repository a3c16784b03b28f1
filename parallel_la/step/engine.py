"""One step of a module, as the two compiled functions that the fusers' loop calls.

`work` takes a block of members through sample, evaluate and contribute. `update` applies every
rule to the sums. Neither knows how many workers there are, nor on what schedule it runs.
"""

import math
from typing import Any

import numpy as np

from fusers import sums
from fusers.job import CAREFUL, DECLINED, TIMED, UPDATE, WORK
from fusers.native import (
    Floats,
    IntRows,
    Ints,
    Prototype,
    Struct,
    bits,
    clock,
    compiled,
    compiled_apart,
    from_bits,
    keep_scalar,
    unsigned,
)
from parallel_la.rules.applying import apply_rule
from parallel_la.rules.finite import draw, draw_one
from parallel_la.rules.interface import KERNEL, Part, Plays
from parallel_la.step import log
from parallel_la.step.evaluator import (
    EVALUATE,
    GIVEN,
    LOGGED,
    Calls,
    Evaluator,
    evaluate_block,
    evaluate_one,
    recall_context,
)
from parallel_la.step.payoffs import COMMON, PAYOFF
from parallel_la.streams import CONTEXTS, SAMPLING, generator_state, hashed, nth, reseed

# The record starts with these. The step's context follows, and then the state.
SETTLED, EARNED, HEADER = range(3)

_kernel, _part = KERNEL.call, Part.at
_call, _evaluate, _work, _update = PAYOFF.call, EVALUATE.call, WORK.call, UPDATE.call


class Workspace(Struct):
    """All that one worker needs for a step."""

    parts: Ints
    plays: Plays
    item: int  # the members in one of the fusers' items, which is a batch if there are batches
    sampled: int  # the step that `sample` last ran in
    record: Floats
    state: Floats
    threshold: float
    sums: IntRows
    earned: IntRows  # the first cell of the sums, which is for the payoffs themselves
    absences: IntRows  # the last cells, which count the plays that each player sat out
    unused: IntRows  # one for a sum that nobody reads
    totals: Floats
    evaluator: Evaluator
    calls: Calls
    baselines: Calls
    how: int  # what the evaluator is told, whatever the loop asks for
    source: int  # of contexts
    features: int
    told: int  # whether the plays were drawn earlier, so that their contexts are in the log
    slots: int  # what to add to a member to get its slot
    work: int  # the addresses of compiled functions
    update: int


_workspace = Workspace.at


def work(address: int, step: int, first: int, count: int, how: int) -> int:
    w, spent, whole = _workspace(address), 0, 1
    e, manner = w.evaluator, w.how | (LOGGED if how & CAREFUL else 0)
    _start_block(w, step, first * w.item, min(count * w.item, e.members - first * w.item))
    # The baselines come first, so that the sampled actions are still there for `contribute`.
    for evaluation in range(e.evaluations - 1, -1, -1):
        if not manner & GIVEN:
            _sample(w, evaluation)
        began = clock() if how & TIMED else 0
        whole &= _evaluate(e.evaluate, e, w.baselines if evaluation else w.calls, manner)
        spent += clock() - began if how & TIMED else 0
    if whole:
        _contribute(w)
    return spent


def update(address: int, step: int) -> int:
    return _apply_rules(_workspace(address), step)


def alone(address: int, step: int) -> int:
    """`work` and `update` for one member and one finite automaton that sums its payoffs.

    Such a step is one chain of dependent instructions. The sum of one term is that term, so this
    leaves out the longest link, which is the cells of the sums.
    """
    keep_scalar()
    w = _workspace(address)
    plays, e, part = w.plays, w.evaluator, _part(w.parts[0])
    if w.how:
        return DECLINED
    plays.key = int(np.int64(hashed(plays.seeds[SAMPLING], step)))
    e.step, e.count, w.sampled = step, 1, -1
    draw_one(part, plays)
    payoff = evaluate_one(e, w.calls) + 0.0  # A sum is never minus zero.
    if math.isnan(payoff):
        return DECLINED
    w.totals[0] = payoff
    choice = part.choices[0]
    for i in range(len(part.totals)):  # A branch here would be mispredicted.
        part.totals[i] = from_bits(bits(payoff) & -int(i == choice))
    return _apply_rules(w, step)


def alone_in_a_block(address: int, step: int) -> int:
    """The same for members that fit in one block, where calls between the parts would tell."""
    w = _workspace(address)
    plays, e, part = w.plays, w.evaluator, _part(w.parts[0])
    if w.how:
        return DECLINED
    plays.key = int(np.int64(hashed(plays.seeds[SAMPLING], step)))
    plays.first, plays.count, plays.fresh, w.sampled = 0, e.members, 1, -1
    e.step, e.first, e.count = step, 0, e.members
    draw(part, plays)
    if not evaluate_block(e, w.calls):
        return DECLINED
    sums.split(plays.terms, plays.count, w.earned)
    sums.add_terms(part.sums, part.choices, plays.terms)
    sums.drain(w.sums, w.totals)
    return _apply_rules(w, step)


@compiled
def _apply_rules(w: Workspace, step: int) -> int:
    settled, w.plays.step = 1.0, step
    for part in w.parts:
        if _part(part).apply:
            settled = min(settled, apply_rule(_part(part), w.plays))
    broken = 0
    for i in range(len(w.state)):
        broken += not math.isfinite(w.state[i])
    if broken:
        raise FloatingPointError("the state is no longer finite; a smaller rate may help")
    w.record[SETTLED] = settled
    if math.isfinite(w.totals[0]):  # Finite payoffs may still overflow their sum.
        w.record[EARNED] += w.totals[0] / w.plays.members
    if w.source and w.evaluator.shared:
        _draw_context(w, step + 1, 0, 0)
    return settled >= w.threshold


@compiled
def _start_block(w: Workspace, step: int, first: int, count: int) -> None:
    """Give a block its keys and its contexts."""
    plays, e = w.plays, w.evaluator
    plays.step, plays.first, plays.count, plays.slot = step, first, count, first + w.slots
    e.step, e.first, e.count = step, first, count
    plays.key = int(np.int64(hashed(plays.seeds[SAMPLING], step)))
    if not e.shared:
        for j in range(count):
            if w.told:
                recall_context(e, 0, j)
            else:
                _draw_context(w, step, first + j, j)
    signals, contexts, own = plays.signals, e.contexts, 1 - e.shared
    for i in range(w.features):
        for j in range(count):
            signals[i, j] = contexts[unsigned(j * own), i]


@compiled_apart
def _draw_context(w: Workspace, step: int, member: int, row: int) -> None:
    e = w.evaluator
    e.call.step = step
    reseed(e.generator_state, generator_state(nth(hashed(w.plays.seeds[CONTEXTS], step), member)))
    _call(w.source, e.call)
    for i in range(len(e.call.context)):
        e.contexts[row, i] = e.call.context[i]


@compiled
def _sample(w: Workspace, evaluation: int) -> None:
    plays = w.plays
    plays.evaluation, plays.fresh, w.sampled = evaluation, w.sampled != plays.step, plays.step
    for part in w.parts:
        _kernel(_part(part).sample, _part(part), plays)


@compiled
def _contribute(w: Workspace) -> None:
    plays = w.plays
    sums.split(plays.terms, plays.count, w.earned)
    if w.evaluator.averaged and w.calls.irregular | w.baselines.irregular:
        _contribute_individually(w)
        return
    for address in w.parts:
        if _part(address).contribute:
            _kernel(_part(address).contribute, _part(address), plays)


@compiled_apart
def _contribute_individually(w: Workspace) -> None:
    """Give each part its own player's payoffs."""
    plays, player, absent = w.plays, -1, 0
    for address in w.parts:
        part = _part(address)
        if not part.contribute:
            continue
        if part.player != player:
            player, absent = part.player, 0
            _pay_player(w.calls, player, plays.count)
            _pay_player(w.baselines, player, plays.count)
            for j in range(plays.count):
                absent += _sits_out(plays, j)
            sums.add(w.absences, player, float(absent))
        if absent:
            _contribute_singly(part, plays, w.unused)
        else:
            _split(plays, w.unused)
            _kernel(part.contribute, part, plays)


@compiled
def _sits_out(plays: Plays, j: int) -> bool:
    """The evaluator lets no other NaN through."""
    return math.isnan(plays.payoffs[j]) or math.isnan(plays.baselines[j])


@compiled
def _contribute_singly(part: Part, plays: Plays, unused: IntRows) -> None:
    """Show a rule each play that it took part in as a block of one, so that it sees no others."""
    first, slot, count = plays.first, plays.slot, plays.count
    for j in range(count):
        if not _sits_out(plays, j):
            plays.first, plays.slot, plays.count = first + j, slot + j, 1
            _swap_with_first(part, plays, j)
            _split(plays, unused)
            _kernel(part.contribute, part, plays)
            _swap_with_first(part, plays, j)
    plays.first, plays.slot, plays.count = first, slot, count


@compiled_apart
def _swap_with_first(part: Part, plays: Plays, j: int) -> None:
    """Exchange columns 0 and j of all that a part's `contribute` may read."""
    _swap(part.choices, j)
    _swap(plays.payoffs, j)
    _swap(plays.baselines, j)
    _swap(plays.spare, j)
    for i in range(len(part.actions)):
        _swap(part.actions[i], j)
    for row in part.inputs:
        _swap(plays.signals[row], j)


@compiled
def _swap(row: Any, j: int) -> None:
    row[0], row[j] = row[j], row[0]


@compiled_apart
def _split(plays: Plays, total: IntRows) -> None:
    sums.split(plays.terms, plays.count, total)


@compiled
def _pay_player(calls: Calls, player: int, count: int) -> None:
    for j in range(count):
        if calls.sizes[j] != COMMON:
            calls.payoffs[j] = calls.values[1 + player, j]


# The entries below are for a caller that is the global fuser itself, outside the loop.

PLAY = Prototype(None, int, Floats, IntRows, int, int)


def play(address: int, record: Floats, rows: IntRows, first: int, slot: int) -> None:
    """Take plays from number `first` on through `work`, from this record, with `rows` as the log.

    With a negative `slot` they are only drawn. Otherwise their rows hold their results, and they
    are contributed from that slot on. An empty record stands for the one that was last used.
    """
    _load(_workspace(address), record)
    _play(address, rows, first, slot)


@compiled
def _play(address: int, rows: IntRows, first: int, slot: int) -> None:
    w = _workspace(address)
    e, members = w.evaluator, w.plays.members
    e.log, e.log_base, e.log_plays = rows.ctypes.data, first, len(rows) // e.evaluations
    w.told, number, last = slot >= 0, first, first + e.log_plays
    # A rule that chooses its own streams learns from the rows alone, and is not sampled again.
    w.how = LOGGED | (GIVEN if w.told and e.chosen_streams else 0)
    if slot == 0:
        w.sums[:] = 0
    while number < last:
        member = number % members
        count = min(last - number, members - member, len(w.calls.payoffs))
        w.slots = slot + number - first - member
        _work(w.work, address, number // members, member, count, 0)
        number += count


TELL = Prototype(int, int, IntRows, Floats)


def tell(address: int, rows: IntRows, payoffs: Floats) -> int:
    """Put a payoff in each row. If any is out of bounds, it changes nothing and returns 0."""
    e = _workspace(address).evaluator
    for payoff in payoffs:
        if not e.low <= payoff <= e.high:
            return 0
    for i in range(len(payoffs)):
        rows[i, log.STATUS], rows[i, log.PAYOFF] = log.OK, bits(payoffs[i])
        rows[i, log.SIZE], rows[i, log.NANOSECONDS] = COMMON, 0
    return 1


FUSE = Prototype(None, int, Floats, IntRows, int, Floats)


def fuse(address: int, record: Floats, rows: IntRows, step: int, out: Floats) -> None:
    """Apply what `play` has contributed to a record, and put the next record in `out`.

    Any `rows` are a whole step's plays from that record, which are contributed first.
    """
    w = _workspace(address)
    _load(w, record)
    if len(rows):
        _play(address, rows, (rows[0, log.STAMP] - 1) // w.evaluator.evaluations, 0)
    sums.evaluate(w.sums, w.totals)
    _update(w.update, address, step)
    w.sampled = -1
    for i in range(len(out)):
        out[i] = w.record[i]


@compiled
def _load(w: Workspace, record: Floats) -> None:
    for i in range(len(record)):
        w.record[i] = record[i]
    if len(record):
        w.sampled = -1


FIRST_CONTEXT = Prototype(None, Workspace)


def first_context(w: Workspace) -> None:
    """Put the shared context of step 0 in the record."""
    _draw_context(w, 0, 0, 0)
