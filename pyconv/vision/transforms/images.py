"""The batch that all transforms work on, whatever the user passed."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
from PIL import Image

from pyconv._tensor import Tensor
from pyconv.devices import is_gpu_in_use
from pyconv.ops.base import tracks
from pyconv.random import numpy_generator
from pyconv.vision.transforms import kernels
from pyconv.vision.transforms.kernels import Pixels, Scaling

Kind = Literal["pil", "array", "tensor"]
_KIND_NAMES = {"pil": "a PIL image", "array": "a NumPy array", "tensor": "a tensor"}


class Images:
    """Pixels of shape (N, H, W, C), and what they stand for to the user.

    A loader's batch is a NumPy array whose images each draw their own random parameters (`independent`). A tensor
    that the user passes stays on its device, and as in torchvision all its images share one draw.
    """

    def __init__(
        self,
        pixels: Pixels,
        kind: Kind,
        *,
        mode: str = "",
        independent: bool = False,
        rng: np.random.Generator | None = None,
    ) -> None:
        self.stored = pixels
        self.scaling: Scaling | None = None  # of `stored` bytes: ToTensor and Normalize wait, to be one pass
        self.kind = kind
        self.mode = mode  # Pillow's
        self.palette: Any = None
        self.leading: tuple[int, ...] = ()  # the dimensions of the user's tensor before (C, H, W)
        self.has_channels = True  # false for a tensor of shape (H, W)
        self.source: Tensor | None = None  # the user's tensor, until a transform has replaced it
        self.independent = independent
        self._rng = rng

    @staticmethod
    def of(image: Any) -> Images:
        """A PIL image, an array of shape (H, W) or (H, W, C), or a tensor of shape (..., C, H, W) or (H, W)."""
        if isinstance(image, Tensor):
            if image.ndim < 2:
                raise ValueError(f"expected an image of shape (..., C, H, W), got shape {tuple(image.shape)}")
            shape = (1, *image.shape) if image.ndim == 2 else tuple(image.shape)
            count = int(np.prod(shape[:-3]))
            images = Images(image.reshape(count, *shape[-3:]).permute(0, 2, 3, 1), "tensor")
            images.leading, images.has_channels = shape[:-3], image.ndim > 2
            images.source = image
            return images
        if isinstance(image, np.ndarray):
            if image.ndim not in (2, 3):
                raise ValueError(f"expected an array of shape (H, W) or (H, W, C), got shape {image.shape}")
            return Images(_pixels_of(image), "array")
        if isinstance(image, Image.Image):
            images = Images(_pixels_of(np.asarray(image)), "pil", mode=image.mode)
            images.palette = image.palette
            return images
        raise TypeError(f"expected a PIL image or a tensor, got {type(image).__name__}")

    def of_kind(self, user: str, kinds: tuple[Kind, ...] = ("pil", "tensor")) -> Images:
        if self.kind not in kinds:
            expected = " or ".join(_KIND_NAMES[kind] for kind in kinds)
            remedy = "; put ToTensor() before it" if "tensor" in kinds else ""
            raise TypeError(f"{user}: expected {expected}, got {_KIND_NAMES[self.kind]}{remedy}")
        return self

    @property
    def pixels(self) -> Pixels:
        if self.scaling:
            self.stored, self.scaling = kernels.scale(self.stored, self.scaling), None
        return self.stored

    @property
    def size(self) -> tuple[int, int]:
        """Height and width."""
        return self.stored.shape[1], self.stored.shape[2]

    @property
    def channels(self) -> int:
        return self.stored.shape[3]

    @property
    def draws(self) -> int:
        """How many sets of random parameters a transform needs."""
        return len(self.stored) if self.independent else 1

    @property
    def rng(self) -> np.random.Generator:
        if self._rng is None:
            self._rng = numpy_generator()
        return self._rng

    @property
    def tracks_gradient(self) -> bool:
        return isinstance(self.stored, Tensor) and tracks(self.stored)

    def replaced(self, pixels: Pixels, **changes: Any) -> Images:
        images = object.__new__(Images)
        images.__dict__ = {**vars(self), "stored": pixels, "scaling": None, "source": None, **changes}
        return images

    def overwritten(self, result: Images) -> Images:
        """`result`, also written into the user's tensor if there is one."""
        if self.source is not None:
            self.source.copy_(result.unwrap())
            return Images.of(self.source)
        return result

    def tensor(self) -> Tensor:
        """All the images, of shape (N, C, H, W)."""
        if self.scaling and isinstance(self.stored, np.ndarray) and is_gpu_in_use():
            return kernels.scale_on_demand(self.stored, self.scaling)
        pixels = self.pixels
        if isinstance(pixels, Tensor):
            return pixels.permute(0, 3, 1, 2)
        return Tensor._adopt(pixels.transpose(0, 3, 1, 2))

    def unwrap(self) -> Any:
        """The inverse of `of`."""
        if self.source is not None:
            return self.source
        if isinstance(self.pixels, np.ndarray):
            return self.each()[0]
        channels = (self.channels,) if self.has_channels or self.channels > 1 else ()
        return self.tensor().reshape(*self.leading, *channels, *self.size)

    def each(self) -> list[Any]:
        """A loader's images one by one, as a transform of the user's expects them."""
        pixels = self.pixels
        assert isinstance(pixels, np.ndarray)
        if self.kind == "pil":
            return [self._pil(image) for image in pixels]
        if self.kind == "tensor":
            return [Tensor._adopt(image.transpose(2, 0, 1).copy()) for image in pixels]
        return list(pixels)

    def _pil(self, pixels: np.ndarray) -> Any:
        if self.mode == "1":
            return Image.fromarray(pixels[..., 0])
        if self.mode.startswith("I;16"):
            return Image.fromarray(pixels[..., 0].clip(0, 65535).astype(np.uint16))
        image = Image.frombytes(self.mode, self.size[::-1], np.ascontiguousarray(pixels))
        if self.palette is not None and self.mode in ("P", "PA"):
            image.putpalette(self.palette)
        return image


def _pixels_of(image: np.ndarray) -> np.ndarray:
    if image.dtype.kind == "u" and image.itemsize > 1:  # tensors have no wide unsigned types
        image = image.astype(np.int32 if image.itemsize == 2 else np.int64)
    elif image.dtype == bool:  # Pillow stores true as 255
        image = image.view(np.uint8) != 0
    return np.atleast_3d(image)[None]
