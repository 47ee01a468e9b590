"""The same transforms under torchvision's newer name. They take images alone, not labels, boxes or masks."""

from pyconv.vision.transforms import *  # noqa: F403
