"""Show the build, the instruction set, the threads and the GPUs."""

from __future__ import annotations

import argparse
import platform

import _pyconv
import numpy as np

import pyconv


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def main(args: argparse.Namespace) -> int:
    threads = pyconv.get_num_threads()
    rows = {
        "pyconv": f"{pyconv.__version__} in {pyconv.__path__[0]}",
        "Python": f"{platform.python_version()} with NumPy {np.__version__} on {platform.platform()}",
        "CPU": f"{threads} thread{'s' * (threads > 1)}, {_pyconv.get_instruction_set()} kernels "
        f"(usable here: {', '.join(_pyconv.instruction_sets())})",
        "GPU": _gpus(),
    }
    for label, text in rows.items():
        print(f"{label:<8}{text}")
    return 0


def _gpus() -> str:
    try:
        pyconv.empty(0, device="cuda")
    except RuntimeError as why_not:
        return f"none: {why_not}"
    cuda = pyconv.cuda
    return ", ".join(f"cuda:{index} {cuda.get_device_name(index)}" for index in range(cuda.device_count()))
