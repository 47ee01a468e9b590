"""Padding, by a constant or from the tensor's own border."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pyconv.engine.layout import Ints
from pyconv.engine.lowering import Array, Builder
from pyconv.engine.op import Meta, Op
from pyconv.ops.arithmetic import as_element
from pyconv.ops.base import Node, Pair, apply, as_shape, meta_of
from pyconv.ops.resample import resample
from pyconv.ops.taps import Filter

if TYPE_CHECKING:
    from pyconv._tensor import Tensor


class ConstantPad(Op):
    margins: tuple[tuple[int, int], ...]  # before and after, for each dimension

    def infer(self, x: Meta) -> Meta:
        return x.like([extent + sum(margin) for extent, margin in zip(x.shape, self.margins, strict=True)])

    def gradient(self, call: Node, grad: Tensor) -> Sequence[Tensor]:
        pairs = zip(call.metas[0].shape, self.margins, strict=True)
        return (grad[tuple(slice(before, before + extent) for extent, (before, _) in pairs)],)

    def lower(self, b: Builder, x: Array) -> Array:
        result = inside = b.empty(b.result().shape, x.dtype, x.order)
        for dim, (before, after) in enumerate(self.margins):
            b.fill(inside.narrow(dim, 0, before), b.scalars[0])
            b.fill(inside.narrow(dim, before + x.shape[dim], after), b.scalars[0])
            inside = inside.narrow(dim, before, x.shape[dim])
        b.copy(x, inside)
        return result


@functools.lru_cache(maxsize=1024)
def _steps(x: Meta, amounts: Ints, mode: str) -> tuple[dict[int, Pair], ConstantPad | tuple[Filter, ...]]:
    """The start and length that cropping leaves of some dimensions, and what pads the rest."""
    shape, rank = list(x.shape), len(x.shape)
    if len(amounts) % 2 or len(amounts) > 2 * rank:
        raise RuntimeError(f"pad takes a pair for each of the last dimensions of {x}, got {list(amounts)}")
    if mode not in ("constant", "reflect", "replicate", "circular"):
        raise NotImplementedError(f"pad: mode must be constant, reflect, replicate or circular; got {mode!r}")
    margins, crops = list(zip(amounts[::2], amounts[1::2], strict=True))[::-1], {}
    if mode in ("constant", "circular"):
        for dim, (before, after) in enumerate(margins, rank - len(margins)):
            if before < 0 or after < 0:
                shape[dim] += min(before, 0) + min(after, 0)
                crops[dim] = -min(before, 0), shape[dim]
        margins = [(max(before, 0), max(after, 0)) for before, after in margins]
    if mode == "constant" or not margins:
        return crops, ConstantPad(((0, 0),) * (rank - len(margins)) + tuple(margins))
    filters = []
    for extent, (before, after) in zip(shape[-len(margins) :], margins, strict=True):
        too_wide = mode != "replicate" and max(before, after) > extent - (mode == "reflect")
        if too_wide or min(extent, extent + before + after) < 1:
            raise RuntimeError(f"pad: a dimension of size {extent} is too short for {mode} by ({before}, {after})")
        filters.append(Filter(mode, extent, extent + before + after, origin=-before))
    return crops, tuple(filters)


def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Add (before, after) pairs of entries, from the last dimension backwards. Negative amounts crop.

    `mode` is constant, reflect, replicate or circular.
    """
    crops, padding = _steps(meta_of("pad", input), as_shape(pad), mode)
    if value and mode != "constant":
        raise RuntimeError(f"pad: the mode {mode} takes no value")
    for dim, (start, length) in crops.items():
        input = input.narrow(dim, start, length)
    if isinstance(padding, ConstantPad):
        return apply(padding, (input,), (as_element("pad", value or 0, input.dtype),))
    return resample(input, padding)
