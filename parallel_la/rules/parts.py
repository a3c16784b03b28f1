"""Giving each rule of an automaton its arrays and its machine code."""

from typing import Any

import numpy as np

from fusers.native import FloatRows, Floats, IntRows, Linker, aligned_zeros
from parallel_la.rules.finite import FiniteRule, spacing
from parallel_la.rules.interface import APPLY, KERNEL, Part, Placed, Plays, Rule, Wiring


def make_part(rule: Rule, placed: Placed, signals: FloatRows, **more: Any) -> Part:
    """A part with the arrays that depend on its rule alone, which are all that a gate needs."""
    return Part(
        values=rule.values,
        inputs=np.array(placed.inputs, np.int64),
        actions=signals[placed.rows],
        cumulative=np.zeros(len(rule.values)),
        scratch=np.zeros(rule.scratch),
        edges=rule.edges,
        player=placed.player,
        **{"params": rule.params, **more},
    )


def make_parts(
    wiring: Wiring, plays: Plays, state: Floats, cells: IntRows, totals: Floats, linker: Linker
) -> list[Part]:
    """A part for each placed rule, with views of one worker's state, sums and totals."""
    link, count = linker.address, len(wiring.parts)
    choices = aligned_zeros((count, plays.signals.shape[1]), np.int64)
    salts = np.random.SFC64(0).random_raw(count).view(np.int64).tolist()
    spacings = {id(rule): spacing(rule.values) for rule in wiring.rules}
    learners = sum(placed.rule.apply is not None for placed in wiring.parts)

    def build(rule: Rule, i: int, players: int) -> Part:
        placed, finite = wiring.parts[i], isinstance(rule, FiniteRule)
        # A rule that runs another is applied at every step, and sees to the absences itself.
        counted = wiring.individual and not rule.inner
        part = make_part(
            rule,
            placed,
            plays.signals,
            params=rule.chosen_params(plays.members, players) if rule.automatic else rule.params,
            state=state[placed.state][: len(rule.start)],
            spacing=spacings[id(placed.rule)],
            choices=choices[i],
            sums=cells[placed.cells][: rule.cells],
            totals=totals[placed.cells][: rule.cells],
            absent=totals[wiring.cells + placed.player :][:1] if counted else np.zeros(1),
            probabilities=state[placed.state][: len(rule.values) * finite],
            checked=isinstance(rule, FiniteRule) and rule.checked,
            salt=salts[i],
            learners=learners,
            shared_context=wiring.shared_context,
            sample=link(KERNEL, rule.sample),
            contribute=link(KERNEL, rule.contribute) if rule.contribute else 0,
            apply=link(APPLY, rule.apply) if rule.apply else 0,
            extra=link(rule.extra_prototype, rule.extra) if rule.extra else 0,
        )
        if rule.inner:
            vars(part)["kept"] = inner = build(rule.inner, i, learners)  # This keeps it alive.
            part.inner = inner.address
        return part

    parts = [build(placed.rule, i, 1) for i, placed in enumerate(wiring.parts)]
    outer = [part for part in parts if part.inner]
    peers = np.array([part.address for part in outer], np.int64)
    for part in outer:
        part.peers = peers
    return parts


def allow_for_late_plays(wiring: Wiring, parts: list[Part], at_once: int) -> None:
    """Prepare for plays drawn from older states, of which so many are open at a time."""
    for placed, part in zip(wiring.parts, parts, strict=True):
        rule, players = placed.rule, 1
        if rule.inner:
            rule, players, part = rule.inner, part.learners, vars(part)["kept"]
        part.late = 1
        if rule.automatic:
            part.params = rule.chosen_params(at_once, players)
