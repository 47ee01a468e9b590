"""Making one batch, in a stage that may run ahead of training and a stage that runs in the training thread."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from threading import Event
from typing import Any, NamedTuple

import numpy as np

from pyconv.utils.data.collate import default_collate
from pyconv.utils.data.reader import BatchReader, batch_reader
from pyconv.utils.data.sampler import in_batches


class Task(NamedTuple):
    epoch: int  # counts the loader's passes
    seed: tuple[int, int]  # a batch has its own, so its augmentation does not depend on who makes it
    indices: Any


class EndOfStream(Exception):
    """An iterable data set has no more samples."""


class Fetcher(ABC):
    threaded = False  # `start` is slow, and safe in any thread
    runs_user_code = True  # for each sample, which is work to share out among processes

    def __init__(self, dataset: Any, collate: Callable[[Any], Any]) -> None:
        self.dataset = dataset
        self.collate = collate

    @abstractmethod
    def start(self, task: Task, stop: Event) -> Any: ...

    def finish(self, started: Any) -> Any:
        return started

    def in_worker(self) -> Fetcher:
        """The fetcher that a worker process runs, made after `worker_init_fn` has had its way with the data set."""
        return self


class ItemFetcher(Fetcher):
    """One sample, with no batching."""

    def start(self, task: Task, stop: Event) -> Any:
        return self.collate(self.dataset[task.indices])


class SampleFetcher(Fetcher):
    """Any data set that can be indexed, a sample at a time."""

    def start(self, task: Task, stop: Event) -> Any:
        if fetch_many := getattr(self.dataset, "__getitems__", None):
            return self.collate(fetch_many(task.indices))
        return self.collate([self.dataset[index] for index in task.indices])


class StreamFetcher(Fetcher):
    def __init__(self, dataset: Any, collate: Callable[[Any], Any], batch_size: int | None, drop_last: bool) -> None:
        super().__init__(dataset, collate)
        self.batch_size = batch_size
        self.drop_last = drop_last
        self.epoch = -1
        self.stream: Iterator[Any] = iter(())

    def start(self, task: Task, stop: Event) -> Any:
        if task.epoch != self.epoch:
            self.epoch = task.epoch
            self.stream = iter(self.dataset)
            if self.batch_size:
                self.stream = in_batches(self.stream, self.batch_size, self.drop_last)
        for samples in self.stream:
            return self.collate(samples)
        raise EndOfStream


class BatchFetcher(Fetcher):
    """A built-in data set, a batch at a time."""

    def __init__(self, dataset: Any, collate: Callable[[Any], Any], reader: BatchReader) -> None:
        super().__init__(dataset, collate)
        self.reader = reader
        self.threaded = reader.slow
        self.runs_user_code = reader.runs_user_code or collate is not default_collate

    def start(self, task: Task, stop: Event) -> Any:
        indices = np.fromiter(task.indices, np.int64)
        rng: Any = np.random.default_rng(task.seed) if self.reader.draws else None
        return self.reader.read(indices, rng, stop)

    def finish(self, started: Any) -> Any:
        if self.collate is default_collate:
            return self.reader.batch(started)
        return self.collate(self.reader.samples(started))

    def in_worker(self) -> Fetcher:
        return indexed_fetcher(self.dataset, self.collate)


def indexed_fetcher(dataset: Any, collate: Callable[[Any], Any]) -> Fetcher:
    reader = batch_reader(dataset)
    return BatchFetcher(dataset, collate, reader) if reader else SampleFetcher(dataset, collate)
