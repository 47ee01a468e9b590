"""Normalisation layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pyconv
from pyconv._tensor import Tensor
from pyconv.nn import functional as F
from pyconv.nn import init
from pyconv.nn.module import Module
from pyconv.nn.parameter import Parameter


class _Affine(Module):
    """An optional scale that starts at one, and an optional shift that starts at zero."""

    weight: Any
    bias: Any

    def __init__(self, shape: tuple[int, ...], weight: bool, bias: bool, device: Any, dtype: Any) -> None:
        super().__init__()
        for name, wanted, fill in (("weight", weight, pyconv.ones), ("bias", weight and bias, pyconv.zeros)):
            self.register_parameter(name, Parameter(fill(shape, device=device, dtype=dtype)) if wanted else None)

    def reset_parameters(self) -> None:
        """Go back to the starting values."""
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)


class _RunningNorm(_Affine):
    _ranks: tuple[int, ...]
    running_mean: Any
    running_var: Any
    num_batches_tracked: Any

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__((num_features,), affine, bias, device, dtype)
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        buffers = {
            "running_mean": pyconv.zeros(num_features, device=device, dtype=dtype),
            "running_var": pyconv.ones(num_features, device=device, dtype=dtype),
            "num_batches_tracked": pyconv.zeros((), device=device, dtype=pyconv.int64),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer if track_running_stats else None)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        """Forget the running statistics."""
        if self.track_running_stats:
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        """Go back to the starting values, and forget the running statistics."""
        self.reset_running_stats()
        super().reset_parameters()

    def _rank_error(self, input: Tensor) -> ValueError:
        expected = " or ".join(f"{rank}D" for rank in self._ranks)
        return ValueError(f"{type(self).__name__}: expected {expected} input, got shape {tuple(input.shape)}")

    def extra_repr(self) -> str:
        shown = f"{self._settings('eps', 'momentum', 'affine')}, bias={self.bias is not None}"
        return f"{self.num_features}, {shown}, {self._settings('track_running_stats')}"


class _BatchNorm(_RunningNorm):
    def forward(self, input: Tensor) -> Tensor:
        if input.ndim not in self._ranks:
            raise self._rank_error(input)
        mean, var, momentum = self.running_mean, self.running_var, self.momentum
        if not self.training:
            return F.batch_norm(input, mean, var, self.weight, self.bias, mean is None, 0.0, self.eps)
        if not self.track_running_stats:
            return F.batch_norm(input, None, None, self.weight, self.bias, True, 0.0, self.eps)
        count = self.num_batches_tracked
        if momentum is None:  # a plain average over all batches
            momentum = 0.0 if count is None else 1 / (count.item() + 1)
        output = F.batch_norm(input, mean, var, self.weight, self.bias, True, momentum, self.eps)
        if count is not None:
            count.add_(1)
        return output


class BatchNorm1d(_BatchNorm):
    """Normalises each feature of (N, C) or (N, C, L) over the batch; evaluation uses running statistics."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Normalises each channel of (N, C, H, W) over the batch; evaluation uses running statistics."""

    _ranks = (4,)


class _InstanceNorm(_RunningNorm):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim not in self._ranks:
            raise self._rank_error(input)
        if input.ndim == self._ranks[0]:
            return self.forward(input.unsqueeze(0)).squeeze(0)
        own_statistics = self.training or not self.track_running_stats
        return F.instance_norm(
            input, self.running_mean, self.running_var, self.weight, self.bias, own_statistics, self.momentum or 0.0,
            self.eps,
        )  # fmt: skip


class InstanceNorm1d(_InstanceNorm):
    """Normalises each channel of each (C, L) signal on its own."""

    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """Normalises each channel of each (C, H, W) image on its own."""

    _ranks = (3, 4)


class GroupNorm(_Affine):
    """Normalises each sample over groups of its channels."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_groups <= 0 or num_channels % num_groups:
            raise ValueError(f"GroupNorm: {num_channels} channels do not divide into {num_groups} groups")
        super().__init__((num_channels,), affine, bias, device, dtype)
        self.num_groups, self.num_channels, self.eps, self.affine = num_groups, num_channels, eps, affine

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        shown = f"{self._settings('eps', 'affine')}, bias={self.bias is not None}"
        return f"{self.num_groups}, {self.num_channels}, {shown}"


class LayerNorm(_Affine):
    """Normalises each sample over its last dimensions, which have `normalized_shape`."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        shape = tuple(normalized_shape) if isinstance(normalized_shape, Sequence) else (normalized_shape,)
        super().__init__(shape, elementwise_affine, bias, device, dtype)
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, elementwise_affine

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, {self._settings('eps', 'elementwise_affine')}, bias={self.bias is not None}"


class LocalResponseNorm(Module):
    """Divides each value by the energy of `size` neighbouring channels, as AlexNet does."""

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__()
        self.size, self.alpha, self.beta, self.k = size, alpha, beta, k

    def forward(self, input: Tensor) -> Tensor:
        return F.local_response_norm(input, self.size, self.alpha, self.beta, self.k)

    def extra_repr(self) -> str:
        return f"{self.size}, {self._settings('alpha', 'beta', 'k')}"
