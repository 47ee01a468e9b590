"""Copies that join tensors, or repeat or reorder one."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pyconv import dtypes
from pyconv.devices import CPU
from pyconv.engine import layout
from pyconv.engine.layout import Ints
from pyconv.engine.lowering import Array, Builder
from pyconv.engine.op import Meta, Op
from pyconv.ops.base import Node, TensorBase, apply, as_shape, dimension, tracks
from pyconv.ops.creation import positions
from pyconv.ops.forms import flexible
from pyconv.ops.reduction_primitives import around
from pyconv.ops.shapes import atleast_1d, atleast_2d
from pyconv.ops.tuned import has_tuned_kernel
from pyconv.ops.views import Expand, Reshape, select, slice_of

if TYPE_CHECKING:
    from pyconv._tensor import Tensor

# Lists this long collect samples or results. Their lengths vary, and planning each costs more than it saves.
MANY = 16


class Join(Op):
    """`cat`, or with `stacks` `stack`."""

    dim: int
    stacks: bool

    def infer(self, *parts: Meta) -> Meta:
        name, first = "stack" if self.stacks else "cat", parts[0].shape
        if not first and not self.stacks:
            raise RuntimeError("cat: tensors of no dimensions can't be concatenated; use stack")
        dim = dimension(self.dim, len(first) + self.stacks)
        before, after = first[:dim], first[dim + (not self.stacks) :]
        for index, part in enumerate(parts):
            shape = part.shape
            if len(shape) != len(first) or (shape[:dim], shape[dim + (not self.stacks) :]) != (before, after):
                but = "" if self.stacks else f" except in dim {dim}"
                raise RuntimeError(f"{name}: shapes must match{but}; got {list(first)} and, at {index}, {list(shape)}")
        length = len(parts) if self.stacks else sum(part.shape[dim] for part in parts)
        return parts[0].like(
            (*before, length, *after), functools.reduce(dtypes.promote_types, {x.dtype for x in parts})
        )

    def gradient(self, call: Node, grad: Tensor) -> Sequence[Any]:
        dim = self.dim % grad.ndim
        if self.stacks:
            return [select(grad, dim, i) if call.needs(i) else None for i in range(len(call.metas))]
        lengths = [meta.shape[dim] for meta in call.metas]
        spans = enumerate(zip(itertools.accumulate(lengths), lengths, strict=True))
        return [slice_of(grad, dim, end - length, length) if call.needs(i) else None for i, (end, length) in spans]

    def lower(self, b: Builder, *parts: Array) -> Array:
        shape, dtype, _ = b.result()
        dim, start = self.dim % len(shape), 0
        if self.stacks:
            parts = tuple(b.reshape(x, (*x.shape[:dim], 1, *x.shape[dim:])) for x in parts)
        plain = tuple(range(len(shape)))
        result = b.empty(shape, dtype, next((x.order for x in parts if x.order != plain), plain))
        sources, targets = [], []
        for part in parts:
            if part.size:
                sources.append(part)
                targets.append(result.narrow(dim, start, part.shape[dim]))
            start += part.shape[dim]
        if has_tuned_kernel(dtype, b.device):
            b.emit("copies", {f"x{i}": x for i, x in enumerate(sources)}, {f"y{i}": y for i, y in enumerate(targets)})
        else:
            for source, target in zip(sources, targets, strict=True):
                b.copy(source, target)
        return result


def _is_ready_on_host(x: Tensor) -> bool:
    return x.device is CPU and (x._cell.value is None or x._cell.value.buffer is not None) and not tracks(x)


def _join(tensors: Sequence[Tensor], dim: int, stacks: bool) -> Tensor:
    name = "stack" if stacks else "cat"
    shapes = isinstance(tensors, (tuple, list)) and [x._meta.shape for x in tensors if isinstance(x, TensorBase)]
    if shapes is False or len(shapes) < len(tensors):
        kinds = {type(x).__name__ for x in (tensors if isinstance(tensors, (tuple, list)) else [tensors])}
        raise TypeError(f"{name} takes a list or tuple of tensors, got {' and '.join(sorted(kinds))}")
    if not tensors:
        raise RuntimeError(f"{name}: the list of tensors is empty")
    if not stacks and (0,) in shapes:
        # An empty vector joins anything, so that it can start a collection.
        model = next((x.shape for x in tensors if x.shape != (0,)), (0,))
        dim = dimension(dim, len(model)) if len(model) > 1 else 0
        tensors = [x.reshape(*model[:dim], 0, *model[dim + 1 :]) if x.shape == (0,) else x for x in tensors]
    op = Join(int(dim), stacks)
    if len(tensors) >= MANY and all(x.dtype is tensors[0].dtype and _is_ready_on_host(x) for x in tensors):
        dtype = op.infer(*(x._meta for x in tensors)).dtype
        return TensorBase._adopt((np.stack if stacks else np.concatenate)([x._read() for x in tensors], dim), dtype)
    return apply(op, tensors)


@flexible
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """The tensors one after another along `dim`."""
    return _join(tensors, dim, stacks=False)


@flexible
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Tensors of one shape along a new dimension."""
    return _join(tensors, dim, stacks=True)


def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """`cat` along dimension 1, or along the only one."""
    return cat([atleast_1d(x) for x in tensors], int(any(x.ndim > 1 for x in tensors)))


def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """`cat` along dimension 0, with vectors as rows."""
    return cat([atleast_2d(x) for x in tensors])


