"""Counting the steps to converge. They do not depend on the workers, so one process does it."""

import time
from collections.abc import Callable

from parallel_la.module import Module
from parallel_la.speedup.plan import Plan


def count_steps(open_module: Callable[..., Module], plan: Plan) -> dict[int, list[int]]:
    """For each module size, the steps of each seed that all sizes finished within the patience."""
    deadline = time.monotonic() + plan.patience
    rounds: list[list[int]] = []

    def converge(members: int, seed: int) -> int | None:
        with open_module(members=members, workers=1, seed=seed) as module:
            while time.monotonic() < deadline:
                if module.run(2 * module.steps + 1, plan.threshold, progress=False).converged:
                    return max(module.steps, 1)
        return None

    for seed in range(plan.seeds):
        counts = [steps for members in plan.sizes if (steps := converge(members, seed))]
        if len(counts) < len(plan.sizes):
            break
        rounds.append(counts)
    return dict(zip(plan.sizes, map(list, zip(*rounds, strict=True)), strict=False))
