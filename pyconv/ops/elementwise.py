"""The element-wise primitives: every instruction of `map`, with type promotion and its gradient; casts and fills."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pyconv import dtypes
from pyconv.devices import CPU, device
from pyconv.engine import layout
from pyconv.engine.layout import Ints
from pyconv.engine.lowering import Array, Builder
from pyconv.engine.op import Meta
from pyconv.ops.base import Node, TensorBase, apply
from pyconv.ops.formula import TRUTHS, Formula, Pointwise, constant, load, scalar

if TYPE_CHECKING:
    from pyconv._tensor import Tensor

EXACT_INTEGER = 1 << 53  # scalars are doubles

_REAL = {"div", "atan2", "sqrt", "rsqrt", "reciprocal", "exp", "expm1", "log", "log1p", "erf"}
_REAL |= {"sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh"}
_WHOLE = {"bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not", "shift_left", "shift_right"}
ROUNDS_FIRST = {"eq", "ne", "lt", "le", "gt", "ge", "floor_div", "trunc_div", "remainder", "fmod"}
_NARROW = {dtypes.uint8, dtypes.int8, dtypes.int16, dtypes.int32, dtypes.float16, dtypes.bfloat16}


def _share(grad: Any, wins: Any, ties: Any) -> Any:
    return elementwise("where", ties, grad * 0.5, elementwise("where", wins, grad, 0.0))


def _power_slope(g: Any, a: Any, b: Any) -> Any:
    if isinstance(b, TensorBase):
        return elementwise("where", elementwise("eq", b, 0), 0.0, g * b * a ** (b - 1))  # type: ignore[operator]
    return g * b * a ** (b - 1) if b else g * 0.0


def _exponent_slope(g: Any, a: Any, b: Any) -> Any:
    base = a if isinstance(a, TensorBase) else b.new_full((), a)
    return elementwise("where", (base == 0) & (b >= 0), 0.0, g * base**b * elementwise("log", base))


# For each operand, its gradient from the result's gradient g and the operands...
_BY_OPERANDS: dict[str, Sequence[Any]] = {
    "mul": (lambda g, a, b: g * b, lambda g, a, b: g * a),
    "div": (lambda g, a, b: g / b, lambda g, a, b: -g * (a / b) / b),
    "pow": (_power_slope, _exponent_slope),
    "remainder": (lambda g, a, b: g, lambda g, a, b: -g * elementwise("floor_div", a, b)),
    "fmod": (lambda g, a, b: g, lambda g, a, b: -g * elementwise("trunc_div", a, b)),
    "maximum": (lambda g, a, b: _share(g, ~(a < b), a == b), lambda g, a, b: _share(g, ~(b < a), a == b)),
    "minimum": (lambda g, a, b: _share(g, ~(a > b), a == b), lambda g, a, b: _share(g, ~(b > a), a == b)),
    "atan2": (lambda g, a, b: g * b / (a * a + b * b), lambda g, a, b: -g * a / (a * a + b * b)),
    "where": (None, lambda g, c, *_: elementwise("where", c, g, 0.0), lambda g, c, *_: elementwise("where", c, 0.0, g)),
    "add": (lambda g, a, b: g, lambda g, a, b: g),
    "sub": (lambda g, a, b: g, lambda g, a, b: -g),
    "neg": (lambda g, a: -g,),
    "abs": (lambda g, a: g * elementwise("sign", a),),
    "log": (lambda g, a: g / a,),
    "log1p": (lambda g, a: g / (a + 1),),
    "sin": (lambda g, a: g * elementwise("cos", a),),
    "cos": (lambda g, a: -g * elementwise("sin", a),),
    "asin": (lambda g, a: g * elementwise("rsqrt", 1 - a * a),),
    "acos": (lambda g, a: -g * elementwise("rsqrt", 1 - a * a),),
    "atan": (lambda g, a: g / (1 + a * a),),
    "sinh": (lambda g, a: g * elementwise("cosh", a),),
    "cosh": (lambda g, a: g * elementwise("sinh", a),),
    "erf": (lambda g, a: g * elementwise("exp", -(a * a)) * (2 / math.sqrt(math.pi)),),
}
# ...or from g and the result y, which is the cheaper one to keep.
_BY_RESULT: dict[str, Callable[[Any, Any], Any]] = {
    "exp": lambda g, y: g * y,
    "expm1": lambda g, y: g * (y + 1),
    "sqrt": lambda g, y: g / (y * 2),
    "rsqrt": lambda g, y: g * (y * y * y) * -0.5,
    "reciprocal": lambda g, y: -g * (y * y),
    "tan": lambda g, y: g * (y * y + 1),
}
_FLAT = {"sign", "floor", "ceil", "round", "trunc", "floor_div", "trunc_div"}


class Elementwise(Pointwise):
    function: str
    numbers: tuple[type | None, ...]  # for each operand, the type of a Python number, or None for a tensor

    def _operands(self, tensors: Sequence[Any], numbers: Sequence[Any]) -> list[Any]:
        sources = iter(tensors), iter(numbers)
        return [next(sources[kind is not None]) for kind in self.numbers]

    def _common_type(self, inputs: Sequence[Meta]) -> dtypes.dtype:
        numbers = [(dtypes.OF_NUMBER[kind], 2) for kind in self.numbers if kind]
        operands = self._operands([(x.dtype, 0 if x.shape else 1) for x in inputs], numbers)
        common = dtypes.promote_operands(operands[self.function == "where" :])
        return dtypes.default() if self.function in _REAL and not common.is_floating_point else common

    def infer(self, *inputs: Meta) -> Meta:
        common = self._common_type(inputs)
        if self.function == "where" and inputs[0].dtype is not dtypes.bool:
            raise RuntimeError(f"where: the condition must be a bool tensor, got {inputs[0].dtype}")
        if self.function in _WHOLE and common.is_floating_point:
            raise RuntimeError(f"{self.function} needs integer or bool tensors, got {common}")
        if self.function in ("sub", "neg") and common is dtypes.bool:
            raise RuntimeError("`-` is not defined for bool tensors; use `^` or `~`")
        shape = layout.broadcast_shapes(*(x.shape for x in inputs))
        return inputs[0].like(shape, dtypes.bool if self.function in TRUTHS else common)

    def compute_type(self, result: Meta, *inputs: Meta) -> dtypes.dtype:
        return dtypes.arithmetic(self._common_type(inputs))

    def formula(self) -> Formula:
        places = range(len(self.numbers))
        return self.function, *self._operands([load(i) for i in places], [scalar(i) for i in places])

    def keeps(self) -> tuple[Sequence[int], Sequence[int]]:
        function, tensors = self.function, self.numbers.count(None)
        if function in ("add", "sub", "neg") or (function == "mul" and tensors == 1):
            return (), ()
        if function in _BY_OPERANDS:
            return range(1 if function == "where" else tensors), ()
        return (), (0,) if function in _BY_RESULT else ()

    def gradient(self, call: Node, grad: Tensor) -> Sequence[Any]:
        function, count = self.function, len(call.parents)
        if function in _BY_RESULT:
            return (_BY_RESULT[function](grad, call.output()),)
        if function in _FLAT:
            return [grad.new_zeros(meta.shape) for meta in call.metas]
        kept = self.keeps()[0]
        operands = self._operands([call.input(i) if i in kept else None for i in range(count)], call.scalars)
        rules = [rule for rule, kind in zip(_BY_OPERANDS[function], self.numbers, strict=True) if kind is None]
        return [rule(grad, *operands) if call.needs(i) else None for i, rule in enumerate(rules)]


def elementwise(function: str, *operands: Any) -> Tensor:
    """One instruction of `map` on tensors and numbers, of which at least one is a tensor."""
    tensors, numbers = [], []
    kinds: list[type | None] = []
    for x in operands:
        kind = type(x)
        if isinstance(x, TensorBase):
            tensors.append(x)
            kinds.append(None)
        elif kind is float or kind is bool or (kind is int and -EXACT_INTEGER <= x <= EXACT_INTEGER):
            numbers.append(x)
            kinds.append(kind)
        else:
            return elementwise(function, *_plain(function, operands))
    if len(tensors) > 1 and len({x._meta.device for x in tensors}) > 1:
        tensors = _gather_scalars(tensors)
    elif not tensors:
        raise TypeError(f"{function} expected a Tensor, got {', '.join(type(x).__name__ for x in operands)}")
    op = Elementwise(function, tuple(kinds))
    if function in ROUNDS_FIRST and not _NARROW.isdisjoint([x._meta.dtype for x in tensors]):
        common = op._common_type([x._meta for x in tensors])
        if common in _NARROW and (function in TRUTHS or not common.is_floating_point):
            tensors = [_element(x, common, tensors[0].device) for x in op._operands(tensors, numbers)]
            op, numbers = Elementwise(function, (None,) * len(tensors)), []
    return apply(op, tensors, numbers)


def _element(x: Any, dtype: dtypes.dtype, place: device) -> Tensor:
    """Kernels compute in a wider type, which would neither round nor wrap an operand as `dtype` does."""
    return cast(x, dtype) if isinstance(x, TensorBase._concrete) else filled((), x, dtype, place)


def _plain(function: str, operands: Sequence[Any]) -> list[Any]:
    """The operands with NumPy's numbers, arrays and very large integers converted."""
    plain = []
    for x in operands:
        if isinstance(x, np.generic):
            x = x.item()
        if isinstance(x, np.ndarray) or (isinstance(x, int) and abs(x) > EXACT_INTEGER):
            x = TensorBase._adopt(np.array(x, None if isinstance(x, np.ndarray) else np.int64))
        elif isinstance(x, (int, float)) and type(x) is not bool:
            x = int(x) if isinstance(x, int) else float(x)
        elif not isinstance(x, (TensorBase, bool)):
            raise TypeError(f"{function} expected tensors or numbers, got {type(x).__name__}")
        plain.append(x)
    return plain


