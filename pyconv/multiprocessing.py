"""`spawn`, which starts the ranks of one machine through `mpiexec`. Other names are Python's `multiprocessing`."""

from __future__ import annotations

import multiprocessing
import multiprocessing.spawn as startup
import os
import pickle
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pyconv._optional import require
from pyconv.distributed.job import the_job
from pyconv.distributed.launcher import is_launched

_CHILD = "import sys; sys.path[:0] = sys.argv[2:]; from pyconv.multiprocessing import _run_rank; _run_rank(sys.argv[1])"


class ProcessRaisedException(Exception):
    """A rank of `spawn` raised. The message holds its traceback."""


class ProcessExitedException(Exception):
    """A rank of `spawn` was killed, or left with an error code."""


def spawn(
    fn: Callable[..., object],
    args: Sequence[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> None:
    """Call `fn(rank, *args)` in `nprocs` new processes, which `init_process_group` then joins, and wait for them.

    `fn` and `args` are pickled, so the ranks get copies and share no memory.
    """
    if not join or daemon or start_method != "spawn":
        raise NotImplementedError("spawn supports only join=True, daemon=False and start_method='spawn'")
    if nprocs < 1:
        raise ValueError(f"spawn: nprocs must be at least 1, got {nprocs}")
    if is_launched() or "PYCONV_SPAWNED" in os.environ:
        raise RuntimeError(
            "spawn was called in a process that is already a rank. Put it under `if __name__ == '__main__':`, "
            "and start the script without mpiexec; or leave it out, and call init_process_group() under mpiexec"
        )
    require("mpi4py", "distributed")
    launcher = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")
    if launcher is None:
        raise RuntimeError('spawn needs mpiexec; install it with: pip install "pyconv[distributed]"')
    preparation = startup.get_preparation_data("rank")
    del preparation["authkey"]
    finders = [each for each in sys.meta_path if type(each).__module__.startswith("pyconv.")]  # of `pyconv run`
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "setup").write_bytes(pickle.dumps((finders, preparation)))
        Path(folder, "call").write_bytes(pickle.dumps((fn, tuple(args))))
        command = [launcher, "-n", str(nprocs), sys.executable, "-c", _CHILD, folder, *sys.path]
        status = _wait_for(subprocess.Popen(command, env=os.environ | {"PYCONV_SPAWNED": "1"}))
        if status and (first := min(Path(folder).glob("error-*"), key=os.path.getmtime, default=None)):
            raise ProcessRaisedException(f"rank {first.name.removeprefix('error-')} raised:\n{first.read_text()}")
    if status:
        raise ProcessExitedException(f"a rank was killed or left early; mpiexec gave the status {status}")


def _wait_for(launcher: subprocess.Popen[bytes]) -> int:
    try:
        return launcher.wait()
    finally:
        launcher.terminate()  # it passes this on to the ranks, as it could not a kill
        launcher.wait()


def _run_rank(folder: str) -> None:
    rank = the_job().rank
    try:
        finders, preparation = pickle.loads(Path(folder, "setup").read_bytes())
        sys.meta_path[:0] = finders
        startup.prepare(preparation)
        fn, args = pickle.loads(Path(folder, "call").read_bytes())
        fn(rank, *args)
    except Exception:
        Path(folder, f"error-{rank}").write_text(traceback.format_exc())
        raise


def __getattr__(name: str) -> Any:
    if name not in multiprocessing.__all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}", name=name, obj=sys.modules[__name__])
    return getattr(multiprocessing, name)
