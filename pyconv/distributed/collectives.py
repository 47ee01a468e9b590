"""Collective calls that the user makes. They run at once, in host memory."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyconv import dtypes
from pyconv._tensor import Tensor
from pyconv.distributed.job import Job
from pyconv.distributed.process_group import joined
from pyconv.ops.base import meta_of
from pyconv.ops.writes import store


class ReduceOp(enum.Enum):
    """How `all_reduce` and `reduce` combine the ranks' tensors."""

    SUM = "sum"
    AVG = "average"
    PRODUCT = "product"
    MIN = "minimum"
    MAX = "maximum"


class Work:
    """What a call with `async_op=True` returns. The call is already complete."""

    def wait(self, timeout: Any = None) -> bool:
        """Return True at once."""
        return True

    def is_completed(self) -> bool:
        """Always True."""
        return True


def barrier(group: Job | None = None, async_op: bool = False, device_ids: Sequence[int] | None = None) -> Work | None:
    """Wait until every rank has got here."""
    joined(group).barrier("barrier()")
    return _finished(async_op)


def all_reduce(
    tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Job | None = None, async_op: bool = False
) -> Work | None:
    """Combine `tensor` over the ranks, in place. All get the same bits."""
    _write(tensor, _combined(joined(group), "all_reduce", tensor, op))
    return _finished(async_op)


def reduce(
    tensor: Tensor, dst: int, op: ReduceOp = ReduceOp.SUM, group: Job | None = None, async_op: bool = False
) -> Work | None:
    """`all_reduce`, but only rank `dst`'s tensor changes."""
    job = joined(group)
    result = _combined(job, f"reduce to rank {_checked_rank(job, 'dst', dst)}", tensor, op)
    if job.rank == dst:
        _write(tensor, result)
    return _finished(async_op)


def broadcast(tensor: Tensor, src: int, group: Job | None = None, async_op: bool = False) -> Work | None:
    """Give `tensor` the value that it has on rank `src`."""
    job = joined(group)
    call = f"broadcast({meta_of('broadcast', tensor)}, src={_checked_rank(job, 'src', src)})"
    with job.collective(call):
        copy_from(job, src, tensor)
    return _finished(async_op)


def all_gather(
    tensor_list: Sequence[Tensor], tensor: Tensor, group: Job | None = None, async_op: bool = False
) -> Work | None:
    """Fill `tensor_list[rank]` with each rank's `tensor`. All have one shape; `all_gather_object` takes any."""
    job, meta = joined(group), meta_of("all_gather", tensor)
    if len(tensor_list) != job.size or any(meta_of("all_gather", x)[:2] != meta[:2] for x in tensor_list):
        found = ", ".join(str(meta_of("all_gather", x)) for x in tensor_list)
        raise ValueError(f"all_gather: expected a list of {job.size} tensors of {meta}, got [{found}]")
    for target, part in zip(tensor_list, _gathered(job, tensor), strict=True):
        _write(target, part)
    return _finished(async_op)


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: Job | None = None, async_op: bool = False
) -> Work | None:
    """Fill `output_tensor` with the ranks' `input_tensor`s, one after another."""
    job = joined(group)
    whole, part = (meta_of("all_gather_into_tensor", x) for x in (output_tensor, input_tensor))
    if whole.dtype is not part.dtype or whole.nbytes != job.size * part.nbytes:
        raise ValueError(f"all_gather_into_tensor: {job.size} tensors of {part} do not fill one of {whole}")
    _write(output_tensor, _gathered(job, input_tensor).reshape(whole.shape))
    return _finished(async_op)


def all_gather_object(object_list: list[Any], obj: Any, group: Job | None = None) -> None:
    """Fill `object_list[rank]` with each rank's `obj`, which travels as a pickle."""
    job = joined(group)
    if len(object_list) != job.size:
        raise ValueError(f"all_gather_object: expected a list of {job.size} items, got {len(object_list)}")
    with job.collective("all_gather_object()"):
        object_list[:] = job.world.allgather(obj)


def broadcast_object_list(object_list: list[Any], src: int = 0, group: Job | None = None) -> None:
    """Give `object_list` the items that it has on rank `src`. They travel as a pickle."""
    job = joined(group)
    with job.collective(f"broadcast_object_list({len(object_list)} items, src={_checked_rank(job, 'src', src)})"):
        object_list[:] = job.world.bcast(object_list, src)


def copy_from(job: Job, source: int, tensor: Tensor) -> None:
    """`broadcast`, for ranks that have met."""
    array = _row_major(tensor) if job.rank == source else np.empty(tensor.shape, tensor.dtype.storage)
    job.world.Bcast(_as_bytes(array), source)
    if job.rank != source:
        _write(tensor, Tensor._adopt(array, tensor.dtype))


def _combined(job: Job, name: str, tensor: Tensor, op: ReduceOp) -> Tensor:
    meta = meta_of(name, tensor)
    if not isinstance(op, ReduceOp):
        raise TypeError(f"{name}: op must be a ReduceOp, such as ReduceOp.SUM, got {op!r}")
    if op is ReduceOp.AVG and not meta.dtype.is_floating_point:
        raise TypeError(f"{name}: ReduceOp.AVG needs a floating-point tensor, got {meta}")
    mpi = job.mpi
    rule = {ReduceOp.PRODUCT: mpi.PROD, ReduceOp.MIN: mpi.MIN, ReduceOp.MAX: mpi.MAX}.get(op, mpi.SUM)
    with job.collective(f"{name}({meta}, {op.name})"):
        array = _row_major(tensor.detach().to(dtypes.arithmetic(meta.dtype)))
        flat = array.reshape(-1)
        # MPI's extremes may drop a NaN, on some ranks or on all.
        nans = np.isnan(flat) if op in (ReduceOp.MIN, ReduceOp.MAX) and meta.dtype.is_floating_point else None
        job.world.Allreduce(mpi.IN_PLACE, flat, rule)
        if nans is not None:
            job.world.Allreduce(mpi.IN_PLACE, nans, mpi.LOR)
            flat[nans] = np.nan
    return Tensor._adopt(array) / job.size if op is ReduceOp.AVG else Tensor._adopt(array)


def _gathered(job: Job, tensor: Tensor) -> Tensor:
    parts = np.empty((job.size, *tensor.shape), tensor.dtype.storage)
    with job.collective(f"all_gather({tensor._meta})"):
        job.world.Allgather(_as_bytes(_row_major(tensor)), _as_bytes(parts))
    return Tensor._adopt(parts, tensor.dtype)


def _row_major(tensor: Tensor) -> NDArray[Any]:
    """A copy in the one layout that all ranks share; their own may differ."""
    return np.array(tensor._read(), order="C")


def _as_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)


def _write(target: Tensor, source: Tensor) -> None:
    store(target, source.to(target.device, target.dtype))


def _checked_rank(job: Job, name: str, rank: int) -> int:
    if rank not in range(job.size):
        raise ValueError(f"{name} must be a rank from 0 to {job.size - 1}, got {rank!r}")
    return rank


def _finished(async_op: bool) -> Work | None:
    return Work() if async_op else None
