"""Overlaps of boxes, and non-maximum suppression."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from pyconv import dtypes
from pyconv.engine.lowering import Array, Builder
from pyconv.engine.op import Meta, Op
from pyconv.ops.base import apply

if TYPE_CHECKING:
    from pyconv._tensor import Tensor


class BoxIou(Op):
    """Each of (..., N, 4) against each of (..., M, 4)."""

    def infer(self, first: Meta, second: Meta) -> Meta:
        return first.like((*first.shape[:-1], second.shape[-2]))

    def lower(self, b: Builder, first: Array, second: Array) -> Array:
        batch = math.prod(first.shape[:-2])
        first, second = (b.reshape(b.dense(boxes), (batch, *boxes.shape[-2:])) for boxes in (first, second))
        y = b.empty(b.result().shape, first.dtype)
        b.emit("box_iou", {"a": first, "b": second}, {"y": y})
        return y


class Suppress(Op):
    """Which of the candidates (B, N) survive. The boxes (B, N, 4) come group by group, each with its best first."""

    def infer(self, boxes: Meta, candidates: Meta, groups: Meta | None) -> Meta:
        return candidates

    def lower(self, b: Builder, boxes: Array, candidates: Array, groups: Array | None) -> Array:
        reads = {"boxes": b.dense(boxes), "groups": groups and b.dense(groups, dtype=dtypes.int64)}
        keep = b.writable(candidates, (0, 1))
        b.emit("nms", reads, {"keep": keep}, scalars={"threshold": b.scalars[0]})
        return keep


def suppress(
    boxes: Tensor, scores: Tensor, groups: Tensor | None, iou_threshold: float, candidates: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """For B images of N boxes: their indices from the best score down, and in that order whether each survives.

    No shape depends on the data, so a whole batch is one plan.
    """
    ranking = order = scores.argsort(1, descending=True)
    if groups is not None:
        groups, regrouping = groups.gather(1, ranking).sort(1)
        order = ranking.gather(1, regrouping)
    ordered = boxes.detach().gather(1, order[..., None].expand(boxes.shape))
    alive = order.new_ones(order.shape, dtype=dtypes.bool) if candidates is None else candidates.gather(1, order)
    keep = apply(Suppress(), (ordered, alive, groups), (float(iou_threshold),))
    return ranking, keep if groups is None else keep.scatter(1, regrouping, keep)
