"""The GPU, under the device-neutral names of `torch.accelerator`."""

from __future__ import annotations

from pyconv import backends, devices
from pyconv.cuda import current_device as current_device_index
from pyconv.cuda import (
    device_count,
    empty_cache,
    is_available,
    max_memory_allocated,
    max_memory_reserved,
    memory_allocated,
    memory_reserved,
    memory_stats,
    reset_peak_memory_stats,
    synchronize,
)
from pyconv.cuda import set_device as set_device_index

__all__ = [
    "current_accelerator",
    "current_device_index",
    "device_count",
    "empty_cache",
    "is_available",
    "max_memory_allocated",
    "max_memory_reserved",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "reset_peak_memory_stats",
    "set_device_index",
    "synchronize",
]


def current_accelerator(check_available: bool = False) -> devices.device | None:
    """The device "cuda" if pyconv was built for it and, with `check_available`, a GPU is there; otherwise None."""
    usable = is_available() if check_available else backends.cuda.is_built()
    return devices.device("cuda") if usable else None
