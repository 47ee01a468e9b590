"""Activation functions, by Keras's names."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pyconv._tensor import Tensor
from pyconv.keras.config import Family
from pyconv.keras.tensors import elementwise, remember
from pyconv.nn import functional as F


def linear(x: Tensor) -> Tensor:
    """No activation."""
    return x


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """Probabilities along `axis`. A cross-entropy that gets them works on the logits instead, in one kernel."""
    y = F.softmax(x, axis)
    return remember(y, "_softmax_logits", x) if axis % x.ndim == x.ndim - 1 else y


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """The logarithm of `softmax`."""
    return F.log_softmax(x, axis)


def sigmoid(x: Tensor) -> Tensor:
    """`1 / (1 + exp(-x))`. A binary cross-entropy that gets it works on the logits instead."""
    return remember(elementwise(F.sigmoid, x), "_sigmoid_logits", x)


def relu(x: Tensor, negative_slope: float = 0.0, max_value: float | None = None, threshold: float = 0.0) -> Tensor:
    """`x` up to `max_value`, and under the `threshold`, `negative_slope * (x - threshold)`."""

    def rectify(x: Tensor) -> Tensor:
        if (negative_slope, max_value, threshold) == (0, 6, 0):
            return F.relu6(x)
        if threshold:
            y = x.where(x > threshold, (x - threshold) * negative_slope)
        else:
            y = F.leaky_relu(x, negative_slope) if negative_slope else F.relu(x)
        return y if max_value is None else y.clamp(max=max_value)  # type: ignore[no-any-return]

    return elementwise(rectify, x)


def leaky_relu(x: Tensor, negative_slope: float = 0.2) -> Tensor:
    """`x`, times `negative_slope` where it is negative."""
    return relu(x, negative_slope)


def _as_in_nn(name: str, function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    def activation(x: Tensor) -> Tensor:
        return elementwise(function, x)

    activation.__name__ = activation.__qualname__ = name
    activation.__doc__ = function.__doc__
    return activation


elu = _as_in_nn("elu", F.elu)
exponential = _as_in_nn("exponential", Tensor.exp)
gelu = _as_in_nn("gelu", F.gelu)
hard_sigmoid = _as_in_nn("hard_sigmoid", F.hardsigmoid)
hard_silu = hard_swish = _as_in_nn("hard_silu", F.hardswish)
mish = _as_in_nn("mish", F.mish)
relu6 = _as_in_nn("relu6", F.relu6)
selu = _as_in_nn("selu", F.selu)
silu = swish = _as_in_nn("silu", F.silu)
softplus = _as_in_nn("softplus", F.softplus)
softsign = _as_in_nn("softsign", F.softsign)
tanh = _as_in_nn("tanh", F.tanh)

_FAMILY = Family("activation", linear, softmax, log_softmax, sigmoid, relu, leaky_relu, elu, exponential, gelu, mish)
_FAMILY.add(hard_sigmoid, hard_silu, relu6, selu, silu, softplus, softsign, tanh, swish=silu, hard_swish=hard_silu)


# Those that a layer may apply straight to its maps, whatever the order of their dimensions.
ON_MAPS: dict[Any, Any] = {linear: linear, relu: F.relu, relu6: F.relu6, tanh: F.tanh, silu: F.silu, gelu: F.gelu}


def get(identifier: Any) -> Any:
    """The function for a name. None is `linear`."""
    return linear if identifier is None else _FAMILY.get(identifier)
