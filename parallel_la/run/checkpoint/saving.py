"""When a module saves."""

import contextlib
import math
import os
import time
from collections.abc import Callable

from parallel_la.errors import warn
from parallel_la.run import storage
from parallel_la.run.stored import Stored

# Saves are this many seconds apart, unless they would then take more than this part of the time.
_SECONDS, _COST = 2.0, 0.03


class Checkpoint:
    """A locked file."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._file = storage.File(path)
        self.path, self._due, self._failing = self._file.path, -math.inf, False
        self._saved: Stored | None = None

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._due

    def read(self, many: bool = False) -> Stored | None:
        return storage.read(self.path, many) if self.path.exists() else None

    def save(self, stored: Callable[[], Stored], *, only_if_due: bool = False) -> None:
        """Only the first save raises. Later, ending the run would lose more than going on."""
        if only_if_due and not self.due:
            return
        began = time.monotonic()
        try:
            self._file.write(latest := stored())
            self._saved, self._failing = latest, False
        except OSError as error:
            if not self._saved:
                raise
            if not (self._failing and only_if_due):
                warn(f"could not save, so the checkpoint is out of date: {error}")
            self._failing = True
        self._due = began + max(_SECONDS, (time.monotonic() - began) / _COST)

    def close(self) -> None:
        """Leave the file compact, and release the lock."""
        with self._file, contextlib.suppress(OSError):  # The file is whole in any case.
            saved, self._saved = self._saved, None
            if saved:
                self._file.compact(saved)
