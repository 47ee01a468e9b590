"""The primitives behind all indexing by tensors: reading the elements that indices pick, and writing them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from pyconv import dtypes
from pyconv.engine import layout
from pyconv.engine.layout import Ints
from pyconv.engine.lowering import Array, Builder
from pyconv.engine.op import Meta, Op
from pyconv.ops.base import Node, apply, dimension

if TYPE_CHECKING:
    from pyconv._tensor import Tensor

MAX_INDICES = 6


class Picks(NamedTuple):
    """How index tensors pick from a tensor: the k-th one along `dims[k]`.

    They broadcast together, and their dimensions stand among the other ones from `first` on, as in NumPy. Without
    `first` there is one index, and it has the result's shape, as in `gather`.
    """

    dims: Ints
    first: int | None
    wrap: bool = False  # negative indices count from the end
    trusted: bool = False  # all are in range, so the kernel has no fault to report
    unique: bool = False  # no element is picked twice

    def axes(self, shape: Ints, indices: Sequence[Meta | Array]) -> tuple[Ints, Ints]:
        """The shape of what is picked, and for each of its dimensions the source's, or -1 for one of the indices."""
        if self.first is None:
            return indices[0].shape, tuple(-1 if dim in self.dims else dim for dim in range(len(shape)))
        try:
            common = layout.broadcast_shapes(*(index.shape for index in indices))
        except RuntimeError as error:
            raise IndexError(f"the indices don't match: {error}") from None
        rest = [dim for dim in range(len(shape)) if dim not in self.dims]
        before, after = rest[: self.first], rest[self.first :]
        picked = *(shape[dim] for dim in before), *common, *(shape[dim] for dim in after)
        return picked, (*before, *[-1] * len(common), *after)

    def checked_shape(self, x: Meta, indices: Sequence[Meta]) -> Ints:
        if len(indices) > MAX_INDICES:
            raise IndexError(f"at most {MAX_INDICES} tensors can index at once, got {len(indices)}")
        if any(index.dtype not in (dtypes.int64, dtypes.int32) and index.nbytes for index in indices):
            raise RuntimeError(f"an index must be int64 or int32, got {', '.join(map(str, indices))}")
        shape, axes = self.axes(x.shape, indices)
        if len(shape) != len(axes) or any(axis >= 0 and n > x.shape[axis] for n, axis in zip(shape, axes, strict=True)):
            raise RuntimeError(f"the index {indices[0]} needs the dimensions of {x}, none longer but {self.dims[0]}")
        if 0 not in shape and not x.nbytes:
            raise IndexError(f"every index is out of bounds for the empty tensor {x}")
        return shape

    def operands(self, b: Builder, shape: Ints, indices: Sequence[Array]) -> tuple[dict[str, Array], dict[str, Any]]:
        """The index tensors and the attributes of the kernels."""
        picked, axes = self.axes(shape, indices)
        after = 0 if self.first is None else len(shape) - len(self.dims) - self.first
        wide = [b.cast(index, dtypes.int64) for index in indices]
        arrays = [x.strided(x.shape + (1,) * after, x.strides + (0,) * after).expand(picked) for x in wide]
        attributes = {"dims": self.dims, "axes": axes, "wrap": int(self.wrap), "trusted": int(self.trusted)}
        return {f"index{k}": array for k, array in enumerate(arrays)}, attributes


def _descending(strides: Sequence[int]) -> Ints:
    return tuple(sorted(range(len(strides)), key=lambda dim: -strides[dim]))


class Gather(Op):
    picks: Picks

    def infer(self, x: Meta, *indices: Meta) -> Meta:
        return x.like(self.picks.checked_shape(x, indices))

    def keeps(self) -> tuple[Sequence[int], Sequence[int]]:
        return range(1, 1 + len(self.picks.dims)), ()

    def gradient(self, call: Node, grad: Tensor) -> Sequence[Tensor]:
        operands = grad.new_zeros(call.metas[0].shape), grad, *map(call.input, self.keeps()[0])
        return (apply(Scatter(self.picks, not self.picks.unique), operands),)

    def lower(self, b: Builder, x: Array, *indices: Array) -> Array:
        shape, axes = self.picks.axes(x.shape, indices)
        tensors, attributes = self.picks.operands(b, x.shape, indices)
        strides = layout.dense_strides(x.shape, x.order)
        finest = min(strides[dim] for dim in self.picks.dims)
        y = b.empty(shape, x.dtype, _descending([finest if axis < 0 else strides[axis] for axis in axes]))
        b.emit("gather", {"x": x, **tensors}, {"y": y}, attributes)
        return y


