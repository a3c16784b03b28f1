"""Everything that rests on numba's unstable interfaces.

Compiled code here is plain functions over `Struct`s. A function marked `@compiled` can be called
from other compiled code. `entry` turns one into machine code with a fixed signature, cached on
disk, and `Prototype` calls such code by address, so the loop is compiled once for all jobs.
"""

import ctypes
import functools
import hashlib
import inspect
import logging
import platform
import sys
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba.core import caching, cgutils, imputils, types
from numba.core.typing import templates
from numba.extending import NativeValue, intrinsic, models, register_jitable, register_model, unbox
from numpy.typing import NDArray

Floats = Annotated[NDArray[np.float64], types.float64[::1]]
FloatRows = Annotated[NDArray[np.float64], types.float64[:, ::1]]
Ints = Annotated[NDArray[np.int64], types.int64[::1]]
IntRows = Annotated[NDArray[np.int64], types.int64[:, ::1]]
Keys = Annotated[NDArray[np.uint64], types.uint64[::1]]

F = TypeVar("F", bound=Callable[..., Any])

_WORD = ir.IntType(64)
_PACKAGES = {"fusers", "parallel_la"}
# Without numba's runtime nothing is allocated or reference-counted inside a step.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}


# Compiling


def compiled(function: F) -> F:
    """Mark a function as callable from compiled code. It may not allocate arrays."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)


def allocating(function: F) -> F:
    """Like `compiled`, for a function that may allocate, or that calls one of the user's."""
    return numba.njit(_nrt=True, boundscheck=True)(function)


def is_jitted(function: object) -> bool:
    """Whether the user compiled this function with numba, in nopython mode."""
    options = getattr(function, "targetoptions", {})
    return numba.extending.is_jitted(function) and not options.get("forceobj")


@functools.cache
def entry(function: Callable[..., Any], signature: Any) -> Any:
    """Compile a function for one signature. It runs without the GIL.

    The library's own functions are cached on disk. A user's are not, because the cache cannot
    see what their globals hold, and they get bounds checks unless they turned those off.
    """
    if is_jitted(function):
        options = {"boundscheck": True, **function.targetoptions, "nogil": True}  # type: ignore[attr-defined]
        options["boundscheck"] = options["boundscheck"] is not False
        return numba.jit(signature, **options)(function.py_func)  # type: ignore[attr-defined]
    if function.__closure__:
        return numba.njit(signature, nogil=True)(function)
    dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    if function.__module__.partition(".")[0] in _PACKAGES:
        try:
            dispatcher._cache = _Cache(function)
        except RuntimeError:  # no folder is writable, so every process compiles
            _announce()
    dispatcher.compile(signature)
    dispatcher.disable_compile()
    return dispatcher


@functools.cache
def _announce() -> None:
    logging.getLogger("parallel_la").warning("parallel-la: compiling; later runs use the cache")


@functools.cache
def _source(module: str) -> bytes:
    return Path(inspect.getfile(sys.modules[module])).read_bytes()


@functools.cache
def _sources(module: str) -> bytes:
    """A digest of a module and of all the library's modules that it takes names from."""
    found = [module]
    for name in found:
        for value in vars(sys.modules[name]).values():
            owner = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", "")
            if str(owner).partition(".")[0] in _PACKAGES and owner not in found:
                found.append(owner)
    return hashlib.sha256(b"".join(map(_source, sorted(found)))).digest()


class _Cache(caching.FunctionCache):
    """numba's disk cache, with everything that the code depends on in the file's name.

    The stock cache watches only the function's own file, and so runs stale code after a callee
    changes. It also writes its index before its data and numbers the data files, so processes
    that compile at once, or on unlike processors, can load each other's code.
    """

    def _select(self, codegen: Any) -> None:
        build = repr((numba.__version__, np.__version__, codegen.magic_tuple())).encode()
        digest = hashlib.sha256(_sources(self._py_func.__module__) + build).hexdigest()[:16]
        name = f"{self._impl.filename_base}-{digest}"
        self._cache_file = caching.IndexDataCacheFile(self._cache_path, name, digest)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        self._select(target_context.codegen())
        found = super().load_overload(sig, target_context)
        if found is None:
            _announce()
        return found

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except OSError as error:  # a full disk need not stop the run
            logging.getLogger("parallel_la").info("compiled code was not cached: %s", error)


