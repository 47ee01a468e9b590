"""Data sets, transforms and models for images, with torchvision's names."""

from pyconv.vision import datasets, io, models, transforms, utils

__all__ = ["datasets", "io", "models", "transforms", "utils"]
