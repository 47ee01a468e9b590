"""The GPU's memory. "Allocated" counts tensors and the arena that holds a plan's intermediate results."""

from __future__ import annotations

import _pyconv

from pyconv import devices, engine
from pyconv.cuda import driver
from pyconv.devices import DeviceLike


def _settled(device: DeviceLike | None) -> int | None:
    """The GPU's index, with its pending work run; None if it has not been used."""
    index = driver.index_of(device)
    if index not in driver.opened:
        return None
    engine.flush(devices.device("cuda", index))
    return index


def memory_stats(device: DeviceLike | None = None) -> dict[str, int]:
    """Bytes in use and bytes held from the driver, now and at their peaks. Empty before the GPU is used."""
    index = _settled(device)
    if index is None:
        return {}
    stats = _pyconv.memory_stats(index)
    return {
        "allocated_bytes.all.current": stats["allocated"],
        "allocated_bytes.all.peak": stats["peak_allocated"],
        "reserved_bytes.all.current": stats["reserved"],
        "reserved_bytes.all.peak": stats["peak_reserved"],
        "num_device_alloc": stats["system_allocations"],
    }


def memory_allocated(device: DeviceLike | None = None) -> int:
    """Bytes in use."""
    return memory_stats(device).get("allocated_bytes.all.current", 0)


def max_memory_allocated(device: DeviceLike | None = None) -> int:
    """The most bytes in use since the start, or since `reset_peak_memory_stats`."""
    return memory_stats(device).get("allocated_bytes.all.peak", 0)


def memory_reserved(device: DeviceLike | None = None) -> int:
    """Bytes in use, or cached for reuse."""
    return memory_stats(device).get("reserved_bytes.all.current", 0)


def max_memory_reserved(device: DeviceLike | None = None) -> int:
    """The peak of `memory_reserved`."""
    return memory_stats(device).get("reserved_bytes.all.peak", 0)


def reset_peak_memory_stats(device: DeviceLike | None = None) -> None:
    """Start the peaks again from the present use."""
    if (index := _settled(device)) is not None:
        _pyconv.reset_peak_memory(index)


def mem_get_info(device: DeviceLike | None = None) -> tuple[int, int]:
    """The GPU's free and total bytes, as the driver counts them."""
    index = driver.open_device(device)
    _settled(index)
    return _pyconv.free_and_total_memory(index)


def empty_cache() -> None:
    """Give the driver back all memory that no tensor holds."""
    for index in list(driver.opened):
        _settled(index)
        _pyconv.empty_cache(index)
