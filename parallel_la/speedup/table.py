"""A report as text."""

import statistics
import textwrap
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from parallel_la.speedup import words
from parallel_la.speedup.trials import Trial
from parallel_la.speedup.words import duration, number

if TYPE_CHECKING:
    from parallel_la.speedup.report import Ratio, SpeedupReport

_STEADY = 1.25


def text(report: "SpeedupReport") -> str:
    sections = _heading, _steps, _strong, _papers, _startup, _phases, _errors, _projection
    blocks = [block for section in sections for block in section(report)]
    return "\n\n".join([*blocks, _prose(report.advice)])


def _heading(report: "SpeedupReport") -> Iterator[str]:
    yield f"{words.problem(report.plan)}\n{report.hardware}"
    yield _prose(
        f"Times are medians of {report.plan.repeats} repeat(s), and leave out start-up. Brackets "
        "hold the spread: the worst and best pairing of repeats, and for steps two standard errors."
    )
    if unsteady := sum(t.step > _STEADY * min(t.repeats) for t in report.trials):
        yield _prose(
            f"In {unsteady} of {len(report.trials)} cases the median is over {_STEADY} times the "
            "fastest repeat. Is the machine busy?"
        )


def _steps(report: "SpeedupReport") -> Iterator[str]:
    title, plan = "1. FEWER STEPS FROM MORE MEMBERS, on any number of workers.", report.plan
    if not report.steps:
        late = (
            f"the runs of one seed did not reach {plan.threshold:g} in {plan.patience:g} s. "
            "Raise patience, or lower threshold"
        )
        yield _prose(f"{title} Not counted: {late if plan.seeds else 'seeds is 0'}.")
        return
    yield _table(
        f"{title} Means of {len(report.steps[1])} seed(s).",
        ["members", "steps", "times fewer"],
        [
            [n, number(statistics.fmean(steps)), _spread(report.fewer_steps(n))]
            for n, steps in report.steps.items()
        ],
    )


def _strong(report: "SpeedupReport") -> Iterator[str]:
    plan = report.plan
    yield _table(
        "2. LESS TIME FROM MORE WORKERS for the same module (strong scaling), against one process.",
        ["members", "payoff", "workers", "a step", "speedup", "efficiency", "waiting"],
        [
            [
                *(size, words.payoff(cost), n, duration(trial.step), _spread(ratio)),
                *(f"{ratio.value / n:.2f}", f"{min(trial.phases['wait'] / trial.step, 1):.0%}"),
            ]
            for size in plan.members
            for cost in plan.payoffs
            for n in plan.workers
            if n <= size
            for trial in [report.trial(plan.layout(n, size), cost)]
            for ratio in [report.strong_scaling(n, size, cost)]
        ],
    )


def _papers(report: "SpeedupReport") -> Iterator[str]:
    plan = report.plan
    title = "3. TIME TO CONVERGE with a worker for each member, against the sequential rule."
    if not report.steps:
        yield f"{title} Needs the step counts of section 1."
        return
    yield _table(
        f"{title} This is the papers' speedup: the steps of 1, times the measured step.",
        ["payoff", "workers", "a step", "to converge", "speedup", "efficiency"],
        [
            [
                *(words.payoff(cost), n, duration(step)),
                duration(step * statistics.fmean(report.steps[n])),
                *(_spread(ratio), f"{ratio.value / n:.2f}"),
            ]
            for cost in plan.payoffs
            for n in plan.workers
            for step in [report.trial(plan.layout(n, n), cost).step]
            for ratio in [report.time_to_converge(n, cost)]
        ],
    )


def _startup(report: "SpeedupReport") -> Iterator[str]:
    plan, cost = report.plan, report.plan.payoffs[-1]
    times = {
        n: [t.startup for t in report.trials if (t.layout.workers, t.cost) == (n, cost)]
        for n in plan.workers
    }
    less = ", and the launcher's own time" if report.hardware.mpi else ""
    yield _table(
        f"START-UP, once for each module, which a run must repay. It leaves out compiling{less}.",
        ["workers", "median", "longest"],
        [[n, duration(statistics.median(x)), duration(max(x))] for n, x in times.items()],
    )


def _phases(report: "SpeedupReport") -> Iterator[str]:
    def row(trial: Trial) -> list[Any]:
        layout, spent = trial.layout, trial.phases
        write = spent["sum"] + spent["apply"] + spent["write"]
        times = spent["read"], spent["compute"], write, spent["wait"], trial.step
        predicted = duration(report.model.step(layout, cost)) if layout.workers > 1 else ""
        return [layout.workers, words.tree(layout), layout.read, *map(duration, times), predicted]

    cost = report.plan.costs[0]
    yield _table(
        f"READ, COMPUTE AND WRITE in a step of the average worker, with one member each and the "
        f"cheapest payoff ({words.payoff(cost)}). Writing includes summing and the update. The "
        "time that data take to reach another worker shows as waiting.",
        ["workers", "fusers", "mode", "read", "compute", "write", "wait", "a step", "model"],
        [row(t) for t in report.trials if t.cost == cost and t.layout.workers == t.layout.members],
    )


def _errors(report: "SpeedupReport") -> Iterator[str]:
    def row(name: str, trials: Sequence[Trial]) -> list[Any]:
        errors = [report.model.error(trial) for trial in trials]
        typical = statistics.median(map(abs, errors))
        return [name, len(errors), f"{typical:.1%}", f"{max(errors, key=abs):+.1%}"]

    model, held_out, plan = report.model, report.held_out, report.plan
    title = (
        "THE MODELS. A step takes u + r + c + n*w (CREW) or u + c + n*(r + w) (EREW); in a tree n "
        f"is depth * fan-in + 1. From one process, u = {duration(model.update)} and c = "
        f"{', '.join(map(duration, model.compute.values()))}. From the timers, r = "
        f"{duration(model.read)} and w = {duration(model.write)}; the fit adds "
        f"{duration(model.transit)} to each, for the way to another worker."
    )
    if not held_out:
        yield _prose(f"{title} No run is left to test them; add a cost.")
        return
    groups = {
        f"payoff: {words.payoff(x)}": [t for t in held_out if t.cost == x] for x in plan.payoffs
    }
    if len(plan.workers) > 2:
        most = plan.workers[-1]
        groups[f"workers: {most}"] = [t for t in held_out if t.layout.workers == most]
    yield _table(
        f"{title} Their error in the step, on runs that the fit did not use:",
        ["runs", "count", "median", "worst"],
        [row(name, trials) for name, trials in (groups | {"all": held_out}).items() if trials],
    )


def _projection(report: "SpeedupReport") -> Iterator[str]:
    speedups = {cost: report.projection(cost) for cost in report.plan.payoffs}
    yield _table(
        "A MODEL, NOT A MEASUREMENT: the speedup of 4,096 ranks, if each had its own core, r and w "
        "stayed as they are here, and steps fell 4,096-fold.",
        ["payoff", *speedups[report.plan.costs[0]]],
        [[words.payoff(cost), *map(number, x.values())] for cost, x in speedups.items()],
    )


def _spread(ratio: "Ratio") -> str:
    value, low, high = map(number, ratio)
    return value if ratio.low == ratio.high else f"{value} [{low}, {high}]"


def _prose(paragraph: str) -> str:
    return textwrap.fill(paragraph, 100)


def _table(title: str, header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    cells = [list(map(str, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) + 2 for column in zip(*cells, strict=True)]
    return "\n".join([_prose(title), *("".join(map(str.rjust, x, widths)).rstrip() for x in cells)])
