"""The interface that every learning rule meets.

A rule is three compiled functions of `(part, plays)`:

    sample      choose the actions of a block of members, from the state
    contribute  add what those members learnt to the sums (the papers' q_i)
    apply       once a step, move the state by the sums of all members

`Part` holds one automaton's flat arrays, whose pieces a rule names with `Fields`. `Plays` holds
what all automata of a team share. Teams and networks are lists of parts (`Wiring`), so they compile
nothing of their own.
"""

import inspect
import reprlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fusers.native import FloatRows, Floats, IntRows, Ints, Keys, Prototype, Struct, compiled
from fusers.sums import Terms
from parallel_la import checks
from parallel_la.rules.actions import Actions
from parallel_la.rules.fields import Fields
from parallel_la.streams import UPDATES, hashed, nth

MAX_BLOCK = 4096  # the most plays in a block


class Stream(Struct):
    """A NumPy generator, as `generator` and `reseed` take it."""

    words: Ints
    state: Keys


class Plays(Struct):
    """A block of one step's plays. Arrays have a column for each, and may exceed `count`."""

    members: int  # n, in the whole module; but `apply` sees only those that did not sit out
    module_size: int  # n, always
    step: int
    first: int  # the member in column 0
    count: int
    evaluation: int  # 0 for the sampled actions; 1 for the baseline, if a rule asks for one
    fresh: int  # 1 if the state has changed since `sample` last ran in this process
    signals: FloatRows  # the context's features, then every part's actions
    payoffs: Floats
    terms: Terms  # the payoffs again, for `add_terms`
    baselines: Floats
    values: FloatRows  # every number that the calls gave, a row each; the first row is `payoffs`
    status: Ints  # 0 for a call that worked, whose payoff is otherwise the failure payoff
    streams: Ints  # the number of each call's random stream, which `sample` may change
    spare: Floats  # The players of a team pass one another a number for each play here.
    slot: int  # the place of column 0 among the n plays that the next `apply` will see
    drawn: int  # how many plays have been drawn in all, or 0 in lockstep, where none is in flight
    seeds: Keys
    key: int
    rng: Stream  # This is the payoff's generator, which a rule may borrow.


class Part(Struct):
    """One automaton's arrays."""

    params: Floats
    state: Floats  # Only `apply` may change the state.
    values: Floats  # These are a finite automaton's actions, as numbers.
    spacing: float  # They are so far apart, if evenly; otherwise it is 0.
    inputs: Ints  # It may read these rows of `plays.signals`.
    actions: FloatRows  # `sample` fills a row for each output, with a column for each play.
    choices: Ints  # `sample` may leave a number for each play here, for `contribute`.
    cumulative: Floats  # A finite automaton keeps the running sums of p here, to sample from.
    scratch: Floats  # This space is private to a worker, and is never saved.
    sums: IntRows  # `contribute` adds to these with `add`.
    totals: Floats  # `apply` reads the same sums here, over all members.
    absent: Floats  # Its one entry is the number of the step's plays that the player sat out.
    probabilities: Floats  # A finite automaton has p here, which is the start of its state.
    checked: int  # It is 1 if p must be checked after `apply`, as a user's must.
    edges: IntRows  # `Fields` finds each named piece of the arrays by this table.
    salt: int  # It keeps this part's random numbers apart from those of other parts.
    player: int  # The part gets this player's payoff.
    learners: int  # So many parts of the automaton have an `apply`.
    late: int  # It is 1 if `contribute` may have seen an older state than `apply` does.
    shared_context: int  # It is 1 if there is a context, and all the plays of a step have the same.
    inner: int  # This is the address of the part of `Rule.inner`.
    peers: Ints  # A part that has one finds the addresses of all such parts here.
    sample: int
    contribute: int
    apply: int
    extra: int


KERNEL = Prototype(None, Part, Plays)  # sample and contribute
APPLY = Prototype(float, Part, Plays)  # returns how settled it is, which `threshold` tests


