"""pyconv declares the few calls of cuBLAS and NCCL itself. This holds them against the headers of NVIDIA's wheels."""

import importlib.util
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def from_wheel(pattern):
    spec = importlib.util.find_spec("nvidia")
    found = [
        path for folder in (spec.submodule_search_locations if spec else []) for path in Path(folder).glob(pattern)
    ]
    return found[0] if found else pytest.skip(f"needs {pattern} from NVIDIA's wheels")


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_the_declarations_match_the_headers():
    folders = ROOT, ROOT / "csrc", from_wheel("*/include/nccl.h").parent
    # Only after the toolkit's own headers: the wheel's folder holds another copy of some.
    cublas = from_wheel("*/include/cublas_v2.h").parent
    command = ["nvcc", "-std=c++17", "-c", "-DPYCONV_GPU=cuda", *(f"-I{folder}" for folder in folders)]
    command += [f"-Xcompiler=-fsyntax-only,-idirafter,{cublas}", ROOT / "tests/native/libraries.cpp"]
    subprocess.run(command, check=True)
