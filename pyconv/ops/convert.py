"""Tensors from Python and NumPy data, back again, and between types and devices."""

from __future__ import annotations

import enum
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pyconv import devices, dtypes
from pyconv.devices import CPU, DeviceLike
from pyconv.engine import recorder
from pyconv.engine.layout import dense_strides
from pyconv.engine.lowering import Array, Builder
from pyconv.engine.op import Meta, Op, checked
from pyconv.engine.value import from_host
from pyconv.ops.base import Node, TensorBase, handle, link, tracks, wrap
from pyconv.ops.elementwise import cast
from pyconv.ops.storage import Cell, DeferredCell
from pyconv.ops.views import detach
from pyconv.ops.writes import clone

if TYPE_CHECKING:
    from pyconv._tensor import Tensor


class memory_format(enum.Enum):
    """Accepted wherever PyTorch takes one. The engine chooses the layout itself, so it changes no result."""

    contiguous_format = enum.auto()
    channels_last = enum.auto()
    preserve_format = enum.auto()


class layout(enum.Enum):
    """How elements are stored. There are no sparse tensors."""

    strided = enum.auto()


class Transfer(Op):
    """In the autograd graph only: a move between devices."""

    def gradient(self, call: Node, grad: Tensor) -> Sequence[Tensor]:
        return (to(grad, call.metas[0].device),)


class RowMajor(Op):
    def infer(self, x: Meta) -> Meta:
        return x

    def lower(self, b: Builder, x: Array) -> Array:
        return b.dense(x)


def checked_dtype(dtype: Any, default: dtypes.dtype) -> dtypes.dtype:
    """A `dtype` argument. Python's own `int`, `float` and `bool` stand for their widest types."""
    if dtype is None or isinstance(dtype, dtypes.dtype):
        return dtype or default
    if dtype not in (bool, int, float):
        raise TypeError(f"dtype must be one of pyconv's, such as pyconv.float32, got {dtype!r}")
    return dtypes.float64 if dtype is float else dtypes.OF_NUMBER[dtype]


