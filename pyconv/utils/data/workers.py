"""Worker processes, for data sets that run Python for each sample."""

from __future__ import annotations

import io
import multiprocessing
import pickle
import random
import signal
import socket
import struct
import traceback
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from threading import Event
from typing import Any

import numpy as np

import pyconv
from pyconv._tensor import Tensor
from pyconv.utils.data.fetch import Fetcher, Task

_LENGTH = struct.Struct("<Q")


@dataclass(frozen=True)
class WorkerInfo:
    id: int
    num_workers: int
    seed: int
    dataset: Any


_this_worker: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a loader's worker: its `id`, `num_workers`, `seed` and copy of the `dataset`. Elsewhere None."""
    return _this_worker


class Worker:
    """A process that answers tasks in the order in which they were sent. It ends with this object."""

    def __init__(
        self, context: Any, info: WorkerInfo, fetcher: Fetcher, init: Callable[[int], None] | None, finishes: bool
    ) -> None:
        self._socket, theirs = socket.socketpair()
        if context is None or isinstance(context, str):
            context = multiprocessing.get_context(context)
        arguments = (theirs, self._socket, info, fetcher, init, finishes)
        self._process = context.Process(target=_serve, args=arguments, daemon=True)
        with theirs:
            self._process.start()
        self.close = weakref.finalize(self, _stop, self._process, self._socket, multiprocessing.current_process().pid)

    def send(self, task: Task) -> None:
        try:
            _send(self._socket, _pack(task))
        except ConnectionError:
            pass  # `receive` says how the worker ended

    def receive(self, timeout: float) -> tuple[Any, Exception | None]:
        """The result of the oldest task, or what it raised."""
        self._socket.settimeout(timeout or None)
        try:
            result, error = _receive(self._socket)
        except TimeoutError:
            raise RuntimeError(f"DataLoader timed out after {timeout} seconds") from None
        except (EOFError, ConnectionError):
            self._process.join(1)
            raise RuntimeError(
                f"DataLoader worker (pid {self._process.pid}) exited unexpectedly with code {self._process.exitcode}; "
                "num_workers=0 may show why"
            ) from None
        return result, error


def _stop(process: Any, connection: socket.socket, parent: int | None) -> None:
    connection.close()
    if multiprocessing.current_process().pid == parent:  # a forked child inherits its parent's finalizers
        process.kill()
        process.join()


def _serve(
    connection: socket.socket,
    parents_end: socket.socket,
    info: WorkerInfo,
    fetcher: Fetcher,
    init: Callable[[int], None] | None,
    finishes: bool,
) -> None:
    global _this_worker
    _this_worker = info
    parents_end.close()  # or the parent's death would go unnoticed
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches every process; the parent stops us
    pyconv.set_num_threads(1)
    pyconv.manual_seed(info.seed)
    random.seed(info.seed)
    np.random.seed(info.seed % 2**32)

    sender = ThreadPoolExecutor(1)  # so that the next batch is made while this one waits to be read
    ready, never = False, Event()
    while True:
        try:
            task = _receive(connection)
        except (EOFError, ConnectionError):
            return
        try:
            if not ready:
                if init:
                    init(info.id)
                fetcher, ready = fetcher.in_worker(), True
            result = fetcher.start(task, never)
            message = _pack((fetcher.finish(result) if finishes else result, None))
        except Exception as error:
            message = _pack((None, _portable(error, info.id)))
        sender.submit(_send, connection, message)


def _portable(error: Exception, worker: int) -> Exception:
    """The error in a form that survives pickling, with its traceback as text."""
    text = f"In DataLoader worker {worker}:\n{traceback.format_exc()}"
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(text)
    copy.__dict__["__notes__"] = [text]
    return copy


class _Pickler(pickle.Pickler):
    """Sends a tensor's memory in the order that it has, and has the other side adopt it."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is Tensor and not value.requires_grad and value.ndim:
            array = value._read()
            order = np.argsort([-stride for stride in array.strides], kind="stable")
            return _tensor, (array.transpose(order).copy(), np.argsort(order), value.dtype)
        return NotImplemented


def _tensor(array: np.ndarray, order: np.ndarray, dtype: Any) -> Tensor:
    return Tensor._adopt(array.transpose(order), dtype)


def _pack(value: Any) -> list[memoryview]:
    """A pickle, then the memory of its arrays, which thus crosses the socket with no further copy."""
    file = io.BytesIO()
    arrays: list[pickle.PickleBuffer] = []
    _Pickler(file, protocol=5, buffer_callback=arrays.append).dump(value)
    return [file.getbuffer(), *(array.raw() for array in arrays)]


def _send(connection: socket.socket, parts: list[memoryview]) -> None:
    connection.sendall(b"".join(map(_LENGTH.pack, (len(parts), *map(len, parts)))))
    for part in parts:
        connection.sendall(part)


def _receive(connection: socket.socket) -> Any:
    (count,) = _LENGTH.unpack(_read(connection, _LENGTH.size))
    lengths = _LENGTH.iter_unpack(_read(connection, count * _LENGTH.size))
    stream, *arrays = (_read(connection, length) for (length,) in lengths)
    return pickle.loads(stream, buffers=arrays)


def _read(connection: socket.socket, size: int) -> memoryview:
    whole = rest = np.empty(size, np.uint8).data
    while rest:
        received = connection.recv_into(rest, 0, socket.MSG_WAITALL if connection.gettimeout() is None else 0)
        if not received:
            raise EOFError
        rest = rest[received:]
    return whole
