"""The sentence that says when workers pay, and how many to use."""

import itertools
import math
from typing import TYPE_CHECKING

from parallel_la.speedup.words import duration, number

if TYPE_CHECKING:
    from parallel_la.speedup.report import SpeedupReport

_CLOSE = 0.9  # fewer workers are better if they reach this share of the best speed


def best_workers(report: "SpeedupReport", members: int, cost: float | None) -> int:
    """The fewest of the measured workers that are about as fast as any."""
    counts = [n for n in report.plan.workers if n <= members]
    speeds = {n: report.strong_scaling(n, members, cost).value for n in counts}
    return next(n for n in counts if speeds[n] >= _CLOSE * max(speeds.values()))


def sentence(report: "SpeedupReport") -> str:
    plan, model, members = report.plan, report.model, report.plan.members[-1]
    fewest = plan.workers[1]
    trials = [report.trial(plan.layout(fewest, n), plan.costs[0]) for n in (fewest, members)]
    even = {trial.layout.members: model.break_even(trial) for trial in trials}
    if math.isinf(even[members]):
        return "On one core, workers never pay for a payoff that computes: use 1."
    when = " and ".join(f"{duration(x, 2)} with {n} members" for n, x in even.items())

    if plan.payoff:
        n = best_workers(report, members, None)
        gain = number(report.strong_scaling(n, members, None).value)
        use = f"{_workers(n)} for yours, which costs {duration(model.compute[None], 2)}"
        use += f" ({gain} times as fast as 1)" * (n > 1)
    else:
        parts = []
        for n, group in itertools.groupby(plan.costs, lambda x: best_workers(report, members, x)):
            costs = [duration(model.compute[cost], 2) for cost in group]
            parts.append(f"{_workers(n)} at {' to '.join(dict.fromkeys([costs[0], costs[-1]]))}")
        use = ", ".join(parts)
    start = report.trial(plan.layout(fewest, members), plan.payoffs[-1]).startup
    return (
        f"More workers start to pay when a payoff costs about {when}; "
        f"for {members} members use {use}. Starting {fewest} takes {duration(start, 2)}, so use 1 "
        f"for any run shorter than {duration(start * fewest / (fewest - 1), 2)}."
    )


def _workers(count: int) -> str:
    return f"{count} worker{'s' * (count > 1)}"
