"""Softmax and its logarithm."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pyconv import dtypes
from pyconv.engine.lowering import Array, Builder
from pyconv.engine.op import Meta, Op
from pyconv.ops.base import Node, apply, dimension, meta_of
from pyconv.ops.elementwise import cast
from pyconv.ops.formula import Formula, Pointwise, load
from pyconv.ops.modes import modes

if TYPE_CHECKING:
    from pyconv._tensor import Tensor


def as_rows(array: Array, columns: int) -> Array:
    """The memory of a dense array as a matrix."""
    return array.strided((array.size // columns, columns), (columns, 1))


class Softmax(Op):
    dim: int
    log: bool

    def infer(self, x: Meta) -> Meta:
        if not x.dtype.is_floating_point:
            raise RuntimeError(f"softmax: expected a floating-point input, got {x.dtype}; use .float()")
        return x

    def keeps(self) -> tuple[Sequence[int], Sequence[int]]:
        return (), (0,)

    def gradient(self, call: Node, grad: Tensor) -> Sequence[Tensor]:
        y = call.output()
        total = (grad if self.log else grad * y).sum(self.dim, keepdim=True)
        return (apply(SoftmaxGrad(self.log), (grad, y, total)),)

    def lower(self, b: Builder, x: Array) -> Array:
        order = (*(dim for dim in x.order if dim != self.dim), self.dim) if x.shape else ()
        columns, kind = x.shape[self.dim] if x.shape else 1, dtypes.arithmetic(x.dtype)
        y = b.empty(x.shape, kind, order)
        rows = as_rows(b.dense(x, order, kind), columns)
        b.emit("softmax", {"x": rows}, {"y": as_rows(y, columns)}, {"log": int(self.log)})
        return y


class SoftmaxGrad(Pointwise):
    """Takes the result's gradient, the result, and each row's sum of that gradient (for softmax, times the result)."""

    log: bool

    def infer(self, grad: Meta, y: Meta, total: Meta) -> Meta:
        return y

    def formula(self) -> Formula:
        grad, y, total = load(0), load(1), load(2)
        return ("sub", grad, ("mul", ("exp", y), total)) if self.log else ("mul", y, ("sub", grad, total))


def _softmax(x: Tensor, dim: int | None, dtype: dtypes.dtype | None, log: bool) -> Tensor:
    shape, kind, place = meta_of("softmax", x)
    if dim is None:
        dim = 0 if len(shape) in (0, 1, 3) else 1  # PyTorch's choice
    if dtype is None and kind.is_floating_point and place.type == "cuda" and "cuda" in modes.autocast:
        dtype = dtypes.arithmetic(kind)
    return apply(Softmax(dimension(dim, len(shape)), log), (cast(x, dtype or kind),))


def softmax(input: Tensor, dim: int | None = None, dtype: dtypes.dtype | None = None) -> Tensor:
    """`exp(input)`, scaled to sum to 1 along `dim`."""
    return _softmax(input, dim, dtype, False)


def log_softmax(input: Tensor, dim: int | None = None, dtype: dtypes.dtype | None = None) -> Tensor:
    """The logarithm of `softmax`, without its underflow."""
    return _softmax(input, dim, dtype, True)
