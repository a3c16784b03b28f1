"""Several workers, against other ways of spreading a step, and against one worker."""

import numpy as np
import ours
import payoffs
import peers
from racing import comparison, race, row

import parallel_la as la

TURN = 0.3  # seconds


def two_workers(options):
    t = race(
        options.repeats,
        TURN,
        compiled=ours.module(payoffs.bernoulli, 2, 2),
        line_each=peers.cache_line(16),
        ranks=peers.under_mpirun("ours"),
        allreduce=peers.under_mpirun("allreduce"),
        python=ours.module(payoffs.python, 2, 2),
        pool=peers.pool_map(),
        joblib=peers.joblib_parallel(),
        barrier=peers.barrier(),
    )
    comparison()
    case = "2 workers, 2 members, compiled"
    row(case, t["compiled"], "an mpi4py `Allreduce` loop", t["allreduce"])
    row(case, t["compiled"], "a bare round trip between the cores", t["line_each"])
    row("the same on 2 MPI ranks", t["ranks"], "our worker processes", t["compiled"])
    case = "2 workers, 2 members, Python"
    row(case, t["python"], "an mpi4py `Allreduce` loop", t["allreduce"])
    row(case, t["python"], "`multiprocessing.Barrier`", t["barrier"])
    row(case, t["python"], "`Pool.map`", t["pool"])
    row(case, t["python"], "joblib", t["joblib"])


def computing(options):
    comparison()
    for microseconds in 10, 100, 1000:
        payoff = payoffs.computing(payoffs.rounds_for(microseconds * 1e-6))
        own, apart = ours.module(payoff, 2, 2), peers.never_communicate(payoff)
        t = race(options.repeats, TURN, own=own, apart=apart)
        case = f"2 workers, payoffs of {microseconds:,} µs"
        row(case, t["own"], "two processes that never communicate", t["apart"])
    t = race(
        options.repeats, TURN, **{f"w{n}": ours.module(payoffs.bernoulli, 4096, n) for n in (2, 1)}
    )
    row("2 workers, a coin flip, n = 4,096", t["w2"], "1 worker", t["w1"])
    for n in 64, 256, 1024:
        t = race(options.repeats, TURN, two=ours.iris(n, 2), one=ours.iris(n, 1))
        row(f"2 workers, the Iris network, n = {n:,}", t["two"], "1 worker", t["one"])
    rule, rewards = la.RewardInaction(10_000, payoffs.RATE), np.linspace(0.1, 0.9, 10_000)
    for n in 16, 1024, 4096:
        one, two = (ours.module(la.RewardProbabilities(rewards), n, w, rule) for w in (1, 2))
        t = race(options.repeats, TURN, two=two, one=one)
        row(f"2 workers, 10,000 actions, n = {n:,}", t["two"], "1 worker", t["one"])


def waiting(options):
    comparison()
    sleepers = {f"w{n}": ours.module(payoffs.sleeps_20_ms, 32, n) for n in (32, 1)}
    t = race(options.repeats, 2.0, **sleepers)  # The first step of new workers is slower.
    row("32 workers, payoffs that sleep 20 ms", t["w32"], "1 worker", t["w1"])
    t = race(
        options.repeats,
        turn=1.0,  # There must be enough sleeps for their mean to be near 5 ms.
        claims=ours.module(payoffs.sleeps_unevenly, 128, 8),
        blocks=ours.module(payoffs.sleeps_unevenly, 128, 8, read="exclusive"),
    )
    ideal = [128 * 0.005 / 8] * options.repeats
    row("8 workers, 128 members, sleeps of 5 ms on average", t["claims"], "perfect sharing", ideal)
    row("the same in exclusive mode, with fixed shares", t["blocks"], "perfect sharing", ideal)
