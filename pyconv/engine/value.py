"""An immutable array that may not have been computed yet."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import _pyconv
import numpy as np
from numpy.typing import NDArray

from pyconv import dtypes
from pyconv.devices import CPU, device
from pyconv.engine import layout
from pyconv.engine.layout import Ints
from pyconv.engine.op import Meta, checked

if TYPE_CHECKING:
    from pyconv.engine.recorder import Trace


class Value:
    """Either pending in `trace`, or stored in a `buffer` of its own, densely, in the order of `strides`.

    A plan may overwrite the buffer of a value that nothing refers to any more.
    """

    __slots__ = ("__weakref__", "buffer", "derived", "error", "meta", "slot", "strides", "trace")
    strides: Ints
    slot: int  # its number in `trace`
    derived: dict[Hashable, _pyconv.Buffer]  # packed forms of it; set on first use
    error: str  # set where the work that would have made it failed

    def __init__(self, meta: Meta) -> None:
        self.meta = meta
        self.buffer: _pyconv.Buffer | None = None
        self.trace: Trace | None = None

    @staticmethod
    def on(buffer: _pyconv.Buffer, meta: Meta, strides: Ints) -> Value:
        value = Value(meta)
        value.buffer, value.strides = buffer, strides
        return value

    def host(self) -> NDArray[Any]:
        """The stored elements: the memory itself on the CPU, else a copy."""
        assert self.buffer is not None
        shape, dtype, place = self.meta
        memory: Any = self.buffer
        if place is not CPU:
            memory = np.empty(self.buffer.nbytes, np.uint8)
            _pyconv.download(self.buffer, memory)
        if len(shape) < 2:
            return np.ndarray(shape, dtype.storage, memory)
        return np.ndarray(shape, dtype.storage, memory, 0, _in_bytes(self.strides, dtype.itemsize))


@functools.lru_cache(maxsize=1024)
def _in_bytes(strides: Ints, itemsize: int) -> Ints:
    return tuple(stride * itemsize for stride in strides)


def from_host(array: NDArray[Any], dtype: dtypes.dtype, place: device = CPU, *, copy: bool) -> Value:
    """A value with the elements of `array`. Without `copy` it may take over the array's memory."""
    meta, strides, order, dense = _describe(array.shape, array.strides, dtype, place)
    ordered = array.transpose(order)
    if place is not CPU:
        return Value.on(_pyconv.upload(np.ascontiguousarray(ordered), place.native), meta, strides)
    if not copy and dense and (flags := array.flags).writeable and flags.aligned:
        buffer = _pyconv.Buffer.borrow(ordered)
        if buffer.address % 16 == 0:
            return Value.on(buffer, meta, strides)
    value = Value.on(_pyconv.Buffer(CPU.native, array.nbytes), meta, strides)
    value.host()[...] = array
    return value


@functools.lru_cache(maxsize=1024)
def _describe(shape: Ints, byte_strides: Ints, dtype: dtypes.dtype, place: device) -> tuple[Meta, Ints, Ints, bool]:
    order = layout.order_of(shape, [abs(stride) for stride in byte_strides])
    dense = 0 not in shape and layout.is_dense(shape, [stride // dtype.itemsize for stride in byte_strides], order)
    return checked(Meta(shape, dtype, place)), layout.dense_strides(shape, order), order, dense
