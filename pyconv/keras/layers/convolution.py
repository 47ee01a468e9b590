"""Convolutions. Their kernels are stored as `pyconv.nn` stores them."""

from __future__ import annotations

from typing import Any

from pyconv._arguments import positive_integer
from pyconv._tensor import Tensor
from pyconv.keras import initializers, regularizers
from pyconv.keras.activations import ON_MAPS
from pyconv.keras.config import one_of
from pyconv.keras.layers.core import Affine
from pyconv.keras.tensors import channels_first, channels_last
from pyconv.nn import functional as F
from pyconv.ops.base import as_pair

_FILTERS_FIRST = 3, 2, 0, 1


def positive_pair(owner: object, name: str, sizes: Any) -> tuple[int, int]:
    height, width = (positive_integer(type(owner).__name__, name, size) for size in as_pair(name, sizes))
    return height, width


class _Convolution(Affine):
    def __init__(
        self, kernel_size: Any, strides: Any, padding: str, dilation_rate: Any, *affine: Any, **others: Any
    ) -> None:
        super().__init__(*affine, **others)
        self.kernel_size = positive_pair(self, "kernel_size", kernel_size)
        self.strides = positive_pair(self, "strides", strides)
        self.dilation_rate = positive_pair(self, "dilation_rate", dilation_rate)
        self.padding = one_of(self, "padding", str(padding).lower(), "valid", "same")

    def call(self, x: Tensor) -> Any:
        maps, direct = self._apply_to(channels_first(x)), ON_MAPS.get(self.activation)
        return channels_last(direct(maps)) if direct else self.activation(channels_last(maps))

    def _apply_to(self, maps: Tensor) -> Tensor:
        raise NotImplementedError

    def _convolve(self, maps: Tensor, weight: Tensor, bias: Tensor | None, groups: int) -> Tensor:
        padding = "same_upper" if self.padding == "same" else 0
        return F.conv2d(maps, weight, bias, self.strides, padding, self.dilation_rate, groups)

    def _channels(self, input_shape: Any) -> int:
        if len(input_shape) != 4 or not input_shape[3]:
            raise ValueError(
                f"{self.name} needs images of shape (batch, height, width, channels), got {input_shape}; "
                "give grey images their one channel with x[..., None]"
            )
        return int(input_shape[3])

    def _depthwise(self, name: str, channels: int) -> Any:
        shape = *self.kernel_size, channels, self.depth_multiplier
        stored = channels * self.depth_multiplier, 1, *self.kernel_size
        return self._weight(name, shape, self.depthwise_initializer, self.depthwise_regularizer, (2, 3, 0, 1), stored)


class Conv2D(_Convolution):
    """A convolution over (batch, height, width, channels). "same" pads to `ceil(size / stride)` outputs."""

    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        *,
        dilation_rate: Any = 1,
        groups: int = 1,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        **others: Any,
    ) -> None:
        affine = activation, use_bias, bias_initializer, bias_regularizer
        super().__init__(kernel_size, strides, padding, dilation_rate, *affine, **others)
        self.filters = positive_integer(self.name, "filters", filters)
        self.groups = positive_integer(self.name, "groups", groups)
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.kernel_regularizer = regularizers.get(kernel_regularizer)

    def build(self, input_shape: Any) -> None:
        shape = *self.kernel_size, *self._kernel_depths(self._channels(input_shape))
        self.weight = self._weight("kernel", shape, self.kernel_initializer, self.kernel_regularizer, _FILTERS_FIRST)
        self._add_bias(self.filters)

    def _kernel_depths(self, channels: int) -> tuple[int, int]:
        if channels % self.groups or self.filters % self.groups:
            raise ValueError(f"{channels} channels and {self.filters} filters do not split into {self.groups} groups")
        return channels // self.groups, self.filters

    def _apply_to(self, maps: Tensor) -> Tensor:
        return self._convolve(maps, self.weight, self.bias, self.groups)


