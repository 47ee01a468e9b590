"""Element-wise functions of several instructions as one call each, with slopes that are exact at the corners."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from pyconv import dtypes
from pyconv.engine import layout
from pyconv.engine.op import Meta
from pyconv.ops.base import Node, apply
from pyconv.ops.formula import Formula, Pointwise, load, scalar
from pyconv.ops.terms import Term

if TYPE_CHECKING:
    from pyconv._tensor import Tensor


class Curve:
    """A function of one tensor for each slope, and then of numbers. Its result is floating.

    `value` takes them as terms. A slope takes the result's gradient and the same, and gives one tensor's gradient.
    """

    def __init__(self, value: Callable[..., Term], *slopes: Callable[..., Term]) -> None:
        self._value, self._slopes, self._tensors = value, slopes, len(slopes)
        self.op = CurveValue(self)

    def __call__(self, *operands: Any) -> Tensor:
        return apply(self.op, operands[: self._tensors], tuple(map(float, operands[self._tensors :])))

    def _trace(self, function: Callable[..., Term], loads: Sequence[int]) -> Formula:
        numbers = range(len(inspect.signature(self._value).parameters) - self._tensors)
        return function(*(Term(load(i)) for i in loads), *(Term(scalar(i)) for i in numbers)).formula

    @functools.cached_property
    def formula(self) -> Formula:
        return self._trace(self._value, range(self._tensors))

    @functools.cached_property
    def kept(self) -> tuple[int, ...]:
        """The tensors that some slope reads."""
        loads = range(-1, self._tensors)
        return tuple(sorted({i for slope in self._slopes for i in _loads(self._trace(slope, loads))} - {-1}))

    def slope(self, index: int) -> Formula:
        """Loads the result's gradient, and then the kept tensors."""
        places = [1 + self.kept.index(i) if i in self.kept else -1 for i in range(self._tensors)]
        return self._trace(self._slopes[index], [0, *places])


def _loads(formula: Formula) -> Iterator[int]:
    if formula[0] == "load":
        yield formula[1]
    for part in formula[1:]:
        yield from _loads(part) if isinstance(part, tuple) else ()


class CurveValue(Pointwise):
    curve: Curve

    def infer(self, *inputs: Meta) -> Meta:
        common = dtypes.promote_operands((x.dtype, 0 if x.shape else 1) for x in inputs)
        shape = layout.broadcast_shapes(*(x.shape for x in inputs))
        return inputs[0].like(shape, common if common.is_floating_point else dtypes.default())

    def formula(self) -> Formula:
        return self.curve.formula

    def keeps(self) -> tuple[Sequence[int], Sequence[int]]:
        return self.curve.kept, ()

    def gradient(self, call: Node, grad: Tensor) -> Sequence[Any]:
        inputs = grad, *map(call.input, self.curve.kept)
        slopes = (CurveSlope(self.curve, i) if call.needs(i) else None for i in range(len(call.parents)))
        return [slope and apply(slope, inputs, call.scalars) for slope in slopes]


class CurveSlope(Pointwise):
    curve: Curve
    operand: int

    def infer(self, grad: Meta, *kept: Meta) -> Meta:
        return grad

    def formula(self) -> Formula:
        return self.curve.slope(self.operand)
