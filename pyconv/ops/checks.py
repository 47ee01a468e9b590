"""Conditions on a tensor's values that are checked inside the plan, with no wait for the host."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyconv import dtypes
from pyconv.engine.lowering import Array, Builder
from pyconv.engine.op import Meta, Op
from pyconv.ops.base import apply
from pyconv.ops.formula import compile_formula, load

if TYPE_CHECKING:
    from pyconv._tensor import Tensor


class Require(Op):
    """Gives 1 for a truth. It divides that by itself as an integer, which faults for a falsehood."""

    message: str

    def infer(self, holds: Meta) -> Meta:
        return holds.like(dtype=dtypes.int64)

    def fault_message(self) -> str:
        return self.message

    def lower(self, b: Builder, holds: Array) -> Array:
        one = b.empty(holds.shape, dtypes.int64)
        code = compile_formula(("floor_div", load(0), load(0))).code
        b.emit("map", {"in0": holds}, {"out0": one}, {"compute": "int64", "code": code, "results": [1]})
        return one


def require(condition: Tensor, message: str, result: Tensor) -> Tensor:
    """`result`; but unless all of `condition` is true, the work that needs it raises, by the next read."""
    return result * apply(Require(message), (condition.all(),))
