"""When a module saves, and what it may resume from."""

import math
import os
import time
from collections.abc import Callable
from typing import Any

from parallel_la import storage
from parallel_la.errors import CheckpointError
from parallel_la.result import Result

_SECONDS = 3.0  # between saves
_COST = 0.01  # unless saving would then take more than this part of the time


def differences(one: dict[str, Any], other: dict[str, Any]) -> str:
    """How two problems' identities differ, in words; empty if they do not."""
    found = [
        f"{name} ({one[name]} and {other[name]})" if name in ("members", "seed") else name
        for name in one
        if None not in (one[name], other[name]) and one[name] != other[name]
    ]
    return ", ".join(found)


class Checkpoint:
    """A locked file, and what it `held` when the module opened."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._file = storage.File(path)
        self._due = -math.inf
        try:
            self.held = self._file.read() if self._file.path.exists() else None
        except BaseException:
            self.close()
            raise

    def require(self, identity: dict[str, Any]) -> None:
        """Raise unless the file is new or is from this problem."""
        if self.held and (found := differences(self.held.problem, identity)):
            raise CheckpointError(
                f"{self._file.path} is from another problem: it and this run differ in {found}. "
                "Run with the settings that made it, or choose another path"
            )

    def save(self, result: Callable[[], Result], *, only_if_due: bool = False) -> None:
        began = time.monotonic()
        if began >= self._due or not only_if_due:
            self._file.write(result().stored())
            self._due = began + max(_SECONDS, (time.monotonic() - began) / _COST)

    def close(self) -> None:
        self._file.close()
