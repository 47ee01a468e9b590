"""Batch norm, and normalisation by the statistics of a data set."""

from __future__ import annotations

from typing import Any

import numpy as np

import pyconv
from pyconv._tensor import Tensor
from pyconv.keras import initializers, regularizers
from pyconv.keras.data import batches_of, is_in_memory
from pyconv.keras.layers.base import Layer
from pyconv.keras.tensors import as_array, as_list, channels_first, channels_last
from pyconv.nn import functional as F


class BatchNormalization(Layer):
    """Batch norm. `momentum` weights the old statistics, and the moving variance is biased."""

    def __init__(
        self,
        axis: int = -1,
        momentum: float = 0.99,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        moving_mean_initializer: Any = "zeros",
        moving_variance_initializer: Any = "ones",
        beta_regularizer: Any = None,
        gamma_regularizer: Any = None,
        **others: Any,
    ) -> None:
        super().__init__(**others)
        self.axis, self.momentum, self.epsilon = int(axis), float(momentum), float(epsilon)
        self.center, self.scale = center, scale
        self.beta_initializer = initializers.get(beta_initializer)
        self.gamma_initializer = initializers.get(gamma_initializer)
        self.moving_mean_initializer = initializers.get(moving_mean_initializer)
        self.moving_variance_initializer = initializers.get(moving_variance_initializer)
        self.beta_regularizer = regularizers.get(beta_regularizer)
        self.gamma_regularizer = regularizers.get(gamma_regularizer)

    def build(self, input_shape: Any) -> None:
        shape = (input_shape[self.axis],)
        self.gamma = (
            self._weight("gamma", shape, self.gamma_initializer, self.gamma_regularizer) if self.scale else None
        )
        self.beta = self._weight("beta", shape, self.beta_initializer, self.beta_regularizer) if self.center else None
        self.moving_mean = self._weight("moving_mean", shape, self.moving_mean_initializer, learns=False)
        self.moving_variance = self._weight("moving_variance", shape, self.moving_variance_initializer, learns=False)

    def call(self, x: Tensor, training: bool = False) -> Any:
        def normalize(x: Tensor) -> Tensor:
            weights = self.moving_mean, self.moving_variance, self.gamma, self.beta
            return F.batch_norm(x, *weights, training and self._trainable, 1 - self.momentum, self.epsilon, biased=True)

        axis = self.axis % x.ndim
        if (axis, x.ndim) == (3, 4):
            return channels_last(normalize(channels_first(x)))
        return normalize(x) if axis == 1 else normalize(x.movedim(axis, 1)).movedim(1, axis)


class Normalization(Layer):
    """`(x - mean) / sqrt(variance)` along `axis`, with statistics that are given, or found by `adapt`."""

    def __init__(
        self, axis: Any = -1, mean: Any = None, variance: Any = None, invert: bool = False, **others: Any
    ) -> None:
        super().__init__(**others)
        if (mean is None) != (variance is None):
            raise ValueError("Normalization: give both mean and variance, or neither")
        self.axis = [] if axis is None else as_list(axis)
        self.mean, self.variance, self.invert = mean, variance, invert

    def build(self, input_shape: Any) -> None:
        kept = [axis % len(input_shape) for axis in self.axis]
        self._spread_shape = [size if dim in kept else 1 for dim, size in enumerate(input_shape)]
        self._averaged = tuple(dim for dim in range(len(input_shape)) if dim not in kept)
        shape = [input_shape[dim] for dim in sorted(kept)]
        if self.mean is None:
            self.centre = self._weight("mean", shape, "zeros", learns=False)
            self.spread = self._weight("variance", shape, "ones", learns=False)
            self.count = self._weight("count", (), "zeros", learns=False)  # unused, but Keras's files have it
        else:
            for name, values in (("centre", self.mean), ("spread", self.variance)):
                given = pyconv.tensor(np.array(values, np.float32), device=self.device)
                self.register_buffer(name, given.expand(shape), persistent=False)

    def adapt(self, data: Any) -> None:
        """Take the mean and variance of an array, or of all batches of a data set."""
        if self.mean is not None:
            raise ValueError(f"{self.name} was given its mean and variance, so there is nothing to adapt")
        count, mean, squares = 0, 0.0, 0.0
        for batch in batches_of(data, batch_size=1024 if is_in_memory(data) else None).one_pass():
            x = as_array(batch[0]).astype(np.float64)
            if not self.built:
                self._build_for((None, *x.shape[1:]))
            own = x.mean(self._averaged)
            size, shift = x.size // own.size, own - mean
            squares += x.var(self._averaged) * size + shift**2 * count * size / (count + size)
            mean, count = mean + shift * size / (count + size), count + size
        self.set_weights([mean, squares / count, 0])

    def call(self, x: Tensor) -> Any:
        mean, std = self.centre.reshape(self._spread_shape), self.spread.reshape(self._spread_shape).sqrt()
        std = std.clamp(min=1e-7)
        return x * std + mean if self.invert else (x - mean) / std