class Scatter(Op):
    """The first input with the second written to, or added to, the picked elements. The last write wins."""

    picks: Picks
    accumulate: bool

    def infer(self, x: Meta, source: Meta, *indices: Meta) -> Meta:
        shape = self.picks.checked_shape(x, indices)
        pairs = zip(source.shape[::-1], shape[::-1], strict=False)
        if len(source.shape) > len(shape) or any(have not in (1, wanted) for have, wanted in pairs):
            raise RuntimeError(f"a value of shape {list(source.shape)} can't fill the indexed shape {list(shape)}")
        if source.dtype is not x.dtype:
            raise RuntimeError(f"values written by index must have the tensor's type {x.dtype}, got {source.dtype}")
        return x

    def keeps(self) -> tuple[Sequence[int], Sequence[int]]:
        return range(2, 2 + len(self.picks.dims)), ()

    def gradient(self, call: Node, grad: Tensor) -> Sequence[Any]:
        indices = [call.input(i) for i in self.keeps()[0]]
        overwritten = call.needs(0) and not self.accumulate
        rest = apply(self, (grad, grad.new_zeros(()), *indices)) if overwritten else grad
        return rest, apply(Gather(self.picks), (grad, *indices)) if call.needs(1) else None

    def lower(self, b: Builder, x: Array, source: Array, *indices: Array) -> Array:
        shape, axes = self.picks.axes(x.shape, indices)
        if 0 in shape:
            return x
        kind = dtypes.arithmetic(x.dtype) if self.accumulate else x.dtype
        source, order = b.cast(source, kind).expand(shape), x.order
        if not any(x.strides) and axes.count(-1):
            # A constant has no layout of its own, so it takes the source's.
            strides = layout.dense_strides(shape, source.order)
            order = _descending([strides[axes.index(dim if dim in axes else -1)] for dim in range(len(x.shape))])
        y = b.writable(b.cast(x, kind), order)
        tensors, attributes = self.picks.operands(b, x.shape, indices)
        attributes |= {"accumulate": int(self.accumulate), "unique": int(self.picks.unique)}
        b.emit("scatter", {"source": source, **tensors}, {"y": y}, attributes)
        return y


class OneHot(Op):
    classes: int

    def infer(self, labels: Meta) -> Meta:
        if labels.dtype is not dtypes.int64:
            raise RuntimeError(f"one_hot: expected class numbers of type int64, got {labels.dtype}")
        if self.classes < 1:
            raise RuntimeError(f"one_hot: num_classes must be positive, or -1 to infer it; got {self.classes}")
        return labels.like((*labels.shape, self.classes))

    def lower(self, b: Builder, labels: Array) -> Array:
        zero, one = (b.fill(b.empty((), dtypes.int64), b.constant(number)) for number in (0, 1))
        y = b.copy(zero.expand(b.result().shape), b.empty(b.result().shape, dtypes.int64))
        index = labels.strided((*labels.shape, 1), (*labels.strides, 0))
        tensors, attributes = Picks((len(labels.shape),), None).operands(b, y.shape, [index])
        attributes |= {"accumulate": 0, "unique": 1}
        b.emit("scatter", {"source": one.expand(index.shape), **tensors}, {"y": y}, attributes)
        return y


def pick_along(x: Tensor, dim: int, index: Tensor, known: bool = False) -> Tensor:
    """`gather`. `known` indices are in range and distinct."""
    dim = dimension(dim, x.ndim)
    if not x.ndim:
        return pick_along(x.reshape(1), 0, index.reshape(-1), known).reshape(index.shape)
    return apply(Gather(Picks((dim,), None, False, known, known)), (x, index))
