"""Batches of images from arrays and folders."""

from pyconv.keras.preprocessing import image
from pyconv.keras.preprocessing.folders import image_dataset_from_directory

__all__ = ["image", "image_dataset_from_directory"]
