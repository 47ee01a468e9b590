"""Convolution layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from pyconv._tensor import Tensor
from pyconv.nn import functional as F
from pyconv.nn.functional.spatial import sizes
from pyconv.nn.linear import WeightedLayer
from pyconv.ops.base import Sizes

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class _ConvNd(WeightedLayer):
    _rank: int
    transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        name = type(self).__name__
        if groups <= 0 or in_channels % groups or out_channels % groups:
            raise ValueError(f"{name}: {in_channels} and {out_channels} channels do not divide into {groups} groups")
        if padding_mode not in _PADDING_MODES:
            raise ValueError(f"{name}: padding_mode must be one of {_PADDING_MODES}, got {padding_mode!r}")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = sizes(kernel_size, self._rank, f"{name}: kernel_size")
        self.stride = sizes(stride, self._rank, f"{name}: stride")
        self.dilation = sizes(dilation, self._rank, f"{name}: dilation")
        self.padding: Any = padding if isinstance(padding, str) else sizes(padding, self._rank, f"{name}: padding")
        self.padding_mode = padding_mode
        if isinstance(padding, str) and padding not in ("same", "valid"):
            raise ValueError(f"{name}: padding must be 'same', 'valid' or integers, got {padding!r}")
        if padding == "same" and set(self.stride) != {1}:
            raise ValueError(f"{name}: padding='same' needs a stride of 1, got {self.stride}")
        first, second = (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        super().__init__((first, second // groups, *self.kernel_size), out_channels if bias else None, device, dtype)

    def _spans(self) -> list[int]:
        """How far apart the first and the last tap lie, along each dimension."""
        return [step * (size - 1) for size, step in zip(self.kernel_size, self.dilation, strict=True)]

    def _padded(self, input: Tensor) -> Tensor:
        if self.padding == "valid":
            return input
        totals = self._spans() if self.padding == "same" else [2 * side for side in self.padding]
        sides = tuple(side for total in reversed(totals) for side in (total // 2, total - total // 2))
        return F.pad(input, sides, self.padding_mode)

    def extra_repr(self) -> str:
        defaults = {"padding": 0, "dilation": 1, "output_padding": 0}
        shown = [name for name, usual in defaults.items() if set(getattr(self, name, [usual])) != {usual}]
        shown += ["groups"] * (self.groups != 1)
        parts = [f"{name}={getattr(self, name)}" for name in ("kernel_size", "stride", *shown)]
        parts += ["bias=False"] * (self.bias is None)
        parts += [f"padding_mode={self.padding_mode}"] * (self.padding_mode != "zeros")
        return f"{self.in_channels}, {self.out_channels}, {', '.join(parts)}"


class Conv1d(_ConvNd):
    """Convolution over (N, C, L) signals."""

    _rank = 1

    def forward(self, input: Tensor) -> Tensor:
        if self.padding_mode == "zeros":
            return F.conv1d(input, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups)
        return F.conv1d(self._padded(input), self.weight, self.bias, self.stride, 0, self.dilation, self.groups)


class Conv2d(_ConvNd):
    """Convolution over (N, C, H, W) images. `padding` is a size, a pair, "same" or "valid"."""

    _rank = 2

    def forward(self, input: Tensor) -> Tensor:
        if self.padding_mode == "zeros":
            return F.conv2d(input, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups)
        return F.conv2d(self._padded(input), self.weight, self.bias, self.stride, 0, self.dilation, self.groups)


class _ConvTransposeNd(_ConvNd):
    _function: Callable[..., Tensor]
    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        name = type(self).__name__
        if padding_mode != "zeros":
            raise ValueError(f"{name}: padding_mode must be 'zeros', got {padding_mode!r}")
        self.output_padding = sizes(output_padding, self._rank, f"{name}: output_padding")
        padding = sizes(padding, self._rank, f"{name}: padding")
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias, "zeros", device, dtype
        )

    def _output_padding_for(self, input: Tensor, output_size: Sequence[int]) -> tuple[int, ...]:
        wanted = tuple(output_size)[-self._rank :]
        geometry = zip(input.shape[-self._rank :], self.stride, self.padding, self._spans(), strict=True)
        least = [(size - 1) * stride - 2 * padding + span + 1 for size, stride, padding, span in geometry]
        extra = tuple(size - low for size, low in zip(wanted, least, strict=True))
        if not all(0 <= more < stride for more, stride in zip(extra, self.stride, strict=True)):
            raise ValueError(f"output_size {wanted} must be at least {least}, by less than the stride {self.stride}")
        return extra

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        extra = self.output_padding if output_size is None else self._output_padding_for(input, output_size)
        return self._function(
            input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation
        )


class ConvTranspose1d(_ConvTransposeNd):
    """Transposed convolution over (N, C, L) signals."""

    _rank = 1
    _function = staticmethod(F.conv_transpose1d)


class ConvTranspose2d(_ConvTransposeNd):
    """Transposed convolution over (N, C, H, W) images: with a stride, it learns to enlarge them."""

    _rank = 2
    _function = staticmethod(F.conv_transpose2d)
