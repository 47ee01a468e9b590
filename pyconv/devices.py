"""Where a tensor lives."""

from __future__ import annotations

import importlib
import re
import sys
from typing import Any, ClassVar


class device:
    """A device: `device("cpu")`, `device("cuda")`, `device("cuda:1")` or `device("cuda", 1)`."""

    _interned: ClassVar[dict[tuple[str, int | None], device]] = {}
    type: str
    index: int | None
    native: int  # as the executor numbers devices

    def __new__(cls, type: DeviceLike, index: int | None = None) -> device:
        if isinstance(type, device):
            index = type.index
            type = type.type
        elif isinstance(type, int):
            index = type
            type = "cuda"
        match = re.fullmatch(r"(cpu|cuda)(?::(\d+))?", type)
        if not match or (index is not None and (match[2] or index < 0)):
            raise RuntimeError(f"unknown device {type!r} (index {index}); expected 'cpu', 'cuda' or 'cuda:N'")
        key = match[1], int(match[2]) if match[2] else index
        if key not in cls._interned:
            self = super().__new__(cls)
            self.type, self.index = key
            self.native = -1 if self.type == "cpu" else self.index or 0
            cls._interned.setdefault(key, self)
        return cls._interned[key]

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device(type='{self.type}'" + (")" if self.index is None else f", index={self.index})")

    def __reduce__(self) -> tuple[Any, ...]:
        return device, (str(self),)


DeviceLike = device | str | int
CPU = device("cpu")


defaults = {"device": CPU}  # where new tensors go


def or_default(place: DeviceLike | None) -> device:
    """`resolve` for a new tensor, for which None is the default device."""
    return defaults["device"] if place is None else resolve(place)


def resolve(place: DeviceLike | None) -> device:
    """The usable device that `place` names; None is the CPU."""
    if place is None or place is CPU or place == "cpu":
        return CPU
    place = device(place)
    if place.type == "cpu":
        return CPU
    # Imported here, so that a program on the CPU never pays for it.
    return device("cuda", importlib.import_module("pyconv.cuda.driver").open_device(place.index))


def is_gpu_in_use() -> bool:
    """Whether this process has started a GPU."""
    return bool(getattr(sys.modules.get("pyconv.cuda.driver"), "opened", None))
