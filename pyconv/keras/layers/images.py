"""Layers that prepare and augment images, on the kernels of `pyconv.vision`. Each image draws its own change."""

from __future__ import annotations

from typing import Any

import numpy as np

from pyconv._tensor import Tensor
from pyconv.keras.config import one_of
from pyconv.keras.layers.base import Layer
from pyconv.keras.layers.convolution import positive_pair
from pyconv.keras.layers.core import Seeded
from pyconv.keras.tensors import as_tensor
from pyconv.random import numpy_generator
from pyconv.vision.transforms import operations
from pyconv.vision.transforms.images import Images
from pyconv.vision.transforms.operations import FILL_MODES, value_range

RESIZE_METHODS = {"nearest": "nearest-exact", "bilinear": "bilinear", "bicubic": "bicubic"}


def centre_box(have: tuple[int, int], want: tuple[int, int]) -> tuple[int, int, int, int]:
    """The largest box (top, left, height, width) in the middle of an image that has the aspect of `want`."""
    height = max(1, min(have[0], have[1] * want[0] // want[1]))
    width = max(1, min(have[1], have[0] * want[1] // want[0]))
    return (have[0] - height) // 2, (have[1] - width) // 2, height, width


def _on_images(x: Tensor, change: Any) -> Any:
    if x.ndim not in (3, 4):
        raise ValueError(f"expected images of shape (batch, height, width, channels), or one, got {tuple(x.shape)}")
    pixels = change(Images(x if x.ndim == 4 else x[None], "tensor", independent=True)).pixels
    return pixels if x.ndim == 4 else pixels[0]


class Rescaling(Layer):
    """`x * scale + offset`, each a number or one for each channel."""

    def __init__(self, scale: Any, offset: Any = 0.0, **others: Any) -> None:
        super().__init__(**others)
        self.scale, self.offset = np.array(scale, float).tolist(), np.array(offset, float).tolist()

    def call(self, x: Tensor) -> Any:
        scale, offset = (as_tensor(n, x.device) if isinstance(n, list) else n for n in (self.scale, self.offset))
        return x * scale if self.offset == 0 else x * scale + offset


class Resizing(Layer):
    """Resizes; by default without antialiasing. `crop_to_aspect_ratio` cuts rather than stretches."""

    def __init__(
        self,
        height: int,
        width: int,
        interpolation: str = "bilinear",
        crop_to_aspect_ratio: bool = False,
        *,
        antialias: bool = False,
        **others: Any,
    ) -> None:
        for name in ("fill_mode", "fill_value"):  # they belong to pad_to_aspect_ratio, which is refused
            others.pop(name, None)
        super().__init__(**others)
        self.height, self.width = positive_pair(self, "height and width", (height, width))
        self.interpolation = one_of(self, "interpolation", interpolation, *RESIZE_METHODS)
        self.crop_to_aspect_ratio, self.antialias = crop_to_aspect_ratio, antialias

    def call(self, x: Tensor) -> Any:
        return _on_images(x, self._resize)

    def _resize(self, images: Images) -> Images:
        size = self.height, self.width
        box = centre_box(images.size, size) if self.crop_to_aspect_ratio else None
        return operations.resize(images, size, RESIZE_METHODS[self.interpolation], self.antialias, box)


class _Augmentation(Seeded):
    """As in Keras, it acts in training, and when it is called on its own."""

    def __init__(self, seed: int | None, **others: Any) -> None:
        super().__init__(seed, **others)
        self.training = True

    def call(self, x: Tensor, training: bool = True) -> Any:
        if not training:
            return x
        rng = self._drawing(numpy_generator)
        return _on_images(x, lambda images: self._change(images, rng))

    def _change(self, images: Images, rng: np.random.Generator) -> Images:
        raise NotImplementedError


class RandomFlip(_Augmentation):
    """Mirrors half of the images along each axis that `mode` names: by default both."""

    def __init__(self, mode: str = "horizontal_and_vertical", seed: int | None = None, **others: Any) -> None:
        super().__init__(seed, **others)
        self.mode = one_of(self, "mode", mode, "horizontal", "vertical", "horizontal_and_vertical")

    def _change(self, images: Images, rng: np.random.Generator) -> Images:
        flips = (rng.random(images.draws) < 0.5 * (axis in self.mode) for axis in ("vertical", "horizontal"))
        return operations.flip(images, *flips)


class _Warp(_Augmentation):
    def __init__(self, fill_mode: str, interpolation: str, seed: int | None, fill_value: float, **others: Any) -> None:
        super().__init__(seed, **others)
        self.fill_mode = one_of(self, "fill_mode", fill_mode, *FILL_MODES)
        self.interpolation = one_of(self, "interpolation", interpolation, "nearest", "bilinear")
        self.fill_value = fill_value

    def _change(self, images: Images, rng: np.random.Generator) -> Images:
        def draw(factor: Any) -> np.ndarray:
            low, high = value_range("factor", factor)
            return rng.uniform(low, high, images.draws)

        matrices = self._matrices(images.size, draw)
        return operations.warp(images, matrices, images.size, self.interpolation, self.fill_mode, self.fill_value)

    def _matrices(self, size: tuple[int, int], draw: Any) -> np.ndarray:
        raise NotImplementedError

    @staticmethod
    def _checked(name: str, factor: Any) -> Any:
        if not -1 <= min(bounds := value_range(name, factor)) <= max(bounds) <= 1:
            raise ValueError(f"{name} is a share, from -1 to 1, got {factor}")
        return factor


class RandomRotation(_Warp):
    """Turns by up to `factor` of a whole turn either way, or by a share between a pair, counter-clockwise."""

    def __init__(
        self,
        factor: Any,
        fill_mode: str = "reflect",
        interpolation: str = "bilinear",
        seed: int | None = None,
        fill_value: float = 0.0,
        **others: Any,
    ) -> None:
        super().__init__(fill_mode, interpolation, seed, fill_value, **others)
        self.factor = self._checked("factor", factor)

    def _matrices(self, size: tuple[int, int], draw: Any) -> np.ndarray:
        return operations.affine_matrices(size, -360 * draw(self.factor))


class RandomZoom(_Warp):
    """Zooms out by a positive share, and in by a negative one. With no `width_factor` the aspect is kept."""

    def __init__(
        self,
        height_factor: Any,
        width_factor: Any = None,
        fill_mode: str = "reflect",
        interpolation: str = "bilinear",
        seed: int | None = None,
        fill_value: float = 0.0,
        **others: Any,
    ) -> None:
        super().__init__(fill_mode, interpolation, seed, fill_value, **others)
        self.height_factor = self._checked("height_factor", height_factor)
        self.width_factor = None if width_factor is None else self._checked("width_factor", width_factor)

    def _matrices(self, size: tuple[int, int], draw: Any) -> np.ndarray:
        down = 1 + draw(self.height_factor)
        across = down if self.width_factor is None else 1 + draw(self.width_factor)
        return about_centre(size, np.stack([across, down], 1)[:, None] * np.eye(2))


class RandomTranslation(RandomZoom):
    """Shifts down and right by shares of the height and width."""

    def _matrices(self, size: tuple[int, int], draw: Any) -> np.ndarray:
        shifts = np.stack([draw(self.width_factor or 0) * size[1], draw(self.height_factor) * size[0]], 1)
        return operations.affine_matrices(size, 0, shifts)


def about_centre(size: tuple[int, int], linear: np.ndarray, shift: Any = 0) -> np.ndarray:
    """Matrices for `warp` from their linear parts (N, 2, 2), which act on (x, y) about the image's centre."""
    centre = (np.array(size[::-1]).reshape(2, 1) - 1) / 2
    return np.concatenate([linear, centre - linear @ centre + shift], axis=2)
