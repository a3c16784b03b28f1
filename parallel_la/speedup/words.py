"""Numbers and settings as the tables and plots print them."""

from parallel_la.speedup.plan import Layout, Plan


def number(value: float) -> str:
    """Three figures, without an exponent."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.{1 if value >= 9.995 else 2}f}"


def duration(seconds: float, figures: int = 3) -> str:
    """Seconds in a unit that suits them."""
    seconds = float(f"{seconds:.{figures}g}")
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return f"{seconds / size:g} {unit}"
    return f"{seconds * 1e9:.0f} ns"


def payoff(cost: float | None) -> str:
    return "yours" if cost is None else duration(cost) if cost else "free"


def tree(layout: Layout) -> str:
    """The 1998 paper's three fusers."""
    if layout.fan_in == 1:
        return "in turn" if layout.workers > 1 else "none"
    return "global" if layout.fan_in == layout.workers - 1 else f"tree of {layout.fan_in}"


def problem(plan: Plan) -> str:
    own = f"; yours is {plan.payoff}" if plan.payoff else ""
    automaton = plan.automaton if len(plan.automaton) < 60 else plan.automaton[:56] + "...)"
    return f"{automaton}, with payoffs that {'wait' if plan.wait else 'compute'}{own}"
