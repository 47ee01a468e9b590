"""Gradient clipping, spectral normalisation, and parameters as one vector."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import pyconv
from pyconv._tensor import Tensor
from pyconv.nn.functional import normalize
from pyconv.nn.module import Module
from pyconv.nn.parameter import Parameter

M = TypeVar("M", bound=Module)


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    tensors = [parameters] if isinstance(parameters, Tensor) else parameters
    return [grad for tensor in tensors if (grad := tensor.grad) is not None]


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients so that their joint norm is at most `max_norm`. Returns the norm that they had."""
    grads, order = _gradients(parameters), float(norm_type)
    if not grads:
        return pyconv.tensor(0.0)
    with pyconv.no_grad():
        total = pyconv.stack([grad.norm(order).to(grads[0].device) for grad in grads]).norm(order)
        if error_if_nonfinite and not math.isfinite(total.item()):
            raise RuntimeError(f"clip_grad_norm_: the gradients' norm is non-finite ({total.item()})")
        factor = (max_norm / (total + 1e-6)).clamp(max=1.0)
        for grad in grads:
            grad.mul_(factor.to(grad.device))
    return total


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None) -> None:
    """Clamp every element of the gradients to ±`clip_value`."""
    with pyconv.no_grad():
        for grad in _gradients(parameters):
            grad.clamp_(-clip_value, clip_value)


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """All the parameters' values, end to end."""
    return pyconv.cat([parameter.reshape(-1) for parameter in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """The inverse of `parameters_to_vector`. The parameters become views of the vector."""
    targets = list(parameters)
    for target, values in zip(targets, vec.split([target.numel() for target in targets]), strict=True):
        target.data = values.reshape(target.shape)


@dataclass
class _SpectralNorm:
    """Before each call, sets the weight to NAME_orig over its largest singular value, found by power iteration."""

    name: str
    iterations: int
    eps: float
    dim: int

    def matrix(self, weight: Tensor) -> Tensor:
        return weight.movedim(self.dim, 0).flatten(1)

    def __call__(self, module: Module, args: Any) -> None:
        weight, u, v = (getattr(module, f"{self.name}_{suffix}") for suffix in ("orig", "u", "v"))
        matrix = self.matrix(weight)
        with pyconv.no_grad():
            for _ in range(self.iterations if module.training else 0):
                v.copy_(normalize(u @ matrix, dim=0, eps=self.eps))
                u.copy_(normalize(matrix @ v, dim=0, eps=self.eps))
        # Copies, because a GAN calls its discriminator twice before the backward pass.
        setattr(module, self.name, weight / (u.clone() @ (matrix @ v.clone())))


def spectral_norm(
    module: M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> M:
    """Keep the largest singular value of a layer's weight at one, which steadies a GAN's discriminator."""
    if n_power_iterations <= 0:
        raise ValueError(f"spectral_norm: n_power_iterations must be positive, got {n_power_iterations}")
    weight: Parameter = module.get_parameter(name)
    hook = _SpectralNorm(name, n_power_iterations, eps, int(getattr(module, "transposed", 0)) if dim is None else dim)
    delattr(module, name)
    module.register_parameter(f"{name}_orig", weight)
    setattr(module, name, weight.detach())  # so that initialisers still reach it
    for suffix, size in zip("uv", hook.matrix(weight).shape, strict=True):
        start = pyconv.randn(size, dtype=weight.dtype, device=weight.device)
        module.register_buffer(f"{name}_{suffix}", normalize(start, dim=0, eps=eps))
    module.register_forward_pre_hook(hook)
    return module
