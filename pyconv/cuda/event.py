"""Timing on the GPU's own clock."""

from __future__ import annotations

import _pyconv

from pyconv import devices, engine
from pyconv.cuda import driver


class Event:
    """A point in a GPU's work. With `enable_timing`, two of them measure the time between."""

    def __init__(self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False) -> None:
        if interprocess:
            raise NotImplementedError("Event: events cannot be shared between processes")
        self._timed = enable_timing
        self._native: _pyconv.Event | None = None
        self.device: devices.device | None = None

    def record(self, stream: None = None) -> None:
        """Mark the point after all that has been asked of the current GPU so far."""
        if stream is not None:
            raise NotImplementedError("Event.record: each GPU has one stream, so none can be named")
        place = devices.resolve("cuda")
        engine.flush(place)
        if self._native is None or place is not self.device:
            self._native, self.device = _pyconv.Event(driver.index_of(place)), place
        self._native.record()

    def query(self) -> bool:
        """Whether the GPU has passed the point."""
        return self._native is None or self._native.reached()

    def synchronize(self) -> None:
        """Wait until the GPU has passed the point."""
        if self._native is not None:
            self._native.wait()

    def elapsed_time(self, end_event: Event) -> float:
        """The milliseconds from this event to `end_event`, once the GPU has passed both."""
        if not (self._timed and end_event._timed):
            raise ValueError("elapsed_time: both events must be created with enable_timing=True")
        if self._native is None or end_event._native is None or self.device is not end_event.device:
            raise ValueError("elapsed_time: both events must have been recorded, on the same GPU")
        self.synchronize()
        end_event.synchronize()
        return self._native.milliseconds_until(end_event._native)
