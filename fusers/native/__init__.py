"""Everything that rests on numba's unstable interfaces.

Compiled code here is plain functions over `Struct`s. A function marked `@compiled` can be called
from other compiled code. A `Prototype` turns one into machine code with a fixed signature, cached
on disk, and calls such code by address, so the loop is compiled once for all jobs.
"""

from fusers.native.compiling import allocating, compiled, compiled_apart, is_jitted, returning_array
from fusers.native.inlining import inlined, raise_again
from fusers.native.intrinsics import (
    bits,
    call_c,
    call_python,
    check_signals,
    choose,
    clock,
    exchange,
    fetch_add,
    fetch_or,
    from_bits,
    keep_scalar,
    load_acquire,
    relax,
    seldom,
    store_release,
    strided,
    unit_interval,
    unsigned,
    words_at,
)
from fusers.native.linking import Linker, Prototype
from fusers.native.random import generator, generator_words, reseed_numba
from fusers.native.structs import (
    FloatRows,
    Floats,
    IntRows,
    Ints,
    Keys,
    OwnFloats,
    OwnInts,
    Struct,
    aligned_zeros,
)
from fusers.native.together import compile_together

__all__ = [
    "FloatRows",
    "Floats",
    "IntRows",
    "Ints",
    "Keys",
    "Linker",
    "OwnFloats",
    "OwnInts",
    "Prototype",
    "Struct",
    "aligned_zeros",
    "allocating",
    "bits",
    "call_c",
    "call_python",
    "check_signals",
    "choose",
    "clock",
    "compile_together",
    "compiled",
    "compiled_apart",
    "exchange",
    "fetch_add",
    "fetch_or",
    "from_bits",
    "generator",
    "generator_words",
    "inlined",
    "is_jitted",
    "keep_scalar",
    "load_acquire",
    "raise_again",
    "relax",
    "reseed_numba",
    "returning_array",
    "seldom",
    "store_release",
    "strided",
    "unit_interval",
    "unsigned",
    "words_at",
]
