"""The loader: which batches are made, where, and how far ahead."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Event
from typing import Any, Generic

import pyconv
from pyconv import random
from pyconv._arguments import positive_integer
from pyconv.utils.data.collate import default_collate, default_convert
from pyconv.utils.data.dataset import IterableDataset, Sample
from pyconv.utils.data.fetch import (
    BatchFetcher,
    EndOfStream,
    Fetcher,
    ItemFetcher,
    StreamFetcher,
    Task,
    indexed_fetcher,
)
from pyconv.utils.data.sampler import BatchSampler, RandomSampler, SequentialSampler, count_batches
from pyconv.utils.data.workers import Worker, WorkerInfo

_MAX_THREADS = 12  # each holds a batch, and beyond this they only queue for the interpreter's lock

# A batch, once called. A bad sample raises in the call, and so does not end the generator that runs the pass.
Pending = Callable[[], Any]
Pass = Generator[Pending, None, None]


class DataLoader(Generic[Sample]):
    """Iterates over a data set in batches, with PyTorch's arguments.

    Built-in data sets and transforms work on whole batches, and image files are decoded ahead of training by
    threads. `num_workers` starts processes only where there is Python work to share out. Batches always come in
    order, and `pin_memory` changes no result.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Any = None,
        batch_sampler: Any = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: random.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        stream = isinstance(dataset, IterableDataset)
        own_order = bool(shuffle) or sampler is not None
        refusals = {
            f"num_workers cannot be negative, got {num_workers}": num_workers < 0,
            f"timeout cannot be negative, got {timeout}": timeout < 0,
            "timeout, prefetch_factor, persistent_workers and multiprocessing_context need num_workers > 0": (
                num_workers == 0 and (timeout or prefetch_factor or persistent_workers or multiprocessing_context)
            ),
            "an IterableDataset sets its own order, so it takes no shuffle, sampler or batch_sampler": (
                stream and (own_order or batch_sampler is not None)
            ),
            "give shuffle or sampler, not both": shuffle and sampler is not None,
            "batch_sampler replaces batch_size, shuffle, sampler and drop_last": (
                batch_sampler is not None and (batch_size != 1 or own_order or drop_last)
            ),
            "drop_last needs a batch_size": batch_size is None and drop_last,
        }
        for message, refused in refusals.items():
            if refused:
                raise ValueError(f"DataLoader: {message}")

        if batch_sampler is not None:
            batch_size = None
        elif batch_size is not None:
            batch_size = positive_integer("DataLoader", "batch_size", batch_size)
        if sampler is None and not stream:
            sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
        if batch_size and not stream:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        if prefetch_factor is not None:
            positive_integer("DataLoader", "prefetch_factor", prefetch_factor)

        self.dataset = dataset
        self.batch_size = batch_size
        self.sampler = sampler
        self.batch_sampler = batch_sampler
        self.num_workers = num_workers
        self.collate_fn = collate_fn or (
            default_collate if batch_size or batch_sampler is not None else default_convert
        )
        self.pin_memory = pin_memory
        self.pin_memory_device = pin_memory_device
        self.drop_last = drop_last
        self.timeout = timeout
        self.worker_init_fn = worker_init_fn
        self.multiprocessing_context = multiprocessing_context
        self.generator = generator
        self.prefetch_factor = prefetch_factor or (2 if num_workers else None)
        self.persistent_workers = persistent_workers
        self.in_order = in_order
        self._epoch = 0
        self._idle_workers: list[Worker] = []

    def __len__(self) -> int:
        if isinstance(self.dataset, IterableDataset):
            return count_batches(len(self.dataset), self.batch_size or 1, self.drop_last)  # type: ignore[arg-type]
        return len(self.sampler if self.batch_sampler is None else self.batch_sampler)

    def __iter__(self) -> Iterator[Any]:
        fetcher: Fetcher
        order: Iterable[Any]
        if isinstance(self.dataset, IterableDataset):
            fetcher = StreamFetcher(self.dataset, self.collate_fn, self.batch_size, self.drop_last)
            order = itertools.repeat(None)
        elif self.batch_sampler is None:
            fetcher, order = ItemFetcher(self.dataset, self.collate_fn), self.sampler
        else:
            fetcher, order = indexed_fetcher(self.dataset, self.collate_fn), self.batch_sampler

        epoch = self._epoch = self._epoch + 1
        seed = int(random.numpy_generator(self.generator).integers(2**62))
        tasks = (Task(epoch, (seed, number), indices) for number, indices in enumerate(order))
        if self.num_workers and (fetcher.runs_user_code or fetcher.threaded):
            return _Batches(self, self._in_workers(fetcher, tasks, seed))
        if isinstance(fetcher, BatchFetcher) and fetcher.threaded:
            return _Batches(self, _in_threads(fetcher, tasks))
        return _Batches(self, _on_demand(fetcher, tasks))

    def _in_workers(self, fetcher: Fetcher, tasks: Iterator[Task], seed: int) -> Pass:
        def submit(worker: Worker) -> None:
            for task in itertools.islice(tasks, 1):
                worker.send(task)
                queue.append(worker)

        def deliver(result: Any, error: Exception | None) -> Any:
            if error:
                raise error
            return result if finishes else fetcher.finish(result)

        # Images cross the socket as bytes, a quarter of their final size, unless the user's code has yet to run.
        finishes = fetcher.runs_user_code
        workers, self._idle_workers = self._idle_workers, []
        queue: deque[Worker] = deque()
        try:
            for number in range(len(workers), self.num_workers):
                info = WorkerInfo(number, self.num_workers, seed + number, self.dataset)
                workers.append(Worker(self.multiprocessing_context, info, fetcher, self.worker_init_fn, finishes))
            for worker in workers * (self.prefetch_factor or 1):
                submit(worker)
            while queue:
                worker = queue.popleft()
                result, error = worker.receive(self.timeout)
                if not isinstance(error, EndOfStream):
                    submit(worker)
                    yield partial(deliver, result, error)
            if self.persistent_workers:
                workers, self._idle_workers = self._idle_workers, workers
        finally:
            for worker in workers:
                worker.close()


