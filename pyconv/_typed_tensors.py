"""`FloatTensor` and its kin, which make and recognise CPU tensors of one type."""

from __future__ import annotations

from typing import Any

from pyconv import dtypes
from pyconv._tensor import Tensor
from pyconv._tensor_core import LEGACY_TYPES, legacy_tensor


class TensorType(type):
    """Called with sizes it gives zeros of that shape, and called with data a tensor of it."""

    @property
    def dtype(cls) -> dtypes.dtype:
        return LEGACY_TYPES[cls.__name__]  # type: ignore[no-any-return]

    def __call__(cls, *args: Any) -> Tensor:
        return legacy_tensor(args, cls.dtype)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, Tensor) and instance.dtype is cls.dtype and not instance.is_cuda


def _tensor_type(name: str) -> TensorType:
    doc = f"A CPU tensor of {LEGACY_TYPES[name].name}: zeros of the given sizes, or a copy of data."
    return TensorType(name, (), {"__doc__": doc})


BoolTensor = _tensor_type("BoolTensor")
ByteTensor = _tensor_type("ByteTensor")
IntTensor = _tensor_type("IntTensor")
LongTensor = _tensor_type("LongTensor")
HalfTensor = _tensor_type("HalfTensor")
FloatTensor = _tensor_type("FloatTensor")
DoubleTensor = _tensor_type("DoubleTensor")


def is_tensor(obj: Any) -> bool:
    """Whether `obj` is a tensor."""
    return isinstance(obj, Tensor)
