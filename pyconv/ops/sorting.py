"""Sorting, and the statistics of order. Sorts are always stable, and put NaN above everything."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any

from pyconv import dtypes
from pyconv.engine import layout
from pyconv.engine.lowering import Array, Builder
from pyconv.engine.op import Meta, Op
from pyconv.ops.arithmetic import where
from pyconv.ops.base import TensorBase, apply, dimension
from pyconv.ops.forms import flexible
from pyconv.ops.reductions import Picked, picked

if TYPE_CHECKING:
    from pyconv._tensor import Tensor


class Argsort(Op):
    """The first `kept` indices of the sorted order, or `only_last` of those."""

    dim: int
    kept: int
    descending: bool
    only_last: bool

    def infer(self, x: Meta) -> Meta:
        given = 1 if self.only_last else self.kept
        return x.like([given if dim == self.dim else n for dim, n in enumerate(x.shape)], dtypes.int64)

    def lower(self, b: Builder, x: Array) -> Array:
        order = sorted(x.order, key=lambda dim: dim == self.dim)
        length = x.shape[self.dim] if x.shape else 1
        rows = b.dense(x, order).strided((x.size // length, length), (length, 1))
        indices = b.empty((rows.shape[0], self.kept), dtypes.int64)
        flags = {"descending": int(self.descending), "only_last": int(self.only_last)}
        b.emit("argsort", {"x": rows}, {"indices": indices}, flags)
        if self.only_last:
            last = indices.narrow(1, self.kept - 1, 1)
            indices = b.copy(last, b.empty(last.shape, last.dtype))
        return indices.strided(b.result().shape, layout.dense_strides(b.result().shape, order))


def _first(name: str, x: Tensor, dim: int, count: int | None, descending: bool, only_last: bool = False) -> Tensor:
    dim = dimension(dim, x.ndim)
    length = x.shape[dim] if x.ndim else 1
    kept = length if count is None else operator.index(count)
    if not 0 <= kept <= length:
        raise RuntimeError(f"{name}: k must be at most {length}, the size of dim {dim}; got {kept}")
    return apply(Argsort(dim, kept, bool(descending), only_last), (x,))


@flexible
def argsort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Tensor:
    """The indices that sort along `dim`."""
    return _first("argsort", input, dim, None, descending)


@flexible
def sort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Picked:
    """The sorted (values, indices) along `dim`."""
    return picked(input, dim, argsort(input, dim, descending))


@flexible
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Picked:
    """The (values, indices) of the `k` largest or smallest elements along `dim`, in order."""
    return picked(input, dim, _first("topk", input, dim, k, largest))


def _kth(x: Tensor, k: int, dim: int) -> Tensor:
    if k < 1:
        raise RuntimeError(f"there is no element number {k} along dim {dim} of {x._meta}")
    return _first("kthvalue", x, dim, k, False, True)


@flexible
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Picked:
    """The (values, indices) of the `k`-th smallest element along `dim`, counting from 1."""
    return picked(input, dim, _kth(input, k, dim), keepdim)


@flexible
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The middle element, or the lower of two; along `dim`, (values, indices). NaN if any element is."""
    if dim is None:
        return median(input.flatten(), 0).values if input.numel() else input.new_full((), math.nan)
    middle = _kth(input, (input.size(dim) + 1) // 2 if input.ndim else 1, dim)
    return picked(input, dim, where(input.isnan().any(dim, True), input.argmax(dim, True), middle), keepdim)


_ROUNDINGS = {
    "linear": lambda rank: rank,
    "lower": lambda rank: rank.floor(),
    "higher": lambda rank: rank.ceil(),
    "nearest": lambda rank: rank.round(),
    "midpoint": lambda rank: (rank.floor() + rank.ceil()) / 2,
}


@flexible
def quantile(
    input: Tensor, q: Any, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    """The quantile `q`, or for a vector of them one entry each along a new first dimension."""
    levels = q if isinstance(q, TensorBase._concrete) else input.new_full((), q)
    if not input.dtype.is_floating_point or not input.numel() or levels.ndim > 1:
        raise RuntimeError(f"quantile takes floating-point numbers and a number or vector q, got {input._meta}")
    if interpolation not in _ROUNDINGS or not all(0 <= x <= 1 for x in (q.flatten().tolist() if levels is q else [q])):
        raise RuntimeError(f"quantile: q must be in [0, 1], and interpolation one of {', '.join(_ROUNDINGS)}")
    ordered = sort(input.flatten() if dim is None else input.movedim(dim, -1)).values
    rank = _ROUNDINGS[interpolation](levels.flatten().to(input.device) * (ordered.shape[-1] - 1))
    below, above = ordered[..., rank.floor().long()], ordered[..., rank.ceil().long()]
    result = below.lerp(above, rank.frac().to(input.dtype)).masked_fill(ordered[..., -1:].isnan(), math.nan)
    reduced = range(input.ndim) if dim is None else [dimension(dim, input.ndim)]
    shape = [1 if each in reduced else n for each, n in enumerate(input.shape) if keepdim or each not in reduced]
    return result.movedim(-1, 0).reshape(*levels.shape, *shape)


@flexible
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> Picked:
    """The (values, indices) of the most frequent element along `dim`; the smallest of them at a tie."""
    values, order = sort(input.detach().movedim(dim, -1))
    runs = (values != values.roll(1, -1)).cumsum(-1)
    runs = runs - runs[..., :1]
    lengths = runs.new_zeros(runs.shape).scatter_add(-1, runs, runs.new_ones(()))
    last = (runs <= lengths.argmax(-1, True)).sum(-1, True) - 1
    return picked(input, dim, order.gather(-1, last).movedim(-1, dim), keepdim)


def _running_extreme(x: Tensor, dim: int, order: Tensor) -> Picked:
    """`order` puts the best last. Each pass doubles how far back an element has looked."""
    best, length, reach = argsort(order, dim), x.size(dim), 1
    while reach < length:
        later = best.narrow(dim, reach, length - reach)
        later.copy_(later.maximum(best.narrow(dim, 0, length - reach)))
        reach *= 2
    indices = order.gather(dim, best)
    return Picked(x.gather(dim, indices), indices)


@flexible
def cummax(input: Tensor, dim: int) -> Picked:
    """The (values, indices) of the largest element so far along `dim`."""
    return _running_extreme(input, dim, argsort(input, dim))


@flexible
def cummin(input: Tensor, dim: int) -> Picked:
    """The (values, indices) of the smallest element so far along `dim`."""
    return _running_extreme(input, dim, argsort(-input if input.dtype.is_floating_point else ~input, dim))