def _on_demand(fetcher: Fetcher, tasks: Iterator[Task]) -> Pass:
    def make(task: Task) -> Any:
        return fetcher.finish(fetcher.start(task, never))

    never = Event()
    for task in tasks:
        yield partial(make, task)


def _in_threads(fetcher: BatchFetcher, tasks: Iterator[Task]) -> Pass:
    def deliver(future: Any) -> Any:
        return fetcher.finish(future.result())

    threads = min(pyconv.get_num_threads(), _MAX_THREADS) if fetcher.reader.scales() else 1
    pool, stop = ThreadPoolExecutor(threads, thread_name_prefix="pyconv-loader"), Event()
    futures = (pool.submit(fetcher.start, task, stop) for task in tasks)
    try:
        queue = deque(itertools.islice(futures, threads))
        while queue:
            queue.extend(itertools.islice(futures, 1))
            yield partial(deliver, queue.popleft())
    finally:
        stop.set()
        pool.shutdown(wait=False, cancel_futures=True)


class _Batches:
    """One pass. Its threads or processes stop when it ends, is interrupted, or is dropped."""

    def __init__(self, loader: DataLoader[Any], pending: Pass) -> None:
        self._loader = loader
        self._pending = pending

    def __iter__(self) -> _Batches:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def close(self) -> None:
        """Ends the pass now, even if a traceback still holds it."""
        self._pending.close()

    def __next__(self) -> Any:
        try:
            return next(self._pending)()
        except EndOfStream:
            self._pending.close()
            raise StopIteration from None
        except KeyboardInterrupt:
            self._pending.close()
            raise
