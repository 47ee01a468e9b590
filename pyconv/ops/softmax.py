"""Softmax and its logarithm."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pyconv import dtypes
from pyconv.devices import CPU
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
_SHIFTED = "sub", load(0), load(1)
_PRODUCT = "mul", _GRAD, _Y
_SLOPE = "mul", _Y, ("sub", _GRAD, _TOTAL)
_LOG_SLOPE = "sub", _GRAD, ("mul", ("exp", _Y), _TOTAL)


def as_rows(array: Array, columns: int) -> Array:
    """The memory of a dense array as a matrix."""
    return array.strided((array.size // columns, columns), (columns, 1))


def _rows_along(x: Array, dim: int) -> tuple[Ints, int]:
    """The order that is nearest to that of `x` with `dim` innermost, and that dimension's size."""
    return ((*(each for each in x.order if each != dim), dim), x.shape[dim]) if x.shape else ((), 1)


def _reduced(b: Builder, function: str, x: Array, dim: int, dtype: dtypes.dtype) -> Array:
    y = b.empty([1 if each == dim else extent for each, extent in enumerate(x.shape)], dtype, x.order)
    b.emit("reduce", {"x": x}, {"y": y}, {"op": function})
    return y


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
        if kind is dtypes.float64 and b.device is CPU:
            return self._lower_in_steps(b, x)
        y = b.empty(x.shape, kind, order)
        rows = as_rows(b.dense(x, order, kind), columns)
        b.emit("softmax", {"x": rows}, {"y": as_rows(y, columns)}, {"log": int(self.log)})
        return y

    def _lower_in_steps(self, b: Builder, x: Array) -> Array:
        """The general kernels have vector code for doubles, which the softmax kernel lacks."""
        inputs, result = [x, _reduced(b, "max", x, self.dim, x.dtype)], b.result()
        powers = emit_formula(b, ("exp", _SHIFTED), inputs, result, x.dtype)
        total = _reduced(b, "sum", powers, self.dim, x.dtype)
        if not self.log:
            return emit_formula(b, ("div", load(0), load(1)), (powers, total), result, x.dtype)
        inputs.append(emit_formula(b, ("log", load(0)), (total,), result.like(total.shape), x.dtype))
        return emit_formula(b, ("sub", _SHIFTED, load(2)), inputs, result, x.dtype)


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
        total = _reduced(b, "sum", terms, self.dim, kind)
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
