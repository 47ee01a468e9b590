"""The type and the device that new tensors get."""

from __future__ import annotations

from pyconv import devices, dtypes
from pyconv.engine import recorder


def set_default_dtype(d: dtypes.dtype) -> None:
    """Set the type of Python's floats in tensors, and so of new layers' weights."""
    if not isinstance(d, dtypes.dtype) or not d.is_floating_point:
        raise TypeError(f"the default type must be a floating-point one, such as pyconv.float64, got {d!r}")
    with recorder.lock:
        recorder.flush()
        recorder.clear_cache()  # the types of results are cached
        dtypes.OF_NUMBER[float] = d


def set_default_device(device: devices.DeviceLike | None) -> None:
    """Set where `tensor`, `zeros`, `rand` and their kin put a tensor if they are not told; None is the CPU."""
    devices.defaults["device"] = devices.resolve(device)


def get_default_device() -> devices.device:
    """Where new tensors go."""
    return devices.or_default(None)
