"""Pooling, padding and upsampling."""

from __future__ import annotations

from typing import Any

import numpy as np

from pyconv._tensor import Tensor
from pyconv.keras.config import one_of
from pyconv.keras.layers.base import Layer
from pyconv.keras.layers.convolution import positive_pair
from pyconv.keras.tensors import channels_first, channels_last
from pyconv.nn import functional as F
from pyconv.ops.base import apply
from pyconv.ops.conv import same_padding
from pyconv.ops.pooling import Pool, Window


class _Pooling(Layer):
    _mode: str

    def __init__(self, pool_size: Any = 2, strides: Any = None, padding: str = "valid", **others: Any) -> None:
        super().__init__(**others)
        self.pool_size = positive_pair(self, "pool_size", pool_size)
        self.strides = self.pool_size if strides is None else positive_pair(self, "strides", strides)
        self.padding = one_of(self, "padding", str(padding).lower(), "valid", "same")

    def call(self, x: Tensor) -> Tensor:
        maps = channels_first(x)
        if self.padding == "valid":
            pool: Any = F.max_pool2d if self._mode == "max" else F.avg_pool2d
            return channels_last(pool(maps, self.pool_size, self.strides))
        size: Any = tuple(maps.shape[2:])
        output: Any = tuple(-(-extent // stride) for extent, stride in zip(size, self.strides, strict=True))
        before: Any = tuple(total // 2 for total in map(same_padding, size, self.pool_size, self.strides))
        window = Window(self._mode, size, output, self.pool_size, self.strides, before)
        return channels_last(apply(Pool(window), (maps,)))


class MaxPooling2D(_Pooling):
    """The maximum of each window."""

    _mode = "max"


class AveragePooling2D(_Pooling):
    """The mean of each window. Padding does not count."""

    _mode = "avg"


class GlobalAveragePooling2D(Layer):
    """The mean of each channel."""

    def __init__(self, *, keepdims: bool = False, **others: Any) -> None:
        super().__init__(**others)
        self.keepdims = keepdims

    def call(self, x: Tensor) -> Any:
        pooled = self._pool(channels_first(x))
        return channels_last(pooled) if self.keepdims else pooled.flatten(1)

    def _pool(self, maps: Tensor) -> Any:
        return F.adaptive_avg_pool2d(maps, 1)


class GlobalMaxPooling2D(GlobalAveragePooling2D):
    """The maximum of each channel."""

    def _pool(self, maps: Tensor) -> Any:
        return maps.amax((2, 3), keepdim=True)  # unlike a pool's, its gradient is shared among ties, as in Keras


class ZeroPadding2D(Layer):
    """Zeros around each image: one width, (rows, columns), or ((top, bottom), (left, right))."""

    def __init__(self, padding: Any = 1, **others: Any) -> None:
        super().__init__(**others)
        sides = np.array(padding)
        if sides.shape not in ((), (2,), (2, 2)) or sides.dtype.kind != "i" or sides.min() < 0:
            raise ValueError(f"ZeroPadding2D: expected an integer, a pair, or two pairs, none negative; got {padding}")
        self.padding = np.broadcast_to(sides[:, None] if sides.ndim == 1 else sides, (2, 2)).tolist()

    def call(self, x: Tensor) -> Tensor:
        return channels_last(F.pad(channels_first(x), [*self.padding[1], *self.padding[0]]))


class UpSampling2D(Layer):
    """Enlarges by whole factors."""

    def __init__(self, size: Any = 2, *, interpolation: str = "nearest", **others: Any) -> None:
        super().__init__(**others)
        self.size = positive_pair(self, "size", size)
        self.interpolation = one_of(self, "interpolation", interpolation, "nearest", "bilinear")

    def compute_output_shape(self, input_shape: Any) -> Any:
        # With no trial, whose tables of taps would take memory by the size that a file claims.
        batch, height, width, channels = input_shape
        return batch, height and height * self.size[0], width and width * self.size[1], channels

    def call(self, x: Tensor) -> Tensor:
        return channels_last(F.interpolate(channels_first(x), scale_factor=self.size, mode=self.interpolation))
