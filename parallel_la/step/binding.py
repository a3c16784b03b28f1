"""A problem's arrays and compiled functions in one process, tied into the engine's workspace."""

import functools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numba
import numpy as np

from fusers import sums
from fusers.job import STATUS_WORDS, STEP, UPDATE, WORK, Buffers
from fusers.native import (
    Floats,
    IntRows,
    Ints,
    Prototype,
    aligned_zeros,
    generator_words,
    is_jitted,
)
from parallel_la import streams
from parallel_la.rules import finite
from parallel_la.rules.interface import APPLY, KERNEL, Plays, Stream
from parallel_la.rules.parts import allow_for_late_plays, make_parts
from parallel_la.step import compiled_payoffs, engine, log, python_payoffs
from parallel_la.step.evaluator import (
    EVALUATE,
    GIVEN,
    LOGGED,
    LOOP,
    CallFailed,
    Calls,
    Evaluator,
    evaluate,
)
from parallel_la.step.global_streams import Guard, Watched
from parallel_la.step.payoffs import FAILURE, PAYOFF, Call, Environment
from parallel_la.step.problem import Problem
from parallel_la.step.vectorized_payoffs import VectorizedPayoff, batch_decoder
from parallel_la.values import Lending


class Settings(NamedTuple):
    """What the caller decides anew for each request."""

    threshold: float
    logged: bool  # whether every call goes to the log, and not only slow ones
    allowance: int  # how many calls may fail on each worker without a report
    failure_payoff: float
    seed: int | None = None  # that of the calls to be served, where a job has many
    seconds_left: float = math.inf  # A logged call that ends later is a worker's last.


class CallSample(NamedTuple):
    """A call that has ended, or a whole batch of them, with the seed of its run."""

    seed: int
    calls: log.Rows


_REPEATABLE = log.ERROR, log.INVALID  # A call that hung or crashed must not run in the caller.
_SAMPLES = 8  # A report has up to so many that worked, and as many that failed.


def is_compiled(payoff: Any, context: Any, vectorized: bool) -> bool:
    """Whether a payoff and any source of contexts run no Python."""
    compiled = is_jitted(payoff) or isinstance(payoff, Environment)
    return compiled and not vectorized and (context is None or is_jitted(context))


class StepJob(Problem):
    """A problem as the job that the fusers run."""

    @property
    def runs_python(self) -> bool:
        return bool(self.batch_rule) or not is_compiled(self.payoff, self.context, bool(self.batch))

    def bind(self, buffers: Buffers) -> "Binding":
        return Binding(self, buffers)

    def functions(self) -> list[tuple[Prototype, Any]]:
        """The compiled functions that a binding needs besides the payoff, roughly longest first."""
        rules = [x for rule in self.wiring.rules for x in (rule, rule.inner) if x]
        return [
            (EVALUATE, evaluate),
            *([(UPDATE, alone)] if (alone := _alone(self)) else []),
            *((APPLY, rule.apply) for rule in rules if rule.apply),
            (WORK, engine.work),
            *((KERNEL, f) for rule in rules for f in (rule.contribute, rule.sample) if f),
            (UPDATE, engine.update),
        ]


