"""Keeping workers from drawing the same numbers from a generator that the model holds.

A model draws from one for noise, which must differ between workers, or for data that it builds on
first use, which must be the same on all. So it is left as it is until a call has drawn from it.
Then it is reseeded, and that call is made again.
"""

import contextlib
import ctypes
import functools
import logging
import os
import random
import secrets
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fusers.native.random import AFTER_CALL, reseed_numba

KINDS = (
    *(random.Random, np.random.Generator, np.random.RandomState),
    *(np.random.BitGenerator, np.random.SeedSequence),
)
_SEED = random.Random.seed
_FIRST_LOOKS, _LOOK_SECONDS = 32, 0.1  # A look takes microseconds, so later calls share one.


def global_states() -> tuple[Any, Any]:
    """The states of `random` and `np.random`, from which data may be built on first use."""
    return random.getstate(), np.random.get_state(legacy=False)


def restore_global(states: tuple[Any, Any]) -> None:
    random.setstate(states[0])
    kind = getattr(np.random, states[1]["bit_generator"])
    if type(np.random.get_bit_generator()) is not kind:  # type: ignore[attr-defined]
        np.random.set_bit_generator(kind())  # type: ignore[attr-defined]
    np.random.set_state(states[1])


class _Source(NamedTuple):
    """The ways to the state that one object holds."""

    read: Callable[[], Any]
    write: Callable[[Any], Any]
    reseed: Callable[[], Any]


class Separator:
    """Gives the generators among some objects streams of their own, as they are drawn from."""

    def __init__(self, objects: Iterable[Any]) -> None:
        self._sources: dict[int, _Source] = {}
        self._used: set[int] = set()
        self._states: dict[int, Any] = {}
        self._modules = set(sys.modules)
        self._looks, self._looked, self._warned = 0, 0.0, False
        self._lock = threading.Lock()
        self._add(objects)

    @contextlib.contextmanager
    def separated(self) -> Iterator[None]:
        """A block in which calls are made. Afterwards the generators are as they were."""
        before = {key: source.read() for key, source in self._sources.items()}
        restore_numba = reseed_numba()
        for key in self._used:
            self._sources[key].reseed()
        self.take_over()
        try:
            yield
        finally:
            AFTER_CALL.clear()
            restore_numba()
            for key in self._used & before.keys():
                self._sources[key].write(before[key])

    def take_over(self) -> None:
        """From now on, watch the calls that this process makes."""
        self._states = {key: self._state(key) for key in self._sources}
        AFTER_CALL[:] = [self._after_call]

    def _after_call(self) -> bool:
        with self._lock:  # An executor's worker may have several threads.
            return self._look()

    def _look(self) -> bool:
        """Reseed the generators that have been drawn from for the first time, if there are any."""
        self._looks += 1
        if self._looks == 1:
            _reseed_libc()
        if self._looks > _FIRST_LOOKS and time.monotonic() < self._looked + _LOOK_SECONDS:
            return False
        drawn = [key for key, state in self._states.items() if self._state(key) != state]
        if self._used.intersection(drawn):
            self._warn()
        if len(sys.modules) != len(self._modules):  # A call may have built data as it imported.
            names, self._modules = sys.modules.keys() - self._modules, set(sys.modules)
            for name in names:
                drawn += self._add(getattr(sys.modules.get(name), "__dict__", {}).values())
        new = [key for key in drawn if key not in self._used]
        self._used.update(new)
        for key in self._used if new else ():  # One may hold a spare number from another.
            self._sources[key].reseed()
        self._states.update({key: self._state(key) for key in self._used})
        self._looked = time.monotonic()
        return bool(new)

    def _state(self, key: int) -> Any:
        return _comparable(self._sources[key].read())

    def _add(self, values: Iterable[Any]) -> list[int]:
        found = [_sources(x) for x in list(values) if issubclass(type(x), KINDS)]
        # `random` and `np.random` themselves are seeded for each play.
        shared = _sources(random.random.__self__) | _sources(np.random.mtrand._rand)  # type: ignore[attr-defined]
        known = {*self._sources, *shared}
        new = {key: source for own in found for key, source in own.items() if key not in known}
        self._sources.update(new)
        return list(new)

    def _warn(self) -> None:
        if not self._warned:
            self._warned = True
            logging.getLogger("parallel_la").warning(
                "parallel-la: the payoff draws from a generator that outlasts its calls. Each "
                "worker has reseeded that, so the run cannot be repeated, and data built from it "
                "now differs between workers. Draw noise from rng, and build data before the run"
            )


def _reseed_libc() -> None:
    """Reseed `rand`, `random` and `drand48`. The first call may have built data from them."""
    if os.name == "posix":
        libc = ctypes.CDLL(None)
        for reseed in libc.srand, libc.srandom, libc.srand48:
            reseed(ctypes.c_long(secrets.randbits(31)))


def _sources(value: Any) -> dict[int, _Source]:
    """The objects that hold a generator's state, by their ids."""
    if isinstance(value, np.random.Generator):
        return _sources(value.bit_generator)
    if isinstance(value, np.random.BitGenerator):
        own = _Source(
            read=lambda: value.state,
            write=lambda state: setattr(value, "state", state),
            reseed=lambda: setattr(value, "state", type(value)().state),
        )
        return {id(value): own, **_sources(value.seed_seq)}
    if isinstance(value, np.random.RandomState):  # It keeps a spare normal number.
        read = functools.partial(value.get_state, legacy=False)
        own = _Source(read, value.set_state, lambda: value.set_state(read() | {"has_gauss": 0}))
        return {id(value): own, **_sources(value._bit_generator)}
    if isinstance(value, np.random.SeedSequence):  # It decides what `spawn` gives.
        restart: Any = functools.partial(type(value).__init__, value)
        return {id(value): _Source(lambda: value.state, lambda state: restart(**state), restart)}
    # One that seeds itself another way, as SystemRandom does, gets its numbers from elsewhere.
    if isinstance(value, random.Random) and type(value).seed is _SEED:
        return {id(value): _Source(value.getstate, value.setstate, value.seed)}
    return {}


def _comparable(state: Any) -> Any:
    if isinstance(state, dict):
        return list(map(_comparable, state.values()))
    return state.tobytes() if isinstance(state, np.ndarray) else state
