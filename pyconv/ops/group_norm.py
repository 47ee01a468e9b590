"""Group norm as one CPU kernel. Instance norm has a group for each channel, and layer norm one group of one pixel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import _pyconv

from pyconv.engine import recorder
from pyconv.engine.layout import Ints
from pyconv.engine.lowering import Array, Builder
from pyconv.engine.op import Meta, Op
from pyconv.ops.base import Node, apply_many
from pyconv.ops.batch_norm import as_map, new_map
from pyconv.ops.tuned import has_tuned_kernel

if TYPE_CHECKING:
    from pyconv._tensor import Tensor

_ROWS_IN_A_SUM = 128  # few enough to add in float32


def has_kernel(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> bool:
    """A graph that is being captured gets the general functions too, which every exporter knows."""
    shape, dtype, place = x._meta
    if not has_tuned_kernel(dtype, place) or 0 in shape or recorder.trace_of(place).capturing:
        return False
    return (weight is None or weight._meta.dtype is dtype) and (bias is None or bias._meta.dtype is dtype)


def _samples(shape: Ints, trailing: int) -> Ints:
    """As (N,C,...). For a layer norm, the `trailing` dimensions together are the channels."""
    return (math.prod(shape[:-trailing]), math.prod(shape[-trailing:])) if trailing else shape


class GroupNorm(Op):
    """Takes (N,C,...), weight and bias. Gives the result, and the (N, groups) means and variances."""

    groups: int
    eps: float
    trailing: int

    def infer(self, x: Meta, weight: Meta | None, bias: Meta | None) -> Sequence[Meta]:
        moments = x.like((_samples(x.shape, self.trailing)[0], self.groups))
        return x, moments, moments

    def keeps(self) -> tuple[Sequence[int], Sequence[int]]:
        return (0, 1), (1, 2)

    def gradient(self, call: Node, grad: Tensor, *_: Tensor | None) -> Sequence[Tensor]:
        inputs = grad, call.input(0), call.input(1), call.output(1), call.output(2)
        return apply_many(GroupNormGrad(self.eps, self.trailing), inputs)

    def lower(self, b: Builder, x: Array, weight: Array | None, bias: Array | None) -> Sequence[Array]:
        x = b.reshape(x, _samples(x.shape, self.trailing))
        y = new_map(b, b.result().like(x.shape), x.dtype, x)
        mean, variance = (b.empty(b.result(1).shape, x.dtype) for _ in range(2))
        reads = {"x": as_map(b, x), "weight": weight and b.dense(weight), "bias": bias and b.dense(bias)}
        b.emit("group_norm", reads, {"y": as_map(b, y), "mean": mean, "variance": variance}, {"eps": self.eps})
        return b.reshape(y, b.result().shape), mean, variance


class GroupNormGrad(Op):
    """Takes dy, x, weight, means and variances. Gives the gradients of x, weight and bias."""

    eps: float
    trailing: int

    def infer(self, dy: Meta, x: Meta, *_: Meta | None) -> Sequence[Meta]:
        vector = x.like(x.shape[-self.trailing :] if self.trailing else x.shape[1:2])
        return x, vector, vector

    def lower(
        self, b: Builder, dy: Array, x: Array, weight: Array | None, mean: Array, variance: Array
    ) -> Sequence[Array | None]:
        dy, x = (b.reshape(each, _samples(x.shape, self.trailing)) for each in (dy, x))
        samples, channels = x.shape[:2]
        parts = min(samples, max(_pyconv.get_num_threads(), samples // _ROWS_IN_A_SUM))
        dx = new_map(b, b.result().like(x.shape), x.dtype, x) if b.wanted(0) else None
        sums = b.empty((2, parts, channels), x.dtype)
        reads = {"dy": as_map(b, dy), "x": as_map(b, x), "weight": weight and b.dense(weight)}
        reads |= {"mean": b.dense(mean), "variance": b.dense(variance)}
        b.emit("group_norm_grad", reads, {"dx": as_map(b, dx), "sums": sums}, {"eps": self.eps})

        def total(index: int) -> Array:
            result = b.empty((1, 1, channels), x.dtype)
            b.emit("reduce", {"x": sums.narrow(0, index, 1)}, {"y": result}, {"op": "sum"})
            return b.reshape(result, b.result(1).shape)

        return (
            dx and b.reshape(dx, b.result().shape),
            total(1) if b.wanted(1) else None,
            total(0) if b.wanted(2) else None,
        )
