"""The formulas of element-wise operations, in ONNX's operators."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from pyconv import dtypes
from pyconv.onnx.draft import Draft, unsupported
from pyconv.ops.formula import TRUTHS, Formula, constant

_SAME_NAME = "add sub mul div pow neg abs sign sqrt reciprocal exp log sin cos tan asin acos atan sinh cosh tanh "
_SAME_NAME += "sigmoid erf floor ceil round relu where"
_OPERATORS = {name: name.capitalize() for name in _SAME_NAME.split()} | {
    "maximum": "Max",
    "minimum": "Min",
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
    "isnan": "IsNaN",
    "isinf": "IsInf",
    **{f"logical_{name}": name.capitalize() for name in ("and", "or", "xor", "not")},
}

_ONE, _HALF = constant(1), constant(0.5)
_REWRITES: dict[str, Callable[..., Formula]] = {
    "ne": lambda a, b: ("logical_not", ("eq", a, b)),
    "rsqrt": lambda x: ("reciprocal", ("sqrt", x)),
    "expm1": lambda x: ("sub", ("exp", x), _ONE),
    "log1p": lambda x: ("log", ("add", x, _ONE)),
    "trunc": lambda x: ("mul", ("sign", x), ("floor", ("abs", x))),
    "leak": lambda a, b, slope: ("where", ("gt", b, constant(0)), a, ("mul", a, slope)),
    "hardswish": lambda x: ("mul", x, ("minimum", ("relu", ("add", ("div", x, constant(6)), _HALF)), _ONE)),
    "silu": lambda x: ("mul", x, ("sigmoid", x)),
    "gelu": lambda x: ("mul", ("mul", x, _HALF), ("add", _ONE, ("erf", ("mul", x, constant(math.sqrt(0.5)))))),
}


def evaluate(
    draft: Draft,
    formula: Formula,
    inputs: Sequence[tuple[str, dtypes.dtype]],
    scalars: Sequence[float],
    compute: dtypes.dtype,
    result: dtypes.dtype,
) -> str:
    """Add the calls that work out `formula` in the type `compute`, and return the name of their result."""
    only_truths = result is dtypes.bool and all(dtype is dtypes.bool for _, dtype in inputs)

    def typed(part: Formula, wanted: dtypes.dtype) -> str:
        name, dtype = visit(part)
        return name if dtype is wanted else draft.cast(name, wanted)

    def visit(part: Formula) -> tuple[str, dtypes.dtype]:
        function, *operands = part
        if function == "load":
            return inputs[operands[0]]
        if function in ("scalar", "constant"):
            number = scalars[operands[0]] if function == "scalar" else float(operands[0])
            return draft.constant(number, compute), compute
        if only_truths:
            function = function.replace("bitwise_", "logical_")
        if function in _REWRITES:
            return visit(_REWRITES[function](*operands))
        if function not in _OPERATORS:
            raise unsupported(function)
        types = [dtypes.bool if function.startswith("logical_") else compute] * len(operands)
        if function == "where":
            types[0] = dtypes.bool
        name = draft.add(_OPERATORS[function], *map(typed, operands, types))
        return name, dtypes.bool if function in TRUTHS else compute

    return typed(formula, result)