class Conv2DTranspose(Conv2D):
    """The transposed convolution. "same" gives `size * stride` outputs."""

    def _kernel_depths(self, channels: int) -> tuple[int, int]:
        one_of(self, "groups", self.groups, 1)
        return self.filters, channels

    def _apply_to(self, maps: Tensor) -> Any:
        padding, extra, size = [], [], []
        for extent, taps, stride, gap in zip(maps.shape[2:], self.kernel_size, self.strides, self.dilation_rate):
            overlap = (taps - 1) * gap + 1 - stride
            padding.append(max(overlap, 0) // 2 if self.padding == "same" else 0)
            size.append(extent * stride + (0 if self.padding == "same" else max(overlap, 0)))
            extra.append(max(-overlap, 0))
        y = F.conv_transpose2d(maps, self.weight, self.bias, self.strides, padding, extra, 1, self.dilation_rate)
        return y if list(y.shape[2:]) == size else y[..., : size[0], : size[1]]

    def get_config(self) -> dict[str, Any]:
        return {name: value for name, value in super().get_config().items() if name != "groups"}


class DepthwiseConv2D(_Convolution):
    """`depth_multiplier` filters for each channel on its own."""

    def __init__(
        self,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        depth_multiplier: int = 1,
        *,
        dilation_rate: Any = 1,
        activation: Any = None,
        use_bias: bool = True,
        depthwise_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        depthwise_regularizer: Any = None,
        bias_regularizer: Any = None,
        **others: Any,
    ) -> None:
        affine = activation, use_bias, bias_initializer, bias_regularizer
        super().__init__(kernel_size, strides, padding, dilation_rate, *affine, **others)
        self.depth_multiplier = positive_integer(self.name, "depth_multiplier", depth_multiplier)
        self.depthwise_initializer = initializers.get(depthwise_initializer)
        self.depthwise_regularizer = regularizers.get(depthwise_regularizer)

    def build(self, input_shape: Any) -> None:
        self.weight = self._depthwise("kernel", self._channels(input_shape))
        self._add_bias(len(self.weight))

    def _apply_to(self, maps: Tensor) -> Tensor:
        return self._convolve(maps, self.weight, self.bias, len(self.weight) // self.depth_multiplier)


class SeparableConv2D(_Convolution):
    """A depthwise convolution, and then a 1x1 one."""

    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        *,
        dilation_rate: Any = 1,
        depth_multiplier: int = 1,
        activation: Any = None,
        use_bias: bool = True,
        depthwise_initializer: Any = "glorot_uniform",
        pointwise_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        depthwise_regularizer: Any = None,
        pointwise_regularizer: Any = None,
        bias_regularizer: Any = None,
        **others: Any,
    ) -> None:
        affine = activation, use_bias, bias_initializer, bias_regularizer
        super().__init__(kernel_size, strides, padding, dilation_rate, *affine, **others)
        self.filters = positive_integer(self.name, "filters", filters)
        self.depth_multiplier = positive_integer(self.name, "depth_multiplier", depth_multiplier)
        self.depthwise_initializer = initializers.get(depthwise_initializer)
        self.pointwise_initializer = initializers.get(pointwise_initializer)
        self.depthwise_regularizer = regularizers.get(depthwise_regularizer)
        self.pointwise_regularizer = regularizers.get(pointwise_regularizer)

    def build(self, input_shape: Any) -> None:
        self.depthwise = self._depthwise("depthwise_kernel", self._channels(input_shape))
        shape, options = (1, 1, len(self.depthwise), self.filters), (self.pointwise_regularizer, _FILTERS_FIRST)
        self.pointwise = self._weight("pointwise_kernel", shape, self.pointwise_initializer, *options)
        self._add_bias(self.filters)

    def _apply_to(self, maps: Tensor) -> Tensor:
        maps = self._convolve(maps, self.depthwise, None, len(self.depthwise) // self.depth_multiplier)
        return F.conv2d(maps, self.pointwise, self.bias)
