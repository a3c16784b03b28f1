"""Our step against its peers, as Markdown tables. Run it with nothing else on the machine.

    python scripts/benchmark [SECTION ...]

A section's contenders take turns, so each ratio compares runs that were made moments apart.
"""

import argparse
import contextlib
import operator
import statistics

import costs
import ours
import payoffs
import peers

import parallel_la as la

SECONDS = 0.3  # for one turn
HEADER = "| case | a step | against | its step | ratio | target |\n|---|---|---|---|---|---|"


def race(repeats, turn=SECONDS, **contenders):
    """Each contender's seconds for a step, in every round."""
    with contextlib.ExitStack() as stack:
        runs = {name: stack.enter_context(contender) for name, contender in contenders.items()}
        for run in runs.values():
            run(1)  # so that none is still starting while another is timed
        steps = {name: _steps_for_a_turn(run, turn) for name, run in runs.items()}
        rounds = [{n: run(steps[n]) / steps[n] for n, run in runs.items()} for _ in range(repeats)]
    return {name: [times[name] for times in rounds] for name in runs}


def _steps_for_a_turn(run, turn):
    steps = 1
    while (seconds := min(run(steps), run(steps))) < SECONDS / 5:
        steps *= 4
    return max(round(steps * turn / seconds), 1)


def row(case, own, peer, theirs, least=None, most=None):
    """With `most`, the ratio is our cost over theirs. Otherwise it is how many times faster."""
    ratios = list(map(operator.truediv, *((own, theirs) if most else (theirs, own))))
    ratio = statistics.median(ratios)
    target = f"at most {most}" if most else f"at least {least}" if least else ""
    missed = ratio > most if most else ratio < (least or 0)
    print(
        f"| {case} | {_time(own)} | {peer} | {_time(theirs)} | {_figure(ratio)} "
        f"({_figure(min(ratios))}–{_figure(max(ratios))}){' × its cost' if most else ''} "
        f"| {target}{': **missed**' * missed} |",
        flush=True,
    )


def _figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def _time(samples):
    seconds = statistics.median(samples)
    unit, size = next((u, s) for u, s in [("ms", 1e-3), ("µs", 1e-6), ("ns", 0)] if seconds >= s)
    return f"{_figure(seconds / (size or 1e-9))} {unit}"


def two_workers(repeats):
    t = race(
        repeats,
        compiled=ours.module(payoffs.compiled, 2, 2),
        line_each=peers.cache_line(16),
        one_line=peers.cache_line(1),
        ranks=peers.under_mpirun("ours"),
        allreduce=peers.under_mpirun("allreduce"),
        python=ours.module(payoffs.python, 2, 2),
        pool=peers.pool_map(),
        joblib=peers.joblib_parallel(),
        barrier=peers.barrier(),
    )
    case = "2 workers, 2 members, compiled"
    row(case, t["compiled"], "mpi4py `Allreduce` loop", t["allreduce"], 25)
    row(case, t["compiled"], "round trip, a cache line each way", t["line_each"], most=4)
    row(case, t["compiled"], "round trip in one cache line", t["one_line"], most=4)
    row("the same on 2 MPI ranks", t["ranks"], "our worker processes", t["compiled"], most=1.2)
    case = "2 workers, 2 members, Python"
    row(case, t["python"], "mpi4py `Allreduce` loop", t["allreduce"], 3)
    row(case, t["python"], "`Pool.map`", t["pool"], 50)
    row(case, t["python"], "joblib", t["joblib"])
    row(case, t["python"], "`multiprocessing.Barrier`", t["barrier"])


def numpy(repeats):
    for members, workers, target in (1, 1, 100), (64, 1, 10), (4096, 2, 2):
        t = race(
            repeats,
            own=ours.module(payoffs.compiled, members, workers),
            numpy=peers.vectorised(members),
            numba=peers.single_purpose(members),
        )
        case = f"{workers} worker{'s' * (workers > 1)}, n = {members}, compiled"
        row(case, t["own"], "vectorised NumPy", t["numpy"], target)
        row(case, t["own"], "a single-purpose numba loop", t["numba"])


def computing(repeats):
    for microseconds in 10, 100, 1000:
        payoff = payoffs.computing(payoffs.rounds_for(microseconds * 1e-6))
        t = race(repeats, own=ours.module(payoff, 2, 2), apart=peers.never_communicate(payoff))
        case = f"2 workers, payoffs of {microseconds} µs"
        row(case, t["own"], "two processes that never communicate", t["apart"], 0.9)


def iris(repeats):
    for members, target in (64, 1.6), (1024, None):
        t = race(repeats, two=ours.iris(members, 2), one=ours.iris(members, 1))
        row(f"the Iris network, n = {members}, 2 workers", t["two"], "1 worker", t["one"], target)


def waiting(repeats):
    sleepers = {f"w{n}": ours.module(payoffs.sleeps_20_ms, 32, n) for n in (32, 1)}
    t = race(repeats, **sleepers)
    row("32 workers, payoffs that sleep 20 ms", t["w32"], "1 worker", t["w1"], 28)


def uneven(repeats):
    t = race(
        repeats,
        turn=1.5,  # enough sleeps for their mean to be near 5 ms
        claims=ours.module(payoffs.sleeps_unevenly, 128, 8),
        blocks=ours.module(payoffs.sleeps_unevenly, 128, 8, read="exclusive"),
    )
    case, ideal = "8 workers, 128 members, sleeps of 5 ms on average", [128 * 0.005 / 8] * repeats
    row(case, t["claims"], "perfect sharing", ideal, 0.8)
    row("the same in exclusive mode, which keeps fixed blocks", t["blocks"], "the same", ideal)


def long_run(repeats):
    with ours.module(payoffs.compiled, 1, 1, la.RewardInaction(5, 0.005)) as run:
        run(10**6)  # the losing probabilities would be subnormal by now
        t = race(repeats, late=contextlib.nullcontext(run), new=ours.module(payoffs.compiled, 1, 1))
    row("1 worker, n = 1, long after converging", t["late"], "a new module", t["new"])


RACES = two_workers, numpy, computing, iris, waiting, uneven, long_run
SECTIONS = {section.__name__: section for section in (*RACES, costs.startup, costs.scale)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"default: all of {', '.join(SECTIONS)}")
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(unknown)}")
    for index, name in enumerate(options.sections or SECTIONS):
        if SECTIONS[name] not in RACES:
            print()
        elif index == 0:
            print(HEADER)
        SECTIONS[name](options.repeats)