def _gather_scalars(tensors: Sequence[Any]) -> list[Any]:
    """As in PyTorch, a CPU tensor of no dimensions combines with tensors of any device."""
    place = next(x.device for x in tensors if x.device is not CPU)
    return [x.to(place) if x.device is CPU and not x.shape else x for x in tensors]


class Cast(Pointwise):
    dtype: dtypes.dtype

    def infer(self, x: Meta) -> Meta:
        return x.like(dtype=self.dtype)

    def formula(self) -> Formula:
        return load(0)

    def compute_type(self, result: Meta, *inputs: Meta) -> dtypes.dtype:
        return dtypes.arithmetic(result.dtype if result.dtype.is_floating_point else inputs[0].dtype)

    def gradient(self, call: Node, grad: Tensor) -> Sequence[Tensor]:
        return (grad,)

    def lower(self, b: Builder, *inputs: Array) -> Array:
        return b.cast(inputs[0], self.dtype)


def cast(x: Tensor, dtype: dtypes.dtype) -> Tensor:
    return x if x._meta.dtype is dtype else apply(Cast(dtype), (x,))


class Fill(Pointwise):
    shape: Ints
    dtype: dtypes.dtype
    device: device

    def infer(self) -> Meta:
        return Meta(self.shape, self.dtype, self.device)

    def formula(self) -> Formula:
        return scalar(0)


class Seed(Fill):
    """The ones that a backward pass starts from. A plan knows their value, which it does not of a `Fill`."""

    def formula(self) -> Formula:
        return constant(1)


def filled(shape: Ints, number: float, dtype: dtypes.dtype, place: device) -> Tensor:
    """A tensor that holds `number` everywhere, on a resolved device."""
    if dtype is dtypes.bool:
        number = bool(number)
    elif dtype is dtypes.int64 and abs(number) > EXACT_INTEGER:
        return TensorBase._adopt(np.array(number, np.int64)).to(place).expand(shape).clone()
    return apply(Fill(shape, dtype, place), (), (number,), place)
