"""Keeping compiled code on disk."""

import contextlib
import functools
import hashlib
import logging
import os
import time
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import caching, registry
from numba.core.runtime import rtsys

PACKAGES = "fusers", "parallel_la"
_IMPORTED = time.time()


@functools.cache
def announce() -> None:
    logging.getLogger("parallel_la").warning("parallel-la: compiling; later runs use the cache")


def _files() -> list[Path]:
    root, found = Path(__file__).parents[2], []
    for package in PACKAGES:
        for folder, inner, names in os.walk(root / package):
            inner[:] = set(inner) - {"__pycache__"}  # Listing those would take most of the time.
            found += [os.path.join(folder, name) for name in names if name.endswith(".py")]
    return list(map(Path, sorted(found)))


def _edited() -> bool:
    """Whether the source on disk has changed since this process began to import it."""
    return any(_IMPORTED < path.stat().st_mtime < time.time() for path in _files())


@functools.cache
def _source_digest() -> bytes:
    """A digest of both packages, since compiled code may hold a constant from any file."""
    if _edited():  # The files may not be what is running, so no cached code can be trusted.
        return os.urandom(32)
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in _files())).digest()


def is_missing(function: Any) -> bool:
    """Whether the cache lacks a function, and would keep it."""
    try:
        cache = Cache(function)
    except RuntimeError:  # No folder is writable.
        return False
    cache._select(registry.cpu_target.target_context.codegen())
    return not (
        numba.config.DISABLE_JIT or os.path.exists(cache._cache_file._index_path) or _edited()
    )


class Cache(caching.FunctionCache):
    """numba's disk cache, with everything that the code depends on in the file's name.

    The stock cache watches only the function's own file, and so runs stale code after a callee
    changes. It also writes its index before its data and numbers the data files, so processes
    that compile at once, or on unlike processors, can load each other's code.
    """

    def _select(self, codegen: Any) -> None:
        build = repr((numba.__version__, np.__version__, codegen.magic_tuple())).encode()
        digest = hashlib.sha256(_source_digest() + build).hexdigest()[:16]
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
            if not _edited():
                super().save_overload(sig, data)
        except Exception as error:  # a full disk, or a damaged index, need not stop the run
            logging.getLogger("parallel_la").info("compiled code was not cached: %s", error)
