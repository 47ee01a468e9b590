"""Resizing by separable filters."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pyconv import dtypes
from pyconv.devices import device
from pyconv.engine import layout
from pyconv.engine.lowering import Array, Builder
from pyconv.engine.op import Meta, Op
from pyconv.ops import convert, taps
from pyconv.ops.base import Node, apply, as_shape
from pyconv.ops.index_primitives import Gather, Picks
from pyconv.ops.taps import Filter

if TYPE_CHECKING:
    from pyconv._tensor import Tensor

_TABLE_NAMES = "row_sources", "row_weights", "column_sources", "column_weights"


class Resample(Op):
    """A filter, or its transpose, along each of the last two dimensions. Each one's two tables follow the input."""

    filters: tuple[Filter, ...]
    transposed: bool

    def infer(self, x: Meta, *tables: Meta) -> Meta:
        return x.like(x.shape[:-2] + tuple(table.shape[0] for table in tables[::2]))

    def gradient(self, call: Node, grad: Tensor) -> Sequence[Tensor]:
        return (resample(grad, self.filters, not self.transposed),)

    def lower(self, b: Builder, x: Array, *tables: Array) -> Array:
        rank, shape = len(x.shape), b.result().shape
        if not x.dtype.is_floating_point:  # the filters then only copy
            rows, columns = tables[0], b.reshape(tables[2], shape[-1:])
            return Gather(Picks((rank - 2, rank - 1), rank - 2, trusted=True)).lower(b, x, rows, columns)
        order = x.order if (rank - 2, rank - 1) in itertools.pairwise(x.order) else tuple(range(rank))
        place = order.index(rank - 2)
        outer, inner = (math.prod(shape[dim] for dim in dims) for dims in (order[:place], order[place + 2 :]))
        image = b.reshape(b.dense(x, order, tables[1].dtype).permute(order), (outer, *x.shape[-2:], inner))
        y = b.empty((outer, *shape[-2:], inner), image.dtype)
        b.emit("resample", {"x": image, **dict(zip(_TABLE_NAMES, tables, strict=True))}, {"y": y})
        return y.strided(shape, layout.dense_strides(shape, order))


@functools.lru_cache(maxsize=256)
def _prepared(filters: tuple[Filter, ...], transposed: bool, wide: bool, place: device) -> tuple[Op, list[Tensor]]:
    dtype = dtypes.float64 if wide else dtypes.float32
    tables: list[Tensor] = []
    for sources, weights in (taps.table(rule, transposed) for rule in filters):
        tables += convert.tensor(sources, device=place), convert.tensor(weights, dtype, place)
    return Resample(filters, transposed), tables


def resample(x: Tensor, filters: Sequence[Filter], transposed: bool = False) -> Tensor:
    """`x` with a filter applied along each of its last dimensions."""
    if len(filters) == 1:
        return resample(x.unsqueeze(-2), (taps.unchanged(1), *filters)).squeeze(-2).clone()
    if len(filters) > 2:
        planes = resample(x, filters[-2:]).flatten(-2)
        planes = resample(planes, (*filters[:-2], taps.unchanged(planes.shape[-1])))
        return planes.unflatten(-1, [rule.outputs for rule in filters[-2:]]).clone()
    op, tables = _prepared(tuple(filters), transposed, x._meta.dtype is dtypes.float64, x._meta.device)
    return apply(op, (x, *tables))


# The filter of each mode that interpolates, and the dimensions that it takes.
_INTERPOLATING = {
    "linear": ("linear", 1),
    "bilinear": ("linear", 2),
    "trilinear": ("linear", 3),
    "bicubic": ("cubic", 2),
}
_PLAIN = "nearest", "nearest-exact", "area"


def _for_each_dimension(name: str, given: Any, count: int) -> list[Any]:
    values = list(given) if isinstance(given, (tuple, list)) else [given] * count
    if len(values) != count:
        raise ValueError(f"interpolate: {name} needs one entry for each of the {count} spatial dimensions, got {given}")
    return values


def _filter(mode: str, inputs: int, outputs: int, factor: float | None, align_corners: bool, antialias: bool) -> Filter:
    if align_corners:
        scale = (inputs - 1) / (outputs - 1) if outputs > 1 else 0
        return Filter(mode, inputs, outputs, scale, (scale - 1) / 2 if antialias else 0, antialias)
    unchanged = outputs == inputs and mode != "cubic" and not antialias
    scale = inputs / outputs if factor is None or unchanged else 1 / factor
    return Filter(mode, inputs, outputs, scale, (scale - 1) / 2, antialias)


def interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the dimensions after batch and channel, to `size` or by `scale_factor`.

    `mode` is nearest, nearest-exact, linear, bilinear, trilinear, bicubic or area.
    """
    extents = input.shape[2:]
    if mode not in _INTERPOLATING and mode not in _PLAIN:
        raise NotImplementedError(
            f"interpolate: mode must be one of {', '.join([*_PLAIN, *_INTERPOLATING])}; got {mode!r}"
        )
    kind, count = _INTERPOLATING.get(mode, (mode, len(extents)))
    if count != len(extents) or not 1 <= count <= 3:
        raise NotImplementedError(f"interpolate: {mode} can't resize {input._meta}; are batch and channel both there?")
    if mode in _PLAIN and align_corners is not None:
        raise ValueError(f"interpolate: align_corners has no meaning for the mode {mode}")
    if antialias and mode not in ("bilinear", "bicubic"):
        raise ValueError(f"interpolate: antialias is for bilinear and bicubic, not {mode}")
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate: exactly one of size and scale_factor must be given")
    factors = _for_each_dimension("scale_factor", scale_factor, count)
    if size is None:
        size = [math.floor(extent * float(factor)) for extent, factor in zip(extents, factors, strict=True)]
    sizes = as_shape(_for_each_dimension("size", size, count))
    if min(*sizes, *extents) <= 0:
        raise RuntimeError(f"interpolate: sizes must be positive, got {list(extents)} and {list(sizes)}")
    filters = [
        _filter(kind, extent, outputs, None if recompute_scale_factor else factor, bool(align_corners), antialias)
        for extent, outputs, factor in zip(extents, sizes, factors, strict=True)
    ]
    if input.dtype.is_floating_point or kind in taps.COPYING_MODES:
        return resample(input, filters)
    if input.dtype is not dtypes.uint8:
        raise RuntimeError(f"interpolate: {mode} needs floating-point or uint8 pixels, got {input.dtype}")
    return resample(input.float(), filters).round().clamp(0, 255).byte()
