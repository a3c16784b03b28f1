"""Our own contenders, in the form of those in peers.py. The time is the whole call of `run`."""

import contextlib
import time

import payoffs

import parallel_la as la


@contextlib.contextmanager
def module(payoff, members, workers, automaton=None, **settings):
    automaton = automaton or la.RewardInaction(5, payoffs.RATE)
    with la.Module(automaton, payoff, members=members, workers=workers, seed=1, **settings) as own:

        def run(steps):
            began = time.perf_counter()
            own.run(own.steps + steps, threshold=None, progress=False)
            return time.perf_counter() - began

        yield run


def iris(members, workers):
    from sklearn.datasets import load_iris

    x, y = (column[50:] for column in load_iris(return_X_y=True))
    layers = [
        la.Hyperplanes(9, la.RewardInaction(range(-4, 5), payoffs.RATE)),
        la.And(3, la.RewardInaction(2, payoffs.RATE)),
        la.Or(),
    ]
    patterns = la.LabelledPatterns((x - x.mean(0)) / x.std(0), y - 1, noise=0.2)
    return module(patterns, members, workers, la.Network(4, layers))
