"""New tensors: constants, ranges and identity matrices."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pyconv import devices, dtypes
from pyconv.devices import DeviceLike
from pyconv.engine.lowering import Array, Builder
from pyconv.engine.op import Meta, Op
from pyconv.ops import convert
from pyconv.ops.arithmetic import as_element, where
from pyconv.ops.base import TensorBase, apply, as_shape
from pyconv.ops.convert import checked_dtype
from pyconv.ops.elementwise import Fill, cast, filled
from pyconv.ops.forms import documented, flexible
from pyconv.ops.writes import assign

if TYPE_CHECKING:
    from pyconv._tensor import Tensor

    Maker = Callable[..., Tensor]


class Arange(Op):
    length: int
    device: devices.device

    def infer(self) -> Meta:
        return Meta((self.length,), dtypes.int64, self.device)

    def lower(self, b: Builder) -> Array:
        result = b.empty((self.length,), dtypes.int64)
        b.emit("arange", {}, {"y": result})
        return result


def positions(length: int, place: devices.device) -> Tensor:
    return apply(Arange(length, place), (), (), place)


def _number(value: Any) -> Any:
    return value.item() if isinstance(value, (TensorBase._concrete, np.generic)) else value


def finish(x: Tensor, requires_grad: bool) -> Tensor:
    return x.requires_grad_() if requires_grad else x


@flexible
def full(
    size: Sequence[int],
    fill_value: Any,
    *,
    dtype: dtypes.dtype | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
    memory_format: Any = None,
    layout: convert.layout | None = None,
) -> Tensor:
    """A tensor that holds `fill_value` everywhere."""
    if layout not in (None, convert.layout.strided):
        raise TypeError(f"the only layout is pyconv.strided, got {layout!r}")
    number = _number(fill_value)
    kind = checked_dtype(dtype, dtypes.OF_NUMBER.get(type(number), dtypes.default()))
    element = as_element("full", number, kind)
    return finish(filled(as_shape((size,)), element, kind, devices.or_default(device)), requires_grad)


def _constant(name: str, doc: str, number: float) -> Callable[..., Tensor]:
    def create(*sizes: Any, size: Sequence[int] | None = None, **options: Any) -> Tensor:
        if size is None and not options:
            return filled(as_shape(sizes), number, dtypes.default(), devices.or_default(None))
        return full(as_shape(sizes) if size is None else size, number, **options)

    return documented(create, name, f"{doc} Takes the options of `full`.")


zeros: Maker = _constant("zeros", "A tensor of zeros.", 0.0)
ones: Maker = _constant("ones", "A tensor of ones.", 1.0)
empty: Maker = _constant("empty", "A tensor that is yet to be filled; here it holds zeros.", 0.0)


def options_like(x: Tensor, options: dict[str, Any]) -> dict[str, Any]:
    """`options`, with the type and the device of `x` where they name none."""
    if not isinstance(x, TensorBase):
        raise TypeError(f"expected a Tensor to take the type and device from, got {type(x).__name__}")
    place = options.get("device")
    return options | {"dtype": options.get("dtype") or x.dtype, "device": x.device if place is None else place}


def like(create: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def create_like(input: Tensor, *args: Any, **options: Any) -> Tensor:
        options = options_like(input, options)
        return create(input.shape, *args, **options)

    name = create.__name__
    return documented(create_like, f"{name}_like", f"`{name}` with the shape, type and device of `input`.")


def _new(create: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def create_new(self: Tensor, *args: Any, **options: Any) -> Tensor:
        return create(*args, **options_like(self, options))

    name = create.__name__
    return documented(create_new, f"new_{name}", f"`{name}` with the type and device of this tensor.")


def _constant_like(create: Callable[..., Tensor], number: float) -> Callable[..., Tensor]:
    with_options = like(create)

    @functools.wraps(with_options)
    def create_like(input: Tensor, **options: Any) -> Tensor:
        if options or not isinstance(input, TensorBase):
            return with_options(input, **options)
        shape, dtype, place = input._meta
        return apply(Fill(shape, dtype, place), (), (number,), place)

    return create_like


zeros_like, ones_like, empty_like = _constant_like(zeros, 0.0), _constant_like(ones, 1.0), _constant_like(empty, 0.0)
full_like = like(full)
new_zeros: Maker = _new(zeros)
new_ones: Maker = _new(ones)
new_empty: Maker = _new(empty)
new_full: Maker = _new(full)
new_tensor: Maker = _new(convert.tensor)


def frombuffer(buffer: Any, *, dtype: dtypes.dtype, count: int = -1, offset: int = 0) -> Tensor:
    """A vector that shares the memory of a bytes-like object."""
    if dtype is dtypes.bfloat16:
        raise TypeError("frombuffer can't share bfloat16 memory")
    return convert.from_numpy(np.frombuffer(buffer, dtype.storage, count, offset))


def fill_(input: Tensor, value: Any) -> Tensor:
    """Set every element to a number, or to a tensor of no dimensions."""
    element = as_element("fill_", value, input.dtype)
    if isinstance(element, TensorBase._concrete):
        return input.copy_(element)
    return assign(input, filled(input.shape, element, input.dtype, input.device))


def zero_(input: Tensor) -> Tensor:
    """Set every element to zero."""
    return fill_(input, 0)


def arange(
    start: Any = None,
    end: Any = None,
    step: Any = 1,
    *,
    dtype: dtypes.dtype | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """The numbers from `start` (0 if only one bound is given) up to `end`, exclusive, `step` apart."""
    if start is None or end is None:
        start, end = 0, start if end is None else end
    start, end, step = _number(start), _number(end), _number(step)
    if not step or not math.isfinite(end - start) or (end - start) * step < 0:
        raise RuntimeError(f"arange: no steps of {step} lead from {start} to {end}")
    whole = all(isinstance(number, int) for number in (start, end, step))
    x = positions(-((start - end) // step) if whole else math.ceil((end - start) / step), devices.or_default(device))
    if not whole or (start, step) != (0, 1):
        x = (x if whole else x.double()) * step + start
    return finish(cast(x, checked_dtype(dtype, dtypes.int64 if whole else dtypes.default())), requires_grad)


def linspace(
    start: Any,
    end: Any,
    steps: int,
    *,
    dtype: dtypes.dtype | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """`steps` evenly spaced numbers from `start` to `end`, inclusive."""
    start, end, (steps,) = float(start), float(end), as_shape((steps,))
    index, step = positions(steps, devices.or_default(device)).double(), (end - start) / max(steps - 1, 1)
    x = where(index < steps / 2, index * step + start, end - (steps - 1 - index) * step)
    return finish(cast(x, checked_dtype(dtype, dtypes.default())), requires_grad)


def logspace(
    start: Any,
    end: Any,
    steps: int,
    base: float = 10.0,
    *,
    dtype: dtypes.dtype | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """`base ** linspace(start, end, steps)`."""
    x = base ** linspace(start, end, steps, dtype=dtypes.float64, device=device)
    return finish(cast(x, checked_dtype(dtype, dtypes.default())), requires_grad)


def diagonal_numbers(rows: int, columns: int, place: devices.device) -> Tensor:
    """For each entry of a matrix, how far it lies above the main diagonal."""
    return positions(columns, place) - positions(rows, place).reshape(rows, 1)


def eye(
    n: int,
    m: int | None = None,
    *,
    dtype: dtypes.dtype | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """The identity matrix of `n` rows and `m` columns."""
    rows, columns = as_shape((n, n if m is None else m))
    x = diagonal_numbers(rows, columns, devices.or_default(device)) == 0
    return finish(cast(x, checked_dtype(dtype, dtypes.default())), requires_grad)
