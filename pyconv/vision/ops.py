"""Operations on boxes, with torchvision's names. A box is (x1, y1, x2, y2) unless a format says otherwise."""

from __future__ import annotations

from collections.abc import Sequence

import pyconv
from pyconv._tensor import Tensor
from pyconv.ops.base import apply, tracks
from pyconv.ops.boxes import BoxIou, suppress
from pyconv.ops.composite import floating, widened

__all__ = ["batched_nms", "box_area", "box_convert", "box_iou", "clip_boxes_to_image", "nms"]

_FORMATS = ("xyxy", "xywh", "cxcywh")


def _halves(name: str, boxes: Tensor) -> Sequence[Tensor]:
    if boxes.shape[-1:] != (4,):
        raise ValueError(f"{name}: expected boxes of shape (..., 4), got {tuple(boxes.shape)}")
    return boxes[..., :2], boxes[..., 2:]


def box_convert(boxes: Tensor, in_fmt: str, out_fmt: str) -> Tensor:
    """Converts between two corners ("xyxy"), a corner and the size ("xywh"), and the centre and size ("cxcywh")."""
    if in_fmt not in _FORMATS or out_fmt not in _FORMATS:
        raise ValueError(f"box_convert: the formats are {', '.join(_FORMATS)}; got {in_fmt!r} and {out_fmt!r}")
    first, second = _halves("box_convert", boxes)
    if in_fmt == out_fmt:
        return boxes.clone()
    if in_fmt != "xyxy":
        first, second = (first, first + second) if in_fmt == "xywh" else (first - second / 2, first + second / 2)
    if out_fmt != "xyxy":
        first, second = first if out_fmt == "xywh" else (first + second) / 2, second - first
    return pyconv.cat([first, second], -1)


def box_area(boxes: Tensor, fmt: str = "xyxy") -> Tensor:
    """Width times height. Narrow types are widened, so that it cannot overflow."""
    if boxes.dtype.itemsize < 4:
        boxes = boxes.float() if boxes.is_floating_point() else boxes.int()
    first, second = _halves("box_area", boxes)
    if fmt not in _FORMATS:
        raise ValueError(f"box_area: the formats are {', '.join(_FORMATS)}; got {fmt!r}")
    size = second - first if fmt == "xyxy" else second
    return size[..., 0] * size[..., 1]


def clip_boxes_to_image(boxes: Tensor, size: Sequence[int]) -> Tensor:
    """Moves corners that lie outside an image of `size` (height, width) to its edge."""
    _halves("clip_boxes_to_image", boxes)
    height, width = size
    return pyconv.stack([boxes[..., i].clamp(0, height if i % 2 else width) for i in range(4)], -1)


def box_iou(boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy") -> Tensor:
    """Intersection over union of each of (..., N, 4) with each of (..., M, 4). NaN where neither has an area."""
    if any(boxes.ndim < 2 or boxes.shape[-1] != 4 for boxes in (boxes1, boxes2)):
        raise ValueError(f"box_iou: expected (..., N, 4) and (..., M, 4), got {boxes1._meta} and {boxes2._meta}")
    kind = pyconv.float64 if pyconv.float64 in (boxes1.dtype, boxes2.dtype) else pyconv.float32
    batch = pyconv.broadcast_shapes(boxes1.shape[:-2], boxes2.shape[:-2])
    first, second = (boxes.to(kind).expand(*batch, *boxes.shape[-2:]) for boxes in (boxes1, boxes2))
    if fmt != "xyxy":
        first, second = box_convert(first, fmt, "xyxy"), box_convert(second, fmt, "xyxy")
    if not tracks(first) and not tracks(second):
        return apply(BoxIou(), (first, second))
    first, second = first.unsqueeze(-2), second.unsqueeze(-3)  # autograd needs the steps that the kernel skips
    sides = (first[..., 2:].minimum(second[..., 2:]) - first[..., :2].maximum(second[..., :2])).clamp(min=0)
    shared = sides[..., 0] * sides[..., 1]
    return shared / (box_area(first) + box_area(second) - shared)


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """The indices of the boxes that overlap no better survivor by more than `iou_threshold`, best first.

    Of equal scores, the earlier box is the better.
    """
    return _survivors("nms", boxes, scores, None, iou_threshold)


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """`nms` in which only boxes with the same entry in `idxs`, such as a class, suppress each other."""
    if idxs.shape != scores.shape:
        raise ValueError(f"batched_nms: expected one of idxs for each score, got {idxs._meta} and {scores._meta}")
    groups = idxs.unique(return_inverse=True)[1] if idxs.is_floating_point() else idxs
    return _survivors("batched_nms", boxes, scores, groups[None], iou_threshold)


def _survivors(name: str, boxes: Tensor, scores: Tensor, groups: Tensor | None, iou_threshold: float) -> Tensor:
    if not boxes.numel() and not scores.numel():
        return boxes.new_zeros(0, dtype=pyconv.int64)
    if scores.ndim != 1 or boxes.shape != (len(scores), 4):
        raise ValueError(f"{name}: expected boxes (N, 4) and scores (N), got {boxes._meta} and {scores._meta}")
    ranking, keep = suppress(widened(floating(boxes))[None], scores[None], groups, iou_threshold)
    return ranking[keep]
