"""Finding objects in images.

As in torchvision, an image's target is a dict of `boxes` (x1, y1, x2, y2 in pixels) and `labels`, and its detections
have `scores` too. Classes count from 0; there is none for the background.
"""

from pyconv.vision.detection.grid import GridDetector, decode, encode_targets, grid_loss
from pyconv.vision.detection.objects import collate, plot_detections
from pyconv.vision.detection.precision import average_precision, mean_average_precision
from pyconv.vision.detection.windows import SlidingWindows, dense_to_conv

__all__ = [
    "GridDetector",
    "SlidingWindows",
    "average_precision",
    "collate",
    "decode",
    "dense_to_conv",
    "encode_targets",
    "grid_loss",
    "mean_average_precision",
    "plot_detections",
]
