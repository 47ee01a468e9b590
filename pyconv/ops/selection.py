"""Reading and writing by index under PyTorch's names: gather, scatter, index_select and their kin."""

from __future__ import annotations

import functools
import operator
from typing import TYPE_CHECKING, Any

from pyconv.engine import layout
from pyconv.ops.base import TensorBase, apply, dimension
from pyconv.ops.forms import flexible
from pyconv.ops.index_primitives import Gather, Picks, Scatter, pick_along

if TYPE_CHECKING:
    from pyconv._tensor import Tensor


@flexible
def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The elements that `index` picks along `dim`: for dim 1, `result[i, j] = input[i, index[i, j]]`."""
    return pick_along(input, dim, index)


@flexible
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """`gather`, broadcasting the other dimensions."""
    if dim is None:
        return gather(input.flatten(), 0, indices.flatten())
    dim = dimension(dim, input.ndim)
    common = layout.broadcast_shapes(*((*x.shape[:dim], 1, *x.shape[dim + 1 :]) for x in (input, indices)))
    shape = *common[:dim], -1, *common[dim + 1 :]
    return gather(input.expand(shape), dim, indices.expand(shape))


def take(input: Tensor, index: Tensor) -> Tensor:
    """The elements that `index` picks from the flattened tensor."""
    return apply(Gather(Picks((0,), 0, wrap=True)), (input.flatten(), index))


def _scatter(x: Tensor, dim: int, index: Tensor, source: Any, accumulate: bool) -> Tensor:
    if not isinstance(source, TensorBase._concrete):
        source = x.new_full((), source)
    elif source.ndim and source.shape != index.shape:
        if source.ndim != index.ndim or any(n < wanted for n, wanted in zip(source.shape, index.shape, strict=True)):
            raise RuntimeError(f"scatter: the index {list(index.shape)} must fit within src {list(source.shape)}")
        source = source[tuple(map(slice, index.shape))]
    return apply(Scatter(Picks((dimension(dim, x.ndim),), None), accumulate), (x, source, index))


def scatter(input: Tensor, dim: int, index: Tensor, src: Any = None, *, value: float | None = None) -> Tensor:
    """The reverse of `gather`: for dim 1, `result[i, index[i, j]] = src[i, j]`. `src` may be a number."""
    return _scatter(input, dim, index, value if src is None else src, accumulate=False)


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`scatter` that adds, always in the same order."""
    return _scatter(input, dim, index, src, accumulate=True)


def _entries(name: str, x: Tensor, dim: int, index: Tensor, wrap: bool = False) -> tuple[Picks, Tensor]:
    if index.ndim > 1:
        raise IndexError(f"{name}: the index must be a vector, got {index._meta}")
    dim = dimension(dim, x.ndim)
    return Picks((dim,), dim, wrap), index if index.ndim else index.reshape(1)


@functools.cache
def _selection(dim: int, rank: int) -> Gather:
    dim = dimension(dim, rank)
    return Gather(Picks((dim,), dim))


@flexible
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The entries along `dim` that a vector of indices names."""
    if len(index._meta.shape) != 1:
        index = _entries("index_select", input, dim, index)[1]
    return apply(_selection(operator.index(dim), len(input._meta.shape)), (input, index))


def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float | None = None) -> Tensor:
    """`input` with the entries of `alpha * source` added to those that `index` names along `dim`."""
    picks, index = _entries("index_add", input, dim, index)
    return apply(Scatter(picks, True), (input, source if alpha is None else source * alpha, index))


def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """`input` with the entries of `source` for those that `index` names along `dim`."""
    picks, index = _entries("index_copy", input, dim, index)
    return apply(Scatter(picks, False), (input, source, index))


def index_fill(input: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    """`input` with `value` in the entries that `index` names along `dim`."""
    picks, index = _entries("index_fill", input, dim, index, wrap=True)
    source = value.to(input) if isinstance(value, TensorBase._concrete) else input.new_full((), value)
    return apply(Scatter(picks, False), (input, source, index))


def _broadcast_mask(name: str, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    if mask.dtype.name != "bool":
        raise RuntimeError(f"{name}: the mask must be a bool tensor, got {mask.dtype}")
    shape = layout.broadcast_shapes(x.shape, mask.shape)
    return x.expand(shape), mask.expand(shape)


def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """A vector of the elements where the mask is true."""
    x, mask = _broadcast_mask("masked_select", input, mask)
    return x[mask]


def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """`input` with the leading elements of `source`, in turn, where the mask is true."""
    x, mask = _broadcast_mask("masked_scatter", input, mask)
    return x.index_put((mask,), source.flatten().narrow(0, 0, int(mask.sum())))
