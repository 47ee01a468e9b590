"""Joining and leaving the one process group, which holds all ranks."""

from __future__ import annotations

import importlib.util
import os
from datetime import timedelta
from typing import Any, NoReturn

from pyconv import cuda, devices
from pyconv.devices import DeviceLike
from pyconv.distributed import launcher, placement
from pyconv.distributed.job import DEFAULT_TIMEOUT, Job, the_job
from pyconv.engine import recorder

BACKENDS = "nccl", "mpi", "gloo"


class group:
    """`group.WORLD` is the process group, or None before `init_process_group`."""

    WORLD: Job | None = None


def is_available() -> bool:
    """Whether the `distributed` extra is installed."""
    return importlib.util.find_spec("mpi4py") is not None


def is_initialized() -> bool:
    """Whether `init_process_group` has been called."""
    return group.WORLD is not None


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    *,
    device_id: DeviceLike | None = None,
) -> None:
    """Join the processes that `mpiexec` or `srun` started, and take this rank's GPU and its share of the cores.

    GPUs exchange gradients through NCCL, or through host memory if `backend` is "mpi" or "gloo". The launcher has
    already introduced the ranks, so `init_method` is not contacted, and `world_size` and `rank` are only checked.
    """
    if is_initialized():
        raise ValueError("the process group is already initialized")
    if backend is not None and backend.lower() not in BACKENDS:
        raise ValueError(f"unknown backend {backend!r}; expected one of {', '.join(BACKENDS)}, or None")
    if timeout is not None and not isinstance(timeout, timedelta):
        raise TypeError(f"timeout must be a datetime.timedelta, got {timeout!r}")
    job = the_job()
    _check_launch(job, world_size, rank)
    job.timeout = DEFAULT_TIMEOUT if timeout is None else timeout.total_seconds()
    job.backend = (backend or ("nccl" if cuda.is_available() else "mpi")).lower()
    if device_id is not None and devices.device(device_id).type == "cuda":
        cuda.set_device(device_id)
    with job.collective("init_process_group()"):
        placement.take_cores(job)
    placement.take_gpu(job)
    launcher.publish(job.size, job.rank, job.machine.rank)
    group.WORLD = job


def _check_launch(job: Job, world_size: int, rank: int) -> None:
    """Processes that fail to meet would each train alone, and write over each other's files."""
    if job.size == 1 and launcher.is_launched():
        raise RuntimeError(
            f"the launcher started {launcher.announced_size()} processes, but MPI did not connect them. Use the "
            f"mpiexec of the MPI library that mpi4py loaded ({job.mpi.get_vendor()[0]}), or srun --mpi=pmi2; "
            "for processes that should each work alone, set PYCONV_DISTRIBUTED=0"
        )
    expected = world_size if world_size != -1 else int(os.environ.get("WORLD_SIZE", job.size))
    if expected != job.size:
        raise RuntimeError(
            f"expected {expected} ranks, but the job has {job.size}. pyconv's ranks meet through MPI, not through "
            f"torchrun or an address: start them with `mpiexec -n {expected} python SCRIPT`"
        )
    if rank not in (-1, job.rank):
        raise ValueError(f"init_process_group got rank={rank}, but the launcher made this process rank {job.rank}")


def destroy_process_group(group: Job | None = None) -> None:
    """Leave the process group. This is optional at the end of a program."""
    joined(group)
    recorder.flush()
    _forget()


def _forget() -> None:
    group.WORLD = None


def joined(given: Any = None) -> Job:
    """The process group that a `group` argument names."""
    if group.WORLD is None:
        raise ValueError("the process group has not been initialized; call pyconv.distributed.init_process_group()")
    if given is not None and given is not group.WORLD:
        raise ValueError(f"the only process group is that of all ranks; pass None or group.WORLD, not {given!r}")
    return group.WORLD


def new_group(*args: Any, **kwargs: Any) -> NoReturn:
    """Not supported: there is one group, of all ranks."""
    raise NotImplementedError("pyconv has one process group, of all ranks; for a subset, use mpi4py directly")


def get_rank(group: Job | None = None) -> int:
    """This process's number in the job, from 0."""
    return joined(group).rank


def get_local_rank() -> int:
    """This process's number among the ranks of its machine."""
    return int(joined().machine.rank)


def get_world_size(group: Job | None = None) -> int:
    """How many ranks the job has."""
    return joined(group).size


def get_backend(group: Job | None = None) -> str:
    """The backend that `init_process_group` was given; by default "nccl" where there is a GPU, else "mpi"."""
    return joined(group).backend
