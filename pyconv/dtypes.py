"""Element types, and the rule that combines them."""

from __future__ import annotations

import builtins
from collections.abc import Iterable
from typing import Any

import numpy as np

BOOLEAN, INTEGER, FLOATING = range(3)


class dtype:
    """The type of a tensor's elements, such as `pyconv.float32`."""

    def __init__(self, name: str, category: int, storage: str | None = None) -> None:
        self.name = name
        self.category = category
        self.storage: np.dtype[Any] = np.dtype(storage or name)  # NumPy lacks bfloat16, and holds its bits
        self.itemsize = self.storage.itemsize
        self.is_floating_point = category == FLOATING
        self.is_signed = category == FLOATING or self.storage.kind == "i"
        self.is_complex = False

    def __repr__(self) -> str:
        return f"pyconv.{self.name}"

    def __reduce__(self) -> str:
        return self.name


bool = dtype("bool", BOOLEAN)
uint8 = dtype("uint8", INTEGER)
int8 = dtype("int8", INTEGER)
int16 = dtype("int16", INTEGER)
int32 = dtype("int32", INTEGER)
int64 = dtype("int64", INTEGER)
float16 = dtype("float16", FLOATING)
bfloat16 = dtype("bfloat16", FLOATING, "uint16")
float32 = dtype("float32", FLOATING)
float64 = dtype("float64", FLOATING)

ALL = (bool, uint8, int8, int16, int32, int64, float16, bfloat16, float32, float64)
OF_NUMBER: dict[type, dtype] = {builtins.bool: bool, int: int64, float: float32}
_OF_NUMPY = {each.storage: each for each in ALL if each is not bfloat16}


def default() -> dtype:
    """The type of Python's floats in tensors: float32, until `set_default_dtype` changes it."""
    return OF_NUMBER[float]


def of_numpy(kind: np.dtype[Any]) -> dtype:
    if kind not in _OF_NUMPY:
        names = ", ".join(map(str, _OF_NUMPY))
        raise TypeError(f"can't convert a NumPy array of type {kind}; the supported types are {names}")
    return _OF_NUMPY[kind]


def promote_types(type1: dtype, type2: dtype) -> dtype:
    """The smallest type that holds the values of both."""
    if type1.category != type2.category:
        return type1 if type1.category > type2.category else type2
    if type1 is not type2 and type1.itemsize == type2.itemsize:
        return float32 if type1.is_floating_point else int16
    return type1 if type1.itemsize > type2.itemsize else type2


def promote_operands(operands: Iterable[tuple[dtype, int]]) -> dtype:
    """The common type of (dtype, priority) pairs: 0 for a tensor, 1 for one of no dimensions, 2 for a number.

    An operand of lower priority counts only where it is of a higher category.
    """
    best: dict[int, dtype] = {}
    for kind, priority in operands:
        best[priority] = promote_types(best.get(priority, kind), kind)
    return max((best[priority] for priority in sorted(best)), key=lambda kind: kind.category)


def arithmetic(kind: dtype) -> dtype:
    """The type in which kernels compute on `kind`."""
    return int64 if kind.category != FLOATING else float64 if kind is float64 else float32


class finfo:
    """The limits of a floating-point type."""

    def __init__(self, type: dtype = float32) -> None:
        if not type.is_floating_point:
            raise TypeError(f"finfo needs a floating-point type, got {type}; use iinfo")
        limits = np.finfo(np.float32 if type is bfloat16 else type.storage)
        self.bits = 8 * type.itemsize
        self.eps = 2.0**-7 if type is bfloat16 else float(limits.eps)
        self.max = (2 - self.eps) * 2.0 ** (limits.maxexp - 1)
        self.min = -self.max
        self.tiny = self.smallest_normal = float(limits.tiny)


class iinfo:
    """The limits of an integer type."""

    def __init__(self, type: dtype) -> None:
        if type.category != INTEGER:
            raise TypeError(f"iinfo needs an integer type, got {type}; use finfo")
        limits = np.iinfo(type.storage)
        self.bits, self.min, self.max = limits.bits, limits.min, limits.max
