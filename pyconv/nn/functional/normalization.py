"""Normalisations. Where no kernel serves, they are written in the general tensor functions, which the planner fuses."""

from __future__ import annotations

import math
from collections.abc import Sequence

from pyconv._tensor import Tensor
from pyconv.nn.functional.precision import narrowed
from pyconv.ops.base import apply, apply_many
from pyconv.ops.batch_norm import batch_norm
from pyconv.ops.composite import widened, with_gradient
from pyconv.ops.group_norm import GroupNorm, has_kernel
from pyconv.ops.padding import pad
from pyconv.ops.reductions import as_dims
from pyconv.ops.unit_vectors import UnitVectors


def _check_channels(name: str, input: Tensor, *vectors: Tensor | None) -> None:
    for values in vectors:
        if values is not None and values._meta.shape != input._meta.shape[1:2]:
            raise RuntimeError(
                f"{name}: expected {values.numel()} channels, got an input of shape {tuple(input.shape)}"
            )


def _over_space(x: Tensor) -> Tensor:
    return x.mean(tuple(range(2, x.ndim)), keepdim=True) if x.ndim > 2 else x


def _over_group(x: Tensor, groups: int) -> Tensor:
    """For each channel of (N, C, 1, ...), the mean of its group."""
    if groups == x.shape[1]:
        return x
    grouped = x.reshape(x.shape[0], groups, x.shape[1] // groups)
    return grouped.mean(2, keepdim=True).expand_as(grouped).reshape(x.shape)


def _standardised(x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float) -> Sequence[Tensor]:
    """Group norm's result, and the (N, groups) means and variances."""
    if has_kernel(x, weight, bias):
        return apply_many(GroupNorm(groups, float(eps), 0), (x, weight, bias))
    # Every pass over the whole map works channel by channel, along its memory; only small tensors are regrouped.
    spread = (x.shape[1], *[1] * (x.ndim - 2))
    scale = x.new_ones(()) if weight is None else weight.reshape(spread)
    shift = x.new_zeros(()) if bias is None else bias.reshape(spread)
    wide = widened(x.detach())
    mean = _over_group(_over_space(wide), groups)
    centred = wide - mean
    variance = _over_group(_over_space(centred * centred), groups)
    inverse = (variance + eps).rsqrt()
    result = centred * (inverse * scale.detach()) + shift.detach()
    with_gradient((result,), (x, scale, shift, mean, inverse), _standardised_gradient, (groups,))
    return result, *(each.flatten(1)[:, :: x.shape[1] // groups or 1] for each in (mean, variance))


def _standardised_gradient(
    grad: Tensor, x: Tensor, scale: Tensor, shift: Tensor, mean: Tensor, inverse: Tensor, groups: int
) -> tuple[Tensor, Tensor, Tensor]:
    unit = (x - mean) * inverse
    by_scale, by_shift = _over_space(grad * unit), _over_space(grad)
    by_x = (
        grad * scale - _over_group(by_shift * scale, groups) - unit * _over_group(by_scale * scale, groups)
    ) * inverse
    size = math.prod(x.shape[2:])
    return by_x, by_scale * size, by_shift * size


def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Normalise each sample over each of `num_groups` groups of its channels."""
    shape = input._meta.shape
    if len(shape) < 2 or num_groups <= 0 or shape[1] % num_groups:
        raise RuntimeError(f"group_norm: the channels of {tuple(input.shape)} do not divide into {num_groups} groups")
    _check_channels("group_norm", input, weight, bias)
    return narrowed(_standardised(input, num_groups, weight, bias, eps)[0], input)


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each channel of each sample, by its own statistics or by the running ones."""
    name = "instance_norm"
    if not use_input_stats:
        if running_mean is None or running_var is None:
            raise RuntimeError(f"{name}: use_input_stats=False needs running_mean and running_var")
        return batch_norm(input, running_mean, running_var, weight, bias, eps=eps)
    size = math.prod(input.shape[2:])
    if size == 1:
        raise ValueError(f"{name}: expected more than 1 value in each channel, got shape {tuple(input.shape)}")
    _check_channels(name, input, weight, bias, running_mean, running_var)
    result, mean, variance = _standardised(input, input.shape[1], weight, bias, eps)
    for running, batch, correction in ((running_mean, mean, 1.0), (running_var, variance, size / (size - 1))):
        if running is not None:
            old = running.detach()
            old += momentum * (correction * batch.detach().mean(0) - old)
    return result.to(input.dtype)


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each sample over its last dimensions, which have `normalized_shape`."""
    shape = tuple(normalized_shape)
    given = [input._meta.shape[-len(shape) :]] + [each._meta.shape for each in (weight, bias) if each is not None]
    if given.count(shape) < len(given):
        found = ", ".join(str(tuple(other)) for other in given)
        raise RuntimeError(f"layer_norm: the input's end, the weight and the bias must have shape {shape}, got {found}")
    if shape and has_kernel(input, weight, bias):
        return apply(GroupNorm(1, float(eps), len(shape)), (input, weight, bias))
    wide, dims = widened(input), tuple(range(-len(shape), 0))
    centred = wide - wide.mean(dims, keepdim=True)
    output = centred * ((centred * centred).mean(dims, keepdim=True) + eps).rsqrt()
    output = output if weight is None else output * weight
    return narrowed(output if bias is None else output + bias, input)


def local_response_norm(input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Tensor:
    """Divide by (k + alpha · the mean square of `size` neighbouring channels) ** beta."""
    if input.ndim < 3 or size < 1:
        raise ValueError(f"local_response_norm: expected 3 or more dimensions and a positive size, got shape "
                         f"{tuple(input.shape)} and size {size}")  # fmt: skip
    wide = widened(input)
    before, after = (min(reach, input.shape[1]) for reach in (size // 2, (size - 1) // 2))
    squares = pad(wide * wide, (0, 0) * (input.ndim - 2) + (before, after))
    energy = squares.narrow(1, 0, input.shape[1])
    for shift in range(1, before + after + 1):
        energy = energy + squares.narrow(1, shift, input.shape[1])
    return narrowed(wide * (energy * (alpha / size) + k) ** -beta, input)


def normalize(input: Tensor, p: float = 2.0, dim: int | tuple[int, ...] = 1, eps: float = 1e-12) -> Tensor:
    """Scale the vectors along `dim` to a p-norm of one."""
    wide = widened(input)
    if p == 2 and wide._meta.dtype.is_floating_point and 0 not in wide._meta.shape:
        return narrowed(apply(UnitVectors(as_dims(dim)), (wide,), (float(eps),)), input)
    return narrowed(wide / wide.norm(p, dim, keepdim=True).clamp(min=eps), input)
