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


BoolTensor = TensorType("BoolTensor", (), {})
ByteTensor = TensorType("ByteTensor", (), {})
IntTensor = TensorType("IntTensor", (), {})
LongTensor = TensorType("LongTensor", (), {})
HalfTensor = TensorType("HalfTensor", (), {})
FloatTensor = TensorType("FloatTensor", (), {})
DoubleTensor = TensorType("DoubleTensor", (), {})


def is_tensor(obj: Any) -> bool:
    """Whether `obj` is a tensor."""
    return isinstance(obj, Tensor)
