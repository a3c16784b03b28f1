"""Taking many runs through their steps side by side, so that vector instructions serve several.

A small module's step is too short a chain of work to fill a processor. Here each run has a lane,
the rule's functions go over all lanes at once (`kernels`), and the payoff takes them as the columns
of one block. The bits are those of the fusers' loop. Anything unusual makes the lanes give up, and
leaves the runs to that loop, which reports it.
"""

import contextlib
import math

import numpy as np

from fusers.job import HALT
from fusers.native import (
    FloatRows,
    Floats,
    IntRows,
    Ints,
    Prototype,
    Struct,
    clock,
    compiled,
    compiled_apart,
    is_jitted,
    load_acquire,
    unsigned,
)
from fusers.native.compiling import is_cached
from fusers.native.specialising import VECTORS_ROUND_ALIKE
from parallel_la import streams
from parallel_la.replication import kernels
from parallel_la.replication.curves import CurveSums, Moments, add_record
from parallel_la.replication.kernels import KEY, LANE_LOOP, LANES, SEEDS, STATE, STEP
from parallel_la.rules.finite import FiniteRule
from parallel_la.rules.interface import Part
from parallel_la.step.engine import EARNED, HEADER, SETTLED, Workspace
from parallel_la.step.evaluator import LOOP, start_generator
from parallel_la.step.payoffs import Environment
from parallel_la.step.problem import Problem
from parallel_la.streams import PAYOFFS, SAMPLING, hashed, nth, payoff_key

# With more actions the state does not stay in registers, and more members fill a block themselves.
_MOST_ACTIONS, _MOST_MEMBERS, _MOST_PLAYERS = 24, 32, 16
_GAVE_UP, _IN_STEP = -1, HEADER

# The kernels' table of ints goes on with these rows.
_RUN, _DUE, _PAYOFF_KEY, _INT_ROWS = range(kernels.INT_ROWS, kernels.INT_ROWS + 4)

_lane_loop, _payoff_loop, _workspace, _part = LANE_LOOP.call, LOOP.call, Workspace.at, Part.at


def suits(problem: Problem) -> bool:
    """Whether a problem has only a few of the library's finite automata, and a compiled payoff."""
    rules, payoff = [part.rule for part in problem.wiring.parts], problem.payoff
    return (
        VECTORS_ROUND_ALIKE
        and not (problem.context_size or problem.batch)
        and len(rules) <= _MOST_PLAYERS
        and all(isinstance(x, FiniteRule) and len(x.values) <= _MOST_ACTIONS for x in rules)
        and all(f and is_cached(f) for x in rules for f in (x.sample, x.contribute, x.apply))
        and problem.members <= (_MOST_MEMBERS if all(x.counts_payoffs for x in rules) else 1)
        and bool(payoff.loop if isinstance(payoff, Environment) else is_jitted(payoff))
    )


class _Work(Struct):
    """The lanes, and the runs that go through them."""

    workspace: int
    loops: IntRows  # the addresses of each player's kernels
    floats: FloatRows
    rows: Ints  # where each player's rows of floats begin
    ints: IntRows
    totals: FloatRows  # how settled each lane is, and what it has earned in all and in this step
    moments: Moments
    stride: int  # A step that is no multiple of this has been displaced from the curves.
    # An entry or a row for each run
    seeds: IntRows
    steps: Ints
    records: FloatRows
    until: int


_ADVANCE = Prototype(int, _Work, int)


def _advance(work: _Work, nanoseconds: int) -> int:
    """Take the runs on, until they stop or the time is up. Returns how many it began."""
    w, deadline, lanes, begun = _workspace(work.workspace), clock() + nanoseconds, 0, 0
    threshold = w.threshold
    while True:
        while lanes < LANES and begun < len(work.steps):
            _enter(work, w, lanes, begun)
            lanes, begun = lanes + 1, begun + 1
        if not lanes:
            return begun
        if not _step(work, w, lanes):
            return _GAVE_UP
        late = clock() > deadline or load_acquire(w.evaluator.status, HALT) != 0
        due = int(late)
        for k in range(unsigned(lanes)):
            work.ints[STEP, k] += 1
            due |= work.ints[STEP, k] == work.ints[_DUE, k]
            due |= work.totals[SETTLED, k] >= threshold
        if due:
            lanes = _attend(work, w, lanes, late)
        if late or lanes == _GAVE_UP:
            return _GAVE_UP if lanes else begun


@compiled
def _step(work: _Work, w: Workspace, lanes: int) -> bool:
    """One step of every lane, unless a payoff is not one whose plain sums are exact."""
    e, calls, ints, totals, members = w.evaluator, w.calls, work.ints, work.totals, w.plays.members
    for k in range(unsigned(lanes)):
        ints[KEY, k] = hashed(ints[SEEDS + SAMPLING, k], ints[STEP, k])
    for k in range(unsigned(lanes)):
        ints[_PAYOFF_KEY, k] = payoff_key(ints[SEEDS + PAYOFFS, k], ints[STEP, k], 0, 0)
    for member in range(members):
        w.plays.first = member
        _run_loop(work, w, 0, lanes)
        for k in range(unsigned(lanes)):
            start_generator(e, k, nth(ints[_PAYOFF_KEY, k], 2 * member))
        odd = _payoff_loop(e.loop, e, calls.payoffs.ctypes, calls.sizes.ctypes, 0, lanes)
        odd |= e.singly  # A payoff that uses Python objects needs a real generator.
        low, high, several = e.low, e.high, members > 1
        for k in range(unsigned(lanes)):
            payoff = calls.payoffs[k]
            within, binary = (low <= payoff) & (payoff <= high), (payoff == 0) | (payoff == 1)
            odd |= (not within) | (several & (not binary))
            totals[_IN_STEP, k] += payoff
        if odd:
            return False
        _run_loop(work, w, 1, lanes)
    _run_loop(work, w, 2, lanes)
    for k in range(unsigned(lanes)):
        totals[EARNED, k] += totals[_IN_STEP, k] / members
        totals[SETTLED, k], totals[_IN_STEP, k] = 1.0, 0.0
    for row in work.rows:
        for k in range(unsigned(lanes)):
            totals[SETTLED, k] = min(totals[SETTLED, k], work.floats[row + kernels.SETTLED, k])
    return True


