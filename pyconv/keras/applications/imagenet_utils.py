"""The input that these networks expect, and the names of their outputs."""

from __future__ import annotations

from typing import Any

import numpy as np

from pyconv._tensor import Tensor
from pyconv.keras import layers
from pyconv.keras.layers.base import KerasTensor
from pyconv.keras.tensors import as_array, as_tensor
from pyconv.vision.models import ResNet18_Weights

_MEAN = np.array([103.939, 116.779, 123.68], np.float32)  # of blue, green and red


def preprocess_input(x: Any) -> Any:
    """RGB from 0 to 255 becomes BGR less ImageNet's mean, as in Keras. `x` is an array, a tensor or a symbolic one."""
    if isinstance(x, KerasTensor):  # as a layer that any model file can hold
        layer = layers.Dense(3, kernel_initializer="zeros", trainable=False)
        y = layer(x)
        layer.set_weights([np.eye(3)[::-1], -_MEAN])
        return y
    if isinstance(x, Tensor):
        return x.flip(-1) - as_tensor(_MEAN, x.device)
    return np.asarray(x, np.float32)[..., ::-1] - _MEAN


def decode_predictions(preds: Any, top: int = 5) -> list[list[tuple[int, str, float]]]:
    """For each row, the number, name and score of its `top` classes."""
    scores, names = as_array(preds), ResNet18_Weights.DEFAULT.meta["categories"]
    if scores.shape[1:] != (len(names),):
        raise ValueError(f"decode_predictions: expected the shape (N, {len(names)}), got {scores.shape}")
    return [[(n, names[n], float(row[n])) for n in np.argsort(-row)[:top].tolist()] for row in scores]
