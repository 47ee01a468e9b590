"""Functions that work channel by channel: dropping, gating, rearranging and looking up."""

from __future__ import annotations

import math
import operator

import pyconv
from pyconv._tensor import Tensor
from pyconv.ops.base import apply, view_of
from pyconv.ops.curves import Curve
from pyconv.ops.dropout import dropout
from pyconv.ops.elementwise import cast
from pyconv.ops.index_primitives import OneHot
from pyconv.ops.terms import leak, where
from pyconv.ops.unary import sigmoid
from pyconv.ops.views import Reshape


def _drop_slices(input: Tensor, leading: int, p: float, training: bool, inplace: bool) -> Tensor:
    """Dropout with one draw for each index into the `leading` dimensions."""
    if not training or p == 0:
        return dropout(input, p, False)
    shape = (*input.shape[:leading], *[1] * (input.ndim - leading))
    mask = dropout(pyconv.ones(shape, dtype=input.dtype, device=input.device), p)
    return input.mul_(mask) if inplace else input * mask


def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each channel of (N, C, L) or (C, L) with probability `p`, and scale the others by 1 / (1 - p)."""
    if input.ndim not in (2, 3):
        raise RuntimeError(f"dropout1d: expected an input of shape (N, C, L) or (C, L), got {tuple(input.shape)}")
    return _drop_slices(input, input.ndim - 1, p, training, inplace)


def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each channel of (N, C, H, W) with probability `p`, and scale the others by 1 / (1 - p)."""
    if input.ndim < 2:
        raise RuntimeError(f"dropout2d: expected an input of shape (N, C, H, W), got {tuple(input.shape)}")
    return _drop_slices(input, 2, p, training, inplace)


def embedding(input: Tensor, weight: Tensor, padding_idx: int | None = None) -> Tensor:
    """The rows of `weight` that `input` names. The row `padding_idx` gets no gradient."""
    if weight.ndim != 2:
        raise RuntimeError(f"embedding: expected a weight of 2 dimensions, got shape {tuple(weight.shape)}")
    rows = weight.index_select(0, input.reshape(-1)).reshape(*input.shape, weight.shape[1])
    if padding_idx is None:
        return rows
    return pyconv.where((input == range(len(weight))[padding_idx]).unsqueeze(-1), rows.detach(), rows)


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """Class numbers as vectors of zeros with a single one; by default the largest number sets their length."""
    classes = int(tensor.max()) + 1 if num_classes == -1 else operator.index(num_classes)
    return apply(OneHot(classes), (tensor,))


_leaky = Curve(
    lambda x, slope: leak(x, x, slope),
    lambda g, x, slope: leak(g, x, slope),
    lambda g, x, slope: where(x > 0, 0, g * x),
)


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """Leaky ReLU with the slope `weight`: one, or one for each channel."""
    (shape, dtype, _), given = input._meta, weight._meta.shape
    if given not in (shape[1:2], (1,), ()):
        raise RuntimeError(f"prelu: {tuple(given)} slopes do not fit the channels of {tuple(shape)}")
    slopes = view_of(weight, Reshape((-1,) + (1,) * (len(shape) - 2) if len(shape) > 1 else ()))
    return apply(_leaky.op, (input, cast(slopes, dtype)))


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half along `dim`, times the sigmoid of the second."""
    if input.size(dim) % 2:
        raise RuntimeError(f"glu: dimension {dim} of {tuple(input.shape)} must have an even size")
    values, gates = input.chunk(2, dim)
    return values * sigmoid(gates)


def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Interleave `groups` groups of channels, as ShuffleNet does."""
    if input.ndim < 3 or groups <= 0 or input.shape[1] % groups:
        raise RuntimeError(f"channel_shuffle: the channels of {tuple(input.shape)} do not divide into {groups} groups")
    return input.unflatten(1, (groups, input.shape[1] // groups)).transpose(1, 2).clone().flatten(1, 2)


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Trade channels for resolution: (N, C·r², H, W) to (N, C, H·r, W·r)."""
    r = upscale_factor
    if input.ndim < 3 or r <= 0 or input.shape[-3] % r**2:
        raise RuntimeError(f"pixel_shuffle: the channels of {tuple(input.shape)} are no multiple of {r} squared")
    *batch, channels, height, width = input.shape
    cells = input.reshape(math.prod(batch), channels // r**2, r, r, height, width).permute(0, 1, 4, 2, 5, 3)
    return cells.clone().reshape(*batch, channels // r**2, height * r, width * r)


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    r = downscale_factor
    if input.ndim < 3 or r <= 0 or input.shape[-2] % r or input.shape[-1] % r:
        raise RuntimeError(f"pixel_unshuffle: the height and width of {tuple(input.shape)} are no multiples of {r}")
    *batch, channels, height, width = input.shape
    cells = input.reshape(math.prod(batch), channels, height // r, r, width // r, r).permute(0, 1, 3, 5, 2, 4)
    return cells.clone().reshape(*batch, channels * r**2, height // r, width // r)
