"""The native image kernels, on pixels of shape (N, H, W, C).

A tensor's call is recorded like any other, on its device. A NumPy array's runs at once, outside the recorder, so a
loader's threads can make it beside training. A table of parameters has a row for each image, or one for all.
"""

from __future__ import annotations

import enum
import functools
import math
import threading
from typing import Any, NamedTuple

import _pyconv
import numpy as np
from numpy.typing import ArrayLike

from pyconv import dtypes
from pyconv._tensor import Tensor
from pyconv.devices import CPU, device
from pyconv.engine.layout import dense_strides
from pyconv.engine.lowering import CHANNELS_FIRST, Array, Builder
from pyconv.engine.op import Meta, Op, checked
from pyconv.engine.recorder import record
from pyconv.engine.value import Value, from_host
from pyconv.ops.base import apply, handle, tracks
from pyconv.ops.storage import DeferredCell

Pixels = np.ndarray | Tensor

_NATIVE = (dtypes.uint8, dtypes.float32, dtypes.float64)
_BORDERS = ("constant", "edge", "reflect", "symmetric", "wrap")
_OPERANDS = ("x", "table", "fill")


class Adjustment(enum.IntEnum):
    """What `color` does to an image. The same numbers stand in csrc/portable/image_color.cpp."""

    NONE = 0
    BRIGHTNESS = 1
    CONTRAST = 2
    SATURATION = 3
    HUE = 4
    GRAY = 5
    TO_HSV = 6
    FROM_HSV = 7


def crop(x: Pixels, windows: ArrayLike, size: tuple[int, int], border: str = "constant", fill: Any = 0) -> Pixels:
    """`windows` are (top, left, flip vertically, flip horizontally). `border` is one of NumPy's padding modes."""
    if border not in _BORDERS:
        raise ValueError(f"padding_mode must be one of {', '.join(_BORDERS)}, got {border!r}")
    return _run("image_crop", x, (*size, x.shape[3]), windows, _color(x, fill), border=border)


def warp(
    x: Pixels, matrices: np.ndarray, size: tuple[int, int], method: str, border: str, fill: Any, sharp: bool = False
) -> Pixels:
    """`matrices` (N, 2, 3) take an output pixel's (column, row, 1) to the input's (column, row)."""
    if method not in ("nearest", "nearest-exact", "bilinear", "bicubic"):
        raise ValueError(f"interpolation must be nearest, bilinear or bicubic, got {method}")
    table, color = matrices.reshape(-1, 6), _color(x, fill)
    return _run("image_warp", x, (*size, x.shape[3]), table, color, filter=method, border=border, sharp=int(sharp))


def resample(x: Pixels, boxes: ArrayLike, size: tuple[int, int], method: str, antialias: bool) -> Pixels:
    """Resizes the `boxes` (top, left, height, width)."""
    return _run("image_resample", x, (*size, x.shape[3]), boxes, filter=method, antialias=int(antialias))


def color(x: Pixels, adjustments: ArrayLike, channels: int) -> Pixels:
    """`adjustments` are (`Adjustment`, factor)."""
    if dtype_of(x) is not dtypes.uint8 and not dtype_of(x).is_floating_point:
        raise TypeError(f"colours must be uint8 or floating-point, got {dtype_of(x).name}")
    return _run("image_color", x, (*x.shape[1:3], channels), adjustments)


def erase(x: Pixels, boxes: ArrayLike, fill: Any) -> Pixels:
    """Sets the `boxes` (top, left, height, width) to a colour, or to their part of an array (1 or N, H, W, C)."""
    return _run("image_erase", x, x.shape[1:], boxes, fill if np.ndim(fill) == 4 else _color(x, fill))


class Scaling(NamedTuple):
    """`(x / divisor - mean) / std`, with a mean and deviation for each channel or one for all."""

    divisor: float
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def table(self, channels: int) -> np.ndarray:
        table = np.empty((1, 1 + 2 * channels))
        table[0, 0], table[0, 1 : 1 + channels], table[0, 1 + channels :] = self
        return table


FROM_BYTES = Scaling(255, (0,), (1,))


def scale(x: Pixels, scaling: Scaling) -> Pixels:
    if isinstance(x, Tensor):  # as arithmetic, it has a gradient and fuses with its neighbours
        x = x if scaling.divisor == 1 else x / scaling.divisor
        centre, spread = (Tensor._adopt(np.array(values, np.float64)).to(x.device, x.dtype) for values in scaling[1:])
        return (x - centre) / spread
    return _run("image_scale", x, x.shape[1:], scaling.table(x.shape[3]))


def scale_on_demand(pixels: np.ndarray, scaling: Scaling) -> Tensor:
    """A CPU tensor (N, C, H, W) of scaled bytes. If it moves to a GPU unused, the bytes go, and are scaled there."""

    def make(place: device) -> Value:
        if place is CPU:
            return from_host(np.asarray(scale(pixels, scaling)).transpose(CHANNELS_FIRST), dtypes.float32, copy=False)
        inputs = from_host(pixels, dtypes.uint8, place, copy=False), _table_on(place, scaling, pixels.shape[3])
        return record(_ScaleBytes(), inputs, (), place)[0]

    shape = tuple(pixels.shape[dim] for dim in CHANNELS_FIRST)
    return handle(DeferredCell(make), checked(Meta(shape, dtypes.float32, CPU)))


