"""Keeps the ranks' copies of a model equal: the work behind `DistributedDataParallel`."""

from __future__ import annotations

import functools
import math
import zlib
from collections.abc import Sequence

import numpy as np

from pyconv import dtypes
from pyconv._tensor import Tensor
from pyconv.devices import CPU
from pyconv.distributed import nccl
from pyconv.distributed.collectives import copy_from
from pyconv.distributed.job import Job
from pyconv.distributed.overlap import AllReduce, offsets_in_bucket
from pyconv.distributed.process_group import joined
from pyconv.engine import recorder
from pyconv.engine.op import Meta
from pyconv.ops.base import value_of, wrap
from pyconv.ops.writes import store_value

Metas = tuple[Meta, ...]


def start(group: Job | None, tensors: Sequence[Tensor], bucket_bytes: int, copies: bool) -> None:
    """Check that all ranks have the same model, and if `copies`, give them rank 0's values."""
    job = joined(group)
    options = f"buckets of {bucket_bytes} bytes, init_sync={copies}"
    with job.collective(f"DistributedDataParallel({options}) for {_describe(_metas(tensors))}"):
        for tensor in tensors if copies else ():
            copy_from(job, 0, tensor)


def average_gradients(
    parameters: Sequence[Tensor],
    reached: Sequence[bool],
    buffers: Sequence[Tensor],
    bucket_bytes: int,
    share: float | None = None,
) -> None:
    """Record the mean of each gradient that a rank's backward pass `reached`, and give all ranks rank 0's buffers.

    `share` is this rank's weight in the mean, if the ranks differ.
    """
    job = joined()
    if job.size == 1:
        return
    call = f"backward() for {_describe(_metas([*parameters, *buffers]))}"
    with job.collective(call, bytes(reached)) as all_reached_the_same:
        wanted = np.array(reached)
        if not all_reached_the_same:
            job.world.Allreduce(job.mpi.IN_PLACE, wanted, job.mpi.LOR)
        # Every parameter keeps its place, so that the buckets are the same on every step.
        grads = []
        for parameter, is_wanted in zip(parameters, wanted.tolist(), strict=True):
            if is_wanted and parameter._grad is None:
                parameter._grad = parameter.new_zeros(parameter.shape)
            grads.append(parameter._grad if is_wanted else parameter.new_zeros(parameter.shape))
        # The backward pass makes the last layer's gradients first.
        weight = 1 / job.size if share is None else share
        count = _sum_in_place(job, grads[::-1], weight, bucket_bytes, 0)  # type: ignore[arg-type]
        _sum_in_place(job, buffers, float(job.rank == 0), bucket_bytes, count)


def _sum_in_place(job: Job, tensors: Sequence[Tensor], scale: float, bucket_bytes: int, first: int) -> int:
    """Record the sums of `scale * tensor` in buckets that are numbered from `first`. Returns how many there are."""
    buckets = _fill_buckets(_metas(tensors), bucket_bytes)
    for number, (members, dtype, size) in enumerate(buckets, first):
        parts = [tensors[index] for index in members]
        home = place = parts[0].device
        memory = captured = None
        if home is not CPU and nccl.connects(job, home):
            memory, captured = nccl.bucket_memory(home, dtype, size, number)
        else:
            place = CPU
        if job.turn and job.turn.meta.device is not place:  # each device has its own plan
            recorder.stored(job.turn)
            job.turn = None
        values = [value_of(part if home is place else part.to(place)) for part in parts]
        inputs = job.turn, memory, *values
        job.turn, *sums = recorder.record(AllReduce(scale, captured), inputs, (), place, training=True)
        for part, total in zip(parts, sums, strict=True):
            store_value(part, total if home is place else value_of(wrap(total).to(home)))
    return len(buckets)


@functools.lru_cache(maxsize=64)
def _fill_buckets(metas: Metas, bucket_bytes: int) -> list[tuple[list[int], dtypes.dtype, int]]:
    """The members, type and size of each bucket, in the order in which they fill up."""
    buckets: list[list[int]] = []
    filling: dict[object, tuple[list[int], int]] = {}
    for index, meta in enumerate(metas):
        if 2 * meta.nbytes > bucket_bytes:  # on its own, it needs no copy
            buckets.append([index])
        elif meta.nbytes:
            kind = meta.device, dtypes.arithmetic(meta.dtype)
            members, nbytes = filling.get(kind, ([], bucket_bytes))
            if nbytes + meta.nbytes > bucket_bytes:
                members, nbytes = [], 0
                buckets.append(members)
            members.append(index)
            filling[kind] = members, nbytes + meta.nbytes
    return [
        (members, dtypes.arithmetic(metas[members[0]].dtype), offsets_in_bucket(metas[i].shape for i in members)[1])
        for members in sorted(buckets, key=lambda members: members[-1])
    ]


def _metas(tensors: Sequence[Tensor]) -> Metas:
    return tuple([tensor._meta for tensor in tensors])


@functools.lru_cache(maxsize=64)
def _describe(metas: Metas) -> str:
    listing = " ".join(f"{meta} {meta.device.type}" for meta in metas)
    elements = sum(math.prod(meta.shape) for meta in metas)
    return (
        f"{len(metas)} tensors of {elements:,} elements (shapes, types and devices {zlib.crc32(listing.encode()):08x})"
    )
