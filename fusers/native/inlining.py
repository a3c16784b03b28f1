"""Inlining a function that draws from a NumPy generator, and the generator too, into a loop.

The function still gets numba's own `Generator`. But its state is on the stack, and its function
pointers are constants that name a copy of SFC64. So LLVM turns the draws into plain arithmetic.
"""

import functools
import re
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba.core import callconv, cgutils, config, types
from numba.extending import intrinsic

from fusers.native import helpers, ziggurat
from fusers.native.intrinsics import emit_unit_interval
from fusers.native.random import GENERATOR, make_generator, read_generator
from fusers.native.structs import WORD

_HALF = ir.IntType(32)
_WORDS = 7  # SFC64's four, a spare half word with its flag, and whether the third is finished
_MOST_LINES = 6000  # Inlining more LLVM code than this would take long, and gain little.
# With these flags, the vector and the scalar copy of a loop could round differently.
_FAST_MATH = re.compile(r" (fast|reassoc|contract|arcp|afn) ")
_HEADING = re.compile(r'^define .*?@"?([\w.$]+)"?\(.*\)(?: (?:local_)?unnamed_addr)?', re.MULTILINE)


def inlined(function: Callable[..., Any], finish: Callable[..., Any]) -> Any:
    """An intrinsic `attempt(words, state, *args)` that calls `function(*args, rng)`.

    `rng` starts from the three words of `state`, of which the `compiled` function `finish` is still
    to be applied to the last. Often only one number is drawn, and then that is spared.

    The first of two results is the function's, an int that is not negative. An exit would keep the
    loop from being vectorised, so if the function raises, that result is a negative number for
    `raise_again`.

    The second result is 1 if the function uses Python objects. It then gets the real generator
    that `words` describe, which the caller must have seeded, and Python's errors pass through.
    """

    @functools.cache
    def translate(args: Any) -> tuple[Any, bool]:
        result = helpers.translate(function, (*args, GENERATOR), allocates=True)
        return result, _prepare(result)

    def codegen(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        result, python = translate(tuple(sig.args[2]))
        if python:
            rng = read_generator(context, builder, sig.args[0], args[0])
        else:
            rng = _on_stack(context, builder, cgutils.unpack_tuple(builder, args[1]), finish)
        context.add_linking_libs([result.library])
        values = [*cgutils.unpack_tuple(builder, args[2]), rng]
        status, value = context.call_internal_no_propagate(
            builder, result.fndesc, result.signature, values
        )
        with cgutils.if_unlikely(builder, builder.xor(status.is_error, status.is_user_exc)):
            context.call_conv.return_status_propagate(builder, status)
        # An exception that stayed in numba's slot for it would tie each turn of a loop to the last.
        (slot,) = status.excinfoptr.lhs.operands
        builder.store(slot.type.pointee(None), slot)
        value = context.cast(builder, value, result.signature.return_type, types.int64)
        error = builder.neg(builder.ptrtoint(status.excinfoptr, WORD))
        value = builder.select(status.is_user_exc, error, value)
        return context.make_tuple(builder, sig.return_type, [value, WORD(int(python))])

    def attempt(context: Any, words: Any, state: Any, *args: Any) -> Any:
        translate(args)
        return types.UniTuple(types.int64, 2)(words, state, types.StarArgTuple(args)), codegen

    return intrinsic(attempt)


@intrinsic
def raise_again(typing_context: Any, error: Any) -> Any:
    """Raise the exception that an `inlined` function's negative result stands for."""

    def codegen(context: Any, builder: Any, sig: Any, args: Any) -> None:
        convention, info = context.call_conv, builder.neg(args[0])
        status = convention._get_return_status(
            builder, callconv.RETCODE_USEREXC, builder.inttoptr(info, callconv.excinfo_ptr_t)
        )
        convention.return_status_propagate(builder, status)

    return types.none(types.int64), codegen


def _prepare(result: Any) -> bool:
    """Mark a function and all that it calls for inlining, and say whether any uses Python."""
    result.library._ensure_finalized()
    module = result.library._final_module
    defined = {f.name: f for f in module.functions if not f.is_declaration}
    texts: dict[str, str] = {}
    lines: dict[str, int] = {}

    def measure(name: str) -> int:
        """A function's length with all its calls inlined. numba's runtime is left as it is."""
        if name in defined and name not in texts and not name.startswith("NRT_"):
            text = texts[name] = str(defined[name])
            lines[name] = text.count("\n") + sum(map(measure, re.findall(r'@"?([\w.$]+)', text)))
        return lines.get(name, 0)

    length, code = measure(result.fndesc.llvm_func_name), "".join(texts.values())
    small = length < _MOST_LINES and not (config.USING_SVML or _FAST_MATH.search(code))
    marks = {result.fndesc.llvm_func_name: " noinline"}
    for name, text in texts.items() if small else ():
        if text.count(name) == 1 and "noinline" not in text.partition("{")[0]:
            marks[name] = " alwaysinline"
    marked = _HEADING.sub(lambda heading: heading[0] + marks.get(heading[1], ""), str(module))
    result.library._final_module = binding.parse_assembly(ziggurat.quicken(marked))
    return "@numba_gil_ensure" in code


def _on_stack(context: Any, builder: Any, words: list[Any], finish: Callable[..., Any]) -> Any:
    state = cgutils.alloca_once(builder, WORD, size=WORD(_WORDS))
    for i, word in enumerate([*words, WORD(1), WORD(0), WORD(0), WORD(0)]):
        builder.store(word, builder.gep(state, [WORD(i)]))
    last = helpers.translate(finish, (types.uint64,), True)
    context.add_linking_libs([last.library])

    def finished(b: Any, word: Any) -> Any:
        return context.call_internal_no_propagate(b, last.fndesc, last.signature, [word])[1]

    draws = (_next_uint64, WORD), (_next_uint32, _HALF), (_next_double, ir.DoubleType())
    pointers = [state, *(_define(builder.module, *draw, finished) for draw in draws)]
    addresses = [builder.ptrtoint(pointer, WORD) for pointer in pointers]
    return make_generator(context, builder, [WORD(0), WORD(0), *addresses, WORD(0)])


def _define(module: Any, body: Callable[..., Any], result: Any, finished: Any) -> Any:
    function = cgutils.get_or_insert_function(
        module, ir.FunctionType(result, [WORD]), f"sfc64{body.__name__}"
    )
    if function.is_declaration:
        function.linkage = "internal"
        function.attributes.add("alwaysinline")
        builder = ir.IRBuilder(function.append_basic_block())
        state = builder.inttoptr(function.args[0], WORD.as_pointer())
        builder.ret(body(builder, [builder.gep(state, [WORD(i)]) for i in range(_WORDS)], finished))
    return function


def _next_uint64(b: Any, state: list[Any], finished: Any) -> Any:
    """A step of Doty-Humphrey's SFC64, whose state is three words and a counter."""
    first, second, third, counter = map(b.load, state[:4])
    third = b.select(b.trunc(b.load(state[6]), ir.IntType(1)), third, finished(b, third))
    b.store(WORD(1), state[6])
    drawn = b.add(b.add(first, second), counter)
    b.store(b.xor(second, b.lshr(second, WORD(11))), state[0])
    b.store(b.add(third, b.shl(third, WORD(3))), state[1])
    b.store(b.add(b.or_(b.shl(third, WORD(24)), b.lshr(third, WORD(40))), drawn), state[2])
    b.store(b.add(counter, WORD(1)), state[3])
    return drawn


def _next_uint32(b: Any, state: list[Any], finished: Any) -> Any:
    """The low half of a new word, and at the next call its high half, as NumPy does."""
    spare, half = state[4:6]
    empty = b.icmp_unsigned("==", b.load(spare), WORD(0))
    with b.if_then(empty):
        b.store(_next_uint64(b, state, finished), half)
    word = b.load(half)
    b.store(b.lshr(word, WORD(32)), half)
    b.store(b.zext(empty, WORD), spare)
    return b.trunc(word, _HALF)


def _next_double(b: Any, state: list[Any], finished: Any) -> Any:
    return emit_unit_interval(b, _next_uint64(b, state, finished))
