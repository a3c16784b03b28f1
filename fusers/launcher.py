"""Noticing an MPI launcher, without loading MPI."""

import os
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

# Set by MPICH's and Intel's mpirun, Open MPI's, MVAPICH's, and `srun --mpi=pmi2`.
_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE")
_PREFIXES = ("PMI_", "PMIX_", "OMPI_", "OPAL_", "PRTE_", "HYDRA_", "HYDI_", "MV2_", "MPI_LOCAL")


def launched() -> int:
    """How many ranks a launcher started, this process among them; 0 without a launcher."""
    for name in _SIZES:
        if name in os.environ:
            return int(os.environ[name])
    if "PMIX_RANK" in os.environ:  # `srun --mpi=pmix`
        return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))
    return 0


def child_environment() -> dict[str, str]:
    """This process's environment, less what would make a child take itself for this rank."""
    drop = _PREFIXES if launched() else ()
    return {name: value for name, value in os.environ.items() if not name.startswith(drop)}


def load_mpi() -> Any:
    """`mpi4py.MPI`, initialised and checked against the launcher."""
    import mpi4py

    if first := "mpi4py.MPI" not in sys.modules:
        mpi4py.rc(initialize=False, finalize=True)  # mpi4py still finalises it at exit
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise ImportError(
            "no MPI library was found. Load your cluster's MPI module, or install one: "
            "pip install mpich"
        ) from error
    vendor = MPI.get_vendor()[0]
    # Under Open MPI's launcher MPICH would abort as it starts. Others each become rank 0 of 1.
    foreign = first and vendor == "MPICH" and "OMPI_COMM_WORLD_SIZE" in os.environ
    if first and not foreign and not MPI.Is_initialized():
        MPI.Init_thread(getattr(MPI, f"THREAD_{mpi4py.rc.thread_level.upper()}"))
    if foreign or MPI.COMM_WORLD.size == 1 < launched():
        raise RuntimeError(
            f"the {launched()} processes cannot find each other: their launcher belongs to another "
            f"MPI than the one that mpi4py loaded ({vendor}). Use that MPI's mpirun, or set "
            "MPI4PY_LIBMPI to the launcher's library"
        )
    return MPI


def world() -> "Intracomm | None":
    """The communicator of all ranks under a launcher, and None without one."""
    return load_mpi().COMM_WORLD if launched() else None
