"""The activation functions of `nn.functional`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from pyconv.ops.base import apply
from pyconv.ops.curves import Curve
from pyconv.ops.fusable_activation import RELU, Activation
from pyconv.ops.terms import Term, exp, expm1, log1p, log_sigmoid, magnitude, maximum, minimum, sigmoid, where
from pyconv.ops.unary import tanh
from pyconv.ops.writes import assign

if TYPE_CHECKING:
    from pyconv._tensor import Tensor

_RELU6, _SILU, _GELU, _HARDSWISH = map(Activation, ("relu6", "silu", "gelu", "hardswish"))
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_SIXTH = 1 / 6  # a division takes longer than the rest of hardsigmoid; 6 times this is exactly 1
_GELU_LINEAR = 2 * math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715 * _GELU_LINEAR


def _deliver(input: Tensor, result: Tensor, inplace: bool) -> Tensor:
    return assign(input, result) if inplace else result


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`max(input, 0)`."""
    result = apply(RELU, (input,))
    return assign(input, result) if inplace else result


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """`input` brought into [0, 6]."""
    return _deliver(input, apply(_RELU6, (input,)), inplace)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`input`, times `negative_slope` below zero."""
    result = apply(Activation("leaky_relu", float(negative_slope)), (input,))
    return assign(input, result) if inplace else result


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * sigmoid(input)`."""
    return _deliver(input, apply(_SILU, (input,)), inplace)


def _gelu_gate(x: Term) -> Term:
    return sigmoid(x * (x * x * _GELU_CUBIC + _GELU_LINEAR))


def _gelu_gradient(grad: Term, x: Term) -> Term:
    gate = _gelu_gate(x)
    return grad * gate * (1 + (1 - gate) * x * (x * x * (3 * _GELU_CUBIC) + _GELU_LINEAR))


_tanh_gelu = Curve(lambda x: x * _gelu_gate(x), _gelu_gradient)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """`input` times the normal distribution function of it, or that function's "tanh" approximation."""
    if approximate == "none":
        return apply(_GELU, (input,))
    if approximate != "tanh":
        raise RuntimeError(f"gelu: approximate must be 'none' or 'tanh', got {approximate!r}")
    return _tanh_gelu(input)


def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` brought into [min_val, max_val]."""
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val {min_val} is greater than max_val {max_val}")
    return _deliver(input, input.clamp(min_val, max_val), inplace)


_exponential_linear = Curve(
    lambda x, depth, slope, rate: where(x > 0, x * slope, expm1(x * rate) * depth),
    lambda g, x, depth, slope, rate: g * where(x > 0, slope, exp(x * rate) * (depth * rate)),
)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input`, and `alpha * (exp(input) - 1)` below zero."""
    return _deliver(input, _exponential_linear(input, alpha, 1.0, 1.0), inplace)


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input`, and `alpha * (exp(input / alpha) - 1)` below zero."""
    return _deliver(input, _exponential_linear(input, alpha, 1.0, 1 / alpha), inplace)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """The self-normalising multiple of `elu`."""
    return _deliver(input, _exponential_linear(input, _SELU_ALPHA * _SELU_SCALE, _SELU_SCALE, 1.0), inplace)


_softplus = Curve(
    lambda x, beta, threshold: where(x * beta > threshold, x, log1p(exp(x * beta)) / beta),
    lambda g, x, beta, threshold: where(x * beta > threshold, g, g * sigmoid(x * beta)),
)


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * input)) / beta`, and `input` itself where `beta * input` passes the threshold."""
    return _softplus(input, beta, threshold)


_hard_gate = Curve(
    lambda x: minimum(maximum(x + 3, 0), 6) * _SIXTH, lambda g, x: where(magnitude(x) >= 3, 0, g * _SIXTH)
)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """`relu6(input + 3) / 6`."""
    return _deliver(input, _hard_gate(input), inplace)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * hardsigmoid(input)`."""
    return _deliver(input, apply(_HARDSWISH, (input,)), inplace)


def _mish_gate(x: Term) -> Term:
    """`tanh(softplus(x))`, with one exponential. It is 1 to the last bit from 20 on."""
    grown = exp(minimum(x, 20))
    rise = grown * (grown + 2)
    return rise / (rise + 2)


def _mish_gradient(grad: Term, x: Term) -> Term:
    gate = _mish_gate(x)
    return grad * (gate + x * sigmoid(x) * (1 - gate * gate))


_mish = Curve(lambda x: x * _mish_gate(x), _mish_gradient)
_log_sigmoid = Curve(log_sigmoid, lambda g, x: g * sigmoid(-x))


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * tanh(softplus(input))`."""
    return _deliver(input, _mish(input), inplace)


def logsigmoid(input: Tensor) -> Tensor:
    """`log(sigmoid(input))`, without overflow."""
    return _log_sigmoid(input)


def softsign(input: Tensor) -> Tensor:
    """`input / (1 + |input|)`."""
    return input / (input.abs() + 1)


def tanhshrink(input: Tensor) -> Tensor:
    """`input - tanh(input)`."""
    return input - tanh(input)


def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """`input`, and 0 within `lambd` of zero."""
    return input.masked_fill(input.abs() <= lambd, 0)


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """`input` moved towards zero by up to `lambd`."""
    outside = hardshrink(input, lambd)
    return outside - outside.detach().sign() * lambd


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """`input` above the threshold, and `value` elsewhere."""
    return _deliver(input, input.masked_fill(input <= threshold, value), inplace)
