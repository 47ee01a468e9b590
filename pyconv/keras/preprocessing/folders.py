"""Image files as a data set of batches with channels last."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from threading import Event
from typing import Any

import numpy as np

import pyconv
from pyconv._files import StrPath
from pyconv.devices import CPU
from pyconv.keras import ranks
from pyconv.keras.config import one_of, refuse_others
from pyconv.keras.data import Samples, nested
from pyconv.keras.layers.images import RESIZE_METHODS, centre_box
from pyconv.keras.tensors import as_tensor
from pyconv.utils.data import DataLoader
from pyconv.utils.data.reader import BatchReader
from pyconv.vision.datasets import ImageFolder
from pyconv.vision.datasets.folder import images_below
from pyconv.vision.io import load_image
from pyconv.vision.transforms import operations
from pyconv.vision.transforms.images import Images

COLOR_MODES = {"grayscale": "L", "rgb": "RGB", "rgba": "RGBA"}


class ImageFiles(Samples):
    """Gives `(pixels, targets)`, or `(pixels,)`: bytes of shape (N, *size, C), decoded in the loader's threads.

    `crop` cuts the middle out of an image that has another aspect than `size`, where else it is stretched.
    """

    slow = True

    def __init__(
        self,
        paths: Sequence[str],
        targets: np.ndarray | None,
        size: Sequence[int],
        color_mode: str = "rgb",
        interpolation: str = "bilinear",
        crop: bool = False,
        antialias: bool = False,
    ) -> None:
        self.paths, self.targets, self.size = paths, targets, operations.size_pair(size)
        self.mode = COLOR_MODES[one_of("images", "color_mode", color_mode, *COLOR_MODES)]
        self.method = RESIZE_METHODS[one_of("images", "interpolation", interpolation, *RESIZE_METHODS)]
        self.crop, self.antialias = crop, antialias

    def __len__(self) -> int:
        return len(self.paths)

    def read(self, indices: np.ndarray, rng: np.random.Generator, stop: Event) -> Any:
        pixels = np.empty((len(indices), *self.size, len(self.mode)), np.uint8)
        for row, index in enumerate(indices):
            if stop.is_set():
                break
            image = Images(np.atleast_3d(load_image(self.paths[index], self.mode))[None], "tensor")  # type: ignore[call-overload]
            box = centre_box(image.size, self.size) if self.crop and image.size != self.size else None
            pixels[row] = operations.resize(image, self.size, self.method, self.antialias, box).pixels[0]
        return (pixels,) if self.targets is None else (pixels, self.targets[indices])


class Changed(Samples):
    """Another data set, whose inputs pass through `change(batch, rng)`."""

    def __init__(self, source: Samples, change: Callable[[Any, np.random.Generator], Any]) -> None:
        self.source, self.change, self.slow = source, change, source.slow

    def __len__(self) -> int:
        return len(self.source)

    def read(self, indices: np.ndarray, rng: np.random.Generator, stop: Event) -> Any:
        x, *rest = self.source.read(indices, rng, stop)
        return None if stop.is_set() else (self.change(x, rng), *(part for part in rest if part is not None))


def loader_over(samples: BatchReader, batch_size: int, shuffle: bool, seed: int | None) -> DataLoader[Any]:
    generator = None if seed is None else pyconv.Generator().manual_seed(seed)
    return DataLoader(samples, batch_size, shuffle, generator=generator)


def one_hot(labels: np.ndarray, classes: int) -> np.ndarray:
    return (labels[..., None] == np.arange(classes)).astype(np.float32)


def require_two(classes: Sequence[str]) -> None:
    if len(classes) != 2:
        raise ValueError(f"binary labels need two classes, but there are {len(classes)}: {list(classes)}")


class ImageDataset:
    """Batches of tensors, with the few methods of `tf.data` that Keras scripts call on them."""

    class_names: list[str]
    file_paths: list[str]

    def __init__(self, one_pass: Callable[[], Iterable[Any]], length: int, batch_size: int) -> None:
        self._one_pass, self._length, self.batch_size = one_pass, length, batch_size

    def __iter__(self) -> Iterator[Any]:
        yield from self._one_pass()

    def __len__(self) -> int:
        return self._length

    def map(self, function: Callable[..., Any], num_parallel_calls: int | None = None) -> ImageDataset:
        """Passes each batch through `function(images, labels)`."""

        def one_pass() -> Iterator[Any]:
            return (function(*batch) if isinstance(batch, tuple) else function(batch) for batch in self)

        return ImageDataset(one_pass, len(self), self.batch_size)

    def take(self, count: int) -> ImageDataset:
        """The first batches."""
        return ImageDataset(lambda: itertools.islice(self, count), min(count, len(self)), self.batch_size)

    def prefetch(self, buffer_size: int | None = None) -> ImageDataset:
        """Files are decoded ahead of training already."""
        return self

    cache = prefetch


def image_dataset_from_directory(
    directory: StrPath,
    labels: Any = "inferred",
    label_mode: str | None = "int",
    class_names: Sequence[str] | None = None,
    color_mode: str = "rgb",
    batch_size: int = 32,
    image_size: Sequence[int] = (256, 256),
    shuffle: bool = True,
    seed: int | None = None,
    validation_split: float | None = None,
    subset: str | None = None,
    interpolation: str = "bilinear",
    follow_links: bool = True,
    crop_to_aspect_ratio: bool = False,
    *,
    verbose: bool = True,
    **others: Any,
) -> Any:
    """Batches `(images, labels)` from `directory/CLASS/`, with pixels as floats from 0 to 255.

    `validation_split` with a `subset` ("training", "validation" or "both") gives a part, the same for the same `seed`.
    """
    name = "image_dataset_from_directory"
    refuse_others(name, others)
    one_of(name, "follow_links", follow_links, True)
    one_of(name, "label_mode", label_mode, "int", "categorical", "binary", None)
    one_of(name, "subset", subset, *(("training", "validation", "both") if validation_split else (None,)))
    if validation_split and shuffle and seed is None:
        raise ValueError(f"{name}: validation_split needs a seed, or the two parts would overlap")

    if isinstance(labels, str):
        one_of(name, "labels", labels, "inferred")
        folder = ImageFolder(directory, classes=class_names)
        paths, numbers, classes = [path for path, _ in folder.samples], np.array(folder.targets), folder.classes
    else:
        paths = images_below(directory)
        numbers = np.zeros(len(paths), np.int64) if labels is None else np.array(labels, np.int64)
        if not paths or len(numbers) != len(paths):
            raise ValueError(f"{name}: found {len(paths)} images in {directory}, for {len(numbers)} labels")
        classes = list(map(str, range(numbers.max() + 1)))
    targets = None if labels is None or label_mode is None else numbers
    if label_mode == "binary" and targets is not None:
        require_two(classes)
        targets = numbers.astype(np.float32)[:, None]
    elif label_mode == "categorical" and targets is not None:
        targets = one_hot(numbers, len(classes))

    def part(rows: np.ndarray, shuffled: bool) -> ImageDataset:
        if not len(rows):
            raise ValueError(f"{name}: validation_split={validation_split} of {len(paths)} files leaves a part empty")
        own = [paths[row] for row in rows], None if targets is None else targets[rows]
        files = ImageFiles(*own, image_size, color_mode, interpolation, crop_to_aspect_ratio)
        loader = loader_over(Changed(files, lambda x, _: x.astype(np.float32)), batch_size, shuffled, seed)
        dataset = ImageDataset(lambda: map(_tensors, loader), len(loader), batch_size)
        dataset.class_names, dataset.file_paths = classes, own[0]
        return dataset

    order = np.random.default_rng(seed).permutation(len(paths)) if shuffle and subset else np.arange(len(paths))
    kept = len(paths) - int((validation_split or 0) * len(paths))
    if verbose:
        split = f": {kept} for training and {len(paths) - kept} for validation" * bool(subset)
        ranks.say(f"Found {len(paths)} files{f' in {len(classes)} classes' * (labels is not None)}{split}.")
    if subset == "both":
        return [part(order[:kept], shuffle), part(order[kept:], False)]
    return part(order[kept:] if subset == "validation" else order[:kept], shuffle)


def _tensors(batch: tuple[np.ndarray, ...]) -> Any:
    tensors = nested(lambda array: as_tensor(array, CPU), batch)
    return tensors if len(tensors) > 1 else tensors[0]
