"""The activations that convolution, linear and batch-norm kernels can apply on the way out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pyconv import dtypes
from pyconv.engine.op import Meta
from pyconv.ops.base import Node, apply
from pyconv.ops.formula import Formula, Pointwise, constant, load

if TYPE_CHECKING:
    from pyconv._tensor import Tensor

ONE, SIX = constant(1), constant(6)


class Activation(Pointwise):
    """`function` is relu, relu6, leaky_relu, tanh, sigmoid, silu, gelu or hardswish; once fused, also none."""

    function: str
    slope: float = 0.0  # of leaky_relu

    @property
    def slope_from_result(self) -> bool:
        """Whether the gradient can do without the input, which a fused kernel then need not store."""
        return self.function not in ("silu", "gelu", "hardswish") and self.slope >= 0

    @property
    def attributes(self) -> dict[str, str | float]:
        return {"activation": self.function, "slope": float(self.slope)}

    def infer(self, x: Meta) -> Meta:
        exact = x.dtype.is_floating_point or self.function in ("relu", "relu6")
        return x if exact else x.like(dtype=dtypes.default())

    def formula(self) -> Formula:
        x = load(0)
        if self.function == "relu6":
            return "minimum", ("relu", x), SIX
        if self.function == "leaky_relu":
            return "leak", x, x, constant(self.slope)
        return self.function, x

    def keeps(self) -> tuple[Sequence[int], Sequence[int]]:
        return ((), (0,)) if self.slope_from_result else ((0,), ())

    def gradient(self, call: Node, grad: Tensor) -> Sequence[Tensor]:
        return (apply(ActivationGrad(self), (grad, call.output() if self.slope_from_result else call.input(0))),)


NO_ACTIVATION = Activation("none")
RELU = Activation("relu")


class ActivationGrad(Pointwise):
    """Takes the result's gradient, and what the activation keeps: its result or its input."""

    activation: Activation

    def infer(self, grad: Meta, kept: Meta) -> Meta:
        return kept

    def formula(self) -> Formula:
        grad, y = load(0), load(1)
        match self.activation.function:
            case "relu":
                return "gate", grad, y
            case "relu6":
                return "gate", ("gate", grad, y), ("sub", SIX, y)
            case "leaky_relu":
                return "leak", grad, y, constant(self.activation.slope)
            case "tanh":
                return "mul", grad, ("sub", ONE, ("mul", y, y))
            case "sigmoid":
                return "mul", grad, ("mul", y, ("sub", ONE, y))
        x = y
        if self.activation.function == "hardswish":
            return "hardswish_grad", grad, x
        if self.activation.function == "silu":
            sigmoid = "sigmoid", x
            return "mul", grad, ("mul", sigmoid, ("add", ONE, ("mul", x, ("sub", ONE, sigmoid))))
        return "gelu_grad", grad, x


def activate(x: Tensor, activation: Activation) -> Tensor:
    return apply(activation, (x,))