class Prototype:
    """A signature, for calling compiled functions by address. Exceptions pass through the call."""

    def __init__(self, result: Any, *arguments: Any) -> None:
        self.signature = signature = _numba_type(result)(*map(_numba_type, arguments))

        def codegen(context: Any, builder: Any, sig: Any, args: Any) -> Any:
            convention, result = context.call_conv, signature.return_type
            given = zip(cgutils.unpack_tuple(builder, args[1]), sig.args[1], strict=True)
            values = [
                context.cast(builder, value, have, want)
                for (value, have), want in zip(given, signature.args, strict=True)
            ]
            kind = convention.get_function_type(result, signature.args)
            callee = builder.inttoptr(args[0], kind.as_pointer())
            status, value = convention.call_function(
                builder, callee, result, signature.args, values
            )
            with cgutils.if_unlikely(builder, status.is_error):
                convention.return_status_propagate(builder, status)
            return value

        def call(typing_context: Any, address: Any, *args: Any) -> Any:
            return signature.return_type(types.int64, types.StarArgTuple(args)), codegen

        self.call = intrinsic(call)

    def entry(self, function: Callable[..., Any]) -> Any:
        """The function compiled for this signature, to call from Python."""
        return entry(function, self.signature)

    @functools.cache  # noqa: B019  (prototypes live as long as the process)
    def address(self, function: Callable[..., Any]) -> int:
        """Where the function's machine code is, to pass to `call`."""
        result = self.entry(function).overloads[self.signature.args]
        return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)


# Structs


class Struct:
    """Named numbers, arrays and other structs, which compiled code takes as one pointer.

    Declare the fields as annotations: `int`, `float`, an array alias from this file, or a
    `Struct`. Both sides may assign numbers; only Python assigns the rest, and keeps them alive.
    Compiled code turns an address back into a struct with the intrinsic `at` of its class.
    """

    _numba_type_: ClassVar[Any]
    at: ClassVar[Any]

    def __init_subclass__(cls) -> None:
        hints = typing.get_type_hints(cls, include_extras=True)
        fields = tuple((name, _numba_type(hints[name])) for name in inspect.get_annotations(cls))
        kind = cls._numba_type_ = _StructType(cls.__name__, fields)
        for name, (offset, member) in kind.fields.items():
            setattr(cls, name, _field(name, offset, member))
        cls.at = intrinsic(lambda context, address: (kind(types.int64), lambda c, b, s, a: a[0]))

    def __init__(self, **values: Any) -> None:
        self._words = (ctypes.c_int64 * self._numba_type_.size)()
        self.address = ctypes.addressof(self._words)
        for name, value in values.items():
            setattr(self, name, value)


def _field(name: str, offset: int, kind: Any) -> property:
    if isinstance(kind, types.Number):
        cell = ctypes.c_int64 if kind == types.int64 else ctypes.c_double
        return property(
            lambda self: cell.from_buffer(self._words, 8 * offset).value,
            lambda self, value: setattr(cell.from_buffer(self._words, 8 * offset), "value", value),
        )
    dtype = np.dtype(kind.dtype.name) if isinstance(kind, types.Array) else None

    def assign(self: Struct, value: Any) -> None:
        if dtype is None:
            words = [value.address]
        elif value.dtype == dtype and value.ndim == kind.ndim and value.flags.c_contiguous:
            words = [value.ctypes.data, *value.shape]
        else:
            raise TypeError(f"{name} must be a contiguous {kind.ndim}-d array of {dtype}")
        self._words[offset : offset + len(words)] = words
        vars(self)[name] = value

    return property(lambda self: vars(self)[name], assign)


def _numba_type(hint: Any) -> Any:
    if typing.get_origin(hint) is Annotated:
        return hint.__metadata__[0]
    return {int: types.int64, float: types.float64, None: types.none}.get(hint) or hint._numba_type_


class _StructType(types.Type):
    def __init__(self, name: str, fields: tuple[tuple[str, Any], ...]) -> None:
        self.fields, self.size = {}, 0
        for field, kind in fields:
            self.fields[field] = self.size, kind
            self.size += 1 + getattr(kind, "ndim", 0)
        super().__init__(name)


@register_model(_StructType)
class _StructModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _WORD)


@unbox(_StructType)
def _unbox_struct(kind: Any, struct: Any, c: Any) -> Any:
    address = c.pyapi.object_getattr_string(struct, "address")
    value = c.pyapi.long_as_longlong(address)
    c.pyapi.decref(address)
    return NativeValue(value)


