"""The sampler that gives each process of a job its share of the data."""

from __future__ import annotations

import importlib
from collections.abc import Iterator, Sized

import numpy as np

from pyconv._arguments import positive_integer
from pyconv.utils.data.sampler import Sampler, count_batches


class DistributedSampler(Sampler[int]):
    """Every `num_replicas`-th index of an order that all ranks share. Call `set_epoch` before each pass.

    All ranks get the same number of indices: the first ones are repeated, or with `drop_last` the last are left out.
    """

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        if num_replicas is None:
            num_replicas = importlib.import_module("pyconv.distributed").get_world_size()
        if rank is None:
            rank = importlib.import_module("pyconv.distributed").get_rank()
        self.num_replicas = positive_integer("DistributedSampler", "num_replicas", num_replicas)
        if not 0 <= rank < num_replicas:
            raise ValueError(f"DistributedSampler: rank must be from 0 to {num_replicas - 1}, got {rank}")
        self.dataset = dataset
        self.rank = rank
        self.shuffle = shuffle
        self.seed = seed
        self.drop_last = drop_last
        self.epoch = 0
        self.num_samples = count_batches(len(dataset), num_replicas, drop_last)
        self.total_size = self.num_samples * num_replicas

    def set_epoch(self, epoch: int) -> None:
        """Chooses the order of the next pass."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        order = np.arange(len(self.dataset))
        if self.shuffle:
            np.random.default_rng((self.seed + self.epoch) % 2**64).shuffle(order)
        return iter(np.resize(order, self.total_size)[self.rank :: self.num_replicas].tolist())

    def __len__(self) -> int:
        return self.num_samples
