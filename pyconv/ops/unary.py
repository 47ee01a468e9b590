"""Element-wise functions of one tensor."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pyconv import dtypes
from pyconv.ops import terms
from pyconv.ops.base import TensorBase, apply
from pyconv.ops.composite import floating, widened, with_gradient
from pyconv.ops.curves import Curve
from pyconv.ops.elementwise import Elementwise, cast, elementwise
from pyconv.ops.forms import documented, flexible
from pyconv.ops.fusable_activation import Activation

if TYPE_CHECKING:
    from pyconv._tensor import Tensor

    Unary = Callable[[Tensor], Tensor]


def _instruction(name: str, doc: str) -> Unary:
    op = Elementwise(name, (None,))

    def function(input: Tensor) -> Tensor:
        return apply(op, (input,)) if isinstance(input, TensorBase) else elementwise(name, input)

    return flexible(documented(function, name, doc))


def _activation(name: str, doc: str) -> Unary:
    op = Activation(name)

    def function(input: Tensor) -> Tensor:
        return apply(op, (input,))

    return flexible(documented(function, name, doc))


def _formula(name: str, doc: str, formula: Callable[[Any], Tensor]) -> Unary:
    def function(input: Tensor) -> Tensor:
        x = floating(input)
        return cast(formula(widened(x)), x.dtype)

    return flexible(documented(function, name, doc))


neg: Unary = _instruction("neg", "`-input`.")
abs: Unary = _instruction("abs", "The absolute value.")
sign: Unary = _instruction("sign", "-1, 0 or 1.")
sqrt: Unary = _instruction("sqrt", "The square root.")
rsqrt: Unary = _instruction("rsqrt", "One over the square root.")
reciprocal: Unary = _instruction("reciprocal", "`1 / input`.")
exp: Unary = _instruction("exp", "The exponential.")
expm1: Unary = _instruction("expm1", "`exp(input) - 1`, accurate near 0.")
log: Unary = _instruction("log", "The natural logarithm.")
log1p: Unary = _instruction("log1p", "`log(1 + input)`, accurate near 0.")
sin: Unary = _instruction("sin", "The sine.")
cos: Unary = _instruction("cos", "The cosine.")
tan: Unary = _instruction("tan", "The tangent.")
asin: Unary = _instruction("asin", "The inverse sine.")
acos: Unary = _instruction("acos", "The inverse cosine.")
atan: Unary = _instruction("atan", "The inverse tangent.")
sinh: Unary = _instruction("sinh", "The hyperbolic sine.")
cosh: Unary = _instruction("cosh", "The hyperbolic cosine.")
erf: Unary = _instruction("erf", "The error function.")
floor: Unary = _instruction("floor", "Rounded down.")
ceil: Unary = _instruction("ceil", "Rounded up.")
trunc: Unary = _instruction("trunc", "Rounded towards zero.")
isnan: Unary = _instruction("isnan", "Whether each element is NaN.")
isinf: Unary = _instruction("isinf", "Whether each element is infinite.")
logical_not: Unary = _instruction("logical_not", "Whether each element is zero.")

relu: Unary = _activation("relu", "`max(input, 0)`.")
tanh: Unary = _activation("tanh", "The hyperbolic tangent.")
sigmoid: Unary = _activation("sigmoid", "`1 / (1 + exp(-input))`.")


def _asinh_of(x: terms.Term) -> terms.Term:
    size = terms.magnitude(x)
    return terms.sign(x) * terms.log1p(size + size / (1 / size + terms.sqrt(1 + 1 / (size * size))))


_asinh = Curve(_asinh_of, lambda g, x: g / terms.sqrt(x * x + 1))


def _acosh(x: Tensor) -> Tensor:
    excess = x - 1
    return (excess + excess.sqrt() * (x + 1).sqrt()).log1p()


exp2: Unary = _formula("exp2", "`2 ** input`.", lambda x: elementwise("pow", 2.0, x))
log2: Unary = _formula("log2", "The logarithm to base 2.", lambda x: _logarithm(x, 2))
log10: Unary = _formula("log10", "The logarithm to base 10.", lambda x: _logarithm(x, 10))
asinh: Unary = _formula("asinh", "The inverse of `sinh`.", _asinh)
acosh: Unary = _formula("acosh", "The inverse of `cosh`.", _acosh)
atanh: Unary = _formula("atanh", "The inverse of `tanh`.", lambda x: (x.log1p() - (-x).log1p()) * 0.5)
erfc: Unary = _formula("erfc", "`1 - erf(input)`.", lambda x: 1 - x.double().erf())
frac: Unary = _formula("frac", "The fractional part.", lambda x: x - x.detach().trunc())
rad2deg: Unary = _formula("rad2deg", "Radians as degrees.", lambda x: x * math.degrees(1))
deg2rad: Unary = _formula("deg2rad", "Degrees as radians.", lambda x: x * math.radians(1))


def _logarithm(x: Tensor, base: int) -> Tensor:
    # In float64, so that powers of the base give whole numbers.
    return x.double().log() / math.log(base)


def _erfinv(y: Tensor) -> Tensor:
    """Winitzki's estimate, good to 2e-3, and then Newton's method."""
    target = y.double()
    tail = (-target * target).log1p() / 0.147
    middle = 2 / (math.pi * 0.147) + tail * (0.147 / 2)
    x = edge = target.sign() * ((middle * middle - tail).sqrt() - middle).sqrt()
    for _ in range(4):
        x = x - (x.erf() - target) * _erfinv_slope(x)
    return cast(x.where(target.abs() < 1, edge), y.dtype)


def _erfinv_slope(x: Tensor) -> Tensor:
    return (x * x).exp() * (math.sqrt(math.pi) / 2)


def erfinv(input: Tensor) -> Tensor:
    """The inverse of `erf`."""
    y = floating(input)
    x = _erfinv(y.detach())
    with_gradient((x,), (y,), lambda g, y: g * _erfinv_slope(_erfinv(y)))
    return x


def positive(input: Tensor) -> Tensor:
    """`+input`."""
    return input


@flexible
def square(input: Tensor) -> Tensor:
    """`input * input`."""
    return elementwise("mul", input, input)


@flexible
def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """Rounded to this many decimals, ties to even."""
    if decimals > 0:
        return elementwise("round", input * 10.0**decimals) / 10.0**decimals
    return elementwise("round", input / 10.0**-decimals) * 10.0**-decimals if decimals else elementwise("round", input)


def bitwise_not(input: Tensor) -> Tensor:
    """`~input`."""
    return elementwise("logical_not" if input.dtype is dtypes.bool else "bitwise_not", input)


def isfinite(input: Tensor) -> Tensor:
    """Whether each element is neither NaN nor infinite."""
    return elementwise("lt", abs(floating(input)), math.inf)


def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """The inverse of `sigmoid`, of `input` brought into [eps, 1 - eps]."""
    p = floating(input) if eps is None else input.clamp(eps, 1 - eps)
    return (p / (1 - p)).log()


def nan_to_num(input: Tensor, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Tensor:
    """`input` with numbers for NaN and the infinities; by default 0 and the type's extremes."""
    if not input.dtype.is_floating_point:
        return input.clone()
    largest = dtypes.finfo(input.dtype).max
    result = input.masked_fill(input == math.inf, largest if posinf is None else posinf)
    result = result.masked_fill(input == -math.inf, -largest if neginf is None else neginf)
    return result.masked_fill(isnan(input), nan or 0.0)
