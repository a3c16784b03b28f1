"""A problem: all that decides the answer. It is the job that the fusers run."""

import hashlib
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from fusers import sums
from fusers.job import UPDATE, WORK, Buffers, Shape
from fusers.machine import require_memory
from fusers.native import Floats, Ints, generator_words, is_jitted
from parallel_la import checks, engine, payoffs, streams
from parallel_la.environments import Environment
from parallel_la.payoffs import COMMON, PLAY, Play
from parallel_la.rule import APPLY, KERNEL, MAX_BLOCK, Automaton, Part, Plays, Wiring

_BLOCK_SIGNALS = 2**15  # a block's signals should stay in the processor's cache
_NOTE_WORDS = 2**20


class Problem:
    """An automaton, its payoff and contexts, the module size and the seed, checked and laid out."""

    def __init__(
        self,
        automaton: Automaton,
        payoff: Any,
        members: int,
        seed: int,
        context: Callable[..., Any] | None,
        shared_context: bool,
    ) -> None:
        if not isinstance(automaton, Automaton):
            raise TypeError(
                f"the first argument must be an automaton, such as RewardInaction(5, rate=0.01), "
                f"not {automaton!r}"
            )
        self.members = checks.whole("members", members, most=sums.MAX_TERMS)
        self.payoff, self.context, self.seed = payoff, context, seed
        self.automaton, self.wiring = automaton, Wiring(automaton)
        rules = self.wiring.rules
        for rule in rules:
            rule.check(self.members)
        self.evaluations = 1 + any(rule.baseline for rule in rules)
        self.calls = self.members * self.evaluations
        self._find_contexts(shared_context)
        self._find_bounds()

        players = len(self.wiring.outputs) if self.wiring.individual else 1
        roomy = payoff is None or self.calls * players <= _NOTE_WORDS
        self.note_size = engine.VALUES + (players if roomy else 1)
        self.state_offset = engine.HEADER + self.context_size * self.shared
        self.shape = Shape(
            items=self.members,
            block=min(self.members, MAX_BLOCK, max(_BLOCK_SIGNALS // self.wiring.rows, 8)),
            record=self.state_offset + self.wiring.state,
            width=1 + self.wiring.cells,
            notes=self.calls * self.note_size,
        )
        require_memory(8 * (self.shape.notes + sums.CELL * self.shape.width + self.shape.record))

    def _find_contexts(self, shared: bool) -> None:
        payoff, features = self.payoff, self.automaton.features
        self.first_context: Floats | None = None
        self.context_size = available = features * (payoff is None)
        self.shared = True
        if isinstance(payoff, Environment):
            if self.context is not None:
                raise ValueError("a ready-made environment takes no context= of yours")
            payoff.check(self.wiring.outputs)
            self.context_size, self.shared = payoff.context_size, payoff.shared_context
            available = payoff.features
        elif self.context is not None:
            payoffs.require_arguments("context", self.context, ["step", "rng"])
            rng = np.random.default_rng([self.seed, streams.CONTEXTS])
            self.first_context = payoffs.as_context(self.context(0, rng))
            self.context_size = available = len(self.first_context)
            self.shared = bool(shared)
        if features > available:
            raise ValueError(
                f"the automaton reads {features} features and the context has {available}; pass "
                "context=, a function of (step, rng) that returns at least as many numbers"
            )
        if payoff is not None and not isinstance(payoff, Environment):
            arguments = ["action", "context", "rng"] if self.context_size else ["action", "rng"]
            payoffs.require_arguments("payoff", payoff, arguments)

    def _find_bounds(self) -> None:
        """Each player's payoff must suit its rules, and a common one, which is last, all rules."""
        low = [-sys.float_info.max] * len(self.wiring.outputs)
        high = [sys.float_info.max] * len(low)
        for part in self.wiring.parts:
            low[part.player] = max(low[part.player], part.rule.bounds[0])
            high[part.player] = min(high[part.player], part.rule.bounds[1])
        self.low, self.high = np.array([*low, max(low)]), np.array([*high, min(high)])

    def check_payoffs(self, values: Floats, size: int) -> None:
        """Raise ValueError unless the numbers that a payoff returned are usable."""
        players = len(self.wiring.outputs)
        if size != COMMON and not (self.wiring.individual and size == 1 + players):
            wanted = f", or one for each of {players} players" if self.wiring.individual else ""
            raise ValueError(
                f"the payoff returned a sequence of {size - 1}, and must return one number{wanted}"
            )
        for i in [-1] if size == COMMON else range(players):
            if not self.low[i] <= (value := values[max(i, 0)]) <= self.high[i]:
                whose = "" if size == COMMON else f" for player {i}"
                bounded = f"a number in [{self.low[i]:g}, {self.high[i]:g}]"
                wanted = bounded if self.high[i] < sys.float_info.max else "a finite number"
                raise ValueError(f"the payoff returned {value}{whose}, which is not {wanted}")

    def note(self, step: int, call: int, returned: Any) -> Ints:
        """The note that gives a call the payoffs that were found for it elsewhere."""
        values = np.zeros(len(self.wiring.outputs))
        try:
            self.check_payoffs(values, size := payoffs.store(returned, values))
        except (TypeError, ValueError) as error:
            raise type(error)(f"at entry {call}, {error}") from None
        if engine.VALUES + size - 1 > self.note_size:
            raise ValueError("to tell so many individual payoffs, open the module with no payoff")
        return np.append([step + 1, size], values[: self.note_size - engine.VALUES].view(np.int64))

    def failure(self, step: int, payoff: float) -> Ints:
        """The note that writes a call off."""
        values = np.full(self.note_size - engine.VALUES, payoff)
        return np.append([step + 1, COMMON], values.view(np.int64))

    def identity(self) -> dict[str, Any]:
        """What ranks, and a checkpoint, must agree on. A payoff function's code may change."""
        digest = hashlib.sha256()
        rules = {id(r): hashlib.sha256(b"|".join(r.identity())).digest() for r in self.wiring.rules}
        for part in self.wiring.parts:
            digest.update(rules[id(part.rule)] + repr((list(part.inputs), part.player)).encode())
        data = self.payoff.data.data if isinstance(self.payoff, Environment) else None
        return {
            "automaton": digest.hexdigest(),
            "members": self.members,
            "seed": self.seed,
            "context": [self.context_size, self.shared],
            "environment": data and hashlib.sha256(data).hexdigest(),
        }

    def bind(self, buffers: Buffers) -> "Task":
        return Task(self, buffers)


class Task:
    """A problem's frame in one process. Making it compiles whatever the problem needs."""

    def __init__(self, problem: Problem, buffers: Buffers) -> None:
        self._problem, wiring, block = problem, problem.wiring, problem.shape.block
        outputs, offset = len(wiring.outputs), problem.state_offset
        self.rng, generator_state = streams.new_generator()
        self.play = play = Play(
            action=np.zeros(outputs),
            whole_action=np.zeros(outputs, np.int64),
            context=np.zeros(problem.context_size),
            payoffs=np.zeros(outputs),
            generator=generator_words(self.rng),
        )
        self.action = payoffs.action_reader(play, wiring.outputs, problem.automaton.joint)
        plays = Plays(
            members=problem.members,
            signals=np.zeros((wiring.rows, block)),
            payoffs=np.zeros(block),
            baselines=np.zeros(block),
            seeds=streams.seeds(problem.seed),
        )
        self._parts = _parts(wiring, plays, buffers, offset)
        shared_context = buffers.record[engine.HEADER : offset].reshape(1, -1)
        self.frame = engine.Frame(
            parts=np.array([part.address for part in self._parts], np.int64),
            plays=plays,
            record=buffers.record,
            state=buffers.record[offset:],
            sums=buffers.sums,
            totals=buffers.totals,
            status=buffers.status,
            notes=buffers.notes.reshape(-1, problem.note_size),
            payoff=self._payoff(),
            play=play,
            generator_state=generator_state,
            outputs=np.array([row for row, _ in wiring.outputs], np.int64),
            evaluations=problem.evaluations,
            paired=min(rule.paired for rule in wiring.rules),
            players=outputs if wiring.individual else -2,
            low=problem.low,
            high=problem.high,
            sizes=np.zeros((2, block), np.int64),
            each=np.zeros((2 * block, outputs * wiring.individual)),
            source=self._source(),
            shared=problem.shared,
            features=problem.automaton.features,
            contexts=shared_context if problem.shared else np.zeros((block, problem.context_size)),
        )
        self.address = self.frame.address
        self.work, self.update = WORK.address(engine.work), UPDATE.address(engine.update)

    def _payoff(self) -> int:
        problem, play = self._problem, self.play
        if isinstance(problem.payoff, Environment):
            play.data = problem.payoff.data
            return PLAY.address(problem.payoff.payoff)
        if is_jitted(problem.payoff):
            outputs, joint = problem.wiring.outputs, problem.automaton.joint
            return payoffs.compiled_payoff(problem.payoff, outputs, joint, len(play.context) > 0)
        self._python_payoff = payoffs.python_payoff(problem.payoff, play, self.action, self.rng)
        play.python_payoff = id(self._python_payoff)
        return PLAY.address(payoffs.call_python_payoff)

    def _source(self) -> int:
        problem = self._problem
        if isinstance(problem.payoff, Environment) and problem.payoff.source:
            return PLAY.address(problem.payoff.source)
        if problem.context is None:
            return 0
        if is_jitted(problem.context):
            return payoffs.compiled_source(problem.context)
        self._python_source = payoffs.python_source(problem.context, self.play, self.rng)
        self.play.python_source = id(self._python_source)
        return PLAY.address(payoffs.call_python_source)

    def explain(self, error: BaseException) -> BaseException:
        if isinstance(error, engine.BadPayoff):
            try:
                self._problem.check_payoffs(self.play.payoffs, self.frame.size)
            except ValueError as reason:
                reason.__suppress_context__ = True
                return reason.with_traceback(None)
        return error


def _parts(wiring: Wiring, plays: Plays, buffers: Buffers, offset: int) -> list[Part]:
    state, cells, totals = buffers.record[offset:], buffers.sums[1:], buffers.totals[1:]
    choices = np.zeros((len(wiring.parts), len(plays.payoffs)), np.int64)
    salts = np.random.SFC64(0).random_raw(len(wiring.parts)).view(np.int64).tolist()
    return [
        Part(
            params=rule.params,
            state=state[placed.state],
            values=rule.values,
            inputs=np.array(placed.inputs, np.int64),
            actions=plays.signals[placed.rows],
            choices=choices[i],
            scratch=np.zeros(rule.scratch),
            sums=cells[placed.cells],
            totals=totals[placed.cells],
            salt=salts[i],
            player=placed.player,
            sample=KERNEL.address(rule.sample),
            contribute=KERNEL.address(rule.contribute) if rule.contribute else 0,
            apply=APPLY.address(rule.apply) if rule.apply else 0,
        )
        for i, placed in enumerate(wiring.parts)
        for rule in [placed.rule]
    ]


class Viewer:
    """The caller's own view of a problem: what a call of the payoff gets, without making it."""

    def __init__(self, problem: Problem) -> None:
        shape, self._problem = problem.shape, problem
        self._record, cells = np.zeros(shape.record), np.zeros((shape.width, sums.CELL), np.int64)
        unused = np.zeros(problem.note_size, np.int64)
        self._task = Task(
            problem, Buffers(self._record, cells, np.zeros(shape.width), unused, unused)
        )

    def first_record(self) -> Floats:
        """The record at step 0."""
        problem, record = self._problem, self._record
        record[:] = 0
        record[problem.state_offset :] = np.concatenate(
            [p.rule.start for p in problem.wiring.parts]
        )
        if problem.shared and problem.first_context is not None:
            record[engine.HEADER : problem.state_offset] = problem.first_context
        elif problem.shared and self._task.frame.source:
            engine.DRAW.entry(engine.draw)(self._task.frame, 0)
        return record.copy()

    def show(self, record: Floats) -> None:
        self._record[:] = record

    def arguments(self, step: int, call: int) -> tuple[Any, Floats, np.random.Generator]:
        """A call's action, context and generator. The last two hold until the next look."""
        member, evaluation = divmod(call, self._problem.evaluations)
        engine.LOOK.entry(engine.look)(self._task.frame, step, member, evaluation)
        return self._task.action(), self._task.play.context, self._task.rng
