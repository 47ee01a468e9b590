"""To NumPy and back, for the work that runs on the host."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pyconv import dtypes
from pyconv.ops.base import TensorBase
from pyconv.ops.composite import widened

if TYPE_CHECKING:
    from pyconv._tensor import Tensor


def on_host(x: Any) -> NDArray[Any]:
    """The elements of a tensor or number, to look at now."""
    return widened(x.detach())._read() if isinstance(x, TensorBase._concrete) else np.asarray(x)


def beside(x: Tensor, array: Any, dtype: dtypes.dtype) -> Tensor:
    """A copy of an array, on the device of `x`."""
    return x.new_tensor(np.asarray(array), dtype=dtype)