@functools.lru_cache(maxsize=16)
def _table_on(place: device, scaling: Scaling, channels: int) -> Value:
    return from_host(scaling.table(channels), dtypes.float64, place, copy=False)


class _ScaleBytes(Op):
    def infer(self, pixels: Meta, table: Meta) -> Meta:
        return pixels.like(tuple(pixels.shape[dim] for dim in CHANNELS_FIRST), dtypes.float32)

    def lower(self, b: Builder, pixels: Array, table: Array) -> Array:
        y = b.empty(pixels.shape, dtypes.float32)
        b.emit("image_scale", {"x": b.dense(pixels), "table": table}, {"y": y})
        return y.permute(CHANNELS_FIRST)


def dtype_of(x: Pixels) -> dtypes.dtype:
    return x.dtype if isinstance(x, Tensor) else dtypes.of_numpy(x.dtype)


def cast(x: Pixels, dtype: dtypes.dtype) -> Pixels:
    if isinstance(x, np.ndarray) and dtype is dtypes.bfloat16:
        raise TypeError("a loader's transforms cannot make bfloat16; convert the batch, or use autocast")
    return x.to(dtype) if isinstance(x, Tensor) else x.astype(dtype.storage, copy=False)


def _color(x: Pixels, fill: Any) -> np.ndarray:
    values = np.asarray(0 if fill is None else fill).ravel()
    if len(values) not in (1, x.shape[3]) or values.dtype.kind not in "biuf":
        raise ValueError(f"fill must be a number, or one for each of the {x.shape[3]} channels, got {fill!r}")
    return values.repeat(x.shape[3] // len(values))


class ImageKernel(Op):
    kernel: str
    shape: tuple[int, ...]  # of the result
    attributes: tuple[tuple[str, Any], ...]

    def infer(self, x: Meta, *parameters: Meta) -> Meta:
        return x.like(self.shape)

    def lower(self, b: Builder, *inputs: Array) -> Array:
        y = b.empty(self.shape, inputs[0].dtype)
        b.emit(self.kernel, dict(zip(_OPERANDS, map(b.dense, inputs))), {"y": y}, dict(self.attributes))
        return y


def _run(kernel: str, x: Any, shape: tuple[int, ...], table: ArrayLike, fill: Any = None, **attributes: Any) -> Any:
    if 0 in x.shape[1:]:
        raise ValueError(f"expected an image with pixels, got (H, W, C) = {tuple(x.shape[1:])}")
    if isinstance(x, Tensor) and tracks(x):
        raise NotImplementedError("this transform has no gradient; detach() the image, or apply it under no_grad()")
    original = dtype_of(x)
    if original not in _NATIVE:
        wide = cast(x, dtypes.float32 if original.is_floating_point else dtypes.float64)
        result = _run(kernel, wide, shape, table, fill, **attributes)
        return cast(result if original.is_floating_point else result.round(), original)

    parameters = [np.array(table, np.float64)]
    if fill is not None:
        parameters.append(
            np.array(np.minimum(np.maximum(fill, 0), 255.0) if original is dtypes.uint8 else fill, original.storage)
        )
    op = ImageKernel(kernel, (len(x), *shape), tuple(attributes.items()))
    if isinstance(x, Tensor):
        return apply(op, (x, *(Tensor._adopt(values).to(x.device) for values in parameters)))
    arrays = [x if x.flags.carray else np.array(x, order="C"), *parameters]
    result = dtypes.float32 if kernel == "image_scale" and original is dtypes.uint8 else original
    operands = tuple((array.shape, dtype_of(array)) for array in arrays)
    threads = _pyconv.get_num_threads() if threading.current_thread() is threading.main_thread() else 1
    plan = _host_plan(op, operands, result, threads, _pyconv.get_instruction_set())
    memory: Any = plan.run([_pyconv.Buffer.borrow(array) for array in arrays], [])[0]
    return np.ndarray(op.shape, result.storage, memory)


@functools.lru_cache(maxsize=256)
def _host_plan(op: ImageKernel, operands: Any, result: dtypes.dtype, threads: int, isa: str) -> _pyconv.Plan:
    """`threads` and `isa` are settings that a plan keeps from when it was made."""
    slots, windows = [], {}
    for slot, (name, (shape, dtype)) in enumerate([*zip(_OPERANDS, operands), ("y", (op.shape, result))]):
        slots.append(("output" if name == "y" else "input", math.prod(shape) * dtype.itemsize))
        windows[name] = (slot, 0, dtype.name, shape, dense_strides(shape))
    return _pyconv.Plan(CPU.native, slots, [(op.kernel, windows, dict(op.attributes), {})], 0, private=threads == 1)
