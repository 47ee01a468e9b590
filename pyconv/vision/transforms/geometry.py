"""Transforms that move pixels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pyconv.random import numpy_generator
from pyconv.vision.transforms import operations
from pyconv.vision.transforms.base import Transform, probability
from pyconv.vision.transforms.images import Images
from pyconv.vision.transforms.operations import Fill, InterpolationMode, Size, margins, size_pair, value_range

_TRIES = 10  # at a random box that fits


class Resize(Transform):
    """Resizes to (height, width), or so that the shorter side is `size` and the longer at most `max_size`."""

    def __init__(
        self,
        size: Size | None,
        interpolation: Any = InterpolationMode.BILINEAR,
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        operations.resized_size((1, 1), size, max_size)
        self.size = size
        self.interpolation = InterpolationMode(interpolation)
        self.max_size = max_size
        self.antialias = antialias
        self._fixes_size = np.shape(size) == (2,)  # type: ignore[arg-type]

    def _run(self, images: Images) -> Images:
        size = operations.resized_size(images.size, self.size, self.max_size)
        return operations.resize(images, size, self.interpolation, self.antialias)


class CenterCrop(Transform):
    """Cuts out the middle. A smaller image is padded with zeros."""

    _fixes_size = True

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.size = size_pair(size)

    def _run(self, images: Images) -> Images:
        return operations.center_crop(images, self.size)


class Pad(Transform):
    """Adds a margin: `constant`, `edge`, `reflect`, `symmetric` or `wrap`, as in NumPy."""

    def __init__(self, padding: Size, fill: Fill = 0, padding_mode: str = "constant") -> None:
        super().__init__()
        margins(padding)
        self.padding = padding
        self.fill = fill
        self.padding_mode = padding_mode

    def _run(self, images: Images) -> Images:
        return operations.pad(images, self.padding, self.fill, self.padding_mode)


class RandomCrop(Transform):
    """Pads as `Pad` does, then cuts out a window at a random place."""

    _fixes_size = True

    def __init__(
        self,
        size: Size,
        padding: Size | None = None,
        pad_if_needed: bool = False,
        fill: Fill = 0,
        padding_mode: str = "constant",
    ) -> None:
        super().__init__()
        self.size = size_pair(size)
        self.padding = padding
        self.pad_if_needed = pad_if_needed
        self.fill = fill
        self.padding_mode = padding_mode

    @staticmethod
    def get_params(img: Any, output_size: Size) -> tuple[int, ...]:
        """A random (top, left, height, width), for cropping several images alike."""
        images, size = Images.of(img), size_pair(output_size)
        top, left = (int(_random_starts(images, have, want)[0]) for have, want in zip(images.size, size))
        return top, left, *size

    def _run(self, images: Images) -> Images:
        left, top, right, bottom = margins(0 if self.padding is None else self.padding)
        starts = []
        for have, want, before, after in zip(images.size, self.size, (top, left), (bottom, right)):
            lacking = max(want - have - before - after, 0) if self.pad_if_needed else 0
            starts.append(_random_starts(images, have + before + after + 2 * lacking, want) - (before + lacking))
        return operations.crop(images, starts[0], starts[1], self.size, self.padding_mode, self.fill)


def _random_starts(images: Images, room: int, length: int) -> np.ndarray:
    if room < length:
        raise ValueError(
            f"RandomCrop: cannot cut {length} pixels from an image of {images.size[0]}x{images.size[1]}; "
            "resize it first, or pass pad_if_needed=True"
        )
    return (images.rng.random(images.draws) * (room - length + 1)).astype(np.int64)


def random_boxes(images: Images, scale: Sequence[float], ratio: Sequence[float], slack: int, otherwise: Any) -> Any:
    """Boxes (top, left, height, width) with a share `scale` of the area and a width over height in `ratio`, that
    leave `slack` pixels of the image spare; the size `otherwise`, centred, where none is found."""
    rng, room, shape = images.rng, np.array(images.size), (images.draws, _TRIES, 1)
    area = room.prod() * rng.uniform(scale[0], scale[1], shape)
    aspect = np.exp(rng.uniform(np.log(ratio[0]), np.log(ratio[1]), shape))
    sizes = np.sqrt(area * aspect ** np.array([-1, 1])).round().astype(np.int64)
    fits = ((sizes > 0) & (sizes <= room - slack)).all(2)
    found = fits.any(1, keepdims=True)
    size = np.where(found, sizes[np.arange(len(sizes)), fits.argmax(1)], otherwise)
    corner = np.where(found, rng.integers(room - size + 1), (room - size) // 2)
    return np.concatenate([corner, size], axis=1)


class RandomResizedCrop(Transform):
    """Cuts out a random share `scale` of the area, with a width over height in `ratio`, and resizes it."""

    _fixes_size = True

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Any = InterpolationMode.BILINEAR,
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        self.size = size_pair(size)
        self.scale = value_range("scale", sorted(scale), low=0)
        self.ratio = value_range("ratio", sorted(ratio), low=1e-9)
        self.interpolation = InterpolationMode(interpolation)
        self.antialias = antialias

    @staticmethod
    def get_params(img: Any, scale: Sequence[float], ratio: Sequence[float]) -> tuple[int, ...]:
        """A random (top, left, height, width), for cropping several images alike."""
        return tuple(_crop_boxes(Images.of(img), scale, ratio)[0].tolist())

    def _run(self, images: Images) -> Images:
        boxes = _crop_boxes(images, self.scale, self.ratio)
        return operations.resize(images, self.size, self.interpolation, self.antialias, boxes)


def _crop_boxes(images: Images, scale: Sequence[float], ratio: Sequence[float]) -> Any:
    height, width = images.size
    largest = max(1, min(height, round(width / min(ratio)))), max(1, min(width, round(height * max(ratio))))
    return random_boxes(images, scale, ratio, 0, largest)


class RandomHorizontalFlip(Transform):
    """Mirrors left and right with probability `p`."""

    _keeps_form = True

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        self.p = probability(p)

    def _run(self, images: Images) -> Images:
        return operations.flip(images, False, images.rng.random(images.draws) < self.p)


class RandomVerticalFlip(Transform):
    """Mirrors top and bottom with probability `p`."""

    _keeps_form = True

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        self.p = probability(p)

    def _run(self, images: Images) -> Images:
        return operations.flip(images, images.rng.random(images.draws) < self.p, False)


class RandomRotation(Transform):
    """Turns by a random angle. `fill_mode` is `constant`, `nearest`, `reflect`, `mirror` or `wrap`, as in SciPy."""

    def __init__(
        self,
        degrees: float | Sequence[float],
        interpolation: Any = InterpolationMode.NEAREST,
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: Fill = 0,
        *,
        fill_mode: str = "constant",
    ) -> None:
        super().__init__()
        self.degrees = value_range("degrees", degrees)
        self.interpolation = InterpolationMode(interpolation)
        self.expand = expand
        self.center = center
        self.fill = fill
        self.fill_mode = fill_mode
        self._batched = self._keeps_form = not expand

    @staticmethod
    def get_params(degrees: Sequence[float]) -> float:
        """A random angle, for turning several images alike."""
        return numpy_generator().uniform(degrees[0], degrees[1])

    def _run(self, images: Images) -> Images:
        angles = images.rng.uniform(self.degrees[0], self.degrees[1], images.draws)
        return operations.rotate(
            images, angles, self.interpolation, self.expand, self.center, self.fill_mode, self.fill
        )


class RandomAffine(Transform):
    """Turns, shifts (by shares of the width and height), zooms and shears at random. See `RandomRotation`."""

    _keeps_form = True

    def __init__(
        self,
        degrees: float | Sequence[float],
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: float | Sequence[float] | None = None,
        interpolation: Any = InterpolationMode.NEAREST,
        fill: Fill = 0,
        center: Sequence[float] | None = None,
        *,
        fill_mode: str = "constant",
    ) -> None:
        super().__init__()
        if translate is not None and (np.shape(translate) != (2,) or not 0 <= min(translate) <= max(translate) <= 1):
            raise ValueError(f"translate must be two shares from 0 to 1, got {translate}")
        self.degrees = value_range("degrees", degrees)
        self.translate = translate
        self.scale = None if scale is None else value_range("scale", list(scale), low=1e-9)
        self.shear = None
        if isinstance(shear, Sequence) and len(shear) == 4:
            self.shear = value_range("shear", shear[:2]) + value_range("shear", shear[2:])
        elif shear is not None:
            self.shear = value_range("shear", shear)
        self.interpolation = InterpolationMode(interpolation)
        self.fill = fill
        self.center = center
        self.fill_mode = fill_mode

    @staticmethod
    def get_params(degrees: Any, translate: Any, scale_ranges: Any, shears: Any, img_size: Any) -> tuple[Any, ...]:
        """A random angle, shift, scale and shear for an image of (width, height), as `functional.affine` takes."""
        drawn = _draw_affine(numpy_generator(), 1, degrees, translate, scale_ranges, shears, img_size)
        angle, shift, scale, shear = (values[0].tolist() for values in drawn)
        return angle, tuple(shift), scale, tuple(shear)

    def _run(self, images: Images) -> Images:
        ranges = self.degrees, self.translate, self.scale, self.shear
        angle, shift, scale, shear = _draw_affine(images.rng, images.draws, *ranges, images.size[::-1])
        matrices = operations.affine_matrices(images.size, angle, shift, scale, shear, self.center)
        return operations.warp(images, matrices, images.size, self.interpolation, self.fill_mode, self.fill)


def _draw_affine(
    rng: np.random.Generator, count: int, degrees: Any, translate: Any, scale: Any, shear: Any, extent: Any
) -> tuple[np.ndarray, ...]:
    reach = np.multiply(translate or 0, extent)
    shear = [*(shear or ()), 0, 0, 0, 0]
    least, most = scale or (1, 1)
    return (
        rng.uniform(degrees[0], degrees[1], count),
        rng.uniform(-reach, reach, (count, 2)).round().astype(np.int64),
        rng.uniform(least, most, count),
        rng.uniform(shear[0:4:2], shear[1:4:2], (count, 2)),
    )
