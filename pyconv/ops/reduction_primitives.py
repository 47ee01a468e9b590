"""The primitives behind all reductions and running totals."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pyconv import dtypes
from pyconv.engine import layout
from pyconv.engine.layout import Ints
from pyconv.engine.lowering import Array, Builder
from pyconv.engine.op import Meta, Op
from pyconv.ops.arithmetic import where
from pyconv.ops.base import Node, apply, dimension
from pyconv.ops.formula import Formula, Pointwise, constant, emit_formula, load

if TYPE_CHECKING:
    from pyconv._tensor import Tensor

_KERNEL_OPS = {"mean": "sum", "norm": "sum", "any": "max", "all": "min"}
_OF_NOTHING = {"sum": 0, "norm": 0, "prod": 1, "mean": math.nan, "any": 0, "all": 1}


def _total_type(dtype: dtypes.dtype) -> dtypes.dtype:
    return dtype if dtype.is_floating_point else dtypes.int64


class _PerLength(Pointwise):
    """A norm's gradient over the norm, and 0 where that is 0."""

    def infer(self, grad: Meta, length: Meta) -> Meta:
        return grad

    def formula(self) -> Formula:
        return "where", ("eq", load(1), constant(0)), constant(0), ("div", load(0), load(1))


class Reduce(Op):
    """`function` is sum, mean, norm, prod, max, min, argmax or argmin; of bools, any or all. No `dims` means all."""

    function: str
    dims: Ints
    keepdim: bool
    squares: bool = False  # of the elements take their place; only fusion sets this

    def reduced(self, shape: Ints) -> list[int]:
        dims = [dimension(dim, len(shape)) for dim in self.dims]
        if len(set(dims)) < len(dims):
            raise RuntimeError(f"{self.function}: a dimension appears twice in {list(self.dims)}")
        return dims if dims and shape else list(range(len(shape)))

    def kept_shape(self, shape: Ints) -> Ints:
        dims = self.reduced(shape)
        return tuple(1 if dim in dims else extent for dim, extent in enumerate(shape))

    def length(self, shape: Ints) -> int:
        return math.prod(shape[dim] for dim in self.reduced(shape))

    def infer(self, x: Meta) -> Meta:
        function, dims = self.function, self.reduced(x.shape)
        if function == "mean" and not x.dtype.is_floating_point:
            raise RuntimeError(f"mean needs a floating-point tensor, got {x.dtype}; convert with .float()")
        if function not in _OF_NOTHING and not self.length(x.shape):
            error = IndexError if self.dims or function.startswith("arg") else RuntimeError
            raise error(f"{function}: an empty dimension of {x} has no extreme")
        shape = self.kept_shape(x.shape) if self.keepdim else [n for dim, n in enumerate(x.shape) if dim not in dims]
        if function.startswith("arg"):
            return x.like(shape, dtypes.int64)
        return x.like(shape, _total_type(x.dtype) if function in ("sum", "prod") else x.dtype)

    def keeps(self) -> tuple[Sequence[int], Sequence[int]]:
        return ((0,), (0,)) if self.function in ("max", "min", "prod", "norm") else ((), ())

    def gradient(self, call: Node, grad: Tensor) -> Sequence[Tensor]:
        shape = call.metas[0].shape
        kept = self.kept_shape(shape)
        grad = grad.reshape(kept)
        if self.function in ("sum", "mean"):
            return ((grad / self.length(shape) if self.function == "mean" else grad).expand(shape),)
        x = call.input(0)
        if self.function == "norm":
            return (x * apply(_PerLength(), (grad, call.output().reshape(kept))),)
        if self.function == "prod":
            zero = x == 0
            factors = where(zero, 1.0, x)
            others = apply(self.replace(keepdim=True), (factors,)) / factors
            return (where(zero.sum(self.dims, True) > zero, 0.0, grad * others),)
        ties = (x == call.output().reshape(kept)) | x.isnan()
        return (where(ties, grad / ties.sum(self.dims, True), 0.0),)

    def lower(self, b: Builder, x: Array) -> Array:
        result, function = b.result(), self.function
        kind = dtypes.arithmetic(result.dtype) if function in ("sum", "mean", "norm", "prod") else result.dtype
        y = b.empty(self.kept_shape(x.shape), kind, x.order)
        if not x.size:
            return b.reshape(b.fill(y, b.constant(_OF_NOTHING[function])), result.shape)
        squares = int(self.squares or function == "norm")
        b.emit("reduce", {"x": x}, {"y": y}, {"op": _KERNEL_OPS.get(function, function), "squares": squares})
        if function in ("mean", "norm"):
            last = ("sqrt", load(0)) if function == "norm" else ("div", load(0), constant(self.length(x.shape)))
            y = emit_formula(b, last, (y,), result.like(y.shape, kind), kind)
        return b.reshape(y, result.shape)


def around(x: Array, dim: int) -> Array:
    """The memory of an array without gaps as (outer, length of `dim`, inner)."""
    sizes, place = x.permute(x.order).shape, x.order.index(dim)
    shape = math.prod(sizes[:place]), sizes[place], math.prod(sizes[place + 1 :])
    return x.strided(shape, layout.dense_strides(shape))


class Scan(Op):
    """Running sums or products."""

    function: str
    dim: int

    def infer(self, x: Meta) -> Meta:
        return x.like(dtype=_total_type(x.dtype))

    def keeps(self) -> tuple[Sequence[int], Sequence[int]]:
        return ((0,), (0,)) if self.function == "prod" else ((), ())

    def gradient(self, call: Node, grad: Tensor) -> Sequence[Tensor]:
        def from_here_on(terms: Tensor) -> Tensor:
            return terms.flip(self.dim).cumsum(self.dim).flip(self.dim)

        if self.function == "sum":
            return (from_here_on(grad),)
        x = call.input(0)
        zeros = (x == 0).cumsum(self.dim)
        first_zero = (zeros == 1) & (x == 0)
        at_first_zero = from_here_on(grad * where(first_zero, 1.0, x).cumprod(self.dim))
        return (where(zeros == 0, from_here_on(grad * call.output()) / x, where(first_zero, at_first_zero, 0.0)),)

    def lower(self, b: Builder, x: Array) -> Array:
        if not x.shape:
            return x
        source = around(b.dense(x, x.order, dtypes.arithmetic(x.dtype)), self.dim)
        y = b.empty(source.shape, source.dtype)
        b.emit("scan", {"x": source}, {"y": y}, {"op": self.function})
        return y.strided(x.shape, layout.dense_strides(x.shape, x.order))
