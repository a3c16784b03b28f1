"""The step loop, which every worker of every back end runs.

                     state                       read: all from the one state (concurrent), or
            /      /       \\       \\             each from a copy that its parent made (exclusive)
      worker 3  worker 4  worker 5  worker 6     work: add each item's vector to the own sums
            \\      /       \\       /
            worker 1        worker 2             local fusers: work, then add the children's sums
                   \\        /
                    worker 0                     global fuser: the same, then update, and write once

On several machines each has its own worker 0. Those pass their sums up, and the record down,
through `gather` and `scatter`; only the first of them updates.
"""

from fusers.job import (
    CAREFUL,
    DECLINED,
    FOREIGN,
    HALT,
    READING,
    STEP,
    SUMMING,
    TIMED,
    UPDATE,
    UPDATING,
    WAITING,
    WORK,
    WORKING,
    WRITING,
)
from fusers.memory.flags import HALTED, PAUSE, SLOW, Waiter, post, wait
from fusers.memory.state import is_kept
from fusers.native import (
    Floats,
    IntRows,
    Ints,
    Prototype,
    Struct,
    call_python,
    check_signals,
    clock,
    compiled,
    compiled_apart,
    exchange,
    fetch_add,
    keep_scalar,
    load_acquire,
    unsigned,
)
from fusers.sums import CELL, drain, merge_packed, pack

# Reading the clock costs more than a cheap step, so only steps about this far apart are timed.
_TIMED_NS = 50_000
_MAX_STRIDE = 256
_SIGNALS_NS = 20_000_000

_work, _update = WORK.call, UPDATE.call


class Worker(Struct):
    """One worker's place in the tree. Flags and counters are indices of `waiter.words`."""

    waiter: Waiter
    status: Ints
    # The job
    job: int
    work: int
    update: int  # 0 but on the global fuser
    alone: int  # 0 unless it is the only worker
    record: Ints
    sums: IntRows
    totals: Floats
    # The items: its own, or any of the machine's if it has a counter to claim them from
    block: int
    slow: int
    first: int
    last: int
    claims: int
    shared_first: int
    shared_last: int
    # The tree
    leads: int  # 1 on worker 0
    sources: Ints  # the flags to read even and odd steps from
    inboxes: Ints  # the children's, in exclusive mode
    outbox: int
    children: Ints  # their outboxes
    gather: int  # the `id` of Python functions, or 0 on one machine
    scatter: int
    marks: int  # what `scatter` sends with the record
    history: IntRows
    # Timing
    nanoseconds: Ints
    weight: int  # how many steps this one stands for; 0 if it is not timed
    lapped: int
    tick: int  # the cost of reading the clock
    signals_due: int


RUN = Prototype(None, Worker, int, int, int)
RELAY = Prototype(None, int, Worker, int, int, int)
_run = RUN.call


def relay(loop: int, w: Worker, step: int, until: int, ns: int) -> None:
    """A second way in to `run`, which may be compiled to keep the GIL."""
    _run(loop, w, step, until, ns)