@templates.infer_getattr
class _StructFields(templates.AttributeTemplate):
    key = _StructType

    def generic_resolve(self, struct: Any, name: str) -> Any:
        return struct.fields[name][1] if name in struct.fields else None


def _pointer(builder: Any, address: Any, offset: int, kind: Any = _WORD) -> Any:
    return builder.gep(builder.inttoptr(address, kind.as_pointer()), [_WORD(offset)])


@imputils.lower_getattr_generic(_StructType)
def _get_field(context: Any, builder: Any, struct: Any, address: Any, name: str) -> Any:
    offset, kind = struct.fields[name]
    if not isinstance(kind, types.Array):
        return builder.load(_pointer(builder, address, offset, context.get_value_type(kind)))
    data, *shape = (
        builder.load(_pointer(builder, address, offset + i)) for i in range(1 + kind.ndim)
    )
    array = context.make_array(kind)(context, builder)
    context.populate_array(
        array,
        data=builder.inttoptr(data, array.data.type),
        shape=shape,
        strides=[*(builder.mul(size, _WORD(8)) for size in shape[1:]), _WORD(8)],
        itemsize=_WORD(8),
        meminfo=None,
    )
    return array._getvalue()


@imputils.lower_setattr_generic(_StructType)
def _set_field(context: Any, builder: Any, sig: Any, args: Any, name: str) -> None:
    offset, kind = sig.args[0].fields[name]
    if not isinstance(kind, types.Number):
        raise numba.TypingError(f"{name} cannot be replaced; assign to its elements")
    value = context.cast(builder, args[1], sig.args[1], kind)
    builder.store(value, _pointer(builder, args[0], offset, value.type))


# Atomics. Orderings are LLVM's, which picks the instructions that x86 or Arm needs for each.


