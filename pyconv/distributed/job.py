"""This process's place in an MPI job, and the meetings that keep the ranks in step."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import hashlib
import os
import time
from collections.abc import Iterator
from typing import Any

import _pyconv
import numpy as np

from pyconv._optional import require
from pyconv.distributed import failure
from pyconv.engine import recorder
from pyconv.engine.value import Value

DEFAULT_TIMEOUT = 1800.0  # seconds
SPIN_SECONDS = 0.002  # a longer wait sleeps, and leaves the core to others
LONGEST_NAP = 0.01
EXIT = "the end of the program"


class Job:
    """All ranks. It lasts as long as the process, since MPI can start only once."""

    def __init__(self) -> None:
        self.mpi: Any = require("mpi4py.MPI", "distributed")
        self.world = self.mpi.COMM_WORLD.Dup()  # so that the user's own MPI calls never meet ours
        self.machine = self.world.Split_type(self.mpi.COMM_TYPE_SHARED)
        self.rank: int = self.world.rank
        self.size: int = self.world.size
        self.backend = "mpi"
        self.timeout = DEFAULT_TIMEOUT
        self.turn: Value | None = None  # a result of the latest all-reduce in a plan; holding it makes them all run
        self.gpu: int | None = None  # on which NCCL sums
        self._failure = ""
        self._pid = os.getpid()
        self._connect_executor()
        if self.size > 1:
            failure.watch(self.mpi.COMM_WORLD)
            atexit.register(self._leave)

    def _connect_executor(self) -> None:
        mpi = self.mpi
        self._sums = self.world.Dup()
        self._sums.Set_errhandler(mpi.ERRORS_ARE_FATAL)
        library = ctypes.CDLL(mpi.__file__)  # a search in it goes on to the MPI library that it links
        functions = [ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in ("MPI_Iallreduce", "MPI_Test")]
        handles = [each.handle for each in (mpi.SUM, mpi.FLOAT, mpi.DOUBLE, mpi.INT64_T)]
        fields = *functions, self._sums.handle, int(mpi.IN_PLACE), *handles
        _pyconv.connect_mpi([field % 2**64 for field in fields])

    @contextlib.contextmanager
    def collective(self, call: str, detail: bytes = b"") -> Iterator[bool]:
        """Meet the other ranks, which must be at the same `call`. Gives whether they have the same `detail` too.

        MPI itself would hang or mix up data if they were not.
        """
        if os.getpid() != self._pid:
            raise RuntimeError(f"{call} can't run in a forked process, such as a DataLoader's worker")
        self._settle()
        with self._guarded():
            same_call, same_detail = self._compare(call, detail)
            if same_call:
                yield same_detail
                return
            calls = self.world.allgather(call)
        other = next(rank for rank, theirs in enumerate(calls) if theirs != call)
        raise RuntimeError(
            f"the ranks are out of step: rank {self.rank} is at {call}, but rank {other} is at {calls[other]}. "
            "All must make the same collective calls, and take the same number of steps (DistributedSampler does that)"
        )

    def barrier(self, call: str) -> None:
        """Meet the other ranks, and see the GPU's queued sums through: the others need this rank for them."""
        with self.collective(call):
            if self.gpu is not None:
                _pyconv.synchronize(self.gpu)

    def _settle(self) -> None:
        """Run the all-reduces that are still pending: another rank may be waiting in one."""
        if self.turn is not None and self.turn.buffer is None:
            recorder.flush(self.turn.meta.device)
            if self.turn.buffer is None:
                self._failure = self.turn.error
        if self.turn is not None and self.turn.meta.device.type == "cuda" and _pyconv.is_emulated():
            _pyconv.synchronize(self.turn.meta.device.native)  # unlike a GPU, it works only while it is waited for
        self.turn = None
        if self._failure:
            raise RuntimeError(
                f"rank {self.rank} failed while the ranks were exchanging data, so it can't go on with them; "
                f"restart the job from a checkpoint. The failure was: {self._failure}"
            )

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._failure = str(error) or type(error).__name__
            raise

    def _compare(self, call: str, detail: bytes) -> tuple[bool, bool]:
        # The largest of each digest and of its negative show whether all are equal.
        first, second = _digest(call.encode()), _digest(detail)
        extremes = np.array([first, -first, second, -second], np.int64)
        request = self.world.Iallreduce(self.mpi.IN_PLACE, extremes, self.mpi.MAX)
        began = time.monotonic()
        while not request.Test():
            waited = time.monotonic() - began
            if waited > self.timeout and call != EXIT:
                raise TimeoutError(
                    f"rank {self.rank} waited {self.timeout:g} s for the other ranks at {call}; "
                    "if they need longer, pass a timeout to init_process_group"
                )
            os.sched_yield() if waited < SPIN_SECONDS else time.sleep(min(waited / 50, LONGEST_NAP))
        return extremes[0] == -extremes[1], extremes[2] == -extremes[3]

    def _leave(self) -> None:
        """Leaving is a collective call too, so a rank that leaves early is noticed."""
        if os.getpid() != self._pid or self.mpi.Is_finalized():
            return
        try:
            self.barrier(EXIT)
        except BaseException as error:
            failure.end_job(error)


def _digest(content: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=7).digest(), "little")


@functools.cache
def the_job() -> Job:
    return Job()
