"""The engine records calls, plans them once, and replays the plan. See docs/architecture.md."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import _pyconv

from pyconv.devices import CPU, device
from pyconv.engine import recorder
from pyconv.engine.report import explain
from pyconv.engine.settings import settings

__all__ = ["configure", "configured", "explain", "flush", "plans_made", "set_num_threads", "settings"]


def flush(place: device | None = None) -> None:
    """Run the pending work of one device, or of all. A GPU may still be busy with it afterwards."""
    recorder.flush(place)
    if place is None or place is CPU:
        _pyconv.finish_tail()


def configure(*, instruction_set: str | None = None, threads: int | None = None, **changes: Any) -> None:
    """Change the fields of `settings`, the CPU's instruction set or its threads, for all calls from now on."""
    checked = dataclasses.replace(settings, **changes)
    if checked == settings and instruction_set is None and threads is None:
        return
    with recorder.lock:
        flush()
        recorder.clear_cache()
        if instruction_set is not None:
            _pyconv.set_instruction_set(instruction_set)
        if threads is not None:
            _pyconv.set_num_threads(threads)
        vars(settings).update(vars(checked))


@contextlib.contextmanager
def configured(**changes: Any) -> Iterator[None]:
    """`configure` for the length of a `with` block, as in `with configured(eager=True):`."""
    native: dict[str, Any] = {"instruction_set": _pyconv.get_instruction_set(), "threads": _pyconv.get_num_threads()}
    current = vars(settings) | native
    configure(**changes)
    try:
        yield
    finally:
        configure(**{name: current[name] for name in changes})


def set_num_threads(count: int) -> None:
    """Set how many threads the CPU's kernels use."""
    configure(threads=count)


def plans_made() -> int:
    """How many plans this process has made. A steady loop makes none."""
    return recorder.cache.plans_made
