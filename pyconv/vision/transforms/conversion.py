"""Transforms that change an image's type or scale."""

from __future__ import annotations

from typing import Any

from pyconv.vision.transforms import operations
from pyconv.vision.transforms.base import Transform
from pyconv.vision.transforms.images import Images


class ToTensor(Transform):
    """Turns a PIL image or an (H, W, C) array into a (C, H, W) tensor. Bytes become floats from 0 to 1."""

    _kinds = ("pil", "array")

    def _run(self, images: Images) -> Images:
        return operations.to_tensor(images, scaled=True)


class PILToTensor(Transform):
    """Turns a PIL image into a (C, H, W) tensor of the same type, unscaled."""

    _kinds = ("pil",)

    def _run(self, images: Images) -> Images:
        return operations.to_tensor(images, scaled=False)


class ToImage(Transform):
    """Turns a PIL image or an (H, W, C) array into a (C, H, W) tensor, unscaled. A tensor passes through."""

    _kinds = ("pil", "array", "tensor")

    def _run(self, images: Images) -> Images:
        if images.kind == "tensor":
            return images.replaced(images.pixels, has_channels=True)
        return operations.to_tensor(images, scaled=False)


class ToPILImage(Transform):
    """Turns a (C, H, W) tensor or an (H, W, C) array into a PIL image. Floats run from 0 to 1."""

    _kinds = ("tensor", "array")

    def __init__(self, mode: str | None = None) -> None:
        super().__init__()
        self.mode = mode

    def _run(self, images: Images) -> Images:
        return operations.to_pil(images, self.mode)


class ToDtype(Transform):
    """Converts a tensor. With `scale`, the full range of one type (0 to 1 for floats) becomes that of the other."""

    _kinds = ("tensor",)

    def __init__(self, dtype: Any, scale: bool = False) -> None:
        super().__init__()
        self.dtype = dtype
        self.scale = scale

    def _run(self, images: Images) -> Images:
        return operations.to_dtype(images, self.dtype, self.scale)


class ConvertImageDtype(ToDtype):
    """Converts a tensor, and scales its values to the new type's range."""

    def __init__(self, dtype: Any) -> None:
        super().__init__(dtype, scale=True)


class Normalize(Transform):
    """Gives `(image - mean) / std`, with one value a channel or one for all."""

    _kinds = ("tensor",)
    _keeps_form = True

    def __init__(self, mean: Any, std: Any, inplace: bool = False) -> None:
        super().__init__()
        self.mean = mean
        self.std = std
        self.inplace = inplace

    def _run(self, images: Images) -> Images:
        result = operations.normalize(images, self.mean, self.std)
        return images.overwritten(result) if self.inplace else result
