"""The views that all others are made of: reshape, permute, slice, expand and unfold."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pyconv.engine import layout
from pyconv.engine.layout import Ints
from pyconv.engine.lowering import Array, Builder
from pyconv.engine.op import Meta, Op
from pyconv.ops.base import Node, View, ViewOp, ViewStep, apply, as_shape, dimension, handle
from pyconv.ops.base import view_of as view_of
from pyconv.ops.writes import clone

if TYPE_CHECKING:
    from pyconv._tensor import Tensor


class Reshape(ViewOp):
    shape: Ints  # one entry may be -1

    def infer(self, x: Meta) -> Meta:
        return x.like(self._resolve(x.shape))

    def _resolve(self, source: Ints) -> Ints:
        size, known = math.prod(source), -math.prod(self.shape)
        shape = self.shape
        if shape.count(-1) == 1 and known > 0:
            shape = tuple(size // known if extent == -1 else extent for extent in shape)
        if math.prod(shape) != size or min(shape, default=0) < 0:
            raise RuntimeError(f"shape '{list(self.shape)}' is invalid for input of size {size}")
        return shape

    def strides(self, shape: Ints, strides: Ints) -> Ints | None:
        return layout.reshaped_strides(shape, strides, self._resolve(shape))

    def on_host(self, array: NDArray[Any], *scalars: int) -> NDArray[Any]:
        return array.reshape(self.shape)

    def scatter(self, source: Tensor, update: Tensor, *scalars: int) -> Tensor:
        return apply(Reshape(source.shape), (update,))

    def after(self, scalars: Ints, earlier: ViewOp, earlier_scalars: Ints) -> ViewStep | None:
        return (self, ()) if isinstance(earlier, Reshape) else None

    def gradient(self, call: Node, grad: Tensor) -> Sequence[Tensor]:
        return (apply(Reshape(call.metas[0].shape), (grad,)),)

    def lower(self, b: Builder, x: Array) -> Array:
        shape = b.result().shape
        # Merging a map's channels, as a channel shuffle does, takes a copy. That copy keeps them last.
        merges_channels = len(x.shape) == 5 and shape == (x.shape[0], x.shape[1] * x.shape[2], *x.shape[3:])
        if merges_channels and x.order[-1] in (1, 2) and layout.reshaped_strides(x.shape, x.strides, shape) is None:
            x = b.dense(x, (0, 3, 4, 1, 2))
        return b.reshape(x, shape)


class Permute(ViewOp):
    order: Ints

    def infer(self, x: Meta) -> Meta:
        if sorted(self.order) != list(range(len(x.shape))):
            raise RuntimeError(f"permute: {list(self.order)} is no order of the dimensions of {x}")
        return x.like([x.shape[dim] for dim in self.order])

    def strides(self, shape: Ints, strides: Ints) -> Ints:
        return tuple(strides[dim] for dim in self.order)

    def on_host(self, array: NDArray[Any], *scalars: int) -> NDArray[Any]:
        return array.transpose(self.order)

    def scatter(self, source: Tensor, update: Tensor, *scalars: int) -> Tensor:
        return apply(Permute(layout.inverse(self.order)), (update,))

    def after(self, scalars: Ints, earlier: ViewOp, earlier_scalars: Ints) -> ViewStep | None:
        return (Permute(tuple(earlier.order[dim] for dim in self.order)), ()) if isinstance(earlier, Permute) else None

    def gradient(self, call: Node, grad: Tensor) -> Sequence[Tensor]:
        return (self.scatter(grad, grad),)

    def lower(self, b: Builder, x: Array) -> Array:
        return x.permute(self.order)


class Slice(ViewOp):
    """Its start is a scalar, so that `data[i : i + 64]` is one plan for every i."""

    dim: int
    length: int
    step: int

    passes_scalars = True

    def infer(self, x: Meta) -> Meta:
        return x.like((*x.shape[: self.dim], self.length, *x.shape[self.dim + 1 :]))

    def strides(self, shape: Ints, strides: Ints) -> Ints:
        return (*strides[: self.dim], strides[self.dim] * self.step, *strides[self.dim + 1 :])

    def on_host(self, array: NDArray[Any], *scalars: int) -> NDArray[Any]:
        return array[(slice(None),) * self.dim + (slice(scalars[0], scalars[0] + self.length * self.step, self.step),)]

    def scatter(self, source: Tensor, update: Tensor, *scalars: int) -> Tensor:
        return apply(SetSlice(self), (source, update), scalars)

    def after(self, scalars: Ints, earlier: ViewOp, earlier_scalars: Ints) -> ViewStep | None:
        if not isinstance(earlier, Slice) or earlier.dim != self.dim:
            return None
        return Slice(self.dim, self.length, self.step * earlier.step), (earlier_scalars[0] + scalars[0] * earlier.step,)

    def gradient(self, call: Node, grad: Tensor) -> Sequence[Tensor]:
        return (apply(SliceGrad(self, call.metas[0].shape), (grad,), call.scalars),)

    def lower(self, b: Builder, x: Array) -> Array:
        return x.narrow_at(self.dim, b.scalars[0], self.length, self.step)


class Select(ViewOp):
    """A slice of one entry, without its dimension."""

    dim: int

    passes_scalars = True

    def _without(self, entries: Ints) -> Ints:
        return entries[: self.dim] + entries[self.dim + 1 :]

    def _with(self, part: Tensor) -> Tensor:
        return apply(Reshape((*part.shape[: self.dim], 1, *part.shape[self.dim :])), (part,))

    def infer(self, x: Meta) -> Meta:
        return x.like(self._without(x.shape))

    def strides(self, shape: Ints, strides: Ints) -> Ints:
        return self._without(strides)

    def on_host(self, array: NDArray[Any], *scalars: int) -> NDArray[Any]:
        return array[(slice(None),) * self.dim + (scalars[0], ...)]

    def scatter(self, source: Tensor, update: Tensor, *scalars: int) -> Tensor:
        return Slice(self.dim, 1, 1).scatter(source, self._with(update), *scalars)

    def gradient(self, call: Node, grad: Tensor) -> Sequence[Tensor]:
        return Slice(self.dim, 1, 1).gradient(call, self._with(grad))

    def lower(self, b: Builder, x: Array) -> Array:
        return x.narrow_at(self.dim, b.scalars[0], 1).strided(self._without(x.shape), self._without(x.strides))


class SetSlice(Op):
    where: Slice

    passes_scalars = True

    def infer(self, whole: Meta, part: Meta) -> Meta:
        return whole

    def gradient(self, call: Node, grad: Tensor) -> Sequence[Tensor]:
        rest = apply(self, (grad, grad.new_zeros(call.metas[1].shape)), call.scalars)
        return rest, apply(self.where, (grad,), call.scalars)

    def lower(self, b: Builder, whole: Array, part: Array) -> Array:
        result = b.writable(whole, whole.order if any(whole.strides) else part.order)
        b.copy(part, self.where.lower(b, result))
        return result


class SliceGrad(Op):
    """Zeros of this shape, with the input as a slice of them."""

    where: Slice
    shape: Ints

    passes_scalars = True

    def infer(self, part: Meta) -> Meta:
        return part.like(self.shape)

    def gradient(self, call: Node, grad: Tensor) -> Sequence[Tensor]:
        return (apply(self.where, (grad,), call.scalars),)

    def lower(self, b: Builder, part: Array) -> Array:
        zeros = b.fill(b.empty((), part.dtype), b.constant(0)).expand(self.shape)
        return SetSlice(self.where).lower(b, zeros, part)


class Expand(ViewOp):
    shape: Ints

    def infer(self, x: Meta) -> Meta:
        added = len(self.shape) - len(x.shape)
        if added < 0 or any(have not in (1, want) for have, want in zip(x.shape, self.shape[added:], strict=True)):
            raise RuntimeError(f"expand: the shape {list(x.shape)} can't be expanded to {list(self.shape)}")
        return x.like(self.shape)

    def strides(self, shape: Ints, strides: Ints) -> Ints:
        return layout.expanded_strides(shape, strides, self.shape)

    def on_host(self, array: NDArray[Any], *scalars: int) -> NDArray[Any]:
        return np.broadcast_to(array, self.shape)

    def gradient(self, call: Node, grad: Tensor) -> Sequence[Tensor]:
        return (grad,)

    def lower(self, b: Builder, x: Array) -> Array:
        return x.expand(self.shape)


class Unfold(ViewOp):
    dim: int
    size: int
    step: int

    def infer(self, x: Meta) -> Meta:
        if not x.shape or not 0 < self.size <= x.shape[self.dim] or self.step < 1:
            raise RuntimeError(f"unfold: no windows of size {self.size} and step {self.step} in dim {self.dim} of {x}")
        windows = (x.shape[self.dim] - self.size) // self.step + 1
        return x.like((*x.shape[: self.dim], windows, *x.shape[self.dim + 1 :], self.size))

    def strides(self, shape: Ints, strides: Ints) -> Ints:
        return (*strides[: self.dim], strides[self.dim] * self.step, *strides[self.dim + 1 :], strides[self.dim])

    def on_host(self, array: NDArray[Any], *scalars: int) -> NDArray[Any]:
        windows = np.lib.stride_tricks.sliding_window_view(array, self.size, self.dim)
        return windows[(slice(None),) * self.dim + (slice(None, None, self.step),)]

    def gradient(self, call: Node, grad: Tensor) -> Sequence[Tensor]:
        total, windows = grad.new_zeros(call.metas[0].shape), grad.shape[self.dim]
        if self.size <= windows:
            for tap in range(self.size):
                slice_of(total, self.dim, tap, windows, self.step).add_(grad.select(-1, tap))
        else:
            for window in range(windows):
                part = grad.select(self.dim, window).movedim(-1, self.dim)
                slice_of(total, self.dim, window * self.step, self.size).add_(part)
        return (total,)

    def lower(self, b: Builder, x: Array) -> Array:
        return x.strided(b.result().shape, self.strides(x.shape, x.strides))


def stride(self: Tensor, dim: int | None = None) -> Any:
    """The strides that views see. They say nothing of the engine's own layout."""
    strides = self._view.strides if self._view else layout.dense_strides(self.shape)
    return strides if dim is None else strides[dimension(dim, self.ndim)]


