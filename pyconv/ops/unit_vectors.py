"""Scaling vectors to a Euclidean length of one, as one call with its own gradient."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pyconv.engine.layout import Ints
from pyconv.engine.lowering import Array, Builder
from pyconv.engine.op import Meta, Op
from pyconv.ops.base import Node, apply
from pyconv.ops.formula import emit_formula, load, scalar
from pyconv.ops.reduction_primitives import Reduce
from pyconv.ops.softmax import as_rows
from pyconv.ops.tuned import has_tuned_kernel

if TYPE_CHECKING:
    from pyconv._tensor import Tensor

_SHORTEST_ROW = 32  # shorter ones are better summed side by side


class UnitVectors(Op):
    """Takes float32 or float64. Gives the result, and what it was divided by: the lengths, but at least the scalar."""

    dims: Ints

    def infer(self, x: Meta) -> Sequence[Meta]:
        return x, Reduce("norm", self.dims, True).infer(x)

    def keeps(self) -> tuple[Sequence[int], Sequence[int]]:
        return (), (0, 1)

    def gradient(self, call: Node, grad: Tensor, _: None) -> Sequence[Tensor]:
        return (apply(UnitVectorsGrad(), (grad, call.output(0), call.output(1)), call.scalars),)

    def lower(self, b: Builder, x: Array) -> Sequence[Array]:
        shape = b.result(1).shape
        order = sorted(x.order, key=lambda dim: shape[dim] < x.shape[dim])
        columns = x.size // math.prod(shape)
        if has_tuned_kernel(x.dtype, b.device) and x.is_dense(order) and columns >= _SHORTEST_ROW:
            y, divisor = b.empty(x.shape, x.dtype, order, reuses=[x]), b.empty(shape, x.dtype, order)
            writes = {"y": as_rows(y, columns), "divisors": as_rows(divisor, 1)}
            b.emit("unit_rows", {"x": as_rows(x, columns)}, writes, scalars={"least": b.scalars[0]})
            return y, divisor
        squares = b.empty(shape, x.dtype, x.order)
        b.emit("reduce", {"x": x}, {"y": squares}, {"op": "sum", "squares": 1})
        divisor = emit_formula(b, ("maximum", ("sqrt", load(0)), scalar(0)), (squares,), b.result(1), x.dtype)
        return emit_formula(b, ("div", load(0), load(1)), (x, divisor), b.result(), x.dtype), divisor


class UnitVectorsGrad(Op):
    """The gradient loses its part along the vector, unless that was too short for its length to count."""

    def infer(self, grad: Meta, y: Meta, divisor: Meta) -> Meta:
        return y

    def lower(self, b: Builder, grad: Array, y: Array, divisor: Array) -> Array:
        result, kind = b.result(), y.dtype
        total = b.empty(divisor.shape, kind, y.order)
        products = emit_formula(b, ("mul", load(0), load(1)), (grad, y), result, kind)
        b.emit("reduce", {"x": products}, {"y": total}, {"op": "sum"})
        counted = "gate", load(0), ("sub", load(1), scalar(0))
        along = emit_formula(b, counted, (total, divisor), result.like(divisor.shape), kind)
        across = "div", ("sub", load(0), ("mul", load(1), load(2))), load(3)
        return emit_formula(b, across, (grad, y, along, divisor), result, kind)
