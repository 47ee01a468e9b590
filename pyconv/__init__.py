"""PyTorch's API for training convolutional networks, fused on its own SIMD and CUDA kernels."""

import importlib
from typing import Any

from _pyconv import OutOfMemoryError, get_num_threads

from pyconv import autograd, fusion
from pyconv._tensor import Tensor
from pyconv.backends.cuda import get_float32_matmul_precision, set_float32_matmul_precision
from pyconv.devices import device
from pyconv.dtypes import (
    bfloat16,
    bool,
    dtype,
    finfo,
    float16,
    float32,
    float64,
    iinfo,
    int8,
    int16,
    int32,
    int64,
    promote_types,
    uint8,
)
from pyconv.engine import explain, set_num_threads
from pyconv.engine.layout import broadcast_shapes
from pyconv.engine.op import Size
from pyconv.ops.conv import conv2d, conv_transpose2d
from pyconv.ops.convert import as_tensor, from_dlpack, from_numpy, memory_format, tensor
from pyconv.ops.matmul import bmm, dot, matmul, mm, mv
from pyconv.ops.modes import (
    autocast,
    enable_grad,
    inference_mode,
    is_autocast_enabled,
    is_grad_enabled,
    no_grad,
    set_grad_enabled,
)
from pyconv.ops.views import detach, narrow, permute, reshape, select
from pyconv.ops.writes import clone

__version__ = "0.1.0"

half, float, double, short, int, long = float16, float32, float64, int16, int32, int64
contiguous_format, channels_last, preserve_format = memory_format

# Imported on first use, which keeps `import pyconv` quick.
_SUBMODULES = {"accelerator", "amp", "backends", "cuda", "distributed", "hub", "keras", "linalg", "metrics"}
_SUBMODULES |= {"multiprocessing", "nn", "onnx", "optim", "utils", "vision"}


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"pyconv.{name}")
    raise AttributeError(f"module 'pyconv' has no attribute {name!r}")