def tensor(
    data: Any,
    dtype: dtypes.dtype | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """A new tensor with a copy of `data`: a number, nested sequences, a NumPy array or a tensor."""
    if isinstance(data, TensorBase._concrete):
        return to(detach(data), device=device, dtype=dtype, copy=True).requires_grad_(requires_grad)
    array = np.asarray(data if isinstance(data, np.ndarray) else _without_tensors(data))
    if array.dtype.kind not in "biuf":
        raise TypeError(f"tensor: expected numbers in sequences of equal length, got elements of type {array.dtype}")
    if dtype is None and array.dtype == np.float64 and not _holds_doubles(data):
        dtype = dtypes.default()
    wanted = checked_dtype(dtype, dtypes.default()) if dtype else dtypes.of_numpy(array.dtype.newbyteorder("="))
    if dtype and wanted.category == dtypes.INTEGER and not isinstance(data, np.ndarray) and array.size:
        array = _whole_numbers(data, array, wanted)
    staged = dtypes.float32 if wanted is dtypes.bfloat16 else wanted
    converted = array.astype(staged.storage, copy=False)
    result = wrap(from_host(converted, staged, devices.or_default(device), copy=converted is array))
    return cast(result, wanted).requires_grad_(requires_grad)


def _whole_numbers(data: Any, array: NDArray[Any], dtype: dtypes.dtype) -> NDArray[Any]:
    limits = dtypes.iinfo(dtype)
    if not (limits.min or -limits.max) <= array.min().item() <= array.max().item() <= limits.max:
        raise RuntimeError(f"tensor: {array.min()} to {array.max()} can't be converted to {dtype} without overflow")
    return np.array(_without_tensors(data), np.int64) if array.dtype.kind == "f" else array  # doubles lose digits


def _without_tensors(data: Any) -> Any:
    if isinstance(data, TensorBase._concrete):
        return numbers_of(data).copy()
    if isinstance(data, (list, tuple)) and not set(map(type, data)) <= {float, int, bool}:
        return [_without_tensors(item) for item in data]
    return data


def _holds_doubles(data: Any) -> bool:
    """Python's floats become float32, but NumPy's and a tensor's keep their type."""
    if isinstance(data, (list, tuple)):
        return not set(map(type, data)) <= {float, int, bool} and any(map(_holds_doubles, data))
    return hasattr(data, "__array__") and _without_tensors(data).__array__().dtype == np.float64


def as_tensor(data: Any, dtype: dtypes.dtype | None = None, device: DeviceLike | None = None) -> Tensor:
    """`data` as a tensor, sharing its memory where the type and the device allow."""
    dtype = dtype and checked_dtype(dtype, dtypes.default())
    if isinstance(data, np.ndarray) and (dtype is None or data.dtype == dtype.storage) and data.dtype.isnative:
        data, device = from_numpy(data), devices.or_default(device)
    if isinstance(data, TensorBase._concrete):
        return to(data, device=device, dtype=dtype)
    return tensor(data, dtype, device)


def from_numpy(array: NDArray[Any]) -> Tensor:
    """A tensor that shares the array's memory: a write to either shows in both."""
    if not isinstance(array, np.ndarray):
        raise TypeError(f"from_numpy: expected a NumPy array, got {type(array).__name__}")
    cell = Cell(None)
    cell.share(np.asarray(array))
    return handle(cell, _meta_of_array(array.shape, array.dtype))


@functools.lru_cache(maxsize=1024)
def _meta_of_array(shape: tuple[int, ...], kind: np.dtype[Any]) -> Meta:
    return checked(Meta(shape, dtypes.of_numpy(kind), CPU))


def from_dlpack(source: Any, *, device: DeviceLike | None = None, copy: bool | None = None) -> Tensor:
    """A tensor that shares the CPU memory of another library's array, unless `copy` or `device` asks for a copy."""
    if copy is False and devices.resolve(device) is not CPU:
        raise BufferError(f"from_dlpack: a move to {device} needs a copy")
    if isinstance(source, TensorBase._concrete):
        return to(detach(source), device=device, copy=bool(copy))
    if not hasattr(source, "__dlpack__"):
        raise TypeError(f"from_dlpack: expected an array that has __dlpack__, got {type(source).__name__}")
    return to(from_numpy(np.from_dlpack(source)), device=device, copy=bool(copy))


def to_dlpack(self: Tensor, **options: Any) -> Any:
    """`__dlpack__`. A GPU's tensor leaves only as a copy, for a consumer that asks for the CPU."""
    if self.requires_grad or self.dtype is dtypes.bfloat16:
        raise BufferError("can't export a tensor that requires grad, or one of bfloat16; use tensor.detach().float()")
    if self.device is not CPU and (options.get("dl_device") != (1, 0) or options.get("copy") is False):
        raise BufferError(f"can't share the memory of a {self.device} tensor; use tensor.cpu()")
    return numpy(self, force=True).__dlpack__(**options)


def numpy(self: Tensor, *, force: bool = False) -> NDArray[Any]:
    """An array that shares this CPU tensor's memory. `force` first detaches it and moves it to the CPU."""
    if force:
        self = to(detach(self), CPU)
    _, dtype, place = self._meta
    if tracks(self):
        raise RuntimeError("can't call numpy() on a tensor that requires grad; use tensor.detach().numpy()")
    if place is not CPU:
        raise TypeError(f"can't convert a {self.device} tensor to NumPy; use tensor.cpu() to copy it to the host first")
    if dtype is dtypes.bfloat16:
        raise TypeError("NumPy has no bfloat16; use tensor.float().numpy()")
    with recorder.lock:
        _expose(self._cell)
        return self._read().view()


_row_major = functools.lru_cache(maxsize=1024)(dense_strides)


def _expose(cell: Cell) -> None:
    if cell.value is None:
        return
    if cell.value.trace is not None:
        recorder.flush(CPU)  # pending work that reads the value must not see what NumPy writes
    if cell.value.buffer is None:
        recorder.stored(cell.value)
    if not cell.holds_value_alone() or cell.value.strides != _row_major(cell.value.meta.shape):
        source = cell.value
        (cell.value,) = recorder.record(RowMajor(), (source,), (), CPU)
        recorder.flush(CPU)
    cell.share(cell.value.host())


def numbers_of(x: Tensor) -> NDArray[Any]:
    array = x._read()
    return (array.astype(np.uint32) << np.uint32(16)).view(np.float32) if x._meta.dtype is dtypes.bfloat16 else array


def item(self: Tensor) -> Any:
    """The one element, as a Python number."""
    if self._meta.shape and self.shape.numel() != 1:
        raise RuntimeError(f"a tensor with {self.shape.numel()} elements can't be converted to a number")
    return numbers_of(self).item()


def tolist(self: Tensor) -> Any:
    """The elements, as nested lists of Python numbers."""
    return numbers_of(self).tolist()


def parse_to(*args: Any, **named: Any) -> tuple[DeviceLike | None, dtypes.dtype | None]:
    """The device and the type in the arguments of `to`."""
    unknown = named.keys() - {"device", "dtype", "other", "non_blocking", "memory_format"}
    if unknown:
        raise TypeError(f"to() got an unexpected keyword argument {unknown.pop()!r}")
    place, dtype = named.get("device"), named.get("dtype")
    for arg in (*args, named.get("other")):
        if isinstance(arg, TensorBase):
            place, dtype = arg.device, arg.dtype
        elif isinstance(arg, dtypes.dtype):
            dtype = arg
        elif isinstance(arg, (devices.device, str)) or type(arg) is int:
            place = arg
        elif arg is not None and not isinstance(arg, bool):
            raise TypeError(f"to() expected a device, a dtype or a tensor, got {arg!r}")
    if dtype is not None and not isinstance(dtype, dtypes.dtype):
        raise TypeError(f"to() expected a pyconv dtype, got {dtype!r}")
    return place, dtype


def to(self: Tensor, *args: Any, copy: bool = False, **named: Any) -> Tensor:
    """This tensor on another device, in another type, or both. It is returned as it is if nothing changes."""
    if len(args) == 1 and args[0] is self._meta.device and not (copy or named):
        return self
    place, dtype = parse_to(*args, **named)
    target = self._meta.device if place is None else devices.resolve(place)
    result = self
    if target is not self._meta.device:
        make = self._cell.make if isinstance(self._cell, DeferredCell) and self._view is None else None
        # A download is already a copy.
        result = wrap(make(target) if make else from_host(self._read(), self.dtype, target, copy=False))
        if tracks(self):
            link(Transfer(), (self,), (), (result,))
    result = cast(result, dtype or self._meta.dtype)
    return clone(self) if copy and result is self else result
