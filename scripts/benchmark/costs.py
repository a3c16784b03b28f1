"""Start-up, memory, and how a step grows with the problem. Each case runs in a new process."""

import json
import statistics
import subprocess
import sys
import time

import psutil

FIRST_RESULT = """
import time
began = time.perf_counter()
import numba, parallel_la as la
payoff = {decorator}(lambda action, rng: rng.random() < 0.9 - 0.1 * action)
la.learn(la.RewardInaction(5), payoff, members=16, workers=2, seed=1)
print(time.perf_counter() - began)
"""
SIZES = [  # members, actions, players
    (10**5, 5, 1),
    (10**6, 5, 1),
    (16, 10**4, 1),
    (16, 10**5, 1),
    (10**6, 10**5, 1),
    (64, 5, 10**3),
    (64, 5, 10**4),
]


def _child(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)
    return json.loads(done.stdout)


def startup(repeats):
    import ours
    import payoffs

    print("| payoff | import to result, 2 workers | a worker's PSS | 2 s of steps later |")
    print("|---|---|---|---|")
    for name, decorator in ("python", ""), ("compiled", "numba.njit"):
        times = [_child("-c", FIRST_RESULT.format(decorator=decorator)) for _ in range(repeats)]
        with ours.module(getattr(payoffs, name), 2, 2) as run:
            steps = round(2 * 10**5 / run(10**5))
            before = _largest_worker()
            run(steps)
            print(
                f"| {name} | {statistics.median(times):.2f} s ({min(times):.2f}–{max(times):.2f}) "
                f"| {before:.1f} MB | {_largest_worker():.1f} MB |"
            )


def _largest_worker():
    return max(child.memory_full_info().pss for child in psutil.Process().children()) / 1e6


def scale(repeats):
    print("| members | actions | players | opening | a step, 1 worker | 2 workers | memory added |")
    print("|---|---|---|---|---|---|---|")
    for size in SIZES:
        opening, one, two, memory = _child(__file__, *map(str, (*size, repeats)))
        counts = " | ".join(f"{count:,}" for count in size)
        print(f"| {counts} | {opening:.2f} s | {one} | {two} | {memory:.0f} MB |")


def _measure(members, actions, players, repeats):
    """The seconds to open, a step on one and two workers, and the memory that one worker added."""
    import numba
    import ours
    import payoffs

    import parallel_la as la

    def team(actions, players):
        return la.Team([la.RewardInaction(actions, payoffs.RATE)] * players)

    def resident():
        return psutil.Process().memory_info().rss / 1e6

    def step(run):
        steps = max(round(0.3 / run(1)), 2)
        times = [1e3 * run(steps) / steps for _ in range(repeats)]
        return f"{statistics.median(times):.3g} ms ({min(times):.3g}–{max(times):.3g})"

    payoff = numba.njit(lambda action, rng: rng.random() < 0.5 + 0.4 * (action[0] == 0))
    la.learn(team(2, 1), payoff, max_steps=1)  # everything is compiled from here on
    base, began = resident(), time.perf_counter()
    with ours.module(payoff, members, 1, team(actions, players)) as run:
        opening, one, memory = time.perf_counter() - began, step(run), resident() - base
    with ours.module(payoff, members, 2, team(actions, players)) as run:
        return opening, one, step(run), memory


if __name__ == "__main__":
    print(json.dumps(_measure(*map(int, sys.argv[1:]))))
