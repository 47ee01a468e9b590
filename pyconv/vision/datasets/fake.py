"""Noise in the shape of a data set."""

from __future__ import annotations

from typing import Any

import numpy as np

from pyconv.utils.data.reader import BatchReader
from pyconv.vision.datasets.base import VisionDataset
from pyconv.vision.datasets.readers import DecodingReader, images_of
from pyconv.vision.transforms.base import AnyTransform


class FakeData(VisionDataset):
    """Random images of `image_size` (C, H, W) with random labels. Each depends only on `index + random_offset`."""

    def __init__(
        self,
        size: int = 1000,
        image_size: tuple[int, int, int] = (3, 224, 224),
        num_classes: int = 10,
        transform: AnyTransform | None = None,
        target_transform: AnyTransform | None = None,
        random_offset: int = 0,
    ) -> None:
        super().__init__(transform=transform, target_transform=target_transform)
        self.size = size
        self.image_size = image_size
        self.num_classes = num_classes
        self.random_offset = random_offset
        self._labels = np.random.default_rng(0).integers(num_classes, size=random_offset + size)[random_offset:]

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        label = int(self._labels[index])
        return self.transforms(images_of(self._pixels(index)[None]).unwrap(), label)

    def _pixels(self, index: int) -> np.ndarray:
        channels, height, width = self.image_size
        rng = np.random.default_rng([1, int(index) % self.size + self.random_offset])
        return rng.integers(256, size=(height, width, channels), dtype=np.uint8)

    def _batch_reader(self) -> BatchReader:
        return DecodingReader(self._pixels, self._labels, self)
