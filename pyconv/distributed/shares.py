"""Splits each batch of one loader among the ranks, so that together they do what one process would."""

from __future__ import annotations

import copy
import itertools
import pickle
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from pyconv import random
from pyconv.distributed.job import Job
from pyconv.utils.data import BatchSampler, DataLoader, DistributedSampler, RandomSampler, SequentialSampler


def rows_of(job: Job, count: int) -> slice:
    """This rank's rows of a batch. Where none is left it gets a stand-in, which must count for nothing."""
    return slice(job.rank, None, job.size) if job.rank < count else slice(1)


def branch_random_stream(job: Job) -> None:
    """Rank 0 goes on with its stream. Each other rank gets one of its own, made from that, for its masks and crops."""
    with job.collective("the start of a pass over the data"):
        state = job.world.bcast(random.get_rng_state().tolist())
    if job.rank:
        random.manual_seed(np.random.SeedSequence([job.rank, *state]).generate_state(1, np.uint64)[0])


class SharedOrder:
    """A sampler that all ranks go through alike, because its order comes from rank 0's random stream."""

    def __init__(self, job: Job, sampler: Any) -> None:
        self.job, self.sampler = job, sampler

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[Any]:
        job = self.job
        with job.collective("the start of a loader's pass"):
            state = job.world.bcast(random.get_rng_state())
        with random.fork_rng(enabled=job.rank != 0):
            random.set_rng_state(state)
            items = iter(self.sampler)
            first = list(itertools.islice(items, 1))
        with job.collective("the first batch of a pass", pickle.dumps([np.asarray(x).tolist() for x in first])) as same:
            pass
        if not same:
            raise ValueError("the ranks' samplers give different orders; give all the same data, and the same seed")
        yield from itertools.chain(first, items)


class SharedBatches(SharedOrder):
    """A batch sampler that gives this rank's rows. `counts` queues the sizes of the whole batches."""

    def __iter__(self) -> Iterator[Any]:
        self.counts: deque[int] = deque()
        for indices in map(list, super().__iter__()):
            self.counts.append(len(indices))
            yield indices[rows_of(self.job, len(indices))]


def shared(job: Job, loader: DataLoader[Any]) -> DataLoader[Any]:
    """A loader that reads only this rank's rows, or, if its data comes in batches, all in one order."""
    if isinstance(loader.batch_sampler, SharedOrder) or isinstance(loader.sampler, SharedOrder):
        return loader
    loader, sampler = copy.copy(loader), getattr(loader.batch_sampler, "sampler", None)
    if isinstance(sampler, DistributedSampler) and sampler.num_replicas == job.size:
        # Its batches are shares already. Those of the whole order are the same size, and have no padding.
        whole = (RandomSampler if sampler.shuffle else SequentialSampler)(sampler.dataset)
        batches: Any = loader.batch_sampler
        loader.batch_sampler = BatchSampler(whole, batches.batch_size * job.size, batches.drop_last)
    if loader.batch_sampler is not None:
        loader.batch_sampler = SharedBatches(job, loader.batch_sampler)
    elif loader.sampler is not None:
        loader.sampler = SharedOrder(job, loader.sampler)
    return loader
