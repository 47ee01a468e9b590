"""Composites work on 16-bit tensors in float32, and round once at their end."""

from __future__ import annotations

import pyconv
from pyconv._tensor import Tensor


def narrowed(result: Tensor, *inputs: Tensor) -> Tensor:
    """The result in the 16-bit type that all the inputs have, if they do. Under autocast it stays wide."""
    dtype = inputs[0]._meta.dtype
    if dtype not in (pyconv.float16, pyconv.bfloat16) or any(tensor.dtype != dtype for tensor in inputs):
        return result
    return result if pyconv.is_autocast_enabled(result.device.type) else result.to(dtype)
