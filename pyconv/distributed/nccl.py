"""NCCL, for ranks that each have a GPU of their own. All ranks call these functions together."""

from __future__ import annotations

import functools

import _pyconv

from pyconv import cuda, dtypes
from pyconv._optional import require
from pyconv.devices import device
from pyconv.distributed.job import Job
from pyconv.engine.op import Meta, checked
from pyconv.engine.value import Value

_joined: dict[Job, device | None] = {}  # None where ranks share a GPU, which NCCL refuses


def connects(job: Job, gpu: device) -> bool:
    """Whether the ranks sum through NCCL, and not through host memory."""
    if job.backend != "nccl":
        return False
    if job not in _joined:
        _joined[job] = _join(job, gpu)
    if _joined[job] not in (None, gpu):
        raise RuntimeError(f"a rank can use one GPU with NCCL, but rank {job.rank} uses {_joined[job]} and {gpu}")
    return _joined[job] is not None


def _join(job: Job, gpu: device) -> device | None:
    if len(set(job.world.allgather(cuda.get_device_properties(gpu).uuid))) < job.size:
        return None
    _pyconv.load_nccl("" if _pyconv.is_emulated() else _find_library())
    _pyconv.join_nccl(gpu.native, job.world.bcast(None if job.rank else _pyconv.new_nccl_id()), job.size, job.rank)
    job.gpu = gpu.native
    return gpu


def _find_library() -> str:
    pathfinder = require("cuda.pathfinder", "nccl")
    try:
        return str(pathfinder.load_nvidia_dynamic_lib("nccl").abs_path)
    except pathfinder.DynamicLibNotFoundError as error:
        raise RuntimeError(
            'several GPUs need NCCL; install it with: pip install "pyconv[nccl]", '
            'or go through host memory with init_process_group("mpi")'
        ) from error


@functools.cache
def bucket_memory(gpu: device, dtype: dtypes.dtype, size: int, place_in_step: int) -> tuple[Value, int]:
    """Lasting memory for a bucket, and the number of its captured sum. cuda/backend/nccl.cpp says why."""
    meta = checked(Meta((size,), dtype, gpu))
    buffer = _pyconv.Buffer(gpu.native, meta.nbytes)
    _pyconv.synchronize(gpu.native)  # queued work may still use what this memory was before
    return Value.on(buffer, meta, (1,)), _pyconv.capture_sum(buffer, dtype.name)
