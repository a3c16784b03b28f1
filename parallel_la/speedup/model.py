"""The CREW and EREW models (1998, section II-C; reconstructed from the prose), and their fit.

With read, compute and write times r, c and w, a step of n processors takes

    CREW    r + c + n·w          EREW    c + n·(r + w)

and a tree replaces n by its depth times its fan-in. The paper's speedup sets that against
n(r + c + w). Ours sets it against the one-process path, which shares no memory and so pays neither
r nor w. Both pay u, for the update and the loop.
"""

import dataclasses
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from parallel_la.speedup.plan import Layout, Plan
from parallel_la.speedup.trials import Trial

_TICK = 1e-9


def turns(workers: int, fan_in: int) -> int:
    """The writes that must follow one another: the formulas' n.

    That is the number of workers if they add in turn or into one global fuser. In a tree it is
    the fan-in for each level, and the final write.
    """
    count, level, left = 1, 1, workers - 1
    while left:
        level = min(level * fan_in, left)
        count, left = count + min(level, fan_in), left - level
    return count


def accesses(layout: Layout) -> tuple[int, int]:
    """How many times r and w count in a step."""
    n = turns(layout.workers, layout.fan_in) if layout.workers > 1 else 0
    return n if layout.read == "exclusive" else min(n, 1), n


@dataclass(frozen=True)
class Model:
    """The times of the formulas, in seconds."""

    read: float
    write: float
    transit: float  # r is `read` and this; w is `write` and this
    update: float
    compute: dict[float | None, float]  # one member's play, by payoff cost
    cores: float  # how many payoffs can run at once

    def step(self, layout: Layout, cost: float | None) -> float:
        """The predicted time of a step."""
        return self._step(layout, self.compute[cost])

    def error(self, trial: Trial) -> float:
        """The relative error in the time of a step. Below 0 the model is too hopeful."""
        return self.step(trial.layout, trial.cost) / trial.step - 1

    def overhead(self, layout: Layout) -> float:
        """The part of a step that goes to reads and writes."""
        reads, writes = accesses(layout)
        return reads * (self.read + self.transit) + writes * (self.write + self.transit)

    def speedup(self, layout: Layout, play: float) -> float:
        """Plays a second against the sequential rule in one process, if c is `play` seconds."""
        return layout.members * (self.update + play) / self._step(layout, play)

    def break_even(self, trial: Trial) -> float:
        """The time of a play above which a trial's workers are faster than one.

        Reads and writes count as modelled, or as long as they took in the trial if that is more.
        """
        layout = trial.layout
        excess = max(trial.step - self.step(layout, trial.cost), 0.0)
        saved = layout.members - self._plays(layout)
        return (self.overhead(layout) + excess) / saved if saved else math.inf

    def _plays(self, layout: Layout) -> int:
        return math.ceil(layout.members / min(layout.workers, self.cores))

    def _step(self, layout: Layout, play: float) -> float:
        return self.update + self._plays(layout) * play + self.overhead(layout)


def is_fitted(trial: Trial, plan: Plan) -> bool:
    """Whether the fit may use a trial of several workers. The others test it.

    It gets every other cost of the built-in payoff, and not the most workers if two counts remain.
    """
    counts = plan.workers[:-1] if len(plan.workers) > 3 else plan.workers
    return trial.cost in plan.costs[::2] and trial.layout.workers in counts


def fit(trials: Sequence[Trial], plan: Plan, cores: int) -> Model:
    """Take c and u from one process, and r and w from the timers of several.

    No timer sees data on their way to another worker. That transit is the one fitted number, and is
    added to r and w alike: fitting the two apart is ill-posed when there are few counts of workers.
    """
    alone = {(t.layout.members, t.cost): t.step for t in trials if t.layout.workers == 1}
    size, cheapest = plan.members[-1], plan.costs[0]
    one, many = alone[1, cheapest], alone[size, cheapest]
    update = min(max(one - (many - one) / (size - 1), 0.0), *alone.values())
    compute = {cost: max(alone[size, cost] - update, _TICK) / size for cost in plan.payoffs}
    used = [t for t in trials if t.layout.workers > 1 and is_fitted(t, plan)]
    spent = [t.phases for t in used if t.cost == cheapest and t.layout.members == t.layout.workers]
    read = statistics.median(x["read"] for x in spent)
    write = statistics.median(x["sum"] + x["write"] for x in spent)
    timed = Model(read, write, 0.0, update, compute, math.inf if plan.wait else cores)

    # The least sum of relative errors, which one disturbed trial cannot drag far, is at a value
    # that fits some trial exactly.
    exact = [(t.step - timed.step(t.layout, t.cost)) / sum(accesses(t.layout)) for t in used]
    models = [dataclasses.replace(timed, transit=max(transit, 0.0)) for transit in exact]
    return min(models, key=lambda model: sum(abs(model.error(trial)) for trial in used))
