"""Timing the steps of one module."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from parallel_la.module import Module
from parallel_la.speedup.crew import agreed
from parallel_la.speedup.plan import Layout, Plan

PHASES = ("read", "compute", "payoffs", "sum", "apply", "write", "wait")


@dataclass(frozen=True)
class Trial:
    """One module at one payoff cost. Times are in seconds."""

    layout: Layout
    cost: float | None  # None for the user's own payoff
    startup: float
    steps: int  # in each repeat
    repeats: list[float]  # wall time a step
    phases: dict[str, float]  # of `Timing`, for one step of the average worker

    @property
    def step(self) -> float:
        """The median wall time of a step."""
        return statistics.median(self.repeats)


def time_steps(
    module: Module,
    layout: Layout,
    plan: Plan,
    costs: Sequence[float | None],
    set_cost: Callable[[Any], Any],
    comm: Any,
) -> list[Trial]:
    """A trial for each cost. Their repeats take turns, so a slow spell spoils no one cost."""

    def run(cost: float | None, steps: int) -> dict[str, float]:
        set_cost(cost)
        before = module.result().timing
        after = module.run(module.steps + steps, threshold=None, progress=False).timing
        return {x: (getattr(after, x) - getattr(before, x)) / steps for x in ("run", *PHASES)}

    def warm_up(cost: float | None) -> int:
        """The steps that fill one repeat."""
        steps = 1
        while (step := agreed(comm, run(cost, steps)["run"])) * steps < plan.seconds / 2:
            steps = math.ceil(0.75 * plan.seconds / step)
        return max(round(plan.seconds / step), 1)

    counts = {cost: warm_up(cost) for cost in costs}
    rounds = [{cost: run(cost, counts[cost]) for cost in costs} for _ in range(plan.repeats)]
    return [
        Trial(
            layout,
            cost,
            module.result().timing.startup,
            counts[cost],
            [times[cost]["run"] for times in rounds],
            {x: statistics.median(t[cost][x] for t in rounds) / layout.workers for x in PHASES},
        )
        for cost in costs
    ]
