"""The transforms as functions with given parameters. Each takes a PIL image or a tensor of shape (..., C, H, W)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pyconv import dtypes
from pyconv._tensor import Tensor
from pyconv.vision.transforms import color, conversion, operations
from pyconv.vision.transforms.images import Images
from pyconv.vision.transforms.kernels import Adjustment
from pyconv.vision.transforms.operations import Fill, InterpolationMode, Size, size_pair


def _take(name: str, img: Any) -> Images:
    return Images.of(img).of_kind(name)


def get_dimensions(img: Any) -> list[int]:
    """Channels, height and width."""
    images = _take("get_dimensions", img)
    return [images.channels, *images.size]


def get_image_size(img: Any) -> list[int]:
    """Width and height."""
    return get_dimensions(img)[:0:-1]


def get_image_num_channels(img: Any) -> int:
    """The number of channels."""
    return get_dimensions(img)[0]


def to_tensor(pic: Any) -> Any:
    """See `ToTensor`."""
    return conversion.ToTensor()(pic)


def pil_to_tensor(pic: Any) -> Any:
    """See `PILToTensor`."""
    return conversion.PILToTensor()(pic)


def to_pil_image(pic: Any, mode: str | None = None) -> Any:
    """See `ToPILImage`."""
    return conversion.ToPILImage(mode)(pic)


def convert_image_dtype(image: Tensor, dtype: dtypes.dtype = dtypes.float32) -> Any:
    """See `ConvertImageDtype`."""
    return conversion.ConvertImageDtype(dtype)(image)


def normalize(tensor: Tensor, mean: Any, std: Any, inplace: bool = False) -> Any:
    """See `Normalize`."""
    return conversion.Normalize(mean, std, inplace)(tensor)


def resize(
    img: Any,
    size: Size | None,
    interpolation: Any = InterpolationMode.BILINEAR,
    max_size: int | None = None,
    antialias: bool | None = True,
) -> Any:
    """See `Resize`."""
    images = _take("resize", img)
    wanted = operations.resized_size(images.size, size, max_size)
    return operations.resize(images, wanted, interpolation, antialias).unwrap()


def crop(img: Any, top: int, left: int, height: int, width: int) -> Any:
    """Cuts out a box. What lies past the image's edge is zero."""
    return operations.crop(_take("crop", img), top, left, size_pair((height, width))).unwrap()


def center_crop(img: Any, output_size: Size) -> Any:
    """See `CenterCrop`."""
    return operations.center_crop(_take("center_crop", img), output_size).unwrap()


def resized_crop(
    img: Any,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Size,
    interpolation: Any = InterpolationMode.BILINEAR,
    antialias: bool | None = True,
) -> Any:
    """Cuts out a box and resizes it."""
    return resize(crop(img, top, left, height, width), size, interpolation, antialias=antialias)


def five_crop(img: Any, size: Size) -> tuple[Any, ...]:
    """The top left, top right, bottom left and bottom right corners, and the middle."""
    height, width = size_pair(size)
    spare_y, spare_x = np.subtract(get_dimensions(img)[1:], (height, width)).tolist()
    if min(spare_y, spare_x) < 0:
        raise ValueError(f"five_crop: cannot cut {height}x{width} from an image of {get_dimensions(img)[1:]}")
    corners = [crop(img, top, left, height, width) for top in (0, spare_y) for left in (0, spare_x)]
    return *corners, center_crop(img, size)


def pad(img: Any, padding: Size, fill: Fill = 0, padding_mode: str = "constant") -> Any:
    """See `Pad`."""
    return operations.pad(_take("pad", img), padding, fill, padding_mode).unwrap()


def hflip(img: Any) -> Any:
    """Mirrors left and right."""
    return operations.flip(_take("hflip", img), False, True).unwrap()


def vflip(img: Any) -> Any:
    """Mirrors top and bottom."""
    return operations.flip(_take("vflip", img), True, False).unwrap()


def rotate(
    img: Any,
    angle: float,
    interpolation: Any = InterpolationMode.NEAREST,
    expand: bool = False,
    center: Sequence[float] | None = None,
    fill: Fill = None,
    *,
    fill_mode: str = "constant",
) -> Any:
    """Turns counter-clockwise by `angle` degrees. `expand` grows the canvas to hold the whole image."""
    return operations.rotate(_take("rotate", img), angle, interpolation, expand, center, fill_mode, fill).unwrap()


def affine(
    img: Any,
    angle: float,
    translate: Sequence[float],
    scale: float,
    shear: float | Sequence[float],
    interpolation: Any = InterpolationMode.NEAREST,
    fill: Fill = None,
    center: Sequence[float] | None = None,
    *,
    fill_mode: str = "constant",
) -> Any:
    """Shears, turns clockwise (both in degrees) and zooms about `center`, then shifts by (x, y) pixels."""
    images = _take("affine", img)
    if np.size(translate) != 2 or np.size(shear) not in (1, 2):
        raise ValueError(f"affine: translate must be (x, y), and shear x or (x, y); got {translate} and {shear}")
    slant = np.resize(shear, 2) if np.ndim(shear) else np.array([shear, 0])
    matrices = operations.affine_matrices(images.size, angle, translate, scale, slant, center)
    return operations.warp(images, matrices, images.size, interpolation, fill_mode, fill).unwrap()


def _adjust(img: Any, what: Adjustment, factor: float, low: float = 0, high: float = np.inf) -> Any:
    name = what.name.lower()
    if not low <= factor <= high:
        raise ValueError(f"{name}_factor must be from {low} to {high}, got {factor}")
    return operations.adjust(_take(f"adjust_{name}", img), what, factor).unwrap()


def adjust_brightness(img: Any, brightness_factor: float) -> Any:
    """0 gives black, 1 the image as it is."""
    return _adjust(img, Adjustment.BRIGHTNESS, brightness_factor)


def adjust_contrast(img: Any, contrast_factor: float) -> Any:
    """0 gives a flat grey, 1 the image as it is."""
    return _adjust(img, Adjustment.CONTRAST, contrast_factor)


def adjust_saturation(img: Any, saturation_factor: float) -> Any:
    """0 gives greys, 1 the image as it is."""
    return _adjust(img, Adjustment.SATURATION, saturation_factor)


def adjust_hue(img: Any, hue_factor: float) -> Any:
    """Turns the colour wheel by a share from -0.5 to 0.5."""
    return _adjust(img, Adjustment.HUE, hue_factor, -0.5, 0.5)


def rgb_to_grayscale(img: Any, num_output_channels: int = 1) -> Any:
    """See `Grayscale`."""
    return color.Grayscale(num_output_channels)(img)


to_grayscale = rgb_to_grayscale


def rgb_to_hsv(img: Any) -> Any:
    """See `RGBToHSV`."""
    return color.RGBToHSV()(img)


def hsv_to_rgb(img: Any) -> Any:
    """See `HSVToRGB`."""
    return color.HSVToRGB()(img)


def erase(img: Tensor, i: int, j: int, h: int, w: int, v: Any, inplace: bool = False) -> Tensor:
    """Sets the box of `h` by `w` pixels at row `i` and column `j` to `v`."""
    result = img if inplace else img.clone()
    result[..., i : i + h, j : j + w] = v
    return result
