"""Dropout. The mask is never stored: the gradient draws it again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pyconv import dtypes, random
from pyconv.engine.lowering import CHANNELS_LAST, Array, Builder
from pyconv.engine.op import Meta, Op
from pyconv.ops.base import Node, apply
from pyconv.ops.writes import assign

if TYPE_CHECKING:
    from pyconv._tensor import Tensor


class Dropout(Op):
    """Its scalars are p, the seed and the offset."""

    passes_scalars = True

    def infer(self, x: Meta) -> Meta:
        if not x.dtype.is_floating_point:
            raise RuntimeError(f"dropout: expected a floating-point input, got {x.dtype}; use .float()")
        return x

    def gradient(self, call: Node, grad: Tensor) -> Sequence[Tensor]:
        return (apply(self, (grad,), call.scalars),)

    def lower(self, b: Builder, x: Array) -> Array:
        # The mask follows memory, so the order may depend on the shape alone.
        order = CHANNELS_LAST if len(x.shape) == 4 else None
        x = b.dense(x, order, dtypes.arithmetic(x.dtype))
        y = b.empty(x.shape, x.dtype, order, reuses=[x])
        scalars = dict(zip(("p", "seed", "offset"), b.scalars, strict=True))
        b.emit("dropout", {"x": x.strided((x.size,), (1,))}, {"y": y.strided((x.size,), (1,))}, {}, scalars)
        return y


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In `training`, zero each element with probability `p`, and scale the others by `1 / (1 - p)`."""
    if not 0 <= p <= 1:
        raise ValueError(f"dropout probability has to be between 0 and 1, but got {p}")
    if not training or p == 0:
        return input
    result = apply(Dropout(), (input,), (float(p), *random.reserve(None, input.device)))
    return assign(input, result) if inplace else result
