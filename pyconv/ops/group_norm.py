"""Group norm as one CPU kernel. Instance norm has a group for each channel, and layer norm one group of one pixel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import _pyconv

from pyconv import dtypes
from pyconv.devices import CPU
from pyconv.engine import recorder
from pyconv.engine.lowering import Array, Builder
from pyconv.engine.op import Meta, Op
from pyconv.ops.base import Node, apply_many
from pyconv.ops.batch_norm import as_map, new_map

if TYPE_CHECKING:
    from pyconv._tensor import Tensor

_ROWS_IN_A_SUM = 128  # few enough to add in float32


def has_kernel(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> bool:
    """A graph that is being captured gets the general functions too, which every exporter knows."""
    if x.device is not CPU or not x.numel() or recorder.trace_of(CPU).capturing:
        return False
    in_float32 = all(each is None or each.dtype is dtypes.float32 for each in (x, weight, bias))
    return in_float32 and _pyconv.get_instruction_set() != "portable"


class GroupNorm(Op):
    """Takes (N,C,...), weight and bias. Gives the result, and the (N, groups) means and variances."""

    groups: int
    eps: float

    def infer(self, x: Meta, weight: Meta | None, bias: Meta | None) -> Sequence[Meta]:
        moments = x.like((x.shape[0], self.groups))
        return x, moments, moments

    def keeps(self) -> tuple[Sequence[int], Sequence[int]]:
        return (0, 1), (1, 2)

    def gradient(self, call: Node, grad: Tensor, *_: Tensor | None) -> Sequence[Tensor]:
        return apply_many(GroupNormGrad(self.eps), (grad, call.input(0), call.input(1), call.output(1), call.output(2)))

    def lower(self, b: Builder, x: Array, weight: Array | None, bias: Array | None) -> Sequence[Array]:
        y = new_map(b, b.result(), x.dtype, x)
        mean, variance = (b.empty(b.result(1).shape, x.dtype) for _ in range(2))
        reads = {"x": as_map(b, x), "weight": weight and b.dense(weight), "bias": bias and b.dense(bias)}
        b.emit("group_norm", reads, {"y": as_map(b, y), "mean": mean, "variance": variance}, {"eps": self.eps})
        return y, mean, variance


class GroupNormGrad(Op):
    """Takes dy, x, weight, means and variances. Gives the gradients of x, weight and bias."""

    eps: float

    def infer(self, dy: Meta, x: Meta, *_: Meta | None) -> Sequence[Meta]:
        return x, x.like(x.shape[1:2]), x.like(x.shape[1:2])

    def lower(
        self, b: Builder, dy: Array, x: Array, weight: Array | None, mean: Array, variance: Array
    ) -> Sequence[Array | None]:
        samples, channels = x.shape[:2]
        parts = min(samples, max(_pyconv.get_num_threads(), samples // _ROWS_IN_A_SUM))
        dx = new_map(b, b.result(), x.dtype, x) if b.wanted(0) else None
        sums = b.empty((2, parts, channels), x.dtype)
        reads = {"dy": as_map(b, dy), "x": as_map(b, x), "weight": weight and b.dense(weight)}
        reads |= {"mean": b.dense(mean), "variance": b.dense(variance)}
        b.emit("group_norm_grad", reads, {"dx": as_map(b, dx), "sums": sums}, {"eps": self.eps})

        def total(index: int) -> Array:
            result = b.empty((1, 1, channels), x.dtype)
            b.emit("reduce", {"x": sums.narrow(0, index, 1)}, {"y": result}, {"op": "sum"})
            return b.reshape(result, (channels,))

        return dx, total(1) if b.wanted(1) else None, total(0) if b.wanted(2) else None
