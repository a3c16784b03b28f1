"""Going on from a checkpoint or a result, under a budget that may have grown."""

import contextlib
import os
from pathlib import Path
from typing import Any

from parallel_la.errors import CheckpointError
from parallel_la.module import Module
from parallel_la.optimize.plan import Plan
from parallel_la.result import Result


def saved_members(checkpoint: str | os.PathLike[str] | None, comm: Any = None) -> int | None:
    """A checkpoint's module size, if there is one. It outranks the default for a new budget."""
    members = None
    if checkpoint is not None and (comm is None or comm.rank == 0):
        with contextlib.suppress(OSError, CheckpointError):  # the module will say what is wrong
            members = Result.load(Path(checkpoint).expanduser()).members
    return members if comm is None else comm.bcast(members)


def require_room(plan: Plan, module: Module) -> None:
    """Close the module and raise ValueError if it has made more calls than the plan allows."""
    if (spent := module.steps * plan.members) > plan.budget:
        module.close()
        raise ValueError(
            f"the run has already made {spent} calls, and budget={plan.budget} counts them too; "
            f"give a budget of at least {spent}"
        )
