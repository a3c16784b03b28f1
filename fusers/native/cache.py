"""Keeping compiled code on disk."""

import contextlib
import functools
import hashlib
import inspect
import logging
import os
import sys
import time
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import caching
from numba.core.runtime import rtsys

PACKAGES = {"fusers", "parallel_la"}
_IMPORTED = time.time()


@functools.cache
def announce() -> None:
    logging.getLogger("parallel_la").warning("parallel-la: compiling; later runs use the cache")


@functools.cache
def _source(module: str) -> bytes:
    path = Path(inspect.getfile(sys.modules[module]))
    edited = _IMPORTED < path.stat().st_mtime < time.time()  # so it may not be what is running
    return os.urandom(16) if edited else path.read_bytes()


@functools.cache
def _sources(module: str) -> bytes:
    """A digest of a module and of all the library's modules that it takes names from."""
    found = [module]
    for name in found:
        for value in vars(sys.modules[name]).values():
            owner = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", "")
            if str(owner).partition(".")[0] in PACKAGES and owner not in found:
                found.append(owner)
    return hashlib.sha256(b"".join(map(_source, sorted(found)))).digest()


class Cache(caching.FunctionCache):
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
        # The stock method first loads all that the compiler knows, which takes half a second.
        rtsys.initialize(target_context)
        try:
            found = self._load_overload(sig, target_context)
        except Exception:  # numba does not sync its files, so a power cut can leave them damaged
            found = None
            with contextlib.suppress(OSError):
                self.flush()
        if found is None:
            announce()
        return found

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except Exception as error:  # a full disk, or a damaged index, need not stop the run
            logging.getLogger("parallel_la").info("compiled code was not cached: %s", error)
