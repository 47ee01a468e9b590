"""Looking at batches of images."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

import pyconv
from pyconv._files import StrPath, atomic_write
from pyconv._tensor import Tensor


def make_grid(
    tensor: Tensor | Sequence[Tensor],
    nrow: int = 8,
    padding: int = 2,
    normalize: bool = False,
    value_range: tuple[float, float] | None = None,
    scale_each: bool = False,
    pad_value: float = 0.0,
) -> Tensor:
    """Lays images (N, C, H, W) out as one, `nrow` to a row. Grey images get three channels.

    `normalize` takes `value_range` to 0..1: by default the range of the batch, or with `scale_each` of each image.
    """
    images = (tensor if isinstance(tensor, Tensor) else pyconv.stack(list(tensor))).detach()
    if not 2 <= images.ndim <= 4 or not images.numel():
        raise ValueError(f"make_grid: expected (N, C, H, W), (C, H, W) or (H, W), got shape {tuple(images.shape)}")
    if nrow < 1 or padding < 0:
        raise ValueError(f"make_grid: nrow must be positive and padding not negative, got {nrow} and {padding}")
    dtype = pyconv.float32 if normalize and not images.is_floating_point() else images.dtype
    pixels = (images.float() if normalize or dtype is pyconv.bfloat16 else images).cpu().clone().numpy()
    pixels = pixels.reshape((1,) * (4 - pixels.ndim) + pixels.shape)
    if pixels.shape[1] == 1:
        pixels = pixels.repeat(3, axis=1)
    if normalize:
        axes = (1, 2, 3) if scale_each else None
        low, high = value_range or (pixels.min(axes, keepdims=True), pixels.max(axes, keepdims=True))
        pixels = (pixels.clip(low, high) - low) / np.maximum(np.subtract(high, low), 1e-5)

    count, channels, height, width = pixels.shape
    columns, margin = min(nrow, count), padding if count > 1 else 0
    down, across = height + margin, width + margin
    grid = np.full((channels, -(-count // columns) * down + margin, columns * across + margin), pad_value, pixels.dtype)
    for position, image in enumerate(pixels):
        top, left = position // columns * down + margin, position % columns * across + margin
        grid[:, top : top + height, left : left + width] = image
    return Tensor._adopt(grid).to(images.device, dtype)


def save_image(
    tensor: Tensor | Sequence[Tensor], fp: StrPath | BinaryIO, format: str | None = None, **kwargs: Any
) -> None:
    """Writes `make_grid(tensor, **kwargs)` as an image file. Floats run from 0 to 1, and bytes to 255."""
    grid = make_grid(tensor, **kwargs).cpu().permute(1, 2, 0)
    pixels = grid.numpy() if grid.dtype is pyconv.uint8 else grid.float().numpy() * 255 + 0.5
    image = Image.fromarray(np.nan_to_num(pixels).clip(0, 255).astype(np.uint8))
    target: Any = contextlib.nullcontext(fp)
    if isinstance(fp, str | os.PathLike):
        format = format or Image.registered_extensions().get(os.path.splitext(fp)[1].lower())
        if format is None:
            raise ValueError(f"save_image: {os.fspath(fp)} needs an image's extension, such as .png")
        target = atomic_write(fp)
    with target as file:
        image.save(file, format)
