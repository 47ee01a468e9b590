"""What the pickle in a checkpoint may build, beyond plain data: tensors, and on request whole models."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pickle import UnpicklingError
from typing import Any

import numpy as np

import pyconv
from pyconv import dtypes
from pyconv._tensor import Tensor
from pyconv._unpickle import Builder, Unpickler, expect
from pyconv.nn import Module, Parameter
from pyconv.nn.hooks import Hooks
from pyconv.serialization.elements import Storage

STORAGE_NAMES = {
    dtypes.bool: "BoolStorage",
    dtypes.uint8: "ByteStorage",
    dtypes.int8: "CharStorage",
    dtypes.int16: "ShortStorage",
    dtypes.int32: "IntStorage",
    dtypes.int64: "LongStorage",
    dtypes.float16: "HalfStorage",
    dtypes.bfloat16: "BFloat16Storage",
    dtypes.float32: "FloatStorage",
    dtypes.float64: "DoubleStorage",
}

vouched: dict[str, Any] = {}


@dataclass(frozen=True)
class Placer:
    """Moves a tensor that was read to where `map_location` wants it."""

    map_location: Any

    def __call__(self, tensor: Tensor, saved_on: str) -> Tensor:
        wanted = self.map_location
        if isinstance(wanted, Mapping):
            wanted = wanted.get(saved_on)
        elif callable(wanted):
            if (placed := wanted(tensor, saved_on)) is not None:
                return placed
            wanted = None
        if wanted is not None:
            return tensor.to(wanted)
        try:
            return tensor.to(saved_on)
        except RuntimeError as error:
            raise UnpicklingError(f"it was saved on {saved_on[:20]!r}; pass map_location='cpu' ({error})") from error


def _counts(values: Any) -> tuple[int, ...]:
    if not all(type(value) is int and 0 <= value < 2**48 for value in expect(values, tuple)):
        raise UnpicklingError("a tensor's shape, strides or offset are out of range")
    return values


def _tensor(storage: Any, offset: Any, shape: Any, strides: Any, requires_grad: Any = False, *notes: Any) -> Any:
    if storage is None:  # the file is only being surveyed
        return None
    _counts((offset, *_counts(shape), *_counts(strides)))
    if len(notes) > 1 and expect(notes[1], dict, type(None)):
        raise UnpicklingError("a tensor is stored as a negated or conjugated view")
    tensor = expect(storage, Storage).view(offset, shape, strides)
    return tensor.requires_grad_() if expect(requires_grad, int) else tensor


def _parameter(data: Any, requires_grad: Any, *notes: Any) -> Any:
    return None if data is None else Parameter(expect(data, Tensor), bool(expect(requires_grad, int)))


def _with_attributes(rebuild: Any, kind: Any, args: Any, attributes: Any) -> Any:
    """A tensor that had Python attributes, as every `nn.Buffer` has. Like a parameter's, they are dropped."""
    if rebuild is not _TENSOR:
        raise UnpicklingError("it holds a kind of tensor that pyconv lacks")
    return _tensor(*expect(args, tuple))


_TENSOR = Builder(_tensor)
_NAMES: dict[str, Any] = {
    "torch.Tensor": None,
    "torch._tensor._rebuild_from_type_v2": Builder(_with_attributes),
    "torch._utils._rebuild_parameter_with_state": Builder(_parameter),
    "torch._utils._rebuild_tensor": Builder(_tensor),
    "torch._utils._rebuild_tensor_v2": _TENSOR,
    "torch._utils._rebuild_parameter": Builder(_parameter),
    "torch.Size": Builder(lambda sizes: pyconv.Size(_counts(sizes))),
    "torch.device": Builder(lambda kind, index=None: pyconv.device(expect(kind, str), expect(index, int, type(None)))),
    "torch.torch_version.TorchVersion": Builder(lambda version: expect(version, str)),
    **{f"torch.{dtype.name}": dtype for dtype in STORAGE_NAMES},
    **{f"torch{place}.{name}": dtype for dtype, name in STORAGE_NAMES.items() for place in ("", ".cuda")},
}


class CheckpointUnpickler(Unpickler):
    """`fetch(key, length)` gives a storage's bytes; the reader of each container format sets it."""

    fetch: Callable[[str, int], np.ndarray | None]

    def __init__(self, place: Placer, with_modules: bool) -> None:
        self.place, self.with_modules = place, with_modules
        self.storages: dict[str, tuple[dtypes.dtype, Storage | None]] = {}

    def find(self, module: str, name: str) -> Any:
        path = f"{module}.{name}"
        if path in _NAMES:
            return _NAMES[path]
        if path in vouched:
            return vouched[path]
        member = vars(sys.modules[module]).get(name) if module in sys.modules else None
        if self.with_modules and _is_model_part(member):
            return member
        try:
            return super().find(module, name)
        except UnpicklingError as error:
            raise UnpicklingError(f"{error}; {_advice(module, member)}") from None

    def persistent(self, identifier: Any) -> Storage | None:
        kind, dtype, key, saved_on, count, *view = expect(identifier, tuple)
        if expect(kind, str) != "storage" or any(part is not None for part in view):
            raise UnpicklingError("it refers to data that is not a whole storage")
        if expect(key, str) not in self.storages:
            data = self.fetch(key, _counts((count,))[0] * expect(dtype, dtypes.dtype).itemsize)
            place = functools.partial(self.place, saved_on=expect(saved_on, str))
            self.storages[key] = dtype, None if data is None else Storage(data, dtype, place)
        if self.storages[key][0] is not dtype:
            raise UnpicklingError("it views one storage as two types")
        return self.storages[key][1]

    def new(self, kind: Any, args: tuple[Any, ...], *, blank: bool) -> Any:
        if _is_vouched(kind):
            return kind.__new__(kind, *args) if blank else kind(*args)
        if blank and _is_model_part(kind):
            return object.__new__(kind)
        try:
            return super().new(kind, args, blank=blank)
        except RuntimeError as error:  # a shape or a device that pyconv refuses
            raise UnpicklingError(str(error)[:200]) from error

    def restore(self, target: Any, state: Any) -> None:
        if isinstance(target, Module) and "_child_names" not in expect(state, dict):
            raise UnpicklingError(f"it holds a whole {type(target).__name__}; {_SAVE_THE_STATE}")
        if _is_vouched(type(target)) and hasattr(target, "__setstate__"):
            target.__setstate__(state)
        elif _is_vouched(type(target)) or _is_model_part(type(target)):
            vars(target).update(expect(state, dict))
        else:
            super().restore(target, state)


def _is_vouched(kind: Any) -> bool:
    return any(kind is each for each in vouched.values())


def _is_model_part(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Module | Hooks)


_SAVE_THE_STATE = "only PyTorch can rebuild its own models, so save model.state_dict() there instead"


def _advice(module: str, member: Any) -> str:
    if module.startswith(("torch.nn.", "torchvision.")):
        return _SAVE_THE_STATE
    if _is_model_part(member):
        return "pass weights_only=False to rebuild a whole model"
    return "if you trust it, import it and pass it to pyconv.serialization.add_safe_globals"
