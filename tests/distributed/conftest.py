import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import pyconv

HERE = Path(__file__).parent
# Shared memory between the ranks, and the loopback interface to their launcher.
THIS_MACHINE = {"HYDRA_IFACE": "lo", "MPIR_CVAR_CH4_NETMOD": "ucx", "UCX_TLS": "self,sm"}


@pytest.fixture
def python(tmp_path):
    """Runs Python in a fresh folder, as that many ranks or else without mpiexec."""
    pytest.importorskip("mpi4py")
    mpiexec = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")
    if mpiexec is None:
        pytest.skip("needs mpiexec")

    def run(*arguments, ranks=None, fails=False, **variables):
        path = os.pathsep.join([str(HERE), str(Path(pyconv.__file__).parents[1])])
        environment = os.environ | THIS_MACHINE | {"PYTHONPATH": path} | variables
        command = [*([mpiexec, "-n", str(ranks)] if ranks else []), sys.executable, *map(str, arguments)]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(command, cwd=tmp_path, env=environment, text=True, **pipes) as job:
            try:
                output = job.communicate(timeout=120)[0]
            finally:
                job.terminate()
        assert bool(job.returncode) == fails, output
        return output

    return run


@pytest.fixture
def on_ranks(python):
    """Calls a function of a `*_programs.py` file beside this one on each rank, and gives what the job printed."""

    def run(program, *arguments, ranks=2, **options):
        module = program.partition(".")[0]
        return python("-c", f"import {module}; {program}(*{arguments!r})", ranks=ranks, **options)

    return run
