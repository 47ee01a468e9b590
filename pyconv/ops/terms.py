"""Formulas of `map` in Python's own notation: `where(x > 0, x, exp(x) - 1)` on terms is a term."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pyconv.ops.formula import Formula, constant


def _instruction(name: str, reflected: bool = False) -> Callable[..., Term]:
    def build(*operands: Term | float) -> Term:
        parts = [each.formula if isinstance(each, Term) else constant(each) for each in operands]
        return Term((name, *(parts[::-1] if reflected else parts)))

    return build


class Term:
    def __init__(self, formula: Formula) -> None:
        self.formula = formula

    __add__: Any = _instruction("add")
    __radd__: Any = _instruction("add", reflected=True)
    __sub__: Any = _instruction("sub")
    __rsub__: Any = _instruction("sub", reflected=True)
    __mul__: Any = _instruction("mul")
    __rmul__: Any = _instruction("mul", reflected=True)
    __truediv__: Any = _instruction("div")
    __rtruediv__: Any = _instruction("div", reflected=True)
    __pow__: Any = _instruction("pow")
    __gt__: Any = _instruction("gt")
    __ge__: Any = _instruction("ge")
    __neg__: Any = _instruction("neg")


exp, expm1, log1p, sigmoid, sign, sqrt = map(_instruction, ("exp", "expm1", "log1p", "sigmoid", "sign", "sqrt"))
equal, gate, magnitude, where = map(_instruction, ("eq", "gate", "abs", "where"))
leak, maximum, minimum = map(_instruction, ("leak", "maximum", "minimum"))


def log_sigmoid(x: Term) -> Term:
    return minimum(x, 0) - log1p(exp(-magnitude(x)))
