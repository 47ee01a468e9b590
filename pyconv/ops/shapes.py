"""Views that add, drop, reorder or split dimensions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pyconv.engine import layout
from pyconv.engine.op import Size
from pyconv.ops.base import TensorBase, as_shape, dimension
from pyconv.ops.forms import flexible
from pyconv.ops.views import Permute, Reshape, expand, select, slice_of, view, view_of

if TYPE_CHECKING:
    from pyconv._tensor import Tensor


def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """The dimensions from `start_dim` to `end_dim` as one."""
    shape = tuple(input._meta.shape)
    start, end = dimension(start_dim, len(shape)), dimension(end_dim, len(shape)) + 1
    if start >= end:
        raise RuntimeError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}")
    return view_of(input, Reshape((*shape[:start], math.prod(shape[start:end]), *shape[end:])))


def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """One dimension as several. One size may be -1."""
    dim = dimension(dim, input.ndim)
    return view_of(input, Reshape((*input.shape[:dim], *as_shape(sizes), *input.shape[dim + 1 :])))


@flexible
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """A view with a new dimension of size 1 at `dim`."""
    shape = input.shape
    dim = dimension(dim, len(shape) + 1)
    return view_of(input, Reshape((*shape[:dim], 1, *shape[dim:])))


@flexible
def squeeze(input: Tensor, dim: int | Sequence[int] | None = None, *more: int) -> Tensor:
    """A view without the dimensions of size 1, or without those of them that `dim` names."""
    rank = input.ndim
    dims = range(rank) if dim is None else [dimension(each, rank) for each in as_shape((dim, *more))]
    return view_of(input, Reshape(tuple(n for each, n in enumerate(input.shape) if n != 1 or each not in dims)))


def view_as(self: Tensor, other: Tensor) -> Tensor:
    """`view` with the shape of `other`."""
    return view(self, other.shape)


def reshape_as(self: Tensor, other: Tensor) -> Tensor:
    """`reshape` with the shape of `other`."""
    return view_of(self, Reshape(other.shape))


def expand_as(self: Tensor, other: Tensor) -> Tensor:
    """`expand` to the shape of `other`."""
    return expand(self, other.shape)


def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """A view with two dimensions swapped."""
    a, b = dimension(dim0, input.ndim), dimension(dim1, input.ndim)
    return view_of(input, Permute(tuple(b if dim == a else a if dim == b else dim for dim in range(input.ndim))))


def reversed_dims(input: Tensor) -> Tensor:
    """A view with the dimensions in reverse order."""
    return view_of(input, Permute(tuple(reversed(range(input.ndim)))))


def matrix_transpose(input: Tensor) -> Tensor:
    """A view with the last two dimensions swapped."""
    return transpose(input, -2, -1)


def t(input: Tensor) -> Tensor:
    """The transpose of a matrix, as a view."""
    if input.ndim > 2:
        raise RuntimeError(f"t() takes at most 2 dimensions, got {input._meta}; use transpose or permute")
    return reversed_dims(input)


def movedim(input: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """A view with some dimensions moved to new places."""
    rank = input.ndim
    sources, places = ([dimension(dim, rank) for dim in as_shape((dims,))] for dims in (source, destination))
    if not len(sources) == len(places) == len(set(sources)) == len(set(places)):
        raise RuntimeError(f"movedim: {source} and {destination} must name equally many distinct dimensions")
    moved, rest = dict(zip(places, sources, strict=True)), (dim for dim in range(rank) if dim not in sources)
    return view_of(input, Permute(tuple(moved[dim] if dim in moved else next(rest) for dim in range(rank))))


def atleast_1d(input: Tensor) -> Tensor:
    """`input`, as a vector if it has no dimensions."""
    return input if input.ndim else unsqueeze(input, 0)


def atleast_2d(input: Tensor) -> Tensor:
    """`input`, as a row if it has fewer than two dimensions."""
    return input if input.ndim > 1 else input.reshape(1, input.numel())


def broadcast_shapes(*shapes: Any) -> Size:
    """The shape that all of `shapes` broadcast to."""
    return Size(layout.broadcast_shapes(*(as_shape((shape,)) for shape in shapes)))


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Views of the tensors in their common shape."""
    shape = layout.broadcast_shapes(*(x.shape for x in tensors))
    return tuple(expand(x, shape) for x in tensors)


