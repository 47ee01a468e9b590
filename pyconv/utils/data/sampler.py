"""Samplers: the order in which a loader visits a data set."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

import numpy as np

from pyconv._arguments import positive_integer
from pyconv.random import Generator, numpy_generator

Index = TypeVar("Index", covariant=True)


def in_batches(items: Iterable[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    items = iter(items)
    while len(batch := list(itertools.islice(items, size))) == size:
        yield batch
    if batch and not drop_last:
        yield batch


def count_batches(samples: int, size: int, drop_last: bool) -> int:
    return samples // size if drop_last else -(-samples // size)


class Sampler(Generic[Index]):
    """Yields a data set's indices. Subclasses define `__iter__`, and `__len__` if the loader's length is wanted."""

    def __iter__(self) -> Iterator[Index]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")


class SequentialSampler(Sampler[int]):
    """Every index, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """Indices in a new random order on every pass."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        if len(data_source) == 0:
            raise ValueError("RandomSampler: the data set is empty, so there is nothing to shuffle")
        self.data_source = data_source
        self.replacement = replacement
        self._count = None if num_samples is None else positive_integer("RandomSampler", "num_samples", num_samples)
        self.generator = generator

    @property
    def num_samples(self) -> int:
        """How many indices a pass gives."""
        return self._count or len(self.data_source)

    def __iter__(self) -> Iterator[int]:
        rng, size, left = numpy_generator(self.generator), len(self.data_source), self.num_samples
        while left > 0:  # a round at a time, since an endless sampler is often written as a huge num_samples
            indices = rng.integers(size, size=size) if self.replacement else rng.permutation(size)
            yield from indices[:left].tolist()
            left -= size

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """The given indices, in a new random order on every pass."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices = indices
        self.generator = generator

    def __iter__(self) -> Iterator[int]:
        return iter(numpy_generator(self.generator).permutation(np.asarray(self.indices)).tolist())

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """Draws index i with a probability in proportion to `weights[i]`."""

    def __init__(
        self, weights: Any, num_samples: int, replacement: bool = True, generator: Generator | None = None
    ) -> None:
        self.weights = np.asarray(weights).astype(np.float64)
        if self.weights.ndim != 1 or not 0 < self.weights.sum() < np.inf or self.weights.min() < 0:
            raise ValueError("WeightedRandomSampler: expected one finite, non-negative weight a sample, not all zero")
        self.num_samples = positive_integer("WeightedRandomSampler", "num_samples", num_samples)
        if not replacement and num_samples > (possible := np.count_nonzero(self.weights)):
            raise ValueError(f"WeightedRandomSampler: cannot draw {num_samples} of {possible} without replacement")
        self.replacement = replacement
        self.generator = generator

    def __iter__(self) -> Iterator[int]:
        weights = np.asarray(self.weights, np.float64)
        rng = numpy_generator(self.generator)
        return iter(rng.choice(len(weights), self.num_samples, self.replacement, weights / weights.sum()).tolist())

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[int]]):
    """Groups another sampler's indices into lists of `batch_size`."""

    def __init__(self, sampler: Any, batch_size: int, drop_last: bool) -> None:
        self.sampler = sampler
        self.batch_size = positive_integer("BatchSampler", "batch_size", batch_size)
        self.drop_last = drop_last

    def __iter__(self) -> Iterator[list[int]]:
        return in_batches(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return count_batches(len(self.sampler), self.batch_size, self.drop_last)
