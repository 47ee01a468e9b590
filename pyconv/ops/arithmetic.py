"""Element-wise functions of several operands: arithmetic, comparisons and selection."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from pyconv import dtypes
from pyconv.engine.op import Meta
from pyconv.ops import terms
from pyconv.ops.base import TensorBase, apply, tracks
from pyconv.ops.curves import Curve
from pyconv.ops.elementwise import ROUNDS_FIRST, Elementwise, cast, elementwise
from pyconv.ops.forms import documented, flexible
from pyconv.ops.formula import Formula, Pointwise, load, scalar

if TYPE_CHECKING:
    from pyconv._tensor import Tensor

    Operand = Tensor | float
    Binary = Callable[[Tensor, Operand], Tensor]


def operator(instruction: str) -> Binary:
    if instruction in ROUNDS_FIRST:
        return lambda self, other: elementwise(instruction, self, other)
    with_tensor, with_float = Elementwise(instruction, (None, None)), Elementwise(instruction, (None, float))

    def method(self: Tensor, other: Any) -> Tensor:
        # The two commonest calls skip the sorting of operands, which costs more than recording them.
        if type(other) is float:
            return apply(with_float, (self,), (other,))
        if isinstance(other, TensorBase) and other._meta.device is self._meta.device:
            return apply(with_tensor, (self, other))
        return elementwise(instruction, self, other)

    return method


def reflected(instruction: str) -> Binary:
    return lambda self, other: elementwise(instruction, other, self)


def equality(instruction: str) -> Callable[[Tensor, Any], Any]:
    """`==` or `!=`, which Python answers itself for None and other strangers."""
    numeric = TensorBase, int, float, np.generic, np.ndarray
    return lambda self, other: elementwise(instruction, self, other) if isinstance(other, numeric) else NotImplemented


def _binary(name: str, doc: str, instruction: str = "") -> Binary:
    instruction = instruction or name

    def function(input: Tensor, other: Operand) -> Tensor:
        return elementwise(instruction, input, other)

    return flexible(documented(function, name, doc))


mul: Binary = _binary("mul", "`input * other`.")
true_divide: Binary = _binary("true_divide", "`input / other`.", "div")
floor_divide: Binary = _binary("floor_divide", "`input // other`.", "floor_div")
remainder: Binary = _binary("remainder", "`input % other`, with the sign of `other`.")
fmod: Binary = _binary("fmod", "The remainder of a division, with the sign of `input`.")
maximum: Binary = _binary("maximum", "The larger of each pair; NaN if either is.")
minimum: Binary = _binary("minimum", "The smaller of each pair; NaN if either is.")
atan2: Binary = _binary("atan2", "The angle of the point (`other`, `input`).")
eq: Binary = _binary("eq", "`input == other`.")
ne: Binary = _binary("ne", "`input != other`.")
lt: Binary = _binary("lt", "`input < other`.")
le: Binary = _binary("le", "`input <= other`.")
gt: Binary = _binary("gt", "`input > other`.")
ge: Binary = _binary("ge", "`input >= other`.")
logical_and: Binary = _binary("logical_and", "Whether both are nonzero.")
logical_or: Binary = _binary("logical_or", "Whether either is nonzero.")
logical_xor: Binary = _binary("logical_xor", "Whether exactly one is nonzero.")
bitwise_and: Binary = _binary("bitwise_and", "`input & other`.")
bitwise_or: Binary = _binary("bitwise_or", "`input | other`.")
bitwise_xor: Binary = _binary("bitwise_xor", "`input ^ other`.")
bitwise_left_shift: Binary = _binary("bitwise_left_shift", "`input << other`.", "shift_left")
bitwise_right_shift: Binary = _binary("bitwise_right_shift", "`input >> other`.", "shift_right")


@flexible
def add(input: Tensor, other: Operand, *, alpha: Operand | None = None) -> Tensor:
    """`input + alpha * other`."""
    return elementwise("add", input, other if alpha is None else other * alpha)


@flexible
def sub(input: Tensor, other: Operand, *, alpha: Operand | None = None) -> Tensor:
    """`input - alpha * other`."""
    return elementwise("sub", input, other if alpha is None else other * alpha)


def rsub(input: Tensor, other: Operand, *, alpha: Operand | None = None) -> Tensor:
    """`other - alpha * input`."""
    return elementwise("sub", other, input if alpha is None else input * alpha)


_DIVISIONS = {None: "div", "floor": "floor_div", "trunc": "trunc_div"}


@flexible
def div(input: Tensor, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """`input / other`, rounded to a whole number if `rounding_mode` is "floor" or "trunc"."""
    if rounding_mode not in _DIVISIONS:
        raise RuntimeError(f"div: rounding_mode must be None, 'floor' or 'trunc', got {rounding_mode!r}")
    return elementwise(_DIVISIONS[rounding_mode], input, other)


_QUICK_POWERS: dict[Any, Callable[[Any], Tensor]] = {
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: lambda x: elementwise("sqrt", x),
    -0.5: lambda x: elementwise("rsqrt", x),
    -1: lambda x: elementwise("reciprocal", x),
}


@flexible
def pow(input: Any, exponent: Operand) -> Tensor:
    """`input ** exponent`."""
    if isinstance(input, TensorBase._concrete) and isinstance(exponent, (int, float)):
        if input.dtype.is_floating_point and exponent in _QUICK_POWERS:
            return _QUICK_POWERS[exponent](input)
        if not input.dtype.is_floating_point and isinstance(exponent, int) and exponent < 0:
            raise RuntimeError("pow: integers can't be raised to a negative integer power; convert with .float()")
    return elementwise("pow", input, exponent)


class AddScaled(Pointwise):
    """`x + scalar * a * b`, or with `/ b`, on floating tensors of one description that need no gradient."""

    instruction: str

    def infer(self, x: Meta, a: Meta, b: Meta) -> Meta:
        return x

    def formula(self) -> Formula:
        return "add", load(0), (self.instruction, ("mul", load(1), scalar(0)), load(2))


_ADD_SCALED = {instruction: AddScaled(instruction) for instruction in ("mul", "div")}


def _add_scaled(instruction: str, x: Any, a: Any, b: Any, value: Any) -> Tensor:
    # An optimizer written by hand calls this for every parameter, and one call records faster than three.
    plain = type(value) in (int, float) and isinstance(x, TensorBase) and type(a) is type(b) is TensorBase._concrete
    alike = plain and x._meta == a._meta == b._meta and x._meta.dtype.is_floating_point
    if alike and not (tracks(x) or tracks(a) or tracks(b)):
        return apply(_ADD_SCALED[instruction], (x, a, b), (value,))
    return elementwise("add", x, elementwise(instruction, a * value, b))


@flexible
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Operand = 1) -> Tensor:
    """`input + value * tensor1 * tensor2`."""
    return _add_scaled("mul", input, tensor1, tensor2, value)


@flexible
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Operand = 1) -> Tensor:
    """`input + value * tensor1 / tensor2`."""
    return _add_scaled("div", input, tensor1, tensor2, value)


_LERP_SLOPES = (lambda g, start, end, weight: g * (1 - weight)), (lambda g, start, end, weight: g * weight)
_near_start = Curve(lambda start, end, weight: start + (end - start) * weight, *_LERP_SLOPES)
_near_end = Curve(lambda start, end, weight: end + (end - start) * (weight - 1), *_LERP_SLOPES)


@flexible
def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """`input + weight * (end - input)`, exact at both ends."""
    if not isinstance(weight, TensorBase):
        return apply((_near_start if weight < 0.5 else _near_end).op, (input, end), (float(weight),))
    gap = end - input
    return where(weight < 0.5, input + gap * weight, end - gap * (1 - weight))


@flexible
def where(condition: Tensor, input: Operand | None = None, other: Operand | None = None) -> Any:
    """`input` where the condition holds, and `other` elsewhere. Alone, the condition gives its nonzero indices."""
    if input is None and other is None:
        return condition.nonzero(as_tuple=True)
    return elementwise("where", condition, input, other)


def where_method(self: Tensor, condition: Tensor, other: Operand) -> Tensor:
    """This tensor where the condition holds, and `other` elsewhere."""
    return elementwise("where", condition, self, other)


def as_element(name: str, value: Any, dtype: dtypes.dtype) -> Any:
    """A number, or a tensor of no dimensions, as an element of this type."""
    if isinstance(value, TensorBase._concrete):
        if value.ndim:
            raise RuntimeError(f"{name} takes a number or a tensor of no dimensions, got {value._meta}")
        return cast(value, dtype)
    if isinstance(value, np.generic):
        value = value.item()
    if not isinstance(value, (int, float)):
        raise TypeError(f"{name} takes a number, got {type(value).__name__}")
    if dtype.category != dtypes.INTEGER:
        return float(value) if dtype.is_floating_point else bool(value)
    limits = dtypes.iinfo(dtype)
    if not (limits.min or -limits.max) <= value <= limits.max:
        raise RuntimeError(f"{name}: {value} can't be converted to {dtype} without overflow")
    return int(value)


def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """`input` with `value` where the mask is true."""
    return elementwise("where", mask, as_element("masked_fill", value, input.dtype), input)


_at_least = Curve(lambda x, low: terms.maximum(x, low), lambda g, x, low: terms.gate(g, x - low))
_at_most = Curve(lambda x, high: terms.minimum(x, high), lambda g, x, high: terms.gate(g, high - x))
_between = Curve(
    lambda x, low, high: terms.minimum(terms.maximum(x, low), high),
    lambda g, x, low, high: terms.gate(terms.gate(g, x - low), high - x),
)
_NUMBERS = float, int, np.number


@flexible
def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Each element brought into [min, max]."""
    if isinstance(input, TensorBase) and input._meta.dtype.is_floating_point:
        if isinstance(min, _NUMBERS) and isinstance(max, _NUMBERS):
            return apply(_between.op, (input,), (float(min), float(max)))
        if isinstance(min, _NUMBERS) and max is None:
            return _at_least(input, min)
        if min is None and isinstance(max, _NUMBERS):
            return _at_most(input, max)
    if min is None and max is None:
        raise RuntimeError("clamp: at least one of min and max must be given")
    x = input if min is None else elementwise("maximum", input, min)
    return x if max is None else elementwise("minimum", x, max)


