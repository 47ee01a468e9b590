"""Whatever `fit`, `evaluate` and `predict` are given, as batches from a `DataLoader`."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Generator, Iterable, Iterator, Sized
from operator import itemgetter
from threading import Event
from typing import Any

import numpy as np

from pyconv._arguments import positive_integer
from pyconv._tensor import Tensor
from pyconv.keras.tensors import adopted, is_list
from pyconv.utils.data import DataLoader, Dataset, IterableDataset
from pyconv.utils.data.reader import BatchReader

Batch = tuple[Any, Any, Any]  # inputs, targets and sample weights; the last two may be None


def nested(function: Any, data: Any) -> Any:
    """Apply a function to each array of a tuple or list of them, or of such lists."""
    if isinstance(data, (list, tuple)):
        return type(data)([nested(function, item) for item in data])
    return None if data is None else function(data)


class Samples(Dataset[Any], BatchReader):
    """A data set that reads whole batches. Subclasses define `read` and `__len__`."""

    def __len__(self) -> int:
        raise NotImplementedError

    def batch(self, raw: Any) -> Any:
        return raw

    def samples(self, raw: Any) -> list[Any]:
        return [nested(lambda array, row=row: array[row], raw) for row in range(len(raw[0]))]

    def __getitem__(self, index: int) -> Any:
        return nested(lambda array: array[0], self.read(np.array([index]), np.random.default_rng(index), Event()))

    def _batch_reader(self) -> BatchReader:
        return self


class Arrays(Samples):
    """Rows of arrays in memory. They are converted a batch at a time, so there is never a second copy of all."""

    draws = False

    def __init__(self, *parts: Any) -> None:
        def as_rows(data: Any) -> Any:
            if isinstance(data, dict):
                raise TypeError("pass several inputs or targets as a list, in the order of the model's")
            if is_list(data):
                return list(map(as_rows, data))
            return data if data is None or isinstance(data, Tensor) else np.asarray(data)

        self.parts = tuple(map(as_rows, parts))
        lengths: list[int] = []
        nested(lambda array: lengths.append(len(array) if array.ndim else 0), self.parts)
        if len(set(lengths)) != 1 or not lengths[0]:
            raise ValueError(f"inputs and targets must have the same number of samples, and some; got {lengths}")
        self.count = lengths[0]

    def __len__(self) -> int:
        return self.count

    def read(self, indices: np.ndarray, rng: np.random.Generator, stop: Event) -> Any:
        return nested(itemgetter(indices), self.parts)

    def batch(self, raw: Any) -> Any:
        return nested(adopted, raw)


class PyDataset:
    """Batches by number. Subclasses define `__getitem__`, which gives `(x, y)` for a batch, and `__len__`.

    `workers`, `use_multiprocessing` and `max_queue_size` only tune Keras, and change no result.
    """

    def __init__(self, workers: int = 1, use_multiprocessing: bool = False, max_queue_size: int = 10) -> None:
        pass

    def on_epoch_end(self) -> None:
        """Called after each pass."""


class Batches:
    """Passes over a source of batches. With `steps`, each pass goes on from where the last one ended."""

    def __init__(self, source: Iterable[Any], steps: int | None) -> None:
        self.source = source
        self.steps = None if steps is None else positive_integer("fit", "a number of steps", steps)
        self._stream = None if steps is None else self._endless()
        if steps is None and isinstance(source, Sized):
            with contextlib.suppress(TypeError):  # a loader over a stream has no length
                self.steps = len(source)

    def one_pass(self) -> Generator[Batch, None, None]:
        """Close it to stop the loader's threads or processes at once."""
        empty = True
        with contextlib.closing(self._once()) as once:
            for batch in once if self._stream is None else itertools.islice(self._stream, self.steps):
                empty = False
                yield batch
        if empty:
            raise ValueError(
                "the data gave no batch; a generator serves one pass, unless it is endless and given steps"
            )

    def close(self) -> None:
        if self._stream is not None:
            self._stream.close()

    def _once(self) -> Generator[Batch, None, None]:
        batches = iter(self.source)
        try:
            for batch in batches:
                parts = batch if isinstance(batch, (list, tuple)) else (batch,)
                if not 1 <= len(parts) <= 3:
                    raise ValueError(f"a batch must be x, (x, y) or (x, y, sample_weight), but has {len(parts)} parts")
                x, y, sample_weight = [*parts, None, None][:3]
                yield x, y, sample_weight
        finally:
            if isinstance(self.source, DataLoader):
                batches.close()  # type: ignore[attr-defined]
        if isinstance(dataset := getattr(self.source, "dataset", None), PyDataset):
            dataset.on_epoch_end()

    def _endless(self) -> Generator[Batch, None, None]:
        yield from self._once()
        while not isinstance(self.source, Iterator):
            with contextlib.closing(self._once()) as again:
                if (first := next(again, None)) is None:
                    return
                yield first
                yield from again


def is_in_memory(x: Any) -> bool:
    return isinstance(x, list | tuple | dict) or hasattr(x, "__array__")


def batches_of(
    x: Any,
    y: Any = None,
    sample_weight: Any = None,
    batch_size: int | None = None,
    shuffle: bool = False,
    steps: int | None = None,
) -> Batches:
    """Arrays and data sets get a loader here. What is in batches already keeps its own size and order."""
    if is_in_memory(x):
        x = Arrays(x, y, sample_weight)
    elif y is not None or sample_weight is not None:
        raise ValueError("a data set, loader or generator gives its own targets, so pass no y or sample_weight")
    if isinstance(x, PyDataset):
        x = DataLoader(x, batch_size=None, shuffle=shuffle, collate_fn=lambda batch: batch)
    elif isinstance(x, Dataset):
        x = DataLoader(x, 32 if batch_size is None else batch_size, shuffle and not isinstance(x, IterableDataset))
    elif not isinstance(x, Iterable):
        raise TypeError(f"expected arrays, a data set, a loader or a generator, got {type(x).__name__}")
    else:
        x = getattr(x, "one_pass_loader", x)  # Keras's image iterators never end
        if batch_size not in (None, getattr(x, "batch_size", None)):
            raise ValueError(f"batch_size={batch_size} cannot apply: this data comes in batches already")
    return Batches(x, steps)
