"""Transforms that change the pixels' values where they are."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pyconv.vision.transforms import operations
from pyconv.vision.transforms.base import Transform, probability
from pyconv.vision.transforms.geometry import random_boxes
from pyconv.vision.transforms.images import Images
from pyconv.vision.transforms.kernels import Adjustment
from pyconv.vision.transforms.operations import value_range

Amount = float | Sequence[float]


class ColorJitter(Transform):
    """Changes brightness, contrast, saturation and hue by random amounts, in a random order."""

    _keeps_form = True

    def __init__(self, brightness: Amount = 0, contrast: Amount = 0, saturation: Amount = 0, hue: Amount = 0) -> None:
        super().__init__()
        self.brightness = value_range("brightness", brightness or 0, center=1, low=0)
        self.contrast = value_range("contrast", contrast or 0, center=1, low=0)
        self.saturation = value_range("saturation", saturation or 0, center=1, low=0)
        self.hue = value_range("hue", hue or 0, low=-0.5, high=0.5)

    def _run(self, images: Images) -> Images:
        choices = (
            (Adjustment.BRIGHTNESS, self.brightness, 1),
            (Adjustment.CONTRAST, self.contrast, 1),
            (Adjustment.SATURATION, self.saturation, 1),
            (Adjustment.HUE, self.hue, 0),
        )
        active = np.array([(what, *span) for what, span, neutral in choices if span and set(span) != {neutral}])
        for turn in images.rng.random((len(active), images.draws)).argsort(axis=0):
            what, least, most = active[turn].T
            images = operations.adjust(images, what, images.rng.uniform(least, most))
        return images


class Grayscale(Transform):
    """Turns to grey, in one channel or three equal ones."""

    def __init__(self, num_output_channels: int = 1) -> None:
        super().__init__()
        self.num_output_channels = num_output_channels

    def _run(self, images: Images) -> Images:
        return operations.grayscale(images, self.num_output_channels)


class RandomGrayscale(Transform):
    """Turns to grey with probability `p`, keeping the number of channels."""

    _keeps_form = True

    def __init__(self, p: float = 0.1) -> None:
        super().__init__()
        self.p = probability(p)

    def _run(self, images: Images) -> Images:
        chosen = images.rng.random(images.draws) < self.p
        return operations.adjust(images, np.where(chosen, Adjustment.GRAY, Adjustment.NONE), 0)


class RGBToHSV(Transform):
    """Turns red, green and blue into hue, saturation and value, each from 0 to 1, or to 255 in bytes."""

    def _run(self, images: Images) -> Images:
        return operations.convert_color(images, to_hsv=True)


class HSVToRGB(Transform):
    """The inverse of `RGBToHSV`."""

    def _run(self, images: Images) -> Images:
        return operations.convert_color(images, to_hsv=False)


class RandomErasing(Transform):
    """With probability `p`, sets a random box of a tensor to `value`: a number, one a channel, or "random" noise.

    The box has a share `scale` of the area, and a height over width in `ratio`.
    """

    _kinds = ("tensor",)
    _keeps_form = True

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: Amount | str = 0,
        inplace: bool = False,
    ) -> None:
        super().__init__()
        if isinstance(value, str) and value != "random":
            raise ValueError(f'RandomErasing: value must be numbers or "random", got {value!r}')
        self.p = probability(p)
        self.scale = value_range("scale", sorted(scale), low=0, high=1)
        self.ratio = value_range("ratio", sorted(ratio), low=1e-9)
        self.value = value
        self.inplace = inplace

    def _run(self, images: Images) -> Images:
        boxes = random_boxes(images, self.scale, (1 / self.ratio[1], 1 / self.ratio[0]), 1, (0, 0))
        boxes[images.rng.random(images.draws) >= self.p] = 0
        values: Any
        if isinstance(self.value, str):
            values = images.rng.standard_normal((images.draws, *images.size, images.channels), np.float32)
        else:
            values = self.value
        result = operations.erase(images, boxes, values)
        return images.overwritten(result) if self.inplace else result