def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    """Each vector repeated over the grid of all of them. With "xy", the first two swap dimensions."""
    vectors = tensors if isinstance(tensors[0], TensorBase) else tensors[0]
    if indexing not in (None, "ij", "xy") or any(x.ndim > 1 for x in vectors):
        raise RuntimeError(f"meshgrid takes vectors, and indexing 'ij' or 'xy'; got indexing={indexing!r}")
    rank = len(vectors)
    grids = broadcast_tensors(*(x.reshape(x.numel(), *[1] * (rank - 1 - dim)) for dim, x in enumerate(vectors)))
    return tuple(transpose(grid, 0, 1) for grid in grids) if indexing == "xy" and rank > 1 else grids


def _pieces(x: Tensor, dim: int, cuts: Sequence[int]) -> tuple[Tensor, ...]:
    spans = (range(x.shape[dim])[start:stop] for start, stop in itertools.pairwise((0, *cuts, x.shape[dim])))
    return tuple(slice_of(x, dim, span.start, len(span)) for span in spans)


def _equal_pieces(x: Tensor, dim: int, extent: int, size: int) -> tuple[Tensor, ...]:
    return tuple([slice_of(x, dim, start, min(size, extent - start)) for start in range(0, extent, size)])


def _splittable(x: Tensor, dim: int) -> tuple[int, int]:
    shape = x._meta.shape
    if not shape:
        raise RuntimeError("a tensor of no dimensions can't be split")
    dim = dimension(dim, len(shape))
    return dim, shape[dim]


@flexible
def split(tensor: Tensor, split_size_or_sections: Any = None, dim: int = 0, *, split_size: Any = None) -> Any:
    """Views of pieces along `dim`: of one size but for the last, or of the listed sizes."""
    size = split_size if split_size_or_sections is None else split_size_or_sections
    (dim, extent), sizes = _splittable(tensor, dim), as_shape((size,))
    if not isinstance(size, (tuple, list)):
        if sizes[0] <= 0 and extent:
            raise RuntimeError(f"split: the size must be positive, got {size}")
        return _equal_pieces(tensor, dim, extent, sizes[0]) if extent else _pieces(tensor, dim, ())
    if sum(sizes) != extent or min(sizes, default=0) < 0:
        raise RuntimeError(f"split: the sizes {list(sizes)} must add up to {extent}, the size of dim {dim}")
    return _pieces(tensor, dim, list(itertools.accumulate(sizes[:-1]))) if sizes else ()


@flexible
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of at most `chunks` pieces along `dim`, equal but for the last."""
    if chunks <= 0:
        raise RuntimeError(f"chunk: chunks must be positive, got {chunks}")
    dim, extent = _splittable(input, dim)
    return (
        _equal_pieces(input, dim, extent, -(-extent // chunks)) if extent else _pieces(input, dim, [0] * (chunks - 1))
    )


@flexible
def tensor_split(input: Tensor, indices_or_sections: Any, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of so many nearly equal pieces along `dim`, or of the pieces between the listed indices."""
    dim, extent = _splittable(input, dim)
    cuts = indices_or_sections.tolist() if hasattr(indices_or_sections, "tolist") else indices_or_sections
    if isinstance(cuts, int):
        if cuts <= 0:
            raise RuntimeError(f"tensor_split: the number of sections must be positive, got {cuts}")
        size, longer = divmod(extent, cuts)
        cuts = [i * size + min(i, longer) for i in range(1, cuts)]
    return _pieces(input, dim, cuts)


@flexible
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of all entries along `dim`."""
    return tuple(select(input, dim, index) for index in range(input.size(dim)))
