"""Shares out a machine's cores and GPUs among its ranks."""

from __future__ import annotations

import os

import _pyconv

from pyconv import cuda, engine
from pyconv.distributed.job import Job


def take_cores(job: Job) -> None:
    """Split the cores with the ranks that may use them too, unless the user has chosen a thread count."""
    mine = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
    sharers = sum(not mine.isdisjoint(theirs) for theirs in job.machine.allgather(mine))
    default = _pyconv.default_num_threads()
    chosen = os.environ.get("PYCONV_NUM_THREADS") or os.environ.get("OMP_NUM_THREADS")
    if not chosen and _pyconv.get_num_threads() == default:
        engine.set_num_threads(max(1, int(min(default / sharers, _pyconv.cpu_quota() / job.machine.size))))


def take_gpu(job: Job) -> None:
    """Make "cuda" stand for this rank's GPU, unless the user has chosen one."""
    if cuda.is_available() and not cuda.driver.is_device_chosen():
        cuda.set_device(job.machine.rank % cuda.device_count())
