"""`ImageDataGenerator`, and single images as arrays."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from threading import Event
from typing import Any

import numpy as np
from PIL import Image

from pyconv._files import StrPath, atomic_write
from pyconv.keras import ranks
from pyconv.keras.config import one_of, refuse_others
from pyconv.keras.data import Arrays, Samples
from pyconv.keras.layers.images import about_centre
from pyconv.keras.preprocessing.folders import (
    COLOR_MODES,
    Changed,
    ImageFiles,
    loader_over,
    one_hot,
    require_two,
)
from pyconv.keras.tensors import as_array
from pyconv.random import numpy_generator
from pyconv.vision.datasets import ImageFolder
from pyconv.vision.datasets.folder import IMG_EXTENSIONS
from pyconv.vision.io import load_image
from pyconv.vision.transforms import operations
from pyconv.vision.transforms.images import Images

__all__ = ["ImageDataGenerator", "ImageIterator", "array_to_img", "img_to_array", "load_img", "save_img"]


def load_img(
    path: StrPath, color_mode: str = "rgb", target_size: Sequence[int] | None = None, interpolation: str = "nearest"
) -> Image.Image:
    """A file as an upright PIL image, resized to `target_size`, which is (height, width)."""
    image = load_image(path, COLOR_MODES[one_of("load_img", "color_mode", color_mode, *COLOR_MODES)])
    one_of("load_img", "interpolation", interpolation, *(method.name.lower() for method in Image.Resampling))
    return (
        image.resize((target_size[1], target_size[0]), Image.Resampling[interpolation.upper()])
        if target_size
        else image
    )


def img_to_array(img: Any, *, dtype: Any = None) -> np.ndarray:
    """A PIL image as floats of shape (height, width, channels)."""
    return np.atleast_3d(np.array(img, dtype or np.float32))


def array_to_img(x: Any, *, scale: bool = True) -> Image.Image:
    """An array (height, width, channels) as a PIL image. `scale` stretches its range to 0 to 255."""
    pixels = as_array(x).astype(np.float32)
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4):
        raise ValueError(f"array_to_img: expected (height, width, 1, 3 or 4), got {pixels.shape}")
    if scale:
        pixels = (pixels - pixels.min()) / (np.ptp(pixels) or 1) * 255
    return Image.fromarray((pixels[..., 0] if pixels.shape[2] == 1 else pixels).clip(0, 255).astype(np.uint8))


def save_img(path: StrPath, x: Any, *, scale: bool = True) -> None:
    """Write an array as an image, in the format that the name's ending gives."""
    ending = os.path.splitext(path)[1].lower()
    kind = Image.registered_extensions()[one_of("save_img", "the ending", ending, *Image.registered_extensions())]
    with atomic_write(path) as file:
        array_to_img(x, scale=scale).save(file, kind)


class ImageIterator:
    """Batches of NumPy arrays, pass after pass without end. `fit` takes `len(self)` of them for an epoch."""

    classes: np.ndarray  # these five for a folder
    num_classes: int
    class_indices: dict[str, int]
    filenames: list[str]
    filepaths: list[str]

    def __init__(self, samples: Samples, batch_size: int, shuffle: bool, seed: int | None) -> None:
        self.one_pass_loader = loader_over(samples, batch_size, shuffle, seed)
        self.batch_size, self.shuffle = batch_size, shuffle
        self.samples = self.n = len(samples)
        self._order = numpy_generator(self.one_pass_loader.generator).permutation(self.n) if shuffle else range(self.n)
        self.reset()

    def reset(self) -> None:
        """Start a new pass."""
        self._pass: Iterator[Any] = iter(())

    def __len__(self) -> int:
        return len(self.one_pass_loader)

    def __iter__(self) -> ImageIterator:
        return self

    def __next__(self) -> Any:
        if (batch := next(self._pass, None)) is None:
            self._pass = iter(self.one_pass_loader)
            batch = next(self._pass)
        return batch if len(batch) > 1 else batch[0]

    def __getitem__(self, number: int) -> Any:
        start, loader = range(len(self))[number] * self.batch_size, self.one_pass_loader
        rows = np.asarray(self._order[start : start + self.batch_size])
        batch = loader.dataset.read(rows, numpy_generator(loader.generator), Event())
        return batch if len(batch) > 1 else batch[0]