def run(w: Worker, step: int, until: int, nanoseconds: int) -> None:
    """Go from `step` until the global fuser pauses or somebody halts."""
    start, stride, countdown = step, 1, 0
    timed = _start_clock(w)
    deadline = timed + nanoseconds
    marks = wait(w.waiter, w.sources[step & 1], step) if step < until and w.leads else 0
    while step < until:
        w.status[STEP] = step
        w.weight = 0 if countdown else stride
        w.lapped = clock() if w.weight else 0

        if step == start or not w.update:  # The global fuser has drained its sums.
            _empty(w.sums)  # A child does this while its parent is still busy with the last step.
        _lap(w, WORKING)
        if not w.leads:
            marks = wait(w.waiter, w.sources[step & 1], step)
            _lap(w, WAITING)
        if marks == HALTED:
            return
        if step == start or not w.leads:
            _copy(w.waiter.words, w.sources[step & 1] + 1, w.record, 0, len(w.record))
        for inbox in w.inboxes:
            _copy(w.record, 0, w.waiter.words, inbox + 1, len(w.record))
            post(w.waiter, inbox, step, marks)
        if marks & PAUSE and step > start:
            return
        _lap(w, READING)

        slow = _work_on_items(w, step, marks & SLOW)
        if load_acquire(w.status, HALT) or not _add_children(w, step):
            return
        if w.leads:
            marks = _fuse(w, step, deadline)
            if marks == HALTED:
                return
            marks |= slow
            _publish(w, step + 1, marks)
        else:
            pack(w.sums, w.waiter.words[w.outbox + 1 :])
            post(w.waiter, w.outbox, step, 0)
        _lap(w, WRITING)

        if w.weight:
            # Signals and the deadline are seen in timed steps only. So one quick step among slow
            # ones must not put off the next: go by the mean, and lengthen the stride gradually.
            mean, timed = (w.lapped - timed) // stride + 1, w.lapped
            stride = countdown = min(_TIMED_NS // mean + 1, 2 * stride, _MAX_STRIDE)
        countdown -= 1
        step += 1
        if w.alone and not (marks | w.gather | w.scatter):
            reached, marks = _step_alone(w, step, min(until, step + countdown))
            step, countdown = reached, countdown - (reached - step)


@compiled_apart
def _step_alone(w: Worker, step: int, until: int) -> tuple[int, int]:
    """Take steps that are not timed by the job's own means. Returns the next, and its marks."""
    keep_scalar()
    marks = 0
    while step < until and marks | load_acquire(w.status, HALT) == 0:
        w.status[STEP] = step
        pause = _update(w.alone, w.job, step)
        if pause == DECLINED:
            break
        step, marks = step + 1, PAUSE * pause
        _publish(w, step, marks)
    return step, marks


@compiled
def _work_on_items(w: Worker, step: int, slow: int) -> int:
    """Sum this worker's items. Returns SLOW if they should count as slow in the next step."""
    how = (TIMED if w.weight else 0) | (CAREFUL if slow else 0)
    claiming = slow and w.claims
    item, last = w.first, w.shared_last if claiming else w.last
    done = foreign = 0
    while not load_acquire(w.status, HALT):
        count = w.block
        if slow:  # Take items singly, and more only as they turn out to be quick after all.
            count = 1 if foreign >= w.slow * done else min(done, count)
        if claiming:
            item = w.shared_first + fetch_add(w.waiter.words, w.claims, count)
        if item >= last:
            break
        count = min(count, last - item)
        spent = _work(w.work, w.job, step, item, count, how)
        item += count
        if w.weight:
            done += count
            foreign += max(spent - w.tick, 0)
            w.lapped += 2 * w.tick  # The job read the clock twice, which is not its work.
            _lap(w, WORKING)
            if w.lapped > w.signals_due:
                w.signals_due = w.lapped + _SIGNALS_NS
                check_signals()
    if not done:
        return slow
    w.nanoseconds[FOREIGN] += foreign * w.weight
    return SLOW if foreign > w.slow * done else 0


@compiled
def _add_children(w: Worker, step: int) -> bool:
    for outbox in w.children:
        if wait(w.waiter, outbox, step) == HALTED:
            return False
        _lap(w, WAITING)
        merge_packed(w.sums, w.waiter.words[outbox + 1 :])
        _lap(w, SUMMING)
    return True


@compiled
def _fuse(w: Worker, step: int, deadline: int) -> int:
    """Turn this machine's sums into the next record. Returns PAUSE, 0 or HALTED."""
    if w.gather:
        whole = call_python(w.gather)
        _lap(w, WAITING)
        if not whole:
            return HALTED
    if w.update:
        drain(w.sums, w.totals)
        w.marks = PAUSE if _update(w.update, w.job, step) or w.lapped > deadline else 0
        _lap(w, UPDATING)
    if w.scatter:
        call_python(w.scatter)
        _lap(w, WAITING)
    return w.marks


@compiled
def _publish(w: Worker, step: int, marks: int) -> None:
    """The exclusive write."""
    if is_kept(step, len(w.history)):
        row = w.history[step % len(w.history)]
        # The step goes in first, because readers ignore a row that is ahead of the state.
        exchange(row, 0, step + 1)
        _copy(w.record, 0, row, 1, len(w.record))
    words, slot = w.waiter.words, w.sources[step & 1]
    if marks & SLOW and w.claims:
        words[w.claims] = 0
    _copy(w.record, 0, words, slot + 1, len(w.record))
    post(w.waiter, slot, step, marks)


@compiled
def _empty(sums: IntRows) -> None:
    for i in range(len(sums)):
        for k in range(CELL):
            sums[i, k] = 0


@compiled
def _copy(source: Ints, start: int, target: Ints, place: int, count: int) -> None:
    for i in range(count):
        target[unsigned(place + i)] = source[unsigned(start + i)]


@compiled
def _start_clock(w: Worker) -> int:
    now, w.tick = clock(), _TIMED_NS
    for _ in range(8):
        before, now = now, clock()
        w.tick = min(w.tick, now - before)
    w.signals_due = now + _SIGNALS_NS
    return now


@compiled
def _lap(w: Worker, phase: int) -> None:
    if w.weight:
        _read_clock(w, phase)


@compiled_apart
def _read_clock(w: Worker, phase: int) -> None:
    now = clock()
    w.nanoseconds[phase] += max(now - w.lapped - w.tick, 0) * w.weight
    w.lapped = now
