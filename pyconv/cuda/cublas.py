"""cuBLAS, which only the im2col algorithm needs."""

import functools

import _pyconv

from pyconv._optional import require


@functools.cache
def load() -> None:
    """Find the library in NVIDIA's wheel, a conda environment or the system, and hand it to the back end."""
    if _pyconv.is_emulated():
        return _pyconv.load_cublas("")
    pathfinder = require("cuda.pathfinder", "cuda")
    try:
        library = pathfinder.load_nvidia_dynamic_lib("cublas")
    except pathfinder.DynamicLibNotFoundError as error:
        raise RuntimeError('the im2col algorithm needs cuBLAS; install it with: pip install "pyconv[cuda]"') from error
    _pyconv.load_cublas(library.abs_path)
