"""The kinds of data set, and ways to join and split them."""

from __future__ import annotations

import bisect
import itertools
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from threading import Event
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

import pyconv
from pyconv._tensor import Tensor
from pyconv.random import Generator, numpy_generator
from pyconv.utils.data.reader import BatchReader, batch_reader

if TYPE_CHECKING:  # with the default, `loader = DataLoader(...)` needs no annotation
    import typing_extensions

    Sample = typing_extensions.TypeVar("Sample", covariant=True, default=Any)
else:
    Sample = TypeVar("Sample", covariant=True)


class Dataset(Generic[Sample]):
    """A collection of samples. Subclasses define `__getitem__` and `__len__`."""

    def __getitem__(self, index: Any) -> Sample:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__")

    def __add__(self, other: Any) -> Dataset[Sample]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[Sample], Iterable[Sample]):
    """A stream of samples. Subclasses define `__iter__`; with workers, each runs it (see `get_worker_info`)."""

    def __add__(self, other: Any) -> Dataset[Sample]:
        return ChainDataset([self, other])


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Sample i is row i of each tensor."""

    def __init__(self, *tensors: Tensor) -> None:
        if not tensors or not all(isinstance(tensor, Tensor) for tensor in tensors):
            raise TypeError(f"TensorDataset: expected tensors, got {[type(tensor).__name__ for tensor in tensors]}")
        lengths = [len(tensor) for tensor in tensors]
        if len(set(lengths)) > 1:
            raise ValueError(f"TensorDataset: the tensors must have the same number of rows, got {lengths}")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])

    def _batch_reader(self) -> BatchReader:
        return _RowReader(self)


class _RowReader(BatchReader):
    draws = False

    def __init__(self, dataset: TensorDataset) -> None:
        self.dataset = dataset

    def read(self, indices: np.ndarray, rng: np.random.Generator, stop: Event) -> np.ndarray:
        return indices

    def batch(self, raw: np.ndarray) -> list[Tensor]:
        return list(self.dataset[pyconv.tensor(raw)])

    def samples(self, raw: np.ndarray) -> list[Any]:
        return [self.dataset[index] for index in raw.tolist()]


class Subset(Dataset[Sample]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[Sample], indices: Sequence[int]) -> None:
        self.dataset = dataset
        self.indices = indices

    def __getitem__(self, index: Any) -> Sample:
        if isinstance(index, list):
            return self.dataset[[self.indices[each] for each in index]]
        return self.dataset[self.indices[index]]

    def __len__(self) -> int:
        return len(self.indices)

    def _batch_reader(self) -> BatchReader | None:
        whole = batch_reader(self.dataset)
        return whole and _SubsetReader(whole, np.asarray(self.indices).astype(np.int64).reshape(-1))


class _SubsetReader(BatchReader):
    def __init__(self, whole: BatchReader, indices: np.ndarray) -> None:
        self.whole = whole
        self.indices = indices
        self.slow = whole.slow
        self.runs_user_code = whole.runs_user_code

    def scales(self) -> bool:
        return self.whole.scales()

    def read(self, indices: np.ndarray, rng: np.random.Generator, stop: Event) -> Any:
        return self.whole.read(self.indices[indices], rng, stop)

    def batch(self, raw: Any) -> Any:
        return self.whole.batch(raw)

    def samples(self, raw: Any) -> list[Any]:
        return self.whole.samples(raw)


class ConcatDataset(Dataset[Sample]):
    """Several data sets, end to end."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if not self.datasets:
            raise ValueError("ConcatDataset: expected at least one data set")
        if any(isinstance(dataset, IterableDataset) for dataset in self.datasets):
            raise TypeError("ConcatDataset: an IterableDataset cannot be indexed; join those with ChainDataset")
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, index: int) -> Sample:
        if not -len(self) <= index < len(self):
            raise IndexError(f"index {index} is out of range for {len(self)} samples")
        index = int(index) % len(self)
        part = bisect.bisect_right(self.cumulative_sizes, index)
        sample: Sample = self.datasets[part][index - (self.cumulative_sizes[part - 1] if part else 0)]
        return sample

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class ChainDataset(IterableDataset[Sample]):
    """Several streams, one after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = datasets

    def __iter__(self) -> Iterator[Sample]:
        return itertools.chain.from_iterable(self.datasets)

    def __len__(self) -> int:
        return sum(map(len, self.datasets))


def random_split(dataset: Any, lengths: Sequence[float], generator: Generator | None = None) -> list[Subset[Any]]:
    """Splits a data set at random. `lengths` are counts that sum to its length, or fractions that sum to 1."""
    total = len(dataset)
    if any(length < 0 for length in lengths):
        raise ValueError(f"random_split: lengths cannot be negative, got {list(lengths)}")
    if math.isclose(sum(lengths), 1):
        counts = [math.floor(total * fraction) for fraction in lengths]
        for extra in range(total - sum(counts)):
            counts[extra % len(counts)] += 1
        if 0 in counts:
            warnings.warn(f"random_split: part {counts.index(0)} is empty", stacklevel=2)
    else:
        counts = [int(length) for length in lengths]
    if sum(counts) != total:
        raise ValueError(f"random_split: lengths must sum to 1 or to the {total} samples, got {list(lengths)}")
    order = numpy_generator(generator).permutation(total).tolist()
    ends = itertools.accumulate(counts)
    return [Subset(dataset, order[end - count : end]) for end, count in zip(ends, counts, strict=True)]
