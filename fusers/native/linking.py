"""Calling compiled functions by address, here and in other processes."""

import itertools
import pickle
from collections.abc import Callable
from typing import Any

import cloudpickle
from llvmlite import binding
from numba.core import (
    bytecode,
    cgutils,
    compiler,
    compiler_lock,
    registry,
    types,
)
from numba.core.runtime import rtsys
from numba.extending import intrinsic

from fusers.native.compiling import entry, is_cached
from fusers.native.structs import numba_type

_SERIALS = itertools.count(2**40)


class Prototype:
    """A signature, for calling compiled functions by address. Exceptions pass through the call."""

    def __init__(self, result: Any, *arguments: Any) -> None:
        self.signature = signature = numba_type(result)(*map(numba_type, arguments))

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

    def entry(self, function: Callable[..., Any], nogil: bool = True) -> Any:
        """The function compiled for this signature, to call from Python."""
        return entry(function, self.signature, nogil)

    def result(self, function: Callable[..., Any]) -> Any:
        return self.entry(function).overloads[self.signature.args]

    def address(self, function: Callable[..., Any]) -> int:
        """Where the function's machine code is, to pass to `call`."""
        return _address(self.result(function))


def _address(result: Any) -> int:
    return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)


class Linker:
    """Finds addresses for one job, and pickles with the machine code of the user's functions.

    A worker then need not compile them, which would double its start-up time, and runs exactly
    the code that the caller would. It must ask for the functions in the same order.
    """

    def __init__(self, shipped: tuple[bytes, ...] = ()) -> None:
        self._shipped = shipped
        self._addresses: dict[Callable[..., Any], int] = {}
        self._results: list[Any] = []

    def address(self, prototype: Prototype, function: Callable[..., Any]) -> int:
        """As `Prototype.address`."""
        if function not in self._addresses:
            if is_cached(function):
                result = prototype.result(function)
            else:
                code = self._shipped[len(self._results)] if self._shipped else b""
                self._results.append(result := _load(code) or prototype.result(function))
            self._addresses[function] = _address(result)
        return self._addresses[function]

    def __reduce__(self) -> tuple[Any, ...]:
        return Linker, (tuple(map(_dump, self._results)),)


@compiler_lock.global_compiler_lock
def _dump(result: Any) -> bytes:
    """Code as numba's cache would store it; nothing if it holds addresses of this process."""
    if result.lifted or result.library.has_dynamic_globals:
        return b""
    module = result.library._final_module
    needs = [x.name for x in (*module.functions, *module.global_variables) if x.is_declaration]
    return cloudpickle.dumps(([x for x in needs if not x.startswith("llvm.")], result._reduce()))


@compiler_lock.global_compiler_lock
def _load(code: bytes) -> Any:
    """The compiled function; None if there is none, or if it needs symbols that are missing."""
    if not code:
        return None
    # Symbols are told apart by a serial number. Keep those made here clear of the caller's.
    bytecode.FunctionIdentity._unique_ids = _SERIALS
    context = registry.cpu_target.target_context
    rtsys.initialize(context)
    needs, reduced = pickle.loads(code)
    if not all(map(binding.address_of_symbol, needs)):
        return None
    return compiler.CompileResult._rebuild(context, *reduced)
