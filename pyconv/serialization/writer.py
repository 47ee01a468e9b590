"""Writes PyTorch's zip archive: one pickle, and beside it each tensor's elements."""

from __future__ import annotations

import io
import pickle
import struct
import zipfile
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import IO, Any

import pyconv
from pyconv import dtypes
from pyconv._tensor import Tensor
from pyconv.engine.layout import dense_strides
from pyconv.nn import Parameter
from pyconv.serialization.elements import identity, to_bytes
from pyconv.serialization.objects import STORAGE_NAMES

_ALIGNMENT = 64  # lets PyTorch map the file into memory
_HEADER_BYTES, _ZIP64_BYTES = 30, 20


@dataclass
class _Name:
    """A name in PyTorch, which `pickle` would refuse to write because it cannot import it."""

    path: str


@dataclass
class _Elements:
    tensor: Tensor


class _Pickler(pickle._Pickler):  # the Python one: the C one cannot be made to write a name
    write: Any
    memo: Any
    memoize: Any

    def __init__(self, file: IO[bytes], protocol: int) -> None:
        super().__init__(file, protocol)
        self.stored: dict[Hashable, tuple[str, Tensor]] = {}

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        if isinstance(obj, _Name):
            module, _, name = obj.path.rpartition(".")
            self.write(pickle.GLOBAL + f"{module}\n{name}\n".encode())
        elif isinstance(obj, dtypes.dtype):
            self.save(_Name(f"torch.{obj.name}"))
        elif id(obj) not in self.memo and (call := _as_call(obj)) is not None:
            self.save(_Name(call[0]))
            self.save(call[1:])
            self.write(pickle.REDUCE)
            self.memoize(obj)
        else:
            super().save(obj, save_persistent_id)  # type: ignore[misc]

    def persistent_id(self, obj: Any) -> Any:
        if not isinstance(obj, _Elements):
            return None
        tensor = obj.tensor
        key, _ = self.stored.setdefault(identity(tensor), (str(len(self.stored)), tensor))  # tied weights stand once
        return "storage", _Name(f"torch.{STORAGE_NAMES[tensor.dtype]}"), key, str(tensor.device), tensor.numel()


def _as_call(obj: Any) -> tuple[Any, ...] | None:
    """The function of PyTorch that rebuilds `obj`, and its arguments."""
    if isinstance(obj, Parameter):
        return "torch._utils._rebuild_parameter", obj.detach(), obj.requires_grad, OrderedDict()
    if isinstance(obj, Tensor):
        shape, strides = tuple(obj.shape), dense_strides(obj.shape)
        return "torch._utils._rebuild_tensor_v2", _Elements(obj), 0, shape, strides, obj.requires_grad, OrderedDict()
    if isinstance(obj, pyconv.Size):
        return "torch.Size", tuple(obj)
    if isinstance(obj, pyconv.device):
        return ("torch.device", obj.type) if obj.index is None else ("torch.device", obj.type, obj.index)
    return None


def write_archive(obj: Any, file: IO[bytes], protocol: int) -> None:
    pickled = io.BytesIO()
    pickler = _Pickler(pickled, protocol)
    pickler.dump(obj)
    with zipfile.ZipFile(file, "w") as archive:
        _add(archive, "data.pkl", pickled.getbuffer())
        _add(archive, "byteorder", memoryview(b"little"))
        for key, tensor in pickler.stored.values():
            _add(archive, f"data/{key}", to_bytes(tensor).data)
        _add(archive, "version", memoryview(b"3\n"))


def _add(archive: zipfile.ZipFile, name: str, data: memoryview) -> None:
    info = zipfile.ZipInfo(f"archive/{name}")
    large = len(data) >= 1 << 30
    start = archive.start_dir + _HEADER_BYTES + len(info.filename) + 4 + _ZIP64_BYTES * large
    info.extra = struct.pack("<2sH", b"FB", -start % _ALIGNMENT) + bytes(-start % _ALIGNMENT)
    with archive.open(info, "w", force_zip64=large) as record:
        record.write(data)