def is_contiguous(self: Tensor, memory_format: Any = None) -> bool:
    """Whether views see the elements row-major and without gaps."""
    return self._view is None or 0 in self.shape or layout.is_dense(self.shape, self._view.strides)


def contiguous(self: Tensor, memory_format: Any = None) -> Tensor:
    """This tensor if it is contiguous, else a copy. The engine chooses the layout in memory."""
    return self if is_contiguous(self) else clone(self)


def reshape(input: Tensor, *sizes: Any, shape: Sequence[int] | None = None) -> Tensor:
    """The same elements in another shape, as a view where that is possible. One size may be -1."""
    return view_of(input, Reshape(as_shape(sizes if shape is None else shape)))


def view(self: Tensor, *sizes: Any, size: Sequence[int] | None = None) -> Tensor:
    """`reshape` that never copies."""
    result = reshape(self, *sizes, shape=size)
    if result._cell is not self._cell:
        raise RuntimeError("view size is not compatible with the tensor's size and stride; use .reshape(...) instead")
    return result


def permute(input: Tensor, *order: Any, dims: Sequence[int] | None = None) -> Tensor:
    """A view with the dimensions in another order."""
    rank = input.ndim
    return view_of(input, Permute(tuple(dimension(dim, rank) for dim in as_shape(order if dims is None else dims))))