class ImageDataGenerator:
    """Random changes to batches of images.

    Rotation and shear are in degrees. A shift under 1 is a share of the size, and any other is in pixels. Height and
    width are zoomed separately. `preprocessing_function` sees each changed image, and `rescale` comes last.
    """

    def __init__(
        self,
        *,
        rotation_range: float = 0,
        width_shift_range: float = 0.0,
        height_shift_range: float = 0.0,
        shear_range: float = 0.0,
        zoom_range: float | Sequence[float] = 0.0,
        fill_mode: str = "nearest",
        cval: float = 0.0,
        horizontal_flip: bool = False,
        vertical_flip: bool = False,
        rescale: float | None = None,
        preprocessing_function: Callable[[np.ndarray], Any] | None = None,
        validation_split: float = 0.0,
        interpolation_order: int = 1,
        **others: Any,
    ) -> None:
        refuse_others(self, others)
        if not 0 <= validation_split < 1:
            raise ValueError(f"ImageDataGenerator: validation_split must be under 1, got {validation_split}")
        self.rotation_range, self.shear_range = float(rotation_range), float(shear_range)
        self.width_shift_range, self.height_shift_range = float(width_shift_range), float(height_shift_range)
        self.zoom_range = operations.value_range("zoom_range", zoom_range, center=1, low=0)
        self.fill_mode, self.cval = one_of(self, "fill_mode", fill_mode, *operations.FILL_MODES), cval
        self.horizontal_flip, self.vertical_flip = horizontal_flip, vertical_flip
        self.rescale, self.preprocessing_function = rescale, preprocessing_function
        self.validation_split = validation_split
        self.interpolation_order = one_of(self, "interpolation_order", interpolation_order, 0, 1)

    def fit(self, x: Any, augment: bool = False, rounds: int = 1, seed: int | None = None) -> None:
        """No option that is supported needs statistics of the data."""

    def flow(
        self,
        x: Any,
        y: Any = None,
        batch_size: int = 32,
        shuffle: bool = True,
        sample_weight: Any = None,
        seed: int | None = None,
        *,
        subset: str | None = None,
        **others: Any,
    ) -> ImageIterator:
        """Batches from an array (N, height, width, channels). The validation `subset` is its first rows."""
        refuse_others("flow", others)
        if np.ndim(x := as_array(x)) != 4:
            raise ValueError(f"flow: expected images of shape (N, height, width, channels), got {x.shape}")
        rows = self._part(len(Arrays(x, y, sample_weight)), subset)
        arrays = Arrays(*(None if part is None else as_array(part)[rows] for part in (x, y, sample_weight)))
        return ImageIterator(Changed(arrays, self._change), batch_size, shuffle, seed)

    def flow_from_directory(
        self,
        directory: StrPath,
        target_size: Sequence[int] = (256, 256),
        color_mode: str = "rgb",
        classes: Sequence[str] | None = None,
        class_mode: str | None = "categorical",
        batch_size: int = 32,
        shuffle: bool = True,
        seed: int | None = None,
        *,
        subset: str | None = None,
        interpolation: str = "nearest",
        keep_aspect_ratio: bool = False,
        **others: Any,
    ) -> ImageIterator:
        """Batches from `directory/CLASS/`, with classes in sorted order. Each gives its first files to validation."""
        refuse_others("flow_from_directory", others)
        one_of("flow_from_directory", "class_mode", class_mode, "categorical", "sparse", "binary", None)
        classes = list(classes) if classes else ImageFolder(directory).classes
        if class_mode == "binary":
            require_two(classes)
        indices = {name: number for number, name in enumerate(classes)}
        found = [ImageFolder.make_dataset(directory, {name: indices[name]}, IMG_EXTENSIONS) for name in classes]
        samples = [sample for own in found for sample in own[self._part(len(own), subset)]]
        if not samples:
            raise FileNotFoundError(f"found no {subset or 'usable'} image in the folders {classes} of {directory}")
        ranks.say(f"Found {len(samples)} images in {len(classes)} classes.")
        paths, labels = [path for path, _ in samples], np.array([label for _, label in samples])
        targets = one_hot(labels, len(classes)) if class_mode == "categorical" else labels.astype(np.float32)
        options = color_mode, interpolation, keep_aspect_ratio
        files = ImageFiles(paths, targets if class_mode else None, target_size, *options, antialias=True)
        iterator = ImageIterator(Changed(files, self._change), batch_size, shuffle, seed)
        iterator.classes, iterator.class_indices, iterator.num_classes = labels, indices, len(classes)
        iterator.filepaths, iterator.filenames = paths, [os.path.relpath(path, directory) for path in paths]
        return iterator

    def _part(self, count: int, subset: str | None) -> slice:
        one_of(self, "subset", subset, None, *(("training", "validation") if self.validation_split else ()))
        held_out = int(count * self.validation_split) if subset else 0
        return slice(held_out) if subset == "validation" else slice(held_out, None)

    def _change(self, pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        images, count = Images(pixels.astype(np.float32, copy=False), "tensor"), len(pixels)
        shifts = self.width_shift_range, self.height_shift_range
        if self.rotation_range or self.shear_range or any(shifts) or self.zoom_range != [1, 1]:
            reach = [shift * size if shift < 1 else shift for shift, size in zip(shifts, images.size[::-1])]
            ranges = np.array([self.rotation_range, self.shear_range, *reach])[:, None]
            angle, shear, *shift = rng.uniform(-ranges, ranges, (4, count))
            zoom = rng.uniform(self.zoom_range[0], self.zoom_range[1], (2, count))
            matrices = generator_matrices(images.size, angle, shear, shift, zoom)
            method = "bilinear" if self.interpolation_order else "nearest"
            images = operations.warp(images, matrices, images.size, method, self.fill_mode, self.cval)
        if self.vertical_flip or self.horizontal_flip:
            flips = (rng.random(count) < 0.5 * wanted for wanted in (self.vertical_flip, self.horizontal_flip))
            images = operations.flip(images, *flips)
        changed = np.asarray(images.pixels)
        if self.preprocessing_function:
            changed = np.stack([as_array(self.preprocessing_function(image)) for image in changed], dtype=np.float32)
        return changed * np.float32(self.rescale) if self.rescale else changed


def generator_matrices(size: tuple[int, int], angle: Any, shear: Any, shift: Any, zoom: Any) -> np.ndarray:
    """Zoom, shear, shift and turn an output pixel's place, to find where it is read. Pairs are (x, y), pair first."""
    angle, shear, zero = np.radians(angle), np.radians(shear), np.zeros_like(angle)
    turn = np.transpose([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]], (2, 0, 1))
    slant = np.transpose([[zoom[0], -np.sin(shear) * zoom[1]], [zero, np.cos(shear) * zoom[1]]], (2, 0, 1))
    return about_centre(size, turn @ slant, turn @ np.transpose(shift)[..., None])
