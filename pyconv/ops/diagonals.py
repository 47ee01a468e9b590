"""Diagonals and triangles of matrices."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from pyconv.devices import CPU
from pyconv.engine.layout import Ints
from pyconv.engine.lowering import Array, Builder
from pyconv.engine.op import Meta, Op
from pyconv.ops.arithmetic import where
from pyconv.ops.base import Node, ViewOp, apply
from pyconv.ops.creation import diagonal_numbers
from pyconv.ops.views import view_of

if TYPE_CHECKING:
    from pyconv._tensor import Tensor


class Diagonal(ViewOp):
    """Of the last two dimensions, which are equal."""

    def infer(self, x: Meta) -> Meta:
        return x.like(x.shape[:-1])

    def strides(self, shape: Ints, strides: Ints) -> Ints:
        return (*strides[:-2], strides[-2] + strides[-1])

    def on_host(self, array: NDArray[Any], *scalars: int) -> NDArray[Any]:
        return array.diagonal(0, -2, -1)

    def scatter(self, source: Tensor, update: Tensor, *scalars: int) -> Tensor:
        return where(
            diagonal_numbers(source.shape[-2], source.shape[-1], source.device) == 0, update.unsqueeze(-1), source
        )

    def gradient(self, call: Node, grad: Tensor) -> Sequence[Tensor]:
        return (self.scatter(grad.new_zeros(call.metas[0].shape), grad),)

    def lower(self, b: Builder, x: Array) -> Array:
        return x.strided(x.shape[:-1], self.strides(x.shape, x.strides))


class Triangle(Op):
    """Zeros on one side of a diagonal of the last two dimensions."""

    upper: bool
    diagonal: int

    def infer(self, x: Meta) -> Meta:
        if len(x.shape) < 2:
            raise RuntimeError(f"{'triu' if self.upper else 'tril'} needs at least 2 dimensions, got {x}")
        return x

    def gradient(self, call: Node, grad: Tensor) -> Sequence[Tensor]:
        return (apply(self, (grad,)),)

    def lower(self, b: Builder, x: Array) -> Array:
        y = b.empty(x.shape, x.dtype)
        matrices = b.reshape(b.dense(x), (math.prod(x.shape[:-2]), *x.shape[-2:]))
        b.emit("triangle", {"x": matrices}, {"y": y}, {"upper": int(self.upper), "diagonal": self.diagonal})
        return y


def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A view of the diagonal `offset` above the main one of two dimensions, as a last dimension."""
    x = input.movedim((dim1, dim2), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
    length = min(x.shape[-2:])
    return view_of(x[..., :length, :length], Diagonal())


def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Matrices with the last dimension of `input` on a diagonal, and zeros elsewhere."""
    size = input.shape[-1] + abs(offset)
    result = input.new_zeros(*input.shape[:-1], size, size)
    diagonal(result, offset, -2, -1).copy_(input)
    return result.movedim((-2, -1), (dim1, dim2)).contiguous()


def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """A matrix with this vector on a diagonal, or a copy of this matrix's diagonal."""
    if input.ndim not in (1, 2):
        raise RuntimeError(f"diag takes a vector or a matrix, got {input._meta}")
    return diag_embed(input, diagonal) if input.ndim == 1 else input.diagonal(diagonal).clone()


def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    if input.ndim != 2:
        raise RuntimeError(f"trace takes a matrix, got {input._meta}")
    return diagonal(input).sum()


def fill_diagonal_(self: Tensor, fill_value: float) -> Tensor:
    """Set the diagonal of this matrix."""
    if self.ndim != 2:
        raise RuntimeError(f"fill_diagonal_ takes a matrix, got {self._meta}")
    diagonal(self).fill_(fill_value)
    return self


def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """`input` with zeros above a diagonal of its last two dimensions."""
    return apply(Triangle(False, operator.index(diagonal)), (input,))


def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """`input` with zeros below a diagonal of its last two dimensions."""
    return apply(Triangle(True, operator.index(diagonal)), (input,))


def tril_indices(row: int, col: int, offset: int = 0, *, dtype: Any = None, device: Any = None) -> Tensor:
    """The rows and the columns of what `tril` keeps."""
    return (diagonal_numbers(row, col, CPU) <= offset).nonzero().T.to(device, dtype)


def triu_indices(row: int, col: int, offset: int = 0, *, dtype: Any = None, device: Any = None) -> Tensor:
    """The rows and the columns of what `triu` keeps."""
    return (diagonal_numbers(row, col, CPU) >= offset).nonzero().T.to(device, dtype)