def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """`cat` along dimension 1, with vectors as columns."""
    return cat([x if x.ndim > 1 else x.reshape(x.numel(), 1) for x in tensors], 1)


def _repeated(x: Tensor, dim: int, times: int, interleaved: bool) -> Tensor:
    before, extent, after = x.shape[:dim], x.shape[dim], x.shape[dim + 1 :]
    spread = x.unsqueeze(dim + interleaved)
    copies = apply(Expand((*before, *((extent, times) if interleaved else (times, extent)), *after)), (spread,))
    return apply(Reshape((*before, extent * times, *after)), (copies,))


def repeat(self: Tensor, *sizes: Any, repeats: Sequence[int] | None = None) -> Tensor:
    """Copies of this tensor, so many along each dimension."""
    counts = as_shape(sizes if repeats is None else repeats)
    if len(counts) < self.ndim:
        raise RuntimeError(f"repeat needs a count for each dimension of {self._meta}, got {list(counts)}")
    x = self.reshape((1,) * (len(counts) - self.ndim) + self.shape).clone()
    for dim, times in reversed(list(enumerate(counts))):
        x = x if times == 1 else _repeated(x, dim, times, interleaved=False)
    return x


def tile(input: Tensor, *sizes: Any, dims: Sequence[int] | None = None) -> Tensor:
    """`repeat`, with a count of 1 for the leading dimensions that have none."""
    counts = as_shape(sizes if dims is None else dims)
    return repeat(input, (1,) * (input.ndim - len(counts)) + counts)


@flexible
def repeat_interleave(input: Tensor, repeats: Any = None, dim: int | None = None) -> Tensor:
    """Each entry along `dim` repeated, `repeats` times or as often as its entry in that tensor says."""
    if repeats is None:
        input, repeats = positions(len(input), input.device), input
    x, dim = (input.flatten(), 0) if dim is None else (input, dimension(dim, input.ndim))
    if not isinstance(repeats, TensorBase._concrete) or repeats.numel() == 1:
        return _repeated(x, dim, int(repeats), interleaved=True)
    if repeats.shape != (x.shape[dim],) or (repeats._read() < 0).any():
        raise RuntimeError(f"repeat_interleave needs {x.shape[dim]} counts, none negative; got {repeats._meta}")
    index = np.repeat(np.arange(x.shape[dim], dtype=np.int64), repeats._read())
    return x.index_select(dim, TensorBase._adopt(index).to(x.device))


class Flip(Op):
    dims: Ints

    def reversed(self, rank: int) -> list[int]:
        dims = [dimension(dim, rank) for dim in self.dims]
        if len(set(dims)) < len(dims):
            raise RuntimeError(f"flip: a dimension appears twice in {dims}")
        return dims if rank else []

    def infer(self, x: Meta) -> Meta:
        self.reversed(len(x.shape))
        return x

    def gradient(self, call: Node, grad: Tensor) -> Sequence[Tensor]:
        return (apply(self, (grad,)),)

    def lower(self, b: Builder, x: Array) -> Array:
        y = b.empty(x.shape, x.dtype, x.order)
        b.emit("flip", {"x": x}, {"y": y}, {"dims": self.reversed(len(x.shape))})
        return y


def flip(input: Tensor, *which: Any, dims: int | Sequence[int] | None = None) -> Tensor:
    """A copy with the entries along `dims` in reverse order."""
    one = dims is None and len(which) == 1 and type(which[0]) is int
    return apply(Flip(which if one else as_shape(which if dims is None else (dims,))), (input,))


def fliplr(input: Tensor) -> Tensor:
    """`flip` of dimension 1."""
    return flip(input, 1)


def flipud(input: Tensor) -> Tensor:
    """`flip` of dimension 0."""
    return flip(input, 0)


def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """A copy turned `k` quarters, from the first of `dims` towards the second."""
    first, second = dims
    flipped = flip(input, [(), (second,), (first, second), (first,)][k % 4])
    return flipped.transpose(first, second).contiguous() if k % 2 else flipped


class Roll(Op):
    """The shift, from 0 to the dimension's size, is a scalar: augmentation draws a new one at every step."""

    dim: int

    def infer(self, x: Meta) -> Meta:
        return x

    def gradient(self, call: Node, grad: Tensor) -> Sequence[Tensor]:
        return (roll(grad, -int(call.scalars[0]), self.dim),)

    def lower(self, b: Builder, x: Array) -> Array:
        source = around(b.dense(x, x.order), self.dim)
        y = b.empty(source.shape, x.dtype)
        b.emit("roll", {"x": source}, {"y": y}, scalars={"shift": b.scalars[0]})
        return y.strided(x.shape, layout.dense_strides(x.shape, x.order))


def roll(input: Tensor, shifts: int | Sequence[int], dims: int | Sequence[int] | None = None) -> Tensor:
    """A copy with the entries along `dims` shifted round; with no `dims`, those of the flattened tensor."""
    if dims is None:
        return roll(input.flatten(), shifts, 0).reshape(input.shape)
    shifts, dims = as_shape((shifts,)), [dimension(dim, input.ndim) for dim in as_shape((dims,))]
    if not dims or len(shifts) != len(dims):
        raise RuntimeError(f"roll needs one shift for each dimension, got {list(shifts)} for {dims}")
    x = input
    for shift, dim in zip(shifts, dims, strict=True):
        x = apply(Roll(dim), (x,), (shift % (x.shape[dim] or 1),))
    return x