def clamp_min(input: Tensor, min: Operand) -> Tensor:
    """Each element raised to at least `min`."""
    return clamp(input, min)


def clamp_max(input: Tensor, max: Operand) -> Tensor:
    """Each element lowered to at most `max`."""
    return clamp(input, None, max)


def hypot(input: Tensor, other: Tensor) -> Tensor:
    """`sqrt(input**2 + other**2)`."""
    return cast((input.double() ** 2 + other.double() ** 2).sqrt(), result_type(input, other))


def logaddexp(input: Tensor, other: Tensor) -> Tensor:
    """`log(exp(input) + exp(other))`, without overflow."""
    gap = where(input == other, 0.0, input - other)
    return maximum(input, other) + (-gap.abs()).exp().log1p()


def xlogy(input: Tensor, other: Tensor) -> Tensor:
    """`input * log(other)`, and 0 where `input` is."""
    return input * where((input == 0) & ((other <= 0) | (other == math.inf)), 1.0, other).log()


def copysign(input: Tensor, other: Operand) -> Tensor:
    """The magnitude of `input` with the sign of `other`."""
    sign = other if isinstance(other, TensorBase._concrete) else input.new_full((), other, dtype=dtypes.float64)
    return input.abs() * where((sign < 0) | (1 / sign < 0), -1.0, 1.0).to(result_type(input, 1.0))


def isclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """Whether `|input - other| <= atol + rtol * |other|`."""
    gap = maximum(input, other) - minimum(input, other)
    close = (input == other) | ((gap <= other.abs() * rtol + atol) & gap.isfinite())
    return close | (input.isnan() & other.isnan()) if equal_nan else close


def result_type(tensor: Operand, other: Operand) -> dtypes.dtype:
    """The type of `tensor + other`."""
    return dtypes.promote_operands(
        (x.dtype, int(not x.ndim)) if isinstance(x, TensorBase) else (dtypes.OF_NUMBER[type(x)], 2)
        for x in (tensor, other)
    )
