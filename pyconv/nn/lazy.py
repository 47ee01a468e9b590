"""Layers that learn the size of their input from the first call, and then become the ordinary layer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pyconv
from pyconv._tensor import Tensor
from pyconv.nn.conv import Conv1d, Conv2d, ConvTranspose2d
from pyconv.nn.linear import Linear
from pyconv.nn.module import Module
from pyconv.nn.normalization import BatchNorm1d, BatchNorm2d
from pyconv.nn.parameter import Parameter


class _Lazy(Module):
    """Starts with an input size of zero. Its parameters stay the same objects, so an optimizer may hold them."""

    _becomes: type[Module]
    _size_name: str  # the attribute that holds the input's size
    _size_dim: int  # where the input has that size

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._arguments = args, kwargs
        self._becomes.__init__(self, 0, *args, **kwargs)  # type: ignore[call-arg]

    def forward(self, input: Tensor, *args: Any, **kwargs: Any) -> Any:
        self._materialize(input.shape[self._size_dim])
        return self.forward(input, *args, **kwargs)

    def _take_size_from(self, state: Mapping[str, Any], prefix: str) -> None:
        sample = state.get(f"{prefix}weight", state.get(f"{prefix}running_mean"))
        if isinstance(sample, Tensor) and sample.ndim and sample.numel():
            by_rows = sample.ndim == 1 or getattr(self, "transposed", False)
            self._materialize(sample.shape[0] if by_rows else sample.shape[1] * getattr(self, "groups", 1))

    def _materialize(self, size: int) -> None:
        args, kwargs = self._arguments
        built = self._becomes(size, *args, **kwargs)  # type: ignore[call-arg]
        with pyconv.no_grad():
            for name, old in self.state_dict(keep_vars=True).items():
                new = getattr(built, name).detach().to(old.device, old.dtype)
                if isinstance(old, Parameter):
                    old.data = new
                else:
                    setattr(self, name, new)
        setattr(self, self._size_name, size)
        del self._arguments
        self.__class__ = self._becomes  # type: ignore[assignment]


class LazyLinear(_Lazy, Linear):
    """`Linear` without `in_features`."""

    _becomes, _size_name, _size_dim = Linear, "in_features", -1


class LazyConv1d(_Lazy, Conv1d):
    """`Conv1d` without `in_channels`."""

    _becomes, _size_name, _size_dim = Conv1d, "in_channels", -2


class LazyConv2d(_Lazy, Conv2d):
    """`Conv2d` without `in_channels`."""

    _becomes, _size_name, _size_dim = Conv2d, "in_channels", -3


class LazyConvTranspose2d(_Lazy, ConvTranspose2d):
    """`ConvTranspose2d` without `in_channels`."""

    _becomes, _size_name, _size_dim = ConvTranspose2d, "in_channels", -3


class LazyBatchNorm1d(_Lazy, BatchNorm1d):
    """`BatchNorm1d` without `num_features`."""

    _becomes, _size_name, _size_dim = BatchNorm1d, "num_features", 1


class LazyBatchNorm2d(_Lazy, BatchNorm2d):
    """`BatchNorm2d` without `num_features`."""

    _becomes, _size_name, _size_dim = BatchNorm2d, "num_features", 1
