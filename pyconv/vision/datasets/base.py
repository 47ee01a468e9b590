"""What all image data sets share."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from pyconv.utils.data import Dataset
from pyconv.utils.data.reader import BatchReader
from pyconv.vision.datasets.readers import ArrayReader, images_of, integer_labels
from pyconv.vision.transforms.base import AnyTransform


class VisionDataset(Dataset[Any]):
    """Pairs of an image and a target, each with its transform. `transforms` takes and gives both."""

    def __init__(
        self,
        root: Any = None,
        transforms: Callable[[Any, Any], tuple[Any, Any]] | None = None,
        transform: AnyTransform | None = None,
        target_transform: AnyTransform | None = None,
    ) -> None:
        if transforms is not None and (transform is not None or target_transform is not None):
            raise ValueError("give transforms, or transform and target_transform, not both")
        self.root = os.path.expanduser(root) if isinstance(root, str | os.PathLike) else root
        self.transform = transform
        self.target_transform = target_transform
        self._joint_transform = transforms

    def transforms(self, image: Any, target: Any) -> tuple[Any, Any]:
        """The pair, transformed."""
        if self._joint_transform is not None:
            return self._joint_transform(image, target)
        image = image if self.transform is None else self.transform(image)
        return image, target if self.target_transform is None else self.target_transform(target)

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__")

    def __repr__(self) -> str:
        lines = {"Number of datapoints": len(self), "Root location": self.root, "Transform": self.transform}
        details = "".join(f"\n{name}: {value}" for name, value in lines.items() if value is not None)
        return f"Dataset {type(self).__name__}" + details.replace("\n", "\n    ")


class ArrayDataset(VisionDataset):
    """Images held in memory as bytes: `data` is (N, H, W) or (N, H, W, C). It and `targets` may be replaced."""

    data: Any
    targets: Any
    classes: list[str]

    @property
    def class_to_idx(self) -> dict[str, int]:
        """Each class's number, by its name."""
        return {name: index for index, name in enumerate(self.classes)}

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        target = self.targets[index] if isinstance(self.targets, list) else np.asarray(self.targets)[index]
        if getattr(target, "ndim", None) == 0:
            target = target.item()
        return self.transforms(images_of(np.asarray(self.data)[index][None]).unwrap(), target)

    def _batch_reader(self) -> BatchReader | None:
        labels = integer_labels(self.targets)
        return None if labels is None else ArrayReader(np.asarray(self.data), labels, self)
