"""The safetensors format, through the library of that name."""

from __future__ import annotations

from collections.abc import Mapping
from pickle import UnpicklingError
from typing import IO, Any

import numpy as np

from pyconv import dtypes
from pyconv._optional import require
from pyconv._tensor import Tensor
from pyconv.serialization.elements import from_bytes, to_bytes
from pyconv.serialization.objects import Placer

_DTYPES = dict(zip("BOOL U8 I8 I16 I32 I64 F16 BF16 F32 F64".split(), dtypes.ALL, strict=True))


def write(state: Any, file: IO[bytes]) -> None:
    library = require("safetensors", "safetensors")
    for name, value in state.items() if isinstance(state, Mapping) else [(None, state)]:
        if not (isinstance(name, str) and isinstance(value, Tensor)):
            found = type(value).__name__ if name is None else f"{type(value).__name__} under {name!r}"
            raise TypeError(f"a .safetensors file holds one dictionary of tensors by name, got a {found}; use .pt")
    arrays = {name: to_bytes(tensor) for name, tensor in state.items()}
    specs = {
        name: library.TensorSpec(
            dtype=state[name].dtype.name, shape=state[name].shape, data_ptr=array.ctypes.data, data_len=array.nbytes
        )
        for name, array in arrays.items()
    }
    file.write(library.serialize(specs, metadata={"format": "pt"}))


def read(file: IO[bytes], place: Placer) -> dict[str, Tensor]:
    library = require("safetensors", "safetensors")
    try:
        entries = library.deserialize(file.read())
    except library.SafetensorError as error:
        raise UnpicklingError(f"the safetensors file is damaged or cut short ({error})") from error
    state = {}
    for name, entry in sorted(entries, key=lambda pair: pair[0]):
        if entry["dtype"] not in _DTYPES:
            raise UnpicklingError(f"{name[:200]!r} has the type {entry['dtype']}, which pyconv lacks")
        try:
            shaped = from_bytes(np.frombuffer(entry.pop("data"), np.uint8), _DTYPES[entry["dtype"]], entry["shape"])
        except (RuntimeError, ValueError) as error:
            raise UnpicklingError(f"{name[:200]!r} has a shape that pyconv refuses: {error}") from error
        state[name] = place(shaped, "cpu")
    return state
