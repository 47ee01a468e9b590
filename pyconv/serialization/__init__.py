"""Checkpoints in PyTorch's format and in safetensors, without PyTorch."""

from __future__ import annotations

import contextlib
import os
import pickle
import zipfile
from collections.abc import Iterable, Iterator
from typing import IO, Any

from pyconv._files import StrPath, atomic_write
from pyconv.serialization import reader, safetensors, writer
from pyconv.serialization.objects import CheckpointUnpickler, Placer, vouched

__all__ = ["CheckpointError", "add_safe_globals", "load", "safe_globals", "save"]

File = StrPath | IO[bytes]


class CheckpointError(RuntimeError, pickle.UnpicklingError):
    """The file is damaged, is no checkpoint, or holds more than data."""


def save(obj: Any, f: File, *, pickle_protocol: int = 2) -> None:
    """Write tensors, and any nesting of plain data around them, as a file that `torch.load` also reads.

    A path that ends in ".safetensors" gets that format, which holds one dictionary of tensors. The file at a path is
    replaced only once the new one is complete.
    """
    if not isinstance(f, str | os.PathLike):
        writer.write_archive(obj, f, pickle_protocol)
        return
    with atomic_write(f) as file:
        if os.fspath(f).lower().endswith(".safetensors"):
            safetensors.write(obj, file)
        else:
            writer.write_archive(obj, file, pickle_protocol)


def load(f: File, map_location: Any = None, *, weights_only: bool | None = True, mmap: bool | None = None) -> Any:
    """Read what `save` or `torch.save` wrote, or a safetensors file. No code in the file ever runs.

    `map_location` is a device, a dictionary from saved devices to new ones, or a function of a flat tensor and its
    saved device. `weights_only=False` also rebuilds whole models that pyconv saved, from classes already imported.
    `mmap` changes no result, and is accepted.
    """
    with open(f, "rb") if isinstance(f, str | os.PathLike) else contextlib.nullcontext(f) as file:
        start = file.tell()
        head = file.read(32)
        size = file.seek(0, os.SEEK_END)
        file.seek(start)
        unpickler = CheckpointUnpickler(Placer(map_location), with_modules=weights_only is False)
        try:
            if head.startswith(b"PK\x03\x04"):
                return reader.read_archive(file, size, unpickler)
            if reader.STREAM_MAGIC in head:
                return reader.read_stream(file, size, unpickler)
            if head[8:9] == b"{":
                return safetensors.read(file, unpickler.place)
            raise pickle.UnpicklingError(
                f"it starts with {head[:24]!r}, as no checkpoint does" if head else "it is empty"
            )
        except (zipfile.BadZipFile, pickle.UnpicklingError) as error:
            raise CheckpointError(f"cannot load {getattr(file, 'name', 'the checkpoint')}: {error}") from error


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Vouch for classes and functions, so that `load` may rebuild and call them."""
    vouched.update({f"{each.__module__}.{each.__qualname__}": each for each in safe_globals})


@contextlib.contextmanager
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    """`add_safe_globals` for the length of a `with` block."""
    before = dict(vouched)
    add_safe_globals(safe_globals)
    try:
        yield
    finally:
        vouched.clear()
        vouched.update(before)
