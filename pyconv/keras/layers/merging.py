"""Layers that join several tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import pyconv
from pyconv._tensor import Tensor
from pyconv.keras.layers.base import Layer
from pyconv.keras.tensors import channels_first, channels_last, elementwise


class _Merge(Layer):
    _pair: Any  # the function of two tensors

    def call(self, inputs: Sequence[Tensor]) -> Any:
        if not isinstance(inputs, list | tuple):
            raise ValueError(f"{self.name} takes a list of tensors")
        return self._join(inputs)

    def _join(self, inputs: Sequence[Tensor]) -> Any:
        rank = max(x.ndim for x in inputs)  # the batch stays first when a smaller rank is broadcast
        inputs = [x if x.ndim == rank else x.reshape(len(x), *(1,) * (rank - x.ndim), *x.shape[1:]) for x in inputs]
        return elementwise(self._fold, *inputs)

    def _fold(self, *inputs: Tensor) -> Any:
        return functools.reduce(type(self)._pair, inputs)


class Add(_Merge):
    """The sum."""

    _pair = pyconv.add


class Subtract(_Merge):
    """The first less the second."""

    _pair = pyconv.sub


class Multiply(_Merge):
    """The product, element by element."""

    _pair = pyconv.mul


class Maximum(_Merge):
    """The maximum, element by element."""

    _pair = pyconv.maximum


class Average(Add):
    """The mean, element by element."""

    def _fold(self, *inputs: Tensor) -> Any:
        return super()._fold(*inputs) / len(inputs)


class Concatenate(_Merge):
    """The tensors side by side along `axis`."""

    def __init__(self, axis: int = -1, **others: Any) -> None:
        super().__init__(**others)
        self.axis = axis

    def _join(self, inputs: Sequence[Tensor]) -> Any:
        if inputs[0].ndim == 4 and self.axis in (-1, 3):
            return channels_last(pyconv.cat([channels_first(x) for x in inputs], 1))
        return pyconv.cat(inputs, self.axis)


def _as_function(cls: type[_Merge]) -> Callable[..., Any]:
    def merge(inputs: Sequence[Any], *args: Any, **options: Any) -> Any:
        return cls(*args, **options)(inputs)

    merge.__name__ = merge.__qualname__ = cls.__name__.lower()
    merge.__doc__ = f"`{cls.__name__}()(inputs)`."
    return merge


add, subtract, multiply, maximum = map(_as_function, (Add, Subtract, Multiply, Maximum))
average, concatenate = map(_as_function, (Average, Concatenate))
