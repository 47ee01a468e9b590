"""Records calls instead of running them, and replays a cached plan when their results are needed.

`record(op, values, scalars, device)` adds a call to the device's trace and returns its results. It is native
(csrc/recorder/record.cpp), and comes back to this module for all but a hit in the trie.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from typing import Any
from weakref import ref

import _pyconv
from _pyconv import record as record

from pyconv.devices import CPU, device
from pyconv.engine import planner, recovery
from pyconv.engine.planner import Program
from pyconv.engine.settings import settings
from pyconv.engine.trie import Entry, build_graph, input_strides
from pyconv.engine.value import Value

# Pending work runs when it passes one of these limits. A training step is planned whole, so it gets more room.
MAX_CALLS = 256
MAX_TRAINING_CALLS = 16384
MAX_INPUT_BYTES = 1 << 30
# Past either of these, the cache starts afresh.
MAX_ENTRIES = 100_000
MAX_PROGRAMS = 1024


class Cache:
    def __init__(self) -> None:
        self.plans_made = 0
        self.last: Program | None = None
        self.profiled: list[Program] | None = None  # a list while `explain` watches
        self.clear()

    def clear(self) -> None:
        self.root = Entry()
        self.entries = self.programs = 0


class Trace:
    """The pending work of one device."""

    __slots__ = (
        *("capturing", "device", "entry", "input_bytes", "input_slots", "inputs", "novelty"),
        *("replaced", "scalars", "step_ended", "training", "values", "weights"),
    )

    def __init__(self, place: device) -> None:
        self.device = place
        self.entry = cache.root
        self.values: list[ref[Value]] = []  # by slot; weak, so a result that nobody holds is never stored
        self.inputs: list[_pyconv.Buffer] = []
        self.input_slots: list[int] = []
        self.input_bytes = 0
        self.scalars: list[float] = []
        self.replaced: dict[int, int] = {}  # the slot that each write in place superseded
        self.weights: set[int] = set()
        self.training = False
        self.step_ended = False
        self.capturing = False
        self.novelty = ""


cache = Cache()
traces: dict[device, Trace] = {}
lock = threading.RLock()
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


def trace_of(place: device) -> Trace:
    return traces.get(place) or traces.setdefault(place, Trace(place))


def _admit(trace: Trace, value: Value) -> None:
    """Raise why `value` can't be an input of `trace`."""
    if value.meta.device is not trace.device:
        raise RuntimeError(
            f"expected all tensors on one device, but found {trace.device} and {value.meta.device}; "
            "move them with .to(device)"
        )
    stored(value)


def _grow_input(trace: Trace, key: tuple[Any, ...], value: Value) -> Entry:
    return _adopt(trace, key, Entry(trace.entry, metas=(value.meta,), strides=value.strides))


def _grow(trace: Trace, key: tuple[Any, ...], inputs: Sequence[Value | None], scalar_count: int) -> Entry:
    metas = key[0].results(*(value and value.meta for value in inputs))
    return _adopt(trace, key, Entry(trace.entry, key[0], key[1:], metas, scalar_count))


def _adopt(trace: Trace, key: tuple[object, ...], entry: Entry) -> Entry:
    siblings = trace.entry.children
    if siblings and not trace.novelty:
        trace.novelty = f"after {trace.entry.calls} calls came {entry}, not {next(reversed(siblings.values()))}"
    cache.entries += 1
    siblings[key] = entry
    return entry


def _relieve(trace: Trace) -> Trace:
    if not trace.capturing:
        flush(trace.device)
    return trace_of(trace.device)


def begin_layer(weight: Value, training: bool) -> None:
    """Run the pending work if a loop has come round without reading anything, so that each turn is one plan."""
    trace = traces.get(weight.meta.device)
    if trace is None or trace.capturing:
        return
    if trace.step_ended or (not training and id(weight) in trace.weights):
        flush(trace.device)
        trace = trace_of(trace.device)
    trace.weights.add(id(weight))


def end_step() -> None:
    for trace in list(traces.values()):
        trace.step_ended = True


def stored(value: Value) -> _pyconv.Buffer:
    """The buffer of `value`, computed now if it is pending."""
    if value.buffer is None and not hasattr(value, "error"):
        flush(value.meta.device)
    if value.buffer is None:
        raise RuntimeError(f"this tensor has no value, because the work that made it failed: {value.error}")
    return value.buffer


def flush(place: device | None = None) -> None:
    """Run the pending work of one device, or of all. A GPU may still be busy with it afterwards."""
    with lock:
        for each in [place] if place else list(traces):
            if each in traces:
                _run(traces[each])
        if (cache.entries > MAX_ENTRIES or cache.programs > MAX_PROGRAMS) and not traces:
            cache.clear()


def _run(trace: Trace) -> None:
    if trace.capturing:
        raise RuntimeError("a tensor was read while its graph was being captured; the graph would not follow it")
    values = [weak() for weak in trace.values]
    pending = [value for value in values if value is not None and value.buffer is None]
    finished: list[object] = []
    try:
        if pending:
            key = bytes(map(bool, values))
            program = trace.entry.programs.get(key) or _plan(trace, key, pending)
            _replay(program, trace, values, pending, finished)
        finished.append(None)
    except KeyboardInterrupt:
        raise
    except Exception as error:
        finished.append(None)
        recovery.recover(trace, values, error)
        raise
    finally:
        if finished:
            del traces[trace.device]
            trace.inputs, trace.values, trace.entry = [], [], cache.root


def _plan(trace: Trace, key: bytes, pending: Sequence[Value]) -> Program:
    path = trace.entry.path()
    graph, slots = build_graph(path, {slot for slot in trace.input_slots if key[slot]})
    for value in pending:
        graph.keep(slots[value.slot])
    program = planner.plan(graph, trace.device, input_strides(path), len(trace.scalars), fuse=not settings.eager)
    program.reason = trace.novelty or ("other results are held" if trace.entry.programs else "these calls are new")
    cache.programs += 1
    cache.plans_made += 1
    trace.entry.programs[key] = program
    return program


def _replay(
    program: Program, trace: Trace, values: Sequence[Value | None], pending: Sequence[Value], finished: list[object]
) -> None:
    # Timing each step is free on the CPU. On a GPU it would stand in the way of the graph.
    timed = cache.profiled is not None or (trace.device is CPU and len(program.steps) > 2)
    sources = [values[trace.input_slots[each.position]] for each in program.derived]
    program.run(trace.inputs, sources, trace.scalars, pending, finished, timed=timed)
    if len(program.steps) > 2 or cache.last is None:
        cache.last = program
    if cache.profiled is not None:
        cache.profiled.append(program)


_pyconv.connect_recorder(globals())
