"""The back ends that tests repeat on: each CPU instruction set, and the GPU or its emulation."""

import contextlib

import _pyconv

import pyconv

_GPU = ["cuda"] if pyconv.cuda.is_available() else []
BACKENDS = [*_pyconv.instruction_sets(), *_GPU]
MAIN_BACKENDS = [_pyconv.get_instruction_set(), *_GPU]
CONV_ALGORITHMS = dict.fromkeys(BACKENDS, ["direct", "winograd"]) | {
    "portable": ["auto"],
    "cuda": ["direct", "im2col", "implicit_gemm"],
}


@contextlib.contextmanager
def using(backend, conv_algorithm="auto"):
    """Switch to a back end, and give its device."""
    instruction_set = {} if backend == "cuda" else {"instruction_set": backend}
    with pyconv.engine.configured(conv_algorithm=conv_algorithm, **instruction_set):
        yield "cuda" if backend == "cuda" else "cpu"
