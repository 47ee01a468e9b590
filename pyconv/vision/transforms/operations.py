"""What each transform does to a batch, given its parameters: one set for all the images, or one for each."""

from __future__ import annotations

import enum
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import pyconv
from pyconv import dtypes
from pyconv._tensor import Tensor
from pyconv.vision.transforms import kernels
from pyconv.vision.transforms.images import Images
from pyconv.vision.transforms.kernels import Adjustment

Size = int | Sequence[int]
Fill = float | Sequence[float] | None


class InterpolationMode(enum.Enum):
    """How pixels are resampled. Pillow's constants and the members' values are accepted too."""

    NEAREST = "nearest"
    LANCZOS = "lanczos"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"
    NEAREST_EXACT = "nearest-exact"

    @classmethod
    def _missing_(cls, value: object) -> InterpolationMode | None:
        return list(cls)[value] if isinstance(value, int) and 0 <= value <= 5 else None  # in Pillow's order


def size_pair(size: Size) -> tuple[int, int]:
    values = np.ravel(size)
    if len(values) not in (1, 2) or values.dtype.kind not in "iuf" or values.min() < 1 or (values % 1).any():
        raise ValueError(f"size must be a positive integer or (height, width), got {size!r}")
    return int(values[0]), int(values[-1])


def margins(padding: Size) -> tuple[int, ...]:
    """Left, top, right and bottom."""
    values = np.asarray(padding).ravel()
    if len(values) not in (1, 2, 4) or values.dtype.kind not in "iu":
        raise ValueError(f"padding must be 1, 2 (x, y) or 4 (left, top, right, bottom) integers, got {padding!r}")
    return tuple(values.tolist() * (4 // len(values)))


def _rows(*columns: ArrayLike) -> np.ndarray:
    table = np.empty((np.broadcast(*columns).size, len(columns)))
    for position, column in enumerate(columns):
        table[:, position] = column
    return table


def crop(
    images: Images, top: ArrayLike, left: ArrayLike, size: tuple[int, int], border: str = "constant", fill: Fill = 0
) -> Images:
    """A window on each image, which may reach past its edges."""
    if images.tracks_gradient and np.size(top) == 1 and (border != "constant" or np.size(np.asarray(fill)) == 1):
        y, x = int(np.ravel(top)[0]), int(np.ravel(left)[0])
        sides = (-x, x + size[1] - images.size[1], -y, y + size[0] - images.size[0])
        how: tuple[Any, ...] = (border, fill) if border == "constant" else (border.replace("edge", "replicate"),)
        return images.replaced(pyconv.nn.functional.pad(images.tensor(), sides, *how).permute(0, 2, 3, 1))
    return images.replaced(kernels.crop(images.pixels, _rows(top, left, 0, 0), size, border, fill))


def center_crop(images: Images, size: Size) -> Images:
    wanted = size_pair(size)
    spare = [have - want for have, want in zip(images.size, wanted, strict=True)]
    top, left = (round(gap / 2) if gap >= 0 else -(-gap // 2) for gap in spare)
    return crop(images, top, left, wanted)


def pad(images: Images, padding: Size, fill: Fill, border: str) -> Images:
    left, top, right, bottom = margins(padding)
    height, width = images.size
    return crop(images, -top, -left, size_pair((height + top + bottom, width + left + right)), border, fill)


def flip(images: Images, vertically: ArrayLike, horizontally: ArrayLike) -> Images:
    windows = _rows(0, 0, vertically, horizontally)
    if not np.count_nonzero(windows):
        return images
    if images.tracks_gradient and len(windows) == 1:
        return images.replaced(images.tensor().flip([axis for axis in (2, 3) if windows[0, axis]]).permute(0, 2, 3, 1))
    return images.replaced(kernels.crop(images.pixels, windows, images.size))


def resized_size(have: tuple[int, int], size: Size | None, max_size: int | None) -> tuple[int, int]:
    """`size` is (height, width), or else the shorter side, as far as the longer stays within `max_size`."""
    if np.size(size) == 2:  # type: ignore[arg-type]
        if max_size is not None:
            raise ValueError("max_size needs size to be the length of the shorter side, not (height, width)")
        return size_pair(size)  # type: ignore[arg-type]
    short, long = sorted(have)
    if size is None:
        if max_size is None:
            raise ValueError("give size, max_size or both")
        new_short, new_long = int(max_size * short / long), max_size
    else:
        new_short = size_pair(size)[0]
        new_long = int(new_short * long / short)
        if max_size is not None and max_size <= new_short:
            raise ValueError(f"max_size must exceed size, got {max_size} and {size}")
        if max_size is not None and new_long > max_size:
            new_short, new_long = int(max_size * new_short / new_long), max_size
    return size_pair((new_long, new_short) if have[1] <= have[0] else (new_short, new_long))


def resize(
    images: Images, size: tuple[int, int], interpolation: Any, antialias: bool | None, boxes: ArrayLike | None = None
) -> Images:
    """Resizes each image, or its box (top, left, height, width), as Pillow or PyTorch would for its kind."""
    method = InterpolationMode(interpolation).value
    if boxes is None:
        if size == images.size:
            return images
        boxes = (0, 0, *images.size)
    boxes = np.atleast_2d(boxes)
    if images.kind == "pil":
        antialias = True
        if method == "nearest" or images.mode in ("1", "P"):
            method = "nearest-exact"
    antialias = bool(antialias) and not method.startswith("nearest")
    if images.tracks_gradient and len(boxes) == 1:
        top, left, height, width = boxes[0].tolist()
        part = images.tensor()[..., top : top + height, left : left + width]
        resized = pyconv.nn.functional.interpolate(part, size, mode=method, antialias=antialias)
        return images.replaced(resized.permute(0, 2, 3, 1))
    if antialias and images.mode in ("RGBA", "LA"):  # weigh colours by opacity, or invisible ones would bleed
        weighed = np.array(images.pixels, np.float32)
        weighed[..., :-1] *= weighed[..., -1:]
        weighed = np.asarray(kernels.resample(weighed, boxes, size, method, antialias))
        weighed[..., :-1] /= np.maximum(weighed[..., -1:], 1e-6)
        return images.replaced(weighed.round().clip(0, 255).astype(np.uint8))
    return images.replaced(kernels.resample(images.pixels, boxes, size, method, antialias))


# The names that Keras and SciPy give to what lies past an image's edge, and NumPy's names for the same.
FILL_MODES = {"constant": "constant", "nearest": "edge", "reflect": "symmetric", "mirror": "reflect", "wrap": "wrap"}


def warp(
    images: Images, matrices: np.ndarray, size: tuple[int, int], interpolation: Any, fill_mode: str, fill: Fill
) -> Images:
    """`matrices` (N, 2, 3) take an output pixel's (column, row, 1) to the (column, row) that it is read from."""
    if fill_mode not in FILL_MODES:
        raise ValueError(f"fill_mode must be one of {', '.join(FILL_MODES)}, got {fill_mode!r}")
    method = "nearest" if images.mode in ("1", "P") else InterpolationMode(interpolation).value
    # Pillow cuts the image off sharply at its edge, where PyTorch and Keras blend it into the fill.
    sharp = images.kind == "pil"
    return images.replaced(kernels.warp(images.pixels, matrices, size, method, FILL_MODES[fill_mode], fill, sharp))


def affine_matrices(
    size: tuple[int, int],
    angle: ArrayLike,
    translate: ArrayLike = (0, 0),
    scale: ArrayLike = 1,
    shear: ArrayLike = (0, 0),
    center: Sequence[float] | None = None,
) -> np.ndarray:
    """The matrices for `warp` that shear, turn (degrees clockwise) and zoom about `center`, then shift. Pairs are
    (x, y), along their last axis."""
    if not np.all(np.greater(scale, 0)):
        raise ValueError(f"scale must be positive, got {scale!r}")
    turn, slant = np.radians(np.ravel(angle)), np.tan(np.radians(np.reshape(shear, (-1, 2))))
    unturn = _rows(np.cos(turn), np.sin(turn), -np.sin(turn), np.cos(turn)).reshape(-1, 2, 2)
    unshear = _rows(1 + slant[:, 0] * slant[:, 1], slant[:, 0], slant[:, 1], 1).reshape(-1, 2, 2)
    linear = unshear @ unturn / np.reshape(scale, (-1, 1, 1))
    pivot = (np.array(size[::-1]) / 2 if center is None else np.array(center)).reshape(2, 1) - 0.5
    offset = pivot - linear @ (pivot + np.reshape(translate, (-1, 2, 1)))
    return np.concatenate([np.broadcast_to(linear, (len(offset), 2, 2)), offset], axis=2)


def rotate(
    images: Images,
    angle: ArrayLike,
    interpolation: Any,
    expand: bool,
    center: Sequence[float] | None,
    fill_mode: str,
    fill: Fill,
) -> Images:
    """Degrees counter-clockwise. `expand` takes one angle, and grows the canvas to hold the whole image."""
    size = images.size
    matrices = affine_matrices(size, np.negative(angle), center=center)
    if expand:
        (matrix,) = matrices
        extent = np.array(size[::-1])
        corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) * extent - 0.5
        moved = ((corners - matrix[:, 2]) @ matrix[:, :2] + 0.5).round(6)
        grown = np.ceil(moved.max(0)) - np.floor(moved.min(0))
        if np.ravel(angle)[0] % 90 == 0:
            grown = np.ptp(moved, axis=0).round()
        matrix[:, 2] -= matrix[:, :2] @ (grown - extent) / 2
        size = int(grown[1]), int(grown[0])
    return warp(images, matrices, size, interpolation, fill_mode, fill)


def _with_plain_colors(images: Images) -> Images:
    if images.kind == "pil" and images.mode not in ("L", "LA", "RGB", "RGBA"):
        return images.replaced(Images.of(images.unwrap().convert("RGB")).pixels, mode="RGB")
    if images.kind == "tensor" and images.channels not in (1, 3):
        raise TypeError(f"expected an image of 1 or 3 channels, got {images.channels}")
    return images


def adjust(images: Images, adjustments: ArrayLike, factors: ArrayLike) -> Images:
    images = _with_plain_colors(images)
    return images.replaced(kernels.color(images.pixels, _rows(adjustments, factors), images.channels))


def grayscale(images: Images, channels: int) -> Images:
    if channels not in (1, 3):
        raise ValueError(f"num_output_channels must be 1 or 3, got {channels}")
    images = _with_plain_colors(images)
    gray = kernels.color(images.pixels, _rows(Adjustment.GRAY, 0), channels)
    return images.replaced(gray, mode=images.mode and ("L" if channels == 1 else "RGB"))


def convert_color(images: Images, to_hsv: bool) -> Images:
    source, target = ("RGB", "HSV") if to_hsv else ("HSV", "RGB")
    if images.channels != 3 or images.mode not in ("", source):
        raise TypeError(f"expected an {source} image, got {images.mode or f'{images.channels} channels'}")
    pixels = kernels.color(images.pixels, _rows(Adjustment.TO_HSV if to_hsv else Adjustment.FROM_HSV, 0), 3)
    return images.replaced(pixels, mode=images.mode and target)


def normalize(images: Images, mean: Any, std: Any) -> Images:
    if not images.scaling and not kernels.dtype_of(images.stored).is_floating_point:
        raise TypeError(f"Normalize expects a floating-point image, got {kernels.dtype_of(images.stored).name}")
    mean, std = (
        np.asarray(values.tolist() if isinstance(values, Tensor) else values).ravel() for values in (mean, std)
    )
    if not {len(mean), len(std)} <= {1, images.channels}:
        raise ValueError(
            f"Normalize: the image has {images.channels} channels, but there are {len(mean)} means and {len(std)} "
            "standard deviations"
        )
    if 0 in std.tolist():
        raise ValueError("Normalize: a standard deviation is zero")
    scaling = kernels.Scaling(1, tuple(mean.tolist()), tuple(std.tolist()))
    if images.scaling == kernels.FROM_BYTES:
        return images.replaced(images.stored, scaling=scaling._replace(divisor=images.scaling.divisor))
    return images.replaced(kernels.scale(images.pixels, scaling))


def erase(images: Images, boxes: ArrayLike, values: Any) -> Images:
    """Sets each box (top, left, height, width) to `values`, which broadcast to (N, H, W, C)."""
    return images.replaced(kernels.erase(images.pixels, np.atleast_2d(boxes), values))


def to_tensor(images: Images, scaled: bool) -> Images:
    """With `scaled`, bytes become floats from 0 to 1."""
    pixels: Any = images.pixels
    if scaled and images.mode == "1":
        pixels = pixels * np.uint8(255)
    result = images.replaced(pixels, kind="tensor", mode="")
    return to_dtype(result, dtypes.default(), scale=True) if scaled and pixels.dtype == np.uint8 else result


def to_dtype(images: Images, target: dtypes.dtype, scale: bool) -> Images:
    """With `scale`, the full range of one type (0 to 1 for floats) becomes that of the other."""
    source = kernels.dtype_of(images.pixels)
    pixels: Any = images.pixels
    if scale and (source, target) == (dtypes.uint8, dtypes.float32):
        return images.replaced(pixels, scaling=kernels.FROM_BYTES)
    if scale and source != target:
        old, new = (1 if kind.is_floating_point else int(np.iinfo(kind.name).max) for kind in (source, target))
        if new > 2**31:
            raise ValueError(f"cannot scale an image to {target} without overflow; use a narrower type")
        if old != new:
            # Each integer gets an equal share of the range; 1.0 stays just under the next one.
            factor = 1 / old if new == 1 else new + 0.999 if old == 1 else (new + 1) / (old + 1)
            pixels = kernels.cast(pixels, dtypes.float64) * factor
    return images.replaced(kernels.cast(pixels, target))


_MODES = {1: ("L", "I", "F"), 2: ("LA",), 3: ("RGB", "YCbCr", "HSV"), 4: ("RGBA", "CMYK", "RGBX")}


def to_pil(images: Images, mode: str | None) -> Images:
    if images.leading or images.channels not in _MODES:
        shape = (*images.leading, images.channels, *images.size)
        raise ValueError(f"ToPILImage expects one image of 1 to 4 channels, got (C, H, W) = {shape}")
    pixels = images.pixels
    if isinstance(pixels, Tensor):
        pixels = (pixels.float() if pixels.is_floating_point() else pixels).detach().cpu().numpy()
    if pixels.dtype.kind == "f":
        pixels = pixels.astype(np.float32) if mode == "F" else (pixels * 255).clip(0, 255).astype(np.uint8)
    if pixels.dtype.kind == "i" and images.channels == 1:
        pixels = pixels.astype(np.int32)
    mode = mode or ("I" if pixels.dtype == np.int32 else _MODES[images.channels][0])
    if mode not in _MODES[images.channels] or pixels.dtype != {"I": np.int32, "F": np.float32}.get(mode, np.uint8):
        raise ValueError(f"ToPILImage: mode {mode} cannot hold {images.channels} channels of {pixels.dtype}")
    return images.replaced(pixels, kind="pil", mode=mode)


def value_range(name: str, value: Any, center: float = 0, low: float = -np.inf, high: float = np.inf) -> list[float]:
    """A pair as it stands, or `center` less and plus a number."""
    if isinstance(value, numbers.Real):
        if value < 0:
            raise ValueError(f"{name} cannot be negative when it is one number, got {value}")
        value = [max(center - float(value), low), center + float(value)]
    if np.shape(value) != (2,) or not low <= value[0] <= value[1] <= high:
        raise ValueError(f"{name} must be (min, max), from {low} to {high}, got {value}")
    return [float(value[0]), float(value[1])]
