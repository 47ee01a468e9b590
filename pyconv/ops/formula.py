"""Operations that the `map` kernel computes element by element, alone or fused into one program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from pyconv import dtypes
from pyconv.engine import layout
from pyconv.engine.lowering import MAP_CODES, Array, Builder
from pyconv.engine.op import Meta, Op

MAX_INPUTS, MAX_SCALARS, MAX_INSTRUCTIONS = 8, 16, 48
# From this size on, transposing an input first is faster than reading it against the grain.
TRANSPOSE_SIZE = 2048
TRUTHS = {"eq", "ne", "lt", "le", "gt", "ge", "isnan", "isinf"}
TRUTHS |= {"logical_and", "logical_or", "logical_xor", "logical_not"}

# ("load", i) is input i, ("scalar", i) the call's scalar i, ("constant", "0.5") a number, and ("add", a, b) an
# instruction of `map` on other formulas.
Formula = tuple[Any, ...]


def load(index: int) -> Formula:
    return "load", index


def scalar(index: int) -> Formula:
    return "scalar", index


def constant(number: float) -> Formula:
    return "constant", repr(float(number))  # as text, which tells -0.0 from 0.0 and equals itself for NaN


class Pointwise(Op):
    """Each element of the result is a formula of the inputs' elements, broadcast."""

    def formula(self) -> Formula:
        raise NotImplementedError

    def compute_type(self, result: Meta, *inputs: Meta) -> dtypes.dtype:
        return dtypes.arithmetic(result.dtype)

    def lower(self, b: Builder, *inputs: Array) -> Array:
        compute = self.compute_type(b.result(), *(var.meta for var in b.node.inputs if var))
        return emit_formula(b, self.formula(), inputs, b.result(), compute)


def emit_formula(b: Builder, formula: Formula, inputs: Sequence[Array], result: Meta, compute: dtypes.dtype) -> Array:
    """A step of `map`, whose scalars are those of the current call."""
    # What is broadcast in every input is computed once.
    shape = layout.broadcast_shapes((1,) * len(result.shape), *(_distinct(x).shape for x in inputs))
    arrays = [_distinct(x).expand(shape) for x in inputs]
    full = [x for x in arrays if _distinct(x).shape == shape]
    plain = tuple(range(len(shape)))
    order = next((x.order for x in full if x.order != plain), plain)
    arrays = [b.dense(x, order) if x in full and _against_the_grain(x, order) else x for x in arrays]
    out = b.empty(shape, result.dtype, order, reuses=arrays)
    program = compile_formula(formula)
    scalars = [b.scalars[leaf[1]] if leaf[0] == "scalar" else b.constant(float(leaf[1])) for leaf in program.numbers]
    b.emit(
        "map",
        {f"in{index}": array for index, array in enumerate(arrays)},
        {"out0": out},
        {"compute": compute.name, "code": program.code, "results": [len(program.code) // 4 - 1]},
        {f"s{index}": position for index, position in enumerate(scalars)},
    )
    return out.expand(result.shape)


class Compiled(NamedTuple):
    code: list[int]
    numbers: list[Formula]  # the scalars and constants, in the order of the kernel's scalars


def compile_formula(formula: Formula) -> Compiled:
    program = Compiled([], [])
    registers: dict[Formula, int] = {}

    def visit(part: Formula) -> int:
        if part not in registers:
            name, operands = part[0], part[1:]
            if name in ("scalar", "constant"):
                name, operands = "scalar", (len(program.numbers),)
                program.numbers.append(part)
            elif name != "load":
                operands = tuple(map(visit, operands))
            program.code.extend((MAP_CODES[name], *operands, 0, 0)[:4])
            registers[part] = len(registers)
        return registers[part]

    visit(formula)
    return program


def _distinct(x: Array) -> Array:
    return x.strided([extent if stride else 1 for extent, stride in zip(x.shape, x.strides, strict=True)], x.strides)


def _against_the_grain(x: Array, order: Sequence[int]) -> bool:
    def innermost(dims: Sequence[int]) -> int:
        return [dim for dim in dims if x.shape[dim] > 1][-1]

    return x.size >= TRANSPOSE_SIZE and innermost(x.order) != innermost(order)
