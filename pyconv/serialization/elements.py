"""Between the bytes in a file and tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from pickle import UnpicklingError

import numpy as np

from pyconv import dtypes
from pyconv._tensor import Tensor
from pyconv.engine import layout
from pyconv.engine.layout import Ints


def to_bytes(tensor: Tensor) -> np.ndarray:
    """The elements row-major, as an array of bytes to look at now."""
    return np.ascontiguousarray(tensor._read()).reshape(-1).view(np.uint8)


def from_bytes(data: np.ndarray, dtype: dtypes.dtype, shape: Ints) -> Tensor:
    """A tensor that takes over an array of bytes."""
    elements = data != 0 if dtype is dtypes.bool else data.view(dtype.storage)
    return Tensor._adopt(elements.reshape(shape), dtype)


def identity(tensor: Tensor) -> Hashable:
    """Equal for tensors that show the same memory in the same way, as tied weights do."""
    return tensor._cell, tensor._view and tensor._view.steps


class Storage:
    """A flat run of elements in a checkpoint, and the tensors that view it."""

    def __init__(self, data: np.ndarray, dtype: dtypes.dtype, place: Callable[[Tensor], Tensor]) -> None:
        self._data, self._dtype, self._place = data, dtype, place
        self._count = data.size // dtype.itemsize
        self._copies_left = 16 * self._count
        self._base: Tensor | None = None

    def view(self, offset: int, shape: Ints, strides: Ints) -> Tensor:
        if 0 in shape:
            return self._place(from_bytes(np.empty(0, np.uint8), self._dtype, shape))
        last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        if last >= self._count:
            raise UnpicklingError(f"a tensor reaches element {last} of a storage of {self._count}")
        distinct = tuple(size if stride else 1 for size, stride in zip(shape, strides, strict=True))
        if distinct != shape:
            return self.view(offset, distinct, strides).expand(shape).detach()
        if layout.is_dense(shape, strides):
            return self._run(offset, shape).detach()
        order = layout.order_of(shape, strides)
        if layout.is_dense(shape, strides, order):
            return self._run(offset, tuple(shape[dim] for dim in order)).permute(layout.inverse(order)).detach()
        return self._copy(offset, shape, strides)

    def _run(self, offset: int, shape: Ints) -> Tensor:
        count = math.prod(shape)
        if self._base is None:
            # Nearly always the first view is the only one. As the base, it is a plain tensor and trains at full speed.
            base_shape = shape if count == self._count else (self._count,)
            self._base = self._place(from_bytes(self._data, self._dtype, base_shape))
            del self._data
        return self._base if self._base.shape == shape else self._base.view(-1).narrow(0, offset, count).view(shape)

    def _copy(self, offset: int, shape: Ints, strides: Ints) -> Tensor:
        self._copies_left -= math.prod(shape)
        if self._copies_left < 0:
            raise UnpicklingError("its views of one storage add up to far more data than it holds")
        flat = self._run(0, (self._count,))
        steps = [stride * self._dtype.itemsize for stride in strides]
        window = np.lib.stride_tricks.as_strided(np.ascontiguousarray(flat._read())[offset:], shape, steps)
        return Tensor._adopt(window.copy(), self._dtype).to(flat.device)