@compiled
def _run_loop(work: _Work, w: Workspace, which: int, lanes: int) -> None:
    for i in range(len(w.parts)):
        part, tables = _part(w.parts[i]), (work.floats[work.rows[i]].ctypes, work.ints.ctypes)
        plays = part.actions.ctypes, w.calls.payoffs.ctypes
        _lane_loop(work.loops[i, which], *tables, *plays, part, w.plays, lanes)


@compiled
def _enter(work: _Work, w: Workspace, lane: int, run: int) -> None:
    ints, record, at = work.ints, work.records[run], HEADER
    ints[_RUN, lane], ints[STEP, lane] = run, work.steps[run]
    ints[_DUE, lane], work.totals[EARNED, lane] = _next_due(work, work.steps[run]), record[EARNED]
    for i in range(work.seeds.shape[1]):
        ints[SEEDS + i, lane] = work.seeds[run, i]
    for player in range(len(w.parts)):
        for i in range(len(_part(w.parts[player]).state)):
            work.floats[work.rows[player] + STATE + i, lane], at = record[at], at + 1


@compiled
def _write_back(work: _Work, w: Workspace, lane: int, record: Floats) -> bool:
    """Copy a lane to its run's record, and say whether the state is finite."""
    at, finite = HEADER, True
    record[SETTLED], record[EARNED] = work.totals[SETTLED, lane], work.totals[EARNED, lane]
    for player in range(len(w.parts)):
        for i in range(len(_part(w.parts[player]).state)):
            record[at] = work.floats[work.rows[player] + STATE + i, lane]
            at, finite = at + 1, finite & math.isfinite(record[at])
    return finite


@compiled
def _next_due(work: _Work, step: int) -> int:
    return min((step | work.stride - 1) + 1, work.until)


@compiled_apart
def _attend(work: _Work, w: Workspace, lanes: int, late: bool) -> int:
    """Add to the curves, and take out the runs that stop. Returns how many lanes are left."""
    ints, floats, totals = work.ints, work.floats, work.totals
    for lane in range(lanes - 1, -1, -1):
        step, run = ints[STEP, lane], ints[_RUN, lane]
        stops = late or step == work.until or totals[SETTLED, lane] >= w.threshold
        if not (stops or step == ints[_DUE, lane]):
            continue
        record, work.steps[run] = work.records[run], step
        if not _write_back(work, w, lane, record):
            return _GAVE_UP
        add_record(work.moments, step, record)
        while step >= 2 * work.stride * len(work.moments.steps):
            work.stride *= 2
        ints[_DUE, lane] = _next_due(work, step)
        if stops:
            lanes -= 1
            for i in range(len(ints)):
                ints[i, lane] = ints[i, lanes]
            for i in range(len(floats)):
                floats[i, lane] = floats[i, lanes]
            totals[EARNED, lane] = totals[EARNED, lanes]
    return lanes


def compile_lanes(problem: Problem) -> list[list[int]]:
    """Compile all that the lanes need for a problem, and return the addresses of its kernels."""
    _ADVANCE.entry(_advance)
    return [kernels.lane_loops(part.rule) for part in problem.wiring.parts]


class Lanes:
    """One worker's lanes. `workspace` is the address of a binding whose block has room for them."""

    def __init__(self, problem: Problem, workspace: int, curves: CurveSums) -> None:
        rows = np.cumsum([0, *(kernels.float_rows(part.rule) for part in problem.wiring.parts)])
        self._work = _Work(
            workspace=workspace,
            loops=np.array(compile_lanes(problem), np.int64),
            floats=np.zeros((rows[-1], LANES)),
            rows=rows[:-1].astype(np.int64),
            ints=np.zeros((_INT_ROWS, LANES), np.int64),
            totals=np.zeros((_IN_STEP + 1, LANES)),
            moments=curves.moments,
        )

    def advance(
        self, seeds: list[int], steps: list[int], records: FloatRows, until: int, seconds: float
    ) -> tuple[list[int], FloatRows] | None:
        """The steps and the records of the runs that it began, or None if it gave up."""
        work, begun = self._work, _GAVE_UP
        work.seeds = np.array(list(map(streams.seeds, seeds))).view(np.int64)
        work.steps, work.records = np.array(steps, np.int64), records.copy()
        work.until, work.stride = until, 1
        with contextlib.suppress(Exception):
            begun = _ADVANCE.entry(_advance)(work, int(seconds * 1e9))
        return None if begun == _GAVE_UP else (work.steps[:begun].tolist(), work.records[:begun])
