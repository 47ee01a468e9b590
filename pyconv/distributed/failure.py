"""When one rank fails, all must end: the others would wait for it for ever."""

from __future__ import annotations

import os
import signal
import sys
import time
import traceback
from types import TracebackType
from typing import Any

from pyconv.distributed import launcher

LAST_WORDS_SECONDS = 0.1  # for the launcher to pass the message on, before it kills everything

_watched_pid: int | None = None
_world: Any = None  # MPI's, once it has started


def watch(world: Any = None) -> None:
    """From now on, an uncaught exception in this process ends the job."""
    global _watched_pid, _world

    def on_exception(kind: type[BaseException], error: BaseException, frames: TracebackType | None) -> None:
        report(kind, error, frames)
        end_job(error)

    if _watched_pid is None:
        report, sys.excepthook = sys.excepthook, on_exception
    _watched_pid, _world = os.getpid(), world


def end_job(error: BaseException) -> None:
    """Say why, and end all ranks. It returns only in a process that is not one of several."""
    if os.getpid() != _watched_pid:
        return
    try:
        rank = launcher.announced_rank() if _world is None else _world.rank
        reason = traceback.format_exception_only(error)[-1].strip()
        print(f"pyconv: rank {rank} ends the job: {reason}", file=sys.stderr, flush=True)
        sys.stdout.flush()
        time.sleep(LAST_WORDS_SECONDS)
    finally:
        if _world is None:  # before MPI has started, MPICH's launcher overlooks an exit, but not a signal
            os.kill(os.getpid(), signal.SIGKILL)
        try:
            _world.Abort(1)
        finally:
            os._exit(1)  # MPICH may return from that, while the launcher gets ready to kill us


if launcher.is_launched():
    watch()
