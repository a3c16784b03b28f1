"""A module learns faster the larger it is, and gives the same answer wherever it runs."""

import hashlib
import subprocess
import sys

import numpy as np
from sklearn.datasets import load_iris

import parallel_la as la
from fusers import launcher

REWARDS = [0.9, 0.81, 0.7, 0.6, 0.5]
RUNS = 200


def five_actions():
    print(f"Five actions that pay with probabilities {REWARDS}; means of {RUNS} runs.\n")
    print("members    steps   n × steps   right   wall time")
    automaton, payoff = la.RewardInaction(5, rate=0.005), la.RewardProbabilities(REWARDS)
    for members in 1, 2, 4, 8, 16, 64:
        runs = [
            la.learn(automaton, payoff, members=members, workers=1, seed=seed, progress=False)
            for seed in range(RUNS)
        ]
        steps, right, seconds = np.mean([(r.steps, r.action == 0, r.timing.run) for r in runs], 0)
        print(
            f"{members:7} {steps:8.0f} {members * steps:11.0f} {right:7.0%} {seconds * 1e3:8.2f} ms"
        )


def iris(**where):
    """A line of results for a team that learns one hyperplane."""
    x, y = (column[50:] for column in load_iris(return_X_y=True))
    x, y = (x - x.mean(axis=0)) / x.std(axis=0), y - 1
    team = la.Network(4, [la.Hyperplanes(1, la.RewardInaction(range(-4, 5), rate=0.001))])
    patterns = la.LabelledPatterns(x, y, noise=0.2, shared=False)
    result = la.learn(
        team, patterns, members=512, seed=1, max_steps=20_000, progress=False, **where
    )
    error = np.mean(team.predict(result, x) != y)
    state = hashlib.sha256(result.state.tobytes()).hexdigest()[:12]
    return (
        f"{result.steps:6}  {result.action!s:20} {error:6.2f}  {state}  {result.timing.run:5.2f} s"
    )


def main():
    five_actions()
    print("\nIris, versicolor against virginica, with 20% of the labels wrong.")
    print("Five automata choose a hyperplane's weights, in a module of 512.\n")
    print(f"{'':20} steps  {'weights':20}  error  {'state':12}  wall time")
    on_ranks = ["mpirun", "-n", "2", sys.executable, __file__]
    states = set()
    for name, run in [
        ("one process", lambda: iris(workers=1)),
        ("2 worker processes", lambda: iris(workers=2)),
        ("2 MPI ranks", lambda: subprocess.check_output(on_ranks, text=True).rstrip()),
    ]:
        print(f"{name:20}{(line := run())}")
        states.add(line.split()[-3])
    if len(states) > 1:
        sys.exit("\nThe answers differ, and they should not.")
    print("\nThe three answers are identical, to the bit.")


if comm := launcher.world():
    line = iris(comm=comm)
    if comm.rank == 0:
        print(line)
else:
    main()
