"""Normalisations written in the general tensor functions, which the planner fuses."""

from __future__ import annotations

from collections.abc import Sequence

import pyconv
from pyconv._tensor import Tensor
from pyconv.nn.functional.precision import narrowed
from pyconv.ops.composite import widened
from pyconv.ops.padding import pad


def _moments(input: Tensor, first_dim: int) -> tuple[Tensor, Tensor, Tensor]:
    """The mean over the dimensions from `first_dim` on, the deviations from it, and their mean square."""
    dims = tuple(range(first_dim, input.ndim))
    mean = input.mean(dims, keepdim=True)
    centred = input - mean
    return mean, centred, (centred * centred).mean(dims, keepdim=True)


def _per_channel(name: str, values: Tensor, input: Tensor) -> Tensor:
    if tuple(values.shape) != (input.shape[1],):
        raise RuntimeError(f"{name}: expected {values.numel()} channels, got an input of shape {tuple(input.shape)}")
    return values.reshape(-1, *[1] * (input.ndim - 2))


def _scale_and_shift(name: str, input: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    scaled = input if weight is None else input * _per_channel(name, weight, input)
    return scaled if bias is None else scaled + _per_channel(name, bias, input)


def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Normalise each sample over each of `num_groups` groups of its channels."""
    if input.ndim < 2 or num_groups <= 0 or input.shape[1] % num_groups:
        raise RuntimeError(f"group_norm: the channels of {tuple(input.shape)} do not divide into {num_groups} groups")
    _, centred, variance = _moments(widened(input).unflatten(1, (num_groups, input.shape[1] // num_groups)), 2)
    normalised = (centred * (variance + eps).rsqrt()).flatten(1, 2)
    return narrowed(_scale_and_shift("group_norm", normalised, weight, bias), input)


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
    if use_input_stats:
        size = pyconv.Size(input.shape[2:]).numel()
        if size == 1:
            raise ValueError(f"{name}: expected more than 1 value in each channel, got shape {tuple(input.shape)}")
        mean, centred, variance = _moments(widened(input), 2)
        with pyconv.no_grad():
            for running, batch, correction in ((running_mean, mean, 1.0), (running_var, variance, size / (size - 1))):
                if running is not None:
                    old = _per_channel(name, running, input)
                    old += momentum * (correction * batch.mean(0) - old)
    elif running_mean is None or running_var is None:
        raise RuntimeError(f"{name}: use_input_stats=False needs running_mean and running_var")
    else:
        centred = widened(input) - _per_channel(name, running_mean, input)
        variance = _per_channel(name, running_var, input)
    return _scale_and_shift(name, centred * (variance + eps).rsqrt(), weight, bias).to(input.dtype)


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each sample over its last dimensions, which have `normalized_shape`."""
    shape = tuple(normalized_shape)
    given = [input.shape[-len(shape) :], *(tensor.shape for tensor in (weight, bias) if tensor is not None)]
    if any(tuple(other) != shape for other in given):
        found = ", ".join(str(tuple(other)) for other in given)
        raise RuntimeError(f"layer_norm: the input's end, the weight and the bias must have shape {shape}, got {found}")
    _, centred, variance = _moments(widened(input), input.ndim - len(shape))
    output = centred * (variance + eps).rsqrt()
    output = output if weight is None else output * weight
    return narrowed(output if bias is None else output + bias, input)


def local_response_norm(input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Tensor:
    """Divide by (k + alpha · the mean square of `size` neighbouring channels) ** beta."""
    if input.ndim < 3 or size < 1:
        raise ValueError(f"local_response_norm: expected 3 or more dimensions and a positive size, got shape "
                         f"{tuple(input.shape)} and size {size}")  # fmt: skip
    wide = widened(input)
    squares = pad(wide * wide, (0, 0) * (input.ndim - 2) + (size // 2, (size - 1) // 2))
    energy = squares.narrow(1, 0, input.shape[1])
    for shift in range(1, size):
        energy = energy + squares.narrow(1, shift, input.shape[1])
    return narrowed(wide * (energy * (alpha / size) + k) ** -beta, input)


def normalize(input: Tensor, p: float = 2.0, dim: int | tuple[int, ...] = 1, eps: float = 1e-12) -> Tensor:
    """Scale the vectors along `dim` to a p-norm of one."""
    wide = widened(input)
    return narrowed(wide / wide.norm(p, dim, keepdim=True).clamp(min=eps), input)
