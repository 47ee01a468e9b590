"""A one-pass detector in the manner of YOLO (Redmon, Divvala, Girshick and Farhadi, 2016).

The image is cut into square cells of `stride` pixels, and the cell that holds an object's centre answers for it.
Predictions have the shape (N, 5 + classes, rows, columns), from any network. Their channels are the logit of the
confidence; the centre's x and y, from the cell's own centre; the logarithms of the width and height; and the classes'
logits. Lengths are in cells.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

import pyconv
from pyconv import nn
from pyconv._arguments import positive_integer
from pyconv._tensor import Tensor
from pyconv.nn import functional as F
from pyconv.ops.boxes import suppress
from pyconv.ops.composite import widened
from pyconv.ops.host import beside, on_host
from pyconv.vision.detection.objects import Objects, boxes_and_labels
from pyconv.vision.ops import box_convert, clip_boxes_to_image

_NO_OBJECT = -1  # the label of an empty cell
_PRIOR = 0.02  # the confidence to start from: nearly all cells are empty
_LARGEST_LOG_SIZE = 10.0  # keeps an untrained network's boxes finite


class GridDetector(nn.Module):
    """A small network whose cells each see about 9 x 9 cells. `stride` is a power of two; large objects need more."""

    def __init__(self, num_classes: int, in_channels: int = 3, stride: int = 8, width: int = 16) -> None:
        super().__init__()
        self.num_classes = positive_integer("GridDetector", "num_classes", num_classes)
        self.stride = positive_integer("GridDetector", "stride", stride)
        if stride < 2 or stride & (stride - 1):
            raise ValueError(f"GridDetector: stride must be a power of two from 2 on, got {stride}")
        layers: list[nn.Module] = []
        channels, halvings = in_channels, self.stride.bit_length() - 1
        for depth in range(halvings + 3):
            filters = width << min(depth, halvings - 1)
            layers += [nn.Conv2d(channels, filters, 3, padding=1, bias=False), nn.BatchNorm2d(filters), nn.ReLU()]
            layers += [nn.MaxPool2d(2)] * (depth < halvings)
            channels = filters
        self.features = nn.Sequential(*layers)
        self.head = nn.Conv2d(channels, 5 + num_classes, 1)
        assert self.head.bias is not None
        nn.init.constant_(self.head.bias[:1], math.log(_PRIOR / (1 - _PRIOR)))

    def forward(self, images: Tensor) -> Tensor:
        below, right = (-side % self.stride for side in images.shape[-2:])
        return self.head(self.features(F.pad(images, (0, right, 0, below)) if below or right else images))


def encode_targets(targets: Sequence[Objects], image_size: Sequence[int], stride: int) -> Tensor:
    """What the cells should predict for images of (height, width): a label, or -1, and a box; (N, 5, rows, columns).

    A cell has room for one object. Where centres share a cell, the largest box takes it.
    """
    height, width = image_size
    rows, columns = -(-height // stride), -(-width // stride)
    grid = np.zeros((len(targets), rows, columns, 5), np.float32)
    grid[..., 0] = _NO_OBJECT
    if targets:
        each = [boxes_and_labels(target, f"targets[{number}]") for number, target in enumerate(targets)]
        images = np.repeat(np.arange(len(each)), [len(labels) for _, labels in each])
        boxes, labels = map(np.concatenate, zip(*each))
        centres, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, np.maximum(boxes[:, 2:] - boxes[:, :2], 1)
        for k in np.flatnonzero(((centres < 0) | (centres > (width, height))).any(1)):
            raise ValueError(
                f"targets[{images[k]}]: the centre of {boxes[k].tolist()} is outside an image {width} wide and "
                f"{height} high; resize boxes with their image"
            )
        cells = np.minimum(centres // stride, (columns - 1, rows - 1)).astype(np.int64)
        values = np.column_stack([labels, centres / stride - cells - 0.5, np.log(sizes / stride)])
        by_size = np.argsort(-sizes.prod(1), kind="stable")
        places, first = np.unique(((images * rows + cells[:, 1]) * columns + cells[:, 0])[by_size], return_index=True)
        grid.reshape(-1, 5)[places] = values[by_size[first]]
    return Tensor._adopt(grid.transpose(0, 3, 1, 2))


def grid_loss(predictions: Tensor, encoded: Tensor, box_weight: float = 2.0) -> Tensor:
    """The loss for each object, given the result of `encode_targets`.

    It sums the binary cross-entropy of every cell's confidence and, where there is an object, the absolute error of
    the box and the cross-entropy of the class.
    """
    _check("grid_loss", predictions)
    if encoded.shape != (len(predictions), 5, *predictions.shape[2:]):
        raise ValueError(
            f"grid_loss: the predictions {tuple(predictions.shape)} and the targets {tuple(encoded.shape)} have other "
            "grids; give encode_targets the images' size and the network's stride"
        )
    confidence, boxes, classes = widened(predictions).split([1, 4, predictions.shape[1] - 5], 1)
    present = (encoded[:, :1] != _NO_OBJECT).to(confidence.dtype)
    total = (
        F.binary_cross_entropy_with_logits(confidence, present, reduction="sum")
        + box_weight * ((boxes - encoded[:, 1:]).abs() * present).sum()
        + F.cross_entropy(classes, encoded[:, 0].long(), ignore_index=_NO_OBJECT, reduction="sum")
    )
    return total / present.sum().clamp(min=1)


def decode(
    predictions: Tensor,
    image_size: Sequence[int],
    stride: int,
    score_threshold: float = 0.05,
    iou_threshold: float = 0.45,
) -> list[dict[str, Tensor]]:
    """Each image's detections, best first, after non-maximum suppression within each class.

    A score is the confidence times the probability of the likeliest class. Boxes are clipped to (height, width).
    """
    _check("decode", predictions)
    rows, columns = predictions.shape[2:]
    if [rows, columns] != [-(-side // stride) for side in image_size]:
        raise ValueError(
            f"decode: {rows} x {columns} cells of {stride} pixels do not fit images of {tuple(image_size)}"
        )
    cells = widened(predictions.detach()).flatten(2).transpose(1, 2)
    chances, labels = cells[..., 5:].softmax(-1).max(-1)
    scores = cells[..., 0].sigmoid() * chances
    middles = beside(cells, np.mgrid[:rows, :columns][::-1].reshape(2, -1).T + 0.5, cells.dtype)
    boxes = pyconv.cat([middles + cells[..., 1:3], cells[..., 3:5].clamp(max=_LARGEST_LOG_SIZE).exp()], -1) * stride
    boxes = clip_boxes_to_image(box_convert(boxes, "cxcywh", "xyxy"), image_size)
    ranking, keep = suppress(boxes, scores, labels, iou_threshold, scores > score_threshold)

    # Picking on the host spares a plan for every number of detections.
    fields = {"boxes": boxes, "scores": scores, "labels": labels}
    arrays = {name: on_host(field) for name, field in fields.items()}
    return [
        {name: beside(field, arrays[name][image, order[kept]], field.dtype) for name, field in fields.items()}
        for image, (order, kept) in enumerate(zip(on_host(ranking), on_host(keep)))
    ]


def _check(name: str, predictions: Tensor) -> None:
    if predictions.ndim != 4 or predictions.shape[1] < 6:
        raise ValueError(f"{name}: expected predictions (N, 5 + classes, rows, columns), got {predictions._meta}")