class Binding:
    """A problem's workspace in one process. Making it compiles whatever the problem needs.

    Without `buffers` it is the caller's own, which draws plays and fuses their results but never
    calls the payoff.
    """

    def __init__(self, problem: Problem, buffers: Buffers | None = None) -> None:
        self._problem, wiring = problem, problem.wiring
        calling, buffers = buffers is not None, buffers or private_buffers(problem)
        block, offset, sequence = problem.block, problem.state_offset, problem.row_format.sequence
        self._rng, generator_state = streams.new_generator()
        self._guards: list[Guard] = []
        self._python: python_payoffs.PythonPayoff | VectorizedPayoff | None = None
        self._call = call = Call(
            action=np.zeros(len(wiring.outputs)),
            whole_action=np.zeros(len(wiring.outputs), np.int64),
            context=np.zeros(problem.context_size),
            returned=np.zeros(max(sequence, 1)),
            notes=np.zeros((problem.batch or 1, 1 + problem.described.note_bytes // 8), np.int64),
            generator=generator_words(self._rng),
        )
        room = -(-block // 4) * 4  # Each row starts where a vector can.
        calls, baselines = (_results(evaluation, sequence, block) for evaluation in (0, 1))
        self.plays = plays = Plays(
            members=problem.members,
            module_size=problem.members,
            rng=Stream(words=call.generator, state=generator_state),
            # Rows a power of two apart would compete for the same few places in the cache.
            signals=aligned_zeros((wiring.rows, room | 8)),
            payoffs=calls.payoffs,
            terms=sums.Terms(values=calls.payoffs, limbs=aligned_zeros((2, room | 8), np.int64)),
            baselines=baselines.payoffs,
            values=calls.values,
            status=calls.status,
            streams=np.zeros(block, np.int64),
            spare=np.zeros(block),
            seeds=streams.seeds(problem.seed),
        )
        state, self._log = buffers.record[offset:], buffers.log
        self._parts = make_parts(
            wiring, plays, state, buffers.sums[1:], buffers.totals[1:], problem.linker
        )
        self._bridge = problem.batch_rule and problem.batch_rule.connect(self._parts[0], plays)
        shared_context = buffers.record[engine.HEADER : offset].reshape(1, -1)
        self._evaluator = Evaluator(
            signals=plays.signals,
            outputs=np.array([row for row, _ in wiring.outputs], np.int64),
            first_output=plays.signals[wiring.outputs[0].row],
            contexts=shared_context if problem.shared else np.zeros((block, problem.context_size)),
            shared=problem.shared,
            streams=plays.streams,
            chosen_streams=problem.chooses_streams,
            vectorized=bool(problem.batch and calling),
            singly=problem.timed,
            first_step=-1,
            evaluate=EVALUATE.address(evaluate),
            call=call,
            refused=np.zeros(len(call.returned)),
            status=buffers.status,
            members=problem.members,
            evaluations=problem.evaluations,
            seed=plays.seeds[streams.PAYOFFS :],
            generator_state=generator_state,
            keys=aligned_zeros(block, np.uint64),
            firsts=aligned_zeros(block, np.uint64),
            seconds=aligned_zeros(block, np.uint64),
            low=problem.low[-1],
            high=problem.high[-1],
            lows=problem.low[:sequence],
            highs=problem.high[:sequence],
            averaged=wiring.individual,
        )
        payoff, loop = self._payoff((calls, baselines))
        self._evaluator.payoff = self._link("payoff", PAYOFF, payoff) * calling
        self._evaluator.loop = self._link("payoff", LOOP, loop) * calling
        self.work, self.update = WORK.address(engine.work), UPDATE.address(engine.update)
        alone = _alone(problem)
        self.alone = UPDATE.address(alone) if alone else 0
        self._workspace = engine.Workspace(
            parts=np.array([part.address for part in self._parts], np.int64),
            plays=plays,
            item=problem.batch if problem.batch and calling else 1,
            record=buffers.record,
            state=state,
            sums=buffers.sums,
            earned=buffers.sums[:1],
            absences=buffers.sums[1 + wiring.cells :],
            unused=np.zeros_like(buffers.sums[:1]),
            totals=buffers.totals,
            evaluator=self._evaluator,
            calls=calls,
            baselines=baselines,
            source=self._link("context", PAYOFF, self._source()),
            features=problem.automaton.features,
            work=self.work,
            update=self.update,
        )
        self.address = self._workspace.address
        self.calls_python = bool(self._guards or self._bridge)
        self._settings: Settings | None = None
        self._served: list[log.Rows] | None = None  # the last request's, if it was for calls
        self._sampled_from = 0
        words = problem.log_words if calling else problem.row_format.words
        self._use_log(self._log, 0, problem.log_plays, words)

    def configure(self, settings: Settings) -> None:
        w, e = self._workspace, self._evaluator
        w.sampled, e.allowance = -1, settings.allowance
        for guard in self._guards:
            guard.follow_thread()
        if settings != self._settings:
            w.threshold, w.how = settings.threshold, LOGGED * settings.logged
            self._settings, e.failure_payoff = settings, settings.failure_payoff
            e.deadline = int(min(time.perf_counter_ns() + 1e9 * settings.seconds_left, 2**62))

    def keep_samples(self) -> None:
        self._workspace.how, self._settings = LOGGED, None
        self._sampled_from, self._served = self._evaluator.status[STEP] * self._problem.calls, None

    def samples(self) -> list[CallSample]:
        problem = self._problem
        ended = self._served if self._served is not None else self._logged_calls()
        worked = [x for x in ended if (x.words[:, log.STATUS] == log.OK).any()]
        failed = [x for x in ended if np.isin(x.words[:, log.STATUS], _REPEATABLE).all()]
        return [CallSample(problem.seed, x) for x in (*worked[-_SAMPLES:], *failed[:_SAMPLES])]

    def _logged_calls(self) -> list[log.Rows]:
        """The request's last calls that worked and its first that failed, in whole batches."""
        problem = self._problem
        rows = self._log.reshape(-1, problem.log_words)
        if problem.log_words == log.BRIEF:
            return []
        made = np.flatnonzero(rows[:, log.STAMP] > self._sampled_from)
        made = made[np.argsort(rows[made, log.STAMP])]
        worked, most = rows[made, log.STATUS] == log.OK, _SAMPLES * (problem.batch or 1)
        if not problem.batch:
            made = np.concatenate([made[~worked][:most], made[worked][-most:]])
        found = []
        for places in (made[batch] for batch in problem.batches(rows[made])):
            play = (rows[places[0], log.STAMP] - 1) // problem.evaluations
            starts = play % problem.members % (problem.batch or 1) == 0
            if starts and len(places) == problem.rest_of_batch(play):
                found.append(log.read(rows, places, problem.row_format.words))
        return found

    def allow_for_late_plays(self, at_once: int) -> None:
        """Prepare the rules for plays from older states, of which so many are open at a time."""
        allow_for_late_plays(self._problem.wiring, self._parts, at_once)

    def serve(self, calls: IntRows) -> Iterator[log.Rows]:
        """Make the calls that these rows describe, and yield the rows of those that end.

        For a vectorised payoff they are one batch.
        """
        problem, e, w = self._problem, self._evaluator, self._workspace
        words, evaluations = problem.row_format.words, problem.evaluations
        self._served = served = []
        try:
            for rows in [calls] if problem.batch else problem.blocks(calls):
                play, evaluation = divmod(int(rows[0, log.STAMP]) - 1, evaluations)
                room = np.zeros((len(rows) * evaluations, words + e.call.notes.shape[1]), np.int64)
                e.step, e.first = divmod(play, problem.members)
                e.status[STEP], e.count = e.step, len(rows)
                room[evaluation::evaluations, :words] = rows
                self._use_log(room, play, len(rows), room.shape[1])
                try:
                    results = w.baselines if evaluation else w.calls
                    self._evaluate(e, results, LOGGED | GIVEN)
                finally:  # A call that failed has a row too.
                    places = np.arange(evaluation, len(room), evaluations)
                    places = places[room[places, log.STATUS] != log.PENDING]
                    ended = self._each_call(log.read(room, places, words), len(rows))
                    served += ended
                    yield from ended
        finally:
            self._use_log(self._log, 0, problem.log_plays, problem.log_words)

    def _each_call(self, ended: log.Rows, asked: int) -> list[log.Rows]:
        """The rows that have ended, for each call of the payoff. A batch ends whole or not."""
        if self._problem.batch:
            return [ended] if len(ended.words) == asked else []
        return [ended.take(slice(i, i + 1)) for i in range(len(ended.words))]

    def explain(self, error: BaseException) -> BaseException:
        if not isinstance(error, CallFailed):
            return error
        if self._python and self._python.error and self._evaluator.size >= FAILURE:
            error, self._python.error = self._python.error, None
            return error
        return ValueError(self._problem.objection(self._evaluator.refused, self._evaluator.size))

    def first_record(self) -> Floats:
        """The record at step 0."""
        record = self._workspace.record
        record[:] = self._problem.first_record()
        if self._problem.draws_first_context:
            engine.FIRST_CONTEXT.entry(engine.first_context)(self._workspace)
        return record.copy()

    @functools.cached_property
    def _evaluate(self) -> Any:
        return EVALUATE.entry(evaluate)

    def _use_log(self, rows: np.ndarray, base: int, plays: int, words: int) -> None:
        e = self._evaluator
        e.log, e.log_base, e.log_plays, e.row_words = rows.ctypes.data, base, plays, words

    def _link(self, name: str, prototype: Prototype, function: Callable[..., int] | None) -> int:
        try:
            return self._problem.linker.address(prototype, function) if function else 0
        except numba.TypingError as error:
            raise TypeError(
                f"numba cannot compile the {name} function (its report is above); mend it, or "
                "leave out numba.njit to run it as Python"
            ) from error

    def _payoff(self, results: Sequence[Calls]) -> tuple[Any, Any]:
        """The payoff as a function of one call or batch, or else as a loop."""
        problem, call, payoff = self._problem, self._call, self._problem.payoff
        outputs, joint = problem.wiring.outputs, problem.automaton.joint
        if payoff is None:
            return None, None
        if isinstance(payoff, Environment):
            call.data = payoff.data
            return (None, payoff.loop) if payoff.loop else (payoff.payoff, None)
        if not is_jitted(payoff) and any(actions and actions.needs_loan for _, actions in outputs):
            payoff = Lending(payoff)
        if problem.batch:
            decode = batch_decoder([actions for _, actions in outputs], joint)
            self._python = VectorizedPayoff(payoff, self._evaluator, results, decode, self._rng)
        elif is_jitted(payoff):
            return None, compiled_payoffs.compiled_payoff(
                payoff, outputs, joint, bool(len(call.context))
            )
        else:
            self._python = python_payoffs.PythonPayoff(payoff, call, outputs, joint, self._rng)
        call.python_payoff = self._guarded(self._python.make, self._evaluator.status)
        return python_payoffs.call_python_payoff, None

    def _source(self) -> Callable[[Call], int] | None:
        problem = self._problem
        if isinstance(problem.payoff, Environment) and problem.payoff.source:
            return problem.payoff.source
        if problem.context is None:
            return None
        if is_jitted(problem.context):
            return compiled_payoffs.compiled_source(problem.context)
        draw = python_payoffs.python_source(problem.context, self._call, self._rng)
        self._call.python_source = self._guarded(draw, None)
        return python_payoffs.call_python_source

    def _guarded(self, function: Callable[[], int], status: Ints | None) -> Watched:
        self._guards.append(Guard(function, self._evaluator.generator_state, status))
        return self._guards[-1].watched


def _alone(problem: Problem) -> Callable[[int, int], int] | None:
    """The engine's quicker step for a lone worker, if it has one for this problem."""
    rule, *others = (part.rule for part in problem.wiring.parts)
    plain = rule.sample is finite.sample and rule.contribute is finite.sum_payoffs
    payoff = problem.payoff
    loops = payoff.loop if isinstance(payoff, Environment) else is_jitted(payoff)
    unusual = others or problem.wiring.individual or problem.context_size or problem.batch
    if not (plain and loops) or unusual or problem.calls > problem.block:
        return None
    return engine.alone if problem.calls == 1 else engine.alone_in_a_block


def _results(evaluation: int, sequence: int, block: int) -> Calls:
    values, (sizes, status) = aligned_zeros((1 + sequence, block)), np.zeros((2, block), np.int64)
    return Calls(
        evaluation=evaluation, payoffs=values[0], values=values, sizes=sizes, status=status
    )


def private_buffers(problem: Problem) -> Buffers:
    """Buffers that no loop runs on."""
    shape, status = problem.shape, np.zeros(STATUS_WORDS, np.int64)
    cells = np.zeros((shape.width, sums.CELL), np.int64)
    return Buffers(np.zeros(shape.record), cells, np.zeros(shape.width), status, status[:0])
