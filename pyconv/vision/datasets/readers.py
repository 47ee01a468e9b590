"""Whole batches from the image data sets."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from threading import Event
from typing import Any

import numpy as np

from pyconv._tensor import Tensor
from pyconv.utils.data.collate import default_collate
from pyconv.utils.data.reader import BatchReader
from pyconv.vision.transforms.base import Compose, Transform, flattened, is_batched, run
from pyconv.vision.transforms.images import Images

_GROUP_BYTES = 1 << 18  # of decoded files that are transformed together; a photograph goes alone, while in cache
_TINY_BYTES = 1 << 14  # an image this small is mostly Python to decode, and threads would fight over its lock

Raw = tuple[list[Images], np.ndarray]  # groups of images of one size, and all their labels


def images_of(pixels: np.ndarray, rng: np.random.Generator | None = None) -> Images:
    """Bytes of shape (N, H, W) or (N, H, W, C), standing for PIL images."""
    if pixels.dtype != np.uint8 or pixels.shape[3:] not in ((), (1,), (3,), (4,)) or pixels.ndim < 3:
        raise TypeError(f"data must be uint8 of shape (N, H, W) or (N, H, W, C), got {pixels.dtype} {pixels.shape}")
    pixels = pixels if pixels.ndim == 4 else pixels[..., None]
    return Images(pixels, "pil", mode={1: "L", 3: "RGB", 4: "RGBA"}[pixels.shape[3]], independent=True, rng=rng)


def integer_labels(targets: Any) -> np.ndarray | None:
    """None if a user has put anything else in their place."""
    if isinstance(targets, list) and not all(issubclass(kind, int | np.integer) for kind in set(map(type, targets))):
        return None
    labels = np.asarray(targets)
    return labels if labels.ndim == 1 and labels.dtype.kind in "iu" else None


class ImageReader(BatchReader):
    """Runs the leading built-in transforms on whole batches, and those from the user's first on, image by image.

    `read` takes the images to their final size, still as bytes where it can; the later stage makes floats of them.
    """

    def __init__(self, labels: np.ndarray, dataset: Any) -> None:
        steps = flattened(dataset.transform)
        ours = list(itertools.takewhile(is_batched, steps))
        sized = next((position + 1 for position, step in enumerate(ours) if step._fixes_size), 0)
        late = next((position for position, step in enumerate(ours) if step._kinds != Transform._kinds), len(ours))
        late = max(late, sized)
        self.fixes_size = sized > 0
        self.sizing, self.early, self.late = ours[: sized or late], ours[sized or late : late], ours[late:]
        self.theirs = steps[len(ours) :]
        self.labels = labels
        self.target_transform = dataset.target_transform
        self.runs_user_code = bool(self.theirs) or self.target_transform is not None

    def groups(self, indices: np.ndarray, stop: Event) -> Iterable[np.ndarray]:
        """The images in order, in arrays of one or more."""
        raise NotImplementedError

    def read(self, indices: np.ndarray, rng: np.random.Generator, stop: Event) -> Raw:
        groups = [run(self.sizing, images_of(pixels, rng)) for pixels in self.groups(indices, stop)]
        if len(groups) > 1 and len({group.stored.shape[1:] for group in groups}) == 1:
            groups = [groups[0].replaced(np.concatenate([group.stored for group in groups]), scaling=groups[0].scaling)]
        return [run(self.early, group) for group in groups], self.labels[indices].astype(np.int64)

    def batch(self, raw: Raw) -> Any:
        groups, labels = [run(self.late, group) for group in raw[0]], raw[1]
        if len(groups) != 1 or self.theirs or groups[0].kind != "tensor":
            return default_collate(self._pairs(groups, labels))
        targets = Tensor._adopt(labels) if self.target_transform is None else default_collate(self._targets(labels))
        return [groups[0].tensor(), targets]

    def samples(self, raw: Raw) -> list[Any]:
        return self._pairs([run(self.late, group) for group in raw[0]], raw[1])

    def _targets(self, labels: np.ndarray) -> list[Any]:
        return list(map(self.target_transform or int, labels.tolist()))

    def _pairs(self, groups: list[Images], labels: np.ndarray) -> list[Any]:
        images = map(Compose(self.theirs), (image for group in groups for image in group.each()))
        return list(zip(images, self._targets(labels), strict=True))


class ArrayReader(ImageReader):
    def __init__(self, data: np.ndarray, labels: np.ndarray, dataset: Any) -> None:
        super().__init__(labels, dataset)
        self.data = data

    def groups(self, indices: np.ndarray, stop: Event) -> Iterable[np.ndarray]:
        return [self.data[indices]]


class DecodingReader(ImageReader):
    """Holds few images at their full size, however large the batch."""

    slow = True

    def __init__(self, decode: Callable[[int], np.ndarray], labels: np.ndarray, dataset: Any) -> None:
        super().__init__(labels, dataset)
        self.decode = decode

    def scales(self) -> bool:
        try:
            return self.decode(0).nbytes > _TINY_BYTES
        except (OSError, IndexError):  # a broken file raises when its batch is read
            return True

    def groups(self, indices: np.ndarray, stop: Event) -> Iterator[np.ndarray]:
        group: list[np.ndarray] = []
        for index in indices.tolist():
            if stop.is_set():
                return
            image = self.decode(index)
            if group and image.shape != group[0].shape:
                yield _emptied(group)
            group.append(image)
            if len(group) * image.nbytes >= _GROUP_BYTES:
                yield _emptied(group)
        if group:
            yield _emptied(group)


def _emptied(group: list[np.ndarray]) -> np.ndarray:
    return group.pop()[None] if len(group) == 1 else np.array([group.pop(0) for _ in range(len(group))])
