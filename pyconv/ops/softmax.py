"""Softmax and its logarithm."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pyconv import dtypes
from pyconv.engine.layout import Ints
from pyconv.engine.lowering import Array, Builder
from pyconv.engine.op import Meta, Op
from pyconv.ops.base import Node, apply, dimension, meta_of
from pyconv.ops.elementwise import cast
from pyconv.ops.formula import emit_formula, load
from pyconv.ops.modes import modes
from pyconv.ops.tuned import has_tuned_kernel

if TYPE_CHECKING:
    from pyconv._tensor import Tensor


_GRAD, _Y, _TOTAL = map(load, range(3))
_PRODUCT = "mul", _GRAD, _Y
_SLOPE = "mul", _Y, ("sub", _GRAD, _TOTAL)
_LOG_SLOPE = "sub", _GRAD, ("mul", ("exp", _Y), _TOTAL)


def as_rows(array: Array, columns: int) -> Array:
    """The memory of a dense array as a matrix."""
    return array.strided((array.size // columns, columns), (columns, 1))


def _rows_along(x: Array, dim: int) -> tuple[Ints, int]:
    """The order that is nearest to that of `x` with `dim` innermost, and that dimension's size."""
    return ((*(each for each in x.order if each != dim), dim), x.shape[dim]) if x.shape else ((), 1)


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
        return (apply(SoftmaxGrad(self.dim, self.log), (grad, call.output())),)

    def lower(self, b: Builder, x: Array) -> Array:
        (order, columns), kind = _rows_along(x, self.dim), dtypes.arithmetic(x.dtype)
        y = b.empty(x.shape, kind, order)
        rows = as_rows(b.dense(x, order, kind), columns)
        b.emit("softmax", {"x": rows}, {"y": as_rows(y, columns)}, {"log": int(self.log)})
        return y


class SoftmaxGrad(Op):
    """Takes the result's gradient, and the result."""

    dim: int
    log: bool

    def infer(self, grad: Meta, y: Meta) -> Meta:
        return y

    def lower(self, b: Builder, grad: Array, y: Array) -> Array:
        kind = dtypes.arithmetic(y.dtype)
        if has_tuned_kernel(kind, b.device):
            order, columns = _rows_along(y, self.dim)
            dx = b.empty(y.shape, kind, order)
            reads = {name: as_rows(b.dense(each, order, kind), columns) for name, each in (("dy", grad), ("y", y))}
            b.emit("softmax_grad", reads, {"dx": as_rows(dx, columns)}, {"log": int(self.log)})
            return dx
        terms = grad if self.log else emit_formula(b, _PRODUCT, (grad, y), b.result().like(dtype=kind), kind)
        total = b.empty([1 if dim == self.dim else extent for dim, extent in enumerate(y.shape)], kind, y.order)
        b.emit("reduce", {"x": terms}, {"y": total}, {"op": "sum"})
        return emit_formula(b, _LOG_SLOPE if self.log else _SLOPE, (grad, y, total), b.result(), kind)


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
