"""One-dimensional convolution and pooling through their two-dimensional forms, and work on windows."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import pyconv
from pyconv._tensor import Tensor
from pyconv.ops.base import Sizes
from pyconv.ops.conv import conv2d, conv_transpose2d
from pyconv.ops.padding import pad
from pyconv.ops.pooling import adaptive_avg_pool2d, adaptive_max_pool2d, avg_pool2d, max_pool2d


def sizes(value: Any, count: int, what: str) -> tuple[int, ...]:
    """One integer, or `count` of them, as a tuple of `count`."""
    try:
        values = tuple(map(operator.index, value if isinstance(value, Iterable) else [value]))
    except TypeError:
        raise TypeError(f"{what} must be an integer or {count} of them, got {value!r}") from None
    if len(values) not in (1, count):
        raise ValueError(f"{what} must be an integer or {count} of them, got {value!r}")
    return values * (count // len(values))


def _as_row(name: str, signal: Tensor) -> Tensor:
    if signal.ndim not in (2, 3):
        raise RuntimeError(f"{name}: expected an input of shape (N, C, L) or (C, L), got {tuple(signal.shape)}")
    return signal.unsqueeze(-2)


def _along_row(value: Any, across: int) -> Any:
    """A one-dimensional setting as a two-dimensional one."""
    return value if value is None or isinstance(value, str) else (across, *sizes(value, 1, "a 1-D layer's setting"))


def _from_row(result: Any) -> Any:
    return tuple(map(_from_row, result)) if isinstance(result, tuple) else result.squeeze(-2)


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Convolve (N, C, L) signals with (K, C / groups, S) filters."""
    geometry = _along_row(stride, 1), _along_row(padding, 0), _along_row(dilation, 1)
    return _from_row(conv2d(_as_row("conv1d", input), weight.unsqueeze(-2), bias, *geometry, groups))


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """The transposed convolution of (N, C, L) signals with (C, K / groups, S) filters."""
    row = _as_row("conv_transpose1d", input)
    geometry = _along_row(stride, 1), _along_row(padding, 0), _along_row(output_padding, 0)
    return _from_row(conv_transpose2d(row, weight.unsqueeze(-2), bias, *geometry, groups, _along_row(dilation, 1)))


def max_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The largest value of each window of (N, C, L) signals."""
    window = _along_row(kernel_size, 1), _along_row(stride, 1), _along_row(padding, 0), _along_row(dilation, 1)
    return _from_row(max_pool2d(_as_row("max_pool1d", input), *window, ceil_mode, return_indices))


def avg_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window of (N, C, L) signals."""
    window = _along_row(kernel_size, 1), _along_row(stride, 1), _along_row(padding, 0)
    return _from_row(avg_pool2d(_as_row("avg_pool1d", input), *window, ceil_mode, count_include_pad))


def adaptive_avg_pool1d(input: Tensor, output_size: Sizes) -> Tensor:
    """Average signals of any length down to `output_size`."""
    return _from_row(adaptive_avg_pool2d(_as_row("adaptive_avg_pool1d", input), _along_row(output_size, 1)))


def adaptive_max_pool1d(input: Tensor, output_size: Sizes, return_indices: bool = False) -> Any:
    """Max-pool signals of any length down to `output_size`."""
    row = _as_row("adaptive_max_pool1d", input)
    return _from_row(adaptive_max_pool2d(row, _along_row(output_size, 1), return_indices))


def max_unpool2d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Put pooled values back at the `indices` that `max_pool2d` returned, with zeros between."""
    if indices.shape != input.shape:
        raise RuntimeError(f"max_unpool2d: {tuple(indices.shape)} indices for an input of shape {tuple(input.shape)}")
    if output_size is None:
        settings = kernel_size, kernel_size if stride is None else stride, padding
        window = zip(input.shape[-2:], *(sizes(value, 2, "max_unpool2d: a setting") for value in settings), strict=True)
        output_size = [(size - 1) * step - 2 * margin + taps for size, taps, step, margin in window]
    height, width = tuple(output_size)[-2:]
    blank = pyconv.zeros(*input.shape[:-2], height * width, dtype=input.dtype, device=input.device)
    return blank.scatter(-1, indices.flatten(-2), input.flatten(-2)).unflatten(-1, (height, width))


def unfold(input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1) -> Tensor:
    """Cut images into patches, one a column: (N, C, H, W) to (N, C·R·S, P·Q)."""
    if input.ndim not in (3, 4):
        raise RuntimeError(f"unfold: expected an input of shape (N, C, H, W) or (C, H, W), got {tuple(input.shape)}")
    taps, gaps, (top, left), steps = (
        sizes(value, 2, "unfold: a setting") for value in (kernel_size, dilation, padding, stride)
    )
    windows = pad(input, (left, left, top, top))
    for axis in (0, 1):
        windows = windows.unfold(input.ndim - 2 + axis, gaps[axis] * (taps[axis] - 1) + 1, steps[axis])
    patches = windows[..., :: gaps[0], :: gaps[1]].transpose(-4, -2).transpose(-3, -1)  # (C, R, S, P, Q)
    return patches.flatten(-5, -3).flatten(-2)
