"""Which GPUs there are, and which one is current."""

from __future__ import annotations

import threading
from typing import NamedTuple

import _pyconv

from pyconv import devices, engine
from pyconv.cuda import lowering
from pyconv.devices import DeviceLike

_BUILT = hasattr(_pyconv, "device_count")
_thread = threading.local()  # holds the index of its current GPU
opened: set[int] = set()

lowering.install()


class DeviceProperties(NamedTuple):
    """A GPU's name, compute capability, size and identity."""

    name: str
    major: int
    minor: int
    multi_processor_count: int
    total_memory: int
    uuid: str


def device_count() -> int:
    """How many GPUs this process can use."""
    return _pyconv.device_count() if _BUILT else 0


def is_available() -> bool:
    """Whether there is a GPU that pyconv's kernels run on."""
    return device_count() > 0 and get_device_capability(0) >= (7, 5)


def index_of(device: DeviceLike | None) -> int:
    """The index of a GPU that is given as a device, a string or a number; None is the current one."""
    place = devices.device("cuda" if device is None else device)
    if place.type != "cuda":
        raise ValueError(f"expected a CUDA device, but got {place}")
    return getattr(_thread, "index", 0) if place.index is None else place.index


def open_device(device: DeviceLike | None) -> int:
    """Start a GPU and return its index, or raise an error that says why it cannot be used."""
    index = index_of(device)
    if index not in opened or not device_count():  # none is left in a forked child
        _pyconv.synchronize(index)
        opened.add(index)
    return index


def current_device() -> int:
    """The index of the GPU that "cuda" stands for on this thread."""
    get_device_properties()
    return index_of(None)


def set_device(device: DeviceLike) -> None:
    """Make "cuda" stand for this GPU on this thread. A negative index changes nothing."""
    if not isinstance(device, int) or device >= 0:
        get_device_properties(device)
        _thread.index = index_of(device)


def is_device_chosen() -> bool:
    return hasattr(_thread, "index")


class device:
    """`set_device` for the length of a `with` block."""

    def __init__(self, device: DeviceLike | None) -> None:
        self._wanted = -1 if device is None else device

    def __enter__(self) -> None:
        self._before = vars(_thread).copy()
        set_device(self._wanted)

    def __exit__(self, *_: object) -> None:
        vars(_thread).clear()
        vars(_thread).update(self._before)


def get_device_properties(device: DeviceLike | None = None) -> DeviceProperties:
    """What the driver says of a GPU."""
    index = index_of(device)
    if not _BUILT:
        open_device(index)  # raises, and says how to build with CUDA
    return DeviceProperties(**_pyconv.device_properties(index))


def get_device_name(device: DeviceLike | None = None) -> str:
    """The GPU's model."""
    return get_device_properties(device).name


def get_device_capability(device: DeviceLike | None = None) -> tuple[int, int]:
    """The GPU's compute capability, as (major, minor)."""
    properties = get_device_properties(device)
    return properties.major, properties.minor


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Whether bfloat16 tensors work; without `including_emulation`, whether the hardware multiplies them."""
    return is_available() and (including_emulation or get_device_capability() >= (8, 0))


def synchronize(device: DeviceLike | None = None) -> None:
    """Run the GPU's pending work, and wait until it is done."""
    index = open_device(device)
    engine.flush(devices.device("cuda", index))
    _pyconv.synchronize(index)