def _on_word(operation: Callable[..., Any]) -> Any:
    """An intrinsic `(words, index, value)` that applies an operation to `words[index]`."""

    def codegen(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        data = context.make_array(sig.args[0])(context, builder, args[0]).data
        return operation(builder, builder.gep(data, [args[1]]), args[2])

    def typer(context: Any, words: Any, index: Any, value: Any = 0) -> Any:
        return types.int64(words, types.int64, types.int64), codegen

    return intrinsic(typer)


_load = _on_word(lambda b, word, _: b.load_atomic(word, "acquire", 8))
store_release = _on_word(lambda b, word, v: (b.store_atomic(v, word, "release", 8), v)[1])
exchange = _on_word(lambda b, word, v: b.atomic_rmw("xchg", word, v, "acq_rel"))
fetch_add = _on_word(lambda b, word, v: b.atomic_rmw("add", word, v, "acq_rel"))
fetch_or = _on_word(lambda b, word, v: b.atomic_rmw("or", word, v, "acq_rel"))


@compiled
def load_acquire(words: Ints, index: int) -> int:
    return _load(words, index, 0)


# Single instructions and calls


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


@intrinsic
def bits(typing_context: Any, value: Any) -> Any:
    """The 64 bits of a float, as an int."""
    return types.int64(types.float64), lambda c, b, s, a: b.bitcast(a[0], _WORD)


@intrinsic
def from_bits(typing_context: Any, word: Any) -> Any:
    """The float with these 64 bits."""
    return types.float64(types.int64), lambda c, b, s, a: b.bitcast(a[0], ir.DoubleType())


@intrinsic
def relax(typing_context: Any) -> Any:
    """Tell the processor that this is a spin loop."""

    def codegen(context: Any, builder: Any, sig: Any, args: Any) -> None:
        machine = platform.machine().lower()
        if machine in ("x86_64", "amd64"):
            _call(builder, "llvm.x86.sse2.pause", ir.VoidType())
        elif machine in ("aarch64", "arm64"):
            _call(builder, "llvm.aarch64.hint", ir.VoidType(), ir.IntType(32)(1))

    return types.none(), codegen


@intrinsic
def clock(typing_context: Any) -> Any:
    """`time.perf_counter_ns`, without the GIL."""

    def codegen(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        if sys.version_info < (3, 13):
            return _call(builder, "_PyTime_GetPerfCounter", _WORD)
        now = cgutils.alloca_once(builder, _WORD)
        _call(builder, "PyTime_PerfCounterRaw", ir.IntType(32), now)
        return builder.load(now)

    return types.int64(), codegen


@intrinsic
def call_c(typing_context: Any, address: Any, *args: Any) -> Any:
    """Call the C function at an address with integer arguments, for its effect."""

    def codegen(context: Any, builder: Any, sig: Any, args: Any) -> None:
        values = cgutils.unpack_tuple(builder, args[1])
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(builder.inttoptr(args[0], kind.as_pointer()), values)

    return types.none(types.int64, types.StarArgTuple(args)), codegen


def _with_gil(context: Any, builder: Any, body: Callable[[Any], Any]) -> Any:
    """Run a body that gives a word, which is negative if it left a Python exception set."""
    python = context.get_python_api(builder)
    gil = python.gil_ensure()
    word = body(python)
    python.gil_release(gil)
    with cgutils.if_unlikely(builder, builder.icmp_signed("<", word, _WORD(0))):
        context.call_conv.return_exc(builder)
    return word


@intrinsic
def call_python(typing_context: Any, identity: Any) -> Any:
    """Call the live Python object with this `id`. It takes nothing and returns an int >= 0.

    Its exception unwinds the compiled frames and reaches their caller with its traceback.
    """

    def codegen(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        def body(python: Any) -> Any:
            word = cgutils.alloca_once_value(builder, _WORD(-1))
            callee = builder.inttoptr(args[0], python.pyobj)
            result = _call(builder, "PyObject_CallNoArgs", python.pyobj, callee)
            with cgutils.if_likely(builder, cgutils.is_not_null(builder, result)):
                builder.store(python.long_as_longlong(result), word)
                python.decref(result)
            return builder.load(word)

        return _with_gil(context, builder, body)

    return types.int64(types.int64), codegen


@intrinsic
def check_signals(typing_context: Any) -> Any:
    """Let Python's signal handlers run."""

    def codegen(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        def body(python: Any) -> Any:
            return builder.sext(_call(builder, "PyErr_CheckSignals", ir.IntType(32)), _WORD)

        return _with_gil(context, builder, body)

    return types.int64(), codegen


# NumPy generators

_GENERATOR = types.NumPyRandomGeneratorType("NumPyRandomGeneratorType")


def generator_words(rng: np.random.Generator) -> Ints:
    """The addresses from which `generator` rebuilds `rng`, which the caller keeps alive."""
    c = rng.bit_generator.ctypes
    pointers = c.state, c.next_uint64, c.next_uint32, c.next_double, c.bit_generator
    addresses = [ctypes.cast(pointer, ctypes.c_void_p).value for pointer in pointers]
    return np.array([id(rng), id(rng.bit_generator), *addresses], np.int64)


@intrinsic
def generator(typing_context: Any, words: Any) -> Any:
    """A `Generator` in compiled code, without the cost of unboxing or counting references."""

    def codegen(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        data = context.make_array(sig.args[0])(context, builder, args[0]).data
        outer, inner, *addresses = (builder.load(builder.gep(data, [_WORD(i)])) for i in range(7))
        source = cgutils.create_struct_proxy(types.NumPyRandomBitGeneratorType("bit_generator"))(
            context, builder
        )
        names = "state fnptr_next_uint64 fnptr_next_uint32 fnptr_next_double bit_generator"
        for name, address in zip(names.split(), addresses, strict=True):
            setattr(source, name, address)
        source.state_address = source.state
        source.parent = builder.inttoptr(inner, source.parent.type)
        rng = cgutils.create_struct_proxy(_GENERATOR)(context, builder)
        rng.bit_generator = source._getvalue()
        rng.parent = builder.inttoptr(outer, rng.parent.type)
        return rng._getvalue()

    return _GENERATOR(words), codegen


def reseed_numba() -> Callable[[], None]:
    """Reseed the global streams of compiled code on this thread. Returns a function to undo it."""
    from numba import _helperlib as helper

    streams = helper.rnd_get_np_state_ptr(), helper.rnd_get_py_state_ptr()
    saved = [helper.rnd_get_state(stream) for stream in streams]
    for stream in streams:
        helper.rnd_seed(stream, np.random.SeedSequence().generate_state(8).tobytes())

    def undo() -> None:
        for stream, state in zip(streams, saved, strict=True):
            helper.rnd_set_state(stream, state)

    return undo
