"""Reading image files."""

from __future__ import annotations

import os

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from pyconv._files import StrPath
from pyconv._tensor import Tensor


def load_image(path: StrPath, mode: str = "RGB") -> Image.Image:
    """Decodes a file into a PIL image of `mode` with 8 bits a channel, turned upright as its EXIF data says."""
    with open(path, "rb") as file:
        try:
            image: Image.Image = Image.open(file)
            if image.format == "EPS":  # whatever the file's name; Pillow would have Ghostscript run it
                raise ValueError("it is a PostScript program")
            ImageOps.exif_transpose(image, in_place=True)
            image.load()
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            reason = "it is not an image" if isinstance(error, UnidentifiedImageError) else error
            raise OSError(f"cannot read {os.fspath(path)}: {reason}") from error
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip rather than scale
        image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    elif image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")
    return image if image.mode == mode else image.convert(mode)


def read_image(path: StrPath, mode: str = "RGB") -> Tensor:
    """`load_image` as a uint8 tensor of shape (C, H, W)."""
    return Tensor._adopt(np.atleast_3d(np.array(load_image(path, mode))).transpose(2, 0, 1))