@compiled
def member_key(part: Part, plays: Plays, column: int) -> np.uint64:
    """The key, for `uniform` and `normal`, of this part in one play."""
    return nth(np.uint64(plays.key) + np.uint64(part.salt), plays.first + column)


@compiled
def step_key(part: Part, plays: Plays) -> np.uint64:
    """The key of what this part draws once a step."""
    return hashed(plays.seeds[UPDATES] + np.uint64(part.salt), plays.step)


class Signal(NamedTuple):
    """A row of `plays.signals`, and the actions that it carries (None: any real number)."""

    row: int
    actions: Actions | None


class Player(NamedTuple):
    """Where a result finds one player in the state.

    With `values`, their probabilities start at `offset`. Without, the player's mean is there.
    The offset is None for a player whose action depends on the context.
    """

    offset: int | None
    values: Sequence[Any] | None = None


class Automaton:
    """An immutable description of a learner: a rule, or a team or network of rules."""

    features = 0  # how many of the context's first entries it reads
    joint = False  # whether the payoff gets a sequence of actions

    def wire(self, wiring: "Wiring") -> None:
        """Add this automaton's rules, and expose the signals that the payoff gets."""
        raise NotImplementedError

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):
            raise AttributeError(f"an automaton cannot be changed; make one with another {name}")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        names = [name for name in inspect.signature(type(self)).parameters if name in vars(self)]
        shown = {n: getattr(vars(self)[n], "__name__", _BRIEF.repr(vars(self)[n])) for n in names}
        settings = ", ".join(f"{name}={text}" for name, text in shown.items())
        return f"{type(self).__name__}({settings})"


_BRIEF = reprlib.Repr()
_BRIEF.maxother = 100


class Rule(Automaton):
    """One learning rule. A subclass gives the three functions, and calls `declare`.

    A rule that works on the flat arrays may set `start`, `params`, `cells` and `scratch` itself.
    """

    start: Floats = np.empty(0)  # the state at step 0
    params: Floats = np.empty(0)
    values: Floats = np.empty(0)
    cells = 0  # the length of its sums
    scratch = 0
    edges: IntRows = Fields().edges({})
    outputs: Sequence[Actions | None] = ()
    players: Sequence[Player] = ()
    baseline = False  # whether each play also evaluates a baseline
    bounds = (0.0, 1.0)  # of a payoff
    worst: float | None = 0.0  # what a failed play gets, if any payoff is the worst
    measures = 1  # how many numbers each call gives it
    rate: float | None = None
    automatic = False  # It is true if the user left the step size to the library.
    ceiling = 0.5  # The library keeps the plays that are made at once × rate below this.
    inner: "Rule | None" = None  # It may run another rule, on the start of its state and sums.

    sample: Callable[[Part, Plays], None]
    contribute: Callable[[Part, Plays], None] | None = None
    apply: Callable[[Part, Plays], float] | None = None
    # The others may call this by its address. It is compiled only for the rules that need it.
    extra: Callable[..., Any] | None = None
    extra_prototype = APPLY
    counts_payoffs = True  # Its sums are whole numbers if all payoffs are 0 or 1.

    def declare(self, fields: Fields, sizes: Mapping[str, int], /, **values: Any) -> None:
        """Lay out the fields with these lengths, parameters and starting state (default zeros)."""
        self.params, self.start = (fields.pack(part, sizes, values) for part in ("params", "state"))
        self.cells = sum(fields.lengths("sums", sizes).values())
        self.scratch = sum(fields.lengths("scratch", sizes).values())
        self.edges = fields.edges(sizes)

    def check(self, members: int) -> None:
        """Raise ValueError if the rule is undefined, or certain to diverge, at this size."""

    def take_rate(self, rate: float | None, usual: float, most: float = np.inf) -> float:
        """Check and keep the user's rate. Returns it, or else `usual`, for the first parameter."""
        self.rate = None if rate is None else checks.positive("rate", rate, most)
        self.automatic = rate is None
        return self.rate or usual

    def with_rate(self, rate: float) -> Floats:
        """The parameters, with another rate."""
        return np.append(rate, self.params[1:])

    def chosen_params(self, plays: int, players: int) -> Floats:
        """An automatic rule's parameters, for so many plays at once and so many players.

        The safe rate is proportional to an action's starting probability by (12) of 1998, and to
        the gap between payoffs, which the players of a team may share. The race repairs what a
        rule gets wrong, so a large team's margin is narrowed to a sixth of a small one's.
        """
        slowness = max(len(self.values) / 5, 1) * min(max(players / 2, 1), max(players / 12, 4))
        return self.with_rate(min(self.params[0] / slowness, self.ceiling / plays))

    def form(self) -> "Rule":
        """What runs in place of this rule, except in a network."""
        return self.chosen_form() if self.automatic else self

    def chosen_form(self) -> "Rule":
        """The form of an automatic rule."""
        return self

    def identity(self) -> list[bytes]:
        """What a checkpoint must match. It must not hold floats that a processor may round."""
        outputs = [b"real" if actions is None else actions.identity for actions in self.outputs]
        name = type(self).__name__ + (" with no rate" if self.automatic else "")
        return [name.encode(), self.params.tobytes(), self.given_start().tobytes(), *outputs]

    def given_start(self) -> Floats:
        """The part of the starting state that was given, and not computed from the rest."""
        return self.start

    def wire(self, wiring: "Wiring") -> None:
        wiring.expose(wiring.add(wiring.form(self), range(self.features)))


