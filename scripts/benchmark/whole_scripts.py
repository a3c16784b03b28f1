"""Whole scripts, from the interpreter's start to its end, with the default number of workers."""

import subprocess
import sys
import time

from racing import cells, duration, header, ratios, spread

from fusers.system.machine import usable_cores

HEAD = """
import sys, time
import numba, numpy as np, parallel_la as la

where = {"workers": int(sys.argv[1]) or None, "seed": 1, "progress": False}

def learn(payoff, members, steps, actions=5, **settings):
    rule = la.RewardInaction(actions, 1e-7)
    la.learn(rule, payoff, members=members, max_steps=steps, threshold=None, **settings, **where)

def coin(action, rng):
    return rng.random() < 0.5

def busy(loops):
    return lambda action, rng: sum(range(loops)) * 0 + rng.random()

def stock(level, rng):
    demand = rng.poisson(20)
    return max(level - demand, 0) + 4 * max(demand - level, 0)

def shop(params, rng):
    demand = rng.exponential(100 * 0.8 ** params["price"], size=50)
    return 2 * params["stock"] - params["price"] * demand.clip(max=params["stock"]).mean()

SHOP = {"stock": la.Integer(0, 200), "price": la.Real(3, 20)}
"""
SCRIPTS = {
    "`select` among 31 stock levels": "la.select(stock, range(10, 41), tolerance=0.25, **where)",
    "`minimize`, 2,000 calls of 10 µs": "la.minimize(shop, SHOP, budget=2000, **where)",
    "a ready-made payoff, 400 steps": "learn(la.RewardProbabilities([0.5] * 5), 16, 400)",
    "compiled, 16 members": "learn(numba.njit(coin), 16, 5_000_000)",
    "compiled, 4,096 members": "learn(numba.njit(coin), 4096, 100_000)",
    "compiled, 10,000 actions": "learn(numba.njit(coin), 16, 30_000, 10_000)",
    "Python, 2 members": "learn(coin, 2, 1_000_000)",
    "Python, 64 members": "learn(coin, 64, 50_000)",
    "Python, a callback at every step": "learn(coin, 16, 10_000, callback=lambda result: None)",
    "Python, calls of 1 ms": "learn(busy(60_000), 16, 100)",
    "`replicate`, Python, a callback at every step": "la.replicate(la.RewardInaction(5, 1e-7), "
    "coin, runs=10, max_steps=2000, callback=lambda result: None, **where)",
    "`replicate`, 100 short runs": "la.replicate(la.RewardInaction(5, 0.02), "
    "la.RewardProbabilities([0.9, 0.8, 0.7, 0.6, 0.5]), **where)",
}


def default_workers(options):
    header("script", "by default", "1 worker", "all", "the better ÷ the default")
    for name, line in SCRIPTS.items():
        rounds = [
            [_seconds(HEAD + line, workers) for workers in (0, 1, usable_cores())]
            for _ in range(1 + min(options.repeats, 3))
        ]
        default, one, every = zip(*rounds[1:], strict=True)  # The first round fills the cache.
        better = min(one, every, key=sum)
        cells(name, *map(duration, (default, one, every)), spread(ratios(better, default)))


def _seconds(source, workers):
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", source, str(workers)], check=True, capture_output=True)
    return time.perf_counter() - began
