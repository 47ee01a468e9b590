"""The objects of one image: checking, batching and drawing them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import pyconv
from pyconv._files import StrPath
from pyconv._plots import literal, saved
from pyconv._tensor import Tensor
from pyconv.ops.host import on_host
from pyconv.vision.inspection import image_panels

Objects = Mapping[str, Any]


def boxes_and_labels(objects: Objects, place: str) -> tuple[np.ndarray, np.ndarray]:
    """As float64 (K, 4) and int64 (K) arrays. `place` names the objects in an error."""
    boxes, labels = on_host(objects["boxes"]).astype(np.float64), on_host(objects["labels"])
    boxes = boxes if boxes.size else boxes.reshape(0, 4)
    if labels.ndim != 1 or boxes.shape != (len(labels), 4):
        raise ValueError(f"{place}: expected boxes (K, 4) and labels (K), got {boxes.shape} and {labels.shape}")
    if not (np.isfinite(boxes).all() and (boxes[:, 2:] >= boxes[:, :2]).all()):
        raise ValueError(f"{place}: boxes must be finite (x1, y1, x2, y2) with x1 <= x2 and y1 <= y2; see box_convert")
    if (labels < 0).any() or (labels % 1).any():
        raise ValueError(f"{place}: labels must be class numbers from 0, got {labels.tolist()}")
    return boxes, labels.astype(np.int64)


def collate(samples: Sequence[tuple[Tensor, Objects]]) -> tuple[Tensor, list[Objects]]:
    """A loader's `collate_fn`: stacks the images, and lists the targets, whose lengths differ."""
    return pyconv.stack([image for image, _ in samples]), [target for _, target in samples]


def plot_detections(
    images: Any,
    detections: Sequence[Objects],
    classes: Sequence[str] | None = None,
    path: StrPath | None = None,
    columns: int = 4,
) -> Any:
    """Draws each image with its detections, or its targets. Returns the figure, and saves it if given a `path`."""
    if len(images) != len(detections):
        raise ValueError(f"plot_detections: got {len(images)} images, but detections for {len(detections)}")
    figure, panels = image_panels(images, columns, 2.4)
    for number, (axes, objects) in enumerate(zip(panels, detections)):
        boxes, labels = boxes_and_labels(objects, f"detections[{number}]")
        scores = [f": {score:.0%}" for score in on_host(objects["scores"])] if "scores" in objects else None
        for k, ((left, top, right, bottom), label) in enumerate(zip(boxes - 0.5, labels.tolist())):
            color = f"C{label % 10}"
            axes.fill([left, right, right, left], [top, top, bottom, bottom], fill=False, color=color, linewidth=1.3)
            text = literal(classes[label] if classes else label) + (scores[k] if scores else "")
            tag = {"facecolor": color, "linewidth": 0, "pad": 1}
            side = "bottom" if top > 0.06 * axes.get_ylim()[0] else "top"  # inside a box that reaches the image's top
            font = {"color": "white", "size": 7, "weight": "bold", "va": side}
            axes.text(left, top, text, font, bbox=tag, in_layout=False, zorder=3 + 1 / (k + 1))  # the best on top
    return saved(figure, path)
