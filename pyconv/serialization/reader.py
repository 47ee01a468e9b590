"""Reads PyTorch's two containers: the zip archive, and the plain stream in which older weights were published."""

from __future__ import annotations

import io
import struct
import zipfile
from pickle import UnpicklingError
from typing import IO, Any

import numpy as np

from pyconv import dtypes
from pyconv._unpickle import Unpickler, expect
from pyconv.serialization.objects import CheckpointUnpickler

STREAM_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_CHUNK = 1 << 20


class _Allowance:
    """Memory is granted only against the file's own size, however its headers count and overlap."""

    def __init__(self, size: int) -> None:
        self.left = size

    def read(self, source: IO[bytes], count: int) -> np.ndarray:
        self.left -= count
        if self.left < 0:
            raise UnpicklingError("it promises more data than it holds; it may have been cut short")
        data = np.empty(count, np.uint8)
        for start in range(0, count, _CHUNK):
            chunk = source.read(min(_CHUNK, count - start))
            if len(chunk) < min(_CHUNK, count - start):
                raise UnpicklingError("it ends in the middle of a tensor; it may have been cut short")
            data[start : start + _CHUNK] = np.frombuffer(chunk, np.uint8)
        return data


def read_archive(file: IO[bytes], size: int, unpickler: CheckpointUnpickler) -> Any:
    try:
        archive = zipfile.ZipFile(file)
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise UnpicklingError(
            f"its table of contents is missing or damaged; it may have been cut short ({error})"
        ) from None
    # All records lie in one folder, which PyTorch names after the file.
    records = {info.filename.partition("/")[2]: info for info in archive.infolist()}
    allowance = _Allowance(size)

    def read(name: str, length: int | None = None) -> np.ndarray:
        if name not in records:
            raise UnpicklingError(f"the archive has no record {name[:50]!r}")
        info = records[name]
        if info.compress_type != zipfile.ZIP_STORED or info.flag_bits & 1:
            raise UnpicklingError("the archive was compressed or encrypted after it was saved")
        if length not in (None, info.file_size) or not 0 <= info.header_offset < size:
            raise UnpicklingError(f"the record {name[:50]!r} has the wrong size or place")
        if getattr(info, "CRC", None) == 0:  # PyTorch can be told to compute none
            del info.CRC
        try:
            with archive.open(info) as record:
                return allowance.read(record, info.file_size)
        except (EOFError, NotImplementedError, ValueError) as error:
            raise UnpicklingError(f"the record {name[:50]!r} is damaged") from error

    if "constants.pkl" in records:
        raise UnpicklingError("it is a TorchScript program; save the model's state_dict in PyTorch instead")
    if "byteorder" in records and read("byteorder").tobytes() != b"little":
        raise UnpicklingError("it was saved on a big-endian machine")
    unpickler.fetch = lambda key, length: read(f"data/{key}", length)
    return unpickler.load(io.BytesIO(read("data.pkl").tobytes()))


class _Bounded:
    """A file that never sets aside more memory for a read than it has bytes left."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        self.file, self.size, self.readline, self.tell = file, size, file.readline, file.tell

    def read(self, count: int) -> bytes:
        return self.file.read(min(count, self.size))


def read_stream(file: IO[bytes], size: int, unpickler: CheckpointUnpickler) -> Any:
    """Five pickles (three of preamble, the object, the storages' keys), then each storage's length and elements."""
    stream = _Bounded(file, size)
    *_, machine = (Unpickler().load(stream) for _ in range(3))
    if expect(machine, dict).get("little_endian") is not True:
        raise UnpicklingError("it was saved on a big-endian machine")

    # The storages come last, but only the object says which types they have: so it is read twice.
    start = file.tell()
    unpickler.fetch = lambda key, length: None
    unpickler.load(stream)
    types: dict[str, dtypes.dtype] = {key: dtype for key, (dtype, _) in unpickler.storages.items()}
    keys = [expect(key, str) for key in expect(Unpickler().load(stream), list)]
    if len(keys) != len(types) or set(keys) != set(types):
        raise UnpicklingError("its list of storages does not match its tensors")
    allowance = _Allowance(size)
    stored: dict[str, np.ndarray] = {}
    for key in keys:
        (count,) = struct.unpack("<Q", allowance.read(file, 8).tobytes())
        stored[key] = allowance.read(file, count * types[key].itemsize)

    end = file.tell()
    file.seek(start)
    unpickler.storages.clear()
    unpickler.fetch = lambda key, length: stored.pop(key)
    result = unpickler.load(stream)
    file.seek(end)
    return result
