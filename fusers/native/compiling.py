"""From a Python function to machine code."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numba
from numba.extending import register_jitable

from fusers.native.cache import PACKAGES, Cache, announce

F = TypeVar("F", bound=Callable[..., Any])

# Without numba's runtime nothing is allocated or reference-counted inside a step.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}


def compiled(function: F) -> F:
    """Mark a function as callable from compiled code. It may not allocate arrays."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)


def compiled_apart(function: F) -> F:
    """Like `compiled`, but not forced inline, so that a hot loop has the registers to itself."""
    return register_jitable(forceinline=False, **_OPTIONS)(function)


def allocating(function: F) -> F:
    """Like `compiled`, for a function that may allocate, or that calls one of the user's."""
    return numba.njit(_nrt=True, boundscheck=True)(function)


def is_jitted(function: object) -> bool:
    """Whether the user compiled this function with numba, in nopython mode."""
    options = getattr(function, "targetoptions", {})
    return numba.extending.is_jitted(function) and not options.get("forceobj")


def is_cached(function: Callable[..., Any]) -> bool:
    """Whether this is one of the library's own functions, and closes over none of the user's."""
    return str(function.__module__).partition(".")[0] in PACKAGES and not function.__closure__


@functools.cache
def entry(function: Callable[..., Any], signature: Any, nogil: bool) -> Any:
    """Compile a function for one signature.

    The library's own functions are cached on disk. A user's are not, because the cache cannot
    see what their globals hold, and they get bounds checks unless they turned those off.
    """
    if is_jitted(function):
        jitted: Any = function
        checked = jitted.targetoptions.get("boundscheck") is not False
        options = {**jitted.targetoptions, "boundscheck": checked, "nogil": nogil}
        return numba.jit(signature, **options)(jitted.py_func)
    if not is_cached(function):
        return numba.njit(signature, nogil=nogil)(function)
    dispatcher = numba.njit(nogil=nogil, no_cfunc_wrapper=True, **_OPTIONS)(function)
    try:
        dispatcher._cache = Cache(function)
    except RuntimeError:  # no folder is writable, so every process compiles
        announce()
    dispatcher.compile(signature)
    dispatcher.disable_compile()
    return dispatcher
