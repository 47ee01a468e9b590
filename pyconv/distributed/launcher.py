"""What the program that started this process says about the job. It can be read before MPI starts."""

from __future__ import annotations

import os

# The size, rank and local rank under each launcher. Slurm comes last: under it, mpiexec starts its helpers with srun.
_SIZES = "PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"
_RANKS = "PMI_RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID"
_LOCAL_RANKS = "MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"
_RANK_PROCESS = "PYCONV_RANK_PID"


def _first_of(names: tuple[str, ...], default: int) -> int:
    return next((int(os.environ[name]) for name in names if os.environ.get(name, "").isdecimal()), default)


def announced_size() -> int:
    """How many ranks the launcher started."""
    return _first_of(_SIZES, 1)


def announced_rank() -> int:
    return _first_of(_RANKS, 0)


def is_launched() -> bool:
    """Whether `mpiexec` or `srun` started this process as one of several, and `PYCONV_DISTRIBUTED` is not 0."""
    is_child = os.environ.get(_RANK_PROCESS) not in (None, str(os.getpid()))
    return announced_size() > 1 and not is_child and os.environ.get("PYCONV_DISTRIBUTED") != "0"


def publish(size: int, rank: int, local_rank: int) -> None:
    """Set the variables that scripts written for torchrun read. Children inherit them, but are no ranks."""
    os.environ.update(WORLD_SIZE=str(size), RANK=str(rank), LOCAL_RANK=str(local_rank))
    os.environ[_RANK_PROCESS] = str(os.getpid())


def publish_announced() -> None:
    """`publish`, for a script that reads them before it joins the job."""
    if is_launched():
        publish(announced_size(), announced_rank(), _first_of(_LOCAL_RANKS, 0))
