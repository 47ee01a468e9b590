"""Data sets, transforms and models for images, with torchvision's names; and tasks beyond classification."""

from pyconv.vision import datasets, detection, faces, inspection, io, models, ops, style, transforms, utils

__all__ = ["datasets", "detection", "faces", "inspection", "io", "models", "ops", "style", "transforms", "utils"]
