"""The benchmarks' problems. Rates are tiny, so that the probabilities stay spread out."""

import time

import numba
import numpy as np

REWARD = (0.9, 0.81, 0.7, 0.6, 0.5)
REWARDS = np.array(REWARD)
RATE = 1e-11


def python(action, rng):
    return rng.random() < REWARD[action]


@numba.njit
def compiled(action, rng):
    return rng.random() < REWARDS[action]


def computing(rounds):
    """A compiled payoff that does a fixed amount of arithmetic."""

    @numba.njit
    def payoff(action, rng):
        x = rng.random()
        for _ in range(rounds):
            x = 3.9 * x * (1 - x)
        return x < REWARDS[action]

    return payoff


def rounds_for(seconds):
    payoff, rng, times = computing(10**6), np.random.default_rng(0), []
    for _ in range(5):
        began = time.perf_counter()
        payoff(0, rng)
        times.append(time.perf_counter() - began)
    return round(10**6 * seconds / min(times))


def sleeps_20_ms(action, rng):
    time.sleep(0.02)
    return python(action, rng)


def sleeps_unevenly(action, rng):
    time.sleep(rng.exponential(0.005))
    return python(action, rng)
