"""Who takes part in a measurement: worker processes, or the first ranks of a communicator."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from fusers.job import NO_CALL, Fault, describe
from fusers.uplink import finish

T = TypeVar("T")

_NAP_SECONDS = 0.02


def on_first(comm: Any, ranks: int, action: Callable[[Any], T]) -> T:
    """Rank 0's result of `action(their communicator)` on the first ranks, while the rest sleep.

    One rank alone gets None for a communicator, and so does a caller without MPI. If the action
    raises anywhere, it raises everywhere.
    """
    if comm is None:
        return action(None)
    active, error = comm.rank < ranks, None
    outcome: Any = None
    group = comm.Split(not active, comm.rank)
    try:
        outcome = action(group if ranks > 1 else None) if active else None
    except Exception as raised:
        error = raised
        outcome = Fault("error", f"rank {comm.rank}", 0, NO_CALL, describe(raised), raised)
    # A blocking collective would spin, and take a core from the ranks that are being timed.
    barrier = comm.Ibarrier()
    while not barrier.Test():
        time.sleep(_NAP_SECONDS)
    group.Free()
    outcomes = comm.allgather(outcome if error or comm.rank == 0 else None)
    if error:
        raise error
    for fault in outcomes:
        if isinstance(fault, Fault):
            raise fault.error or RuntimeError(f"on {fault.where}:\n{fault.text}")
    return outcomes[0]


def agreed(comm: Any, value: float) -> float:
    """Rank 0's value, so that ranks decide alike although their clocks differ."""
    if comm is None:
        return value
    finish(comm.Ibcast(cell := np.array([value])))
    return float(cell[0])
