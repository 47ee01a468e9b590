"""What the program that started this process says about the job. It can be read before MPI starts."""

from __future__ import annotations

import os

# Those of mpiexec come first: under Slurm, it starts its own helpers with srun.
_SIZES = "PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"


def announced_size() -> int:
    """How many ranks the launcher started."""
    return next((int(os.environ[name]) for name in _SIZES if os.environ.get(name, "").isdecimal()), 1)


def is_launched() -> bool:
    """Whether `mpiexec` or `srun` started this process as one of several."""
    return announced_size() > 1