class Placed(NamedTuple):
    """A rule, with its share of the signals, the state and the sums."""

    rule: Rule
    inputs: Sequence[int]
    rows: slice
    state: slice
    cells: slice
    player: int


class Wiring:
    """An automaton laid out flat. If `members` is given, the sums may suit only so many."""

    def __init__(self, automaton: Automaton, members: int | None = None) -> None:
        self.members = members
        self.parts: list[Placed] = []
        self.outputs: list[Signal] = []
        self.players: list[Player] = []
        self.rows, self.state, self.cells = automaton.features, 0, 0
        self.individual = automaton.joint  # whether each output may have a payoff of its own
        self.shared_context = False  # The engine sets this before it makes the parts.
        self._forms: dict[int, Rule] = {}
        automaton.wire(self)
        self.rules = list({id(part.rule): part.rule for part in self.parts}.values())

    @property
    def width(self) -> int:
        """The cells of all the rules, and then one for each player who may sit plays out."""
        return self.cells + (len(self.outputs) if self.individual else 0)

    def form(self, rule: Rule) -> Rule:
        """The rule to place for one that the user gave. All copies of a player share it."""
        if id(rule) not in self._forms:
            self._forms[id(rule)] = rule.form()
        return self._forms[id(rule)]

    def add(self, rule: Rule, inputs: Sequence[int] = ()) -> list[Signal]:
        """Place a rule that reads the given rows, and return the signals that it writes."""
        rows = slice(self.rows, self.rows + len(rule.outputs))
        state = slice(self.state, self.state + len(rule.start))
        cells = slice(self.cells, self.cells + rule.cells)
        self.rows, self.state, self.cells = rows.stop, state.stop, cells.stop
        self.parts.append(Placed(rule, inputs, rows, state, cells, len(self.outputs)))
        for offset, values in rule.players:
            self.players.append(Player(None if offset is None else state.start + offset, values))
        return [Signal(rows.start + i, actions) for i, actions in enumerate(rule.outputs)]

    def expose(self, signals: Sequence[Signal]) -> None:
        """Give signals to the payoff. Those given at once share one payoff."""
        self.outputs += signals
        self.individual &= len(signals) == 1