def slice_of(x: Tensor, dim: int, start: int, length: int, step: int = 1) -> Tensor:
    """A view of `length` entries from `start`, which the caller has checked."""
    return view_of(x, Slice(dim, length, step), (start if length else 0,))


def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """A view of `length` entries along `dim`, from `start` on."""
    dim, start, length = dimension(dim, input.ndim), operator.index(start), operator.index(length)
    extent = input.shape[dim]
    first = start + extent if start < 0 else start
    if first < 0 or length < 0 or first + length > extent:
        raise IndexError(f"narrow: start {start} and length {length} exceed the size {extent} of dim {dim}")
    return slice_of(input, dim, first, length)


def select(input: Tensor, dim: int, index: int) -> Tensor:
    """A view of one entry along `dim`, without that dimension."""
    shape = input._meta.shape
    if not shape:
        raise IndexError("a tensor of no dimensions can't be indexed; use .item() to get its number")
    dim, index = dimension(dim, len(shape)), operator.index(index)
    if not -shape[dim] <= index < shape[dim]:
        raise IndexError(f"index {index} is out of bounds for dimension {dim} with size {shape[dim]}")
    return view_of(input, Select(dim), (index % shape[dim],))


def expand(self: Tensor, *sizes: Any, size: Sequence[int] | None = None) -> Tensor:
    """A view that repeats the dimensions of size 1. A size of -1 keeps a dimension as it is."""
    wanted = as_shape(sizes if size is None else size)
    have = (None,) * (len(wanted) - self.ndim) + self.shape
    shape = tuple(old if new == -1 and old is not None else new for old, new in zip(have, wanted, strict=False))
    repeats = shape != (1,) * (len(shape) - self.ndim) + self.shape
    return view_of(self, Expand(shape) if repeats else Reshape(shape))


def unfold(self: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """A view of all windows of `size` along a dimension, `step` apart, as a new last dimension."""
    return view_of(self, Unfold(range(self.ndim)[dimension], size, step))


def detach(input: Tensor) -> Tensor:
    """A tensor with the same memory and no gradient history."""
    view = input._view
    return handle(input._cell, input._meta, view and View(view.root, view.steps, view.strides, None))
