"""The first values of weights."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pyconv.keras.config import Configurable, Family, one_of, refuse_others
from pyconv.random import numpy_generator

_TRUNCATED_STD = 0.87962566103423978  # of a standard normal distribution that is cut off at ±2


class Initializer(Configurable):
    """Called with a shape, gives an array. With a `seed` it gives the same one every time."""

    _module = "keras.initializers"
    seed: int | None = None

    def __call__(self, shape: Sequence[int], dtype: Any = None) -> np.ndarray:
        rng = numpy_generator() if self.seed is None else np.random.default_rng(self.seed)
        return self._draw(rng, tuple(shape)).astype(dtype or np.float32, copy=False)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        raise NotImplementedError(f"{type(self).__name__} must define __call__")


class Constant(Initializer):
    """One value everywhere."""

    def __init__(self, value: Any = 0.0) -> None:
        self.value = value

    def __call__(self, shape: Sequence[int], dtype: Any = None) -> np.ndarray:
        return np.full(shape, self.value, dtype or np.float32)


class Zeros(Constant):
    """Zeros."""

    def __init__(self) -> None:
        super().__init__(0.0)


class Ones(Constant):
    """Ones."""

    def __init__(self) -> None:
        super().__init__(1.0)


class RandomUniform(Initializer):
    """Uniform from `minval` to `maxval`."""

    def __init__(self, minval: float = -0.05, maxval: float = 0.05, seed: int | None = None) -> None:
        self.minval, self.maxval, self.seed = minval, maxval, seed

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.random(shape, np.float32) * (self.maxval - self.minval) + self.minval


class RandomNormal(Initializer):
    """Normal."""

    def __init__(self, mean: float = 0.0, stddev: float = 0.05, seed: int | None = None) -> None:
        self.mean, self.stddev, self.seed = mean, stddev, seed

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.standard_normal(shape, np.float32) * self.stddev + self.mean


class TruncatedNormal(RandomNormal):
    """Normal, but drawn again where it falls over two deviations from the mean."""

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        values = rng.standard_normal(math.prod(shape), np.float32)
        outside = np.flatnonzero(abs(values) > 2)
        while len(outside):
            values[outside] = rng.standard_normal(len(outside), np.float32)
            outside = outside[abs(values[outside]) > 2]
        return values.reshape(shape) * self.stddev + self.mean


class VarianceScaling(Initializer):
    """A variance of `scale` over the number of a unit's inputs (`fan_in`), outputs (`fan_out`) or their mean."""

    def __init__(
        self,
        scale: float = 1.0,
        mode: str = "fan_in",
        distribution: str = "truncated_normal",
        seed: int | None = None,
        **others: Any,
    ) -> None:
        refuse_others(self, others)
        self.scale, self.seed = scale, seed
        self.mode = one_of(self, "mode", mode, "fan_in", "fan_out", "fan_avg")
        distributions = "truncated_normal", "normal", "untruncated_normal", "uniform"
        self.distribution = one_of(self, "distribution", distribution, *distributions)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        *window, inputs, outputs = shape if len(shape) > 1 else (math.prod(shape),) * 2
        units = {"fan_in": inputs, "fan_out": outputs, "fan_avg": (inputs + outputs) / 2}[self.mode]
        std = math.sqrt(self.scale / max(1, units * math.prod(window)))
        if self.distribution == "uniform":
            return RandomUniform(-std * math.sqrt(3), std * math.sqrt(3))._draw(rng, shape)
        if self.distribution == "untruncated_normal":
            return RandomNormal(0, std)._draw(rng, shape)
        return TruncatedNormal(0, std / _TRUNCATED_STD)._draw(rng, shape)


class _Preset(VarianceScaling):
    _arguments: tuple[float, str, str]

    def __init__(self, seed: int | None = None, **others: Any) -> None:
        super().__init__(*self._arguments, seed, **others)


class GlorotUniform(_Preset):
    """Uniform, with a variance of 2 / (fan_in + fan_out). The default for kernels."""

    _arguments = 1.0, "fan_avg", "uniform"


class GlorotNormal(_Preset):
    """Truncated normal, with a variance of 2 / (fan_in + fan_out)."""

    _arguments = 1.0, "fan_avg", "truncated_normal"


class HeUniform(_Preset):
    """Uniform, with a variance of 2 / fan_in."""

    _arguments = 2.0, "fan_in", "uniform"


class HeNormal(_Preset):
    """Truncated normal, with a variance of 2 / fan_in."""

    _arguments = 2.0, "fan_in", "truncated_normal"


class LecunUniform(_Preset):
    """Uniform, with a variance of 1 / fan_in."""

    _arguments = 1.0, "fan_in", "uniform"


class LecunNormal(_Preset):
    """Truncated normal, with a variance of 1 / fan_in."""

    _arguments = 1.0, "fan_in", "truncated_normal"


_FAMILY = Family("initializer", Constant, Zeros, Ones, RandomUniform, RandomNormal, TruncatedNormal, VarianceScaling)
_FAMILY.add(*_Preset.__subclasses__(), uniform=RandomUniform, normal=RandomNormal)
get = _FAMILY.get
