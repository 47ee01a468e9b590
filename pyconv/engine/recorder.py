"""Records calls instead of running them, and replays a cached plan when their results are needed.

Three functions are native (csrc/recorder/), and come back to this module for all but a hit in the cache:

- `record(op, values, scalars, device)` adds a call to the device's trace and returns its results.
- `flush(device)` runs the pending work of one device, or of all. A GPU may still be busy with it afterwards.
- `launch()` is `flush()` for the end of a training step: the CPU's workers may finish it while Python goes on.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from typing import Any
from weakref import ref

import _pyconv
from _pyconv import flush as flush
from _pyconv import launch as launch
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
    __slots__ = ("entries", "last", "overfull", "plans_made", "profiled", "programs", "root")

    def __init__(self) -> None:
        self.plans_made = 0
        self.last: Program | None = None
        self.profiled: list[Program] | None = None  # a list while `explain` watches
        self.clear()

    def clear(self) -> None:
        self.root = Entry()
        self.entries = self.programs = 0
        self.overfull = False


class Trace:
    """The pending work of one device."""

    __slots__ = (
        *("capturing", "device", "entry", "errors", "input_bytes", "input_slots", "inputs", "novelty", "on_cpu"),
        *("replaced", "scalars", "step_ended", "thread", "training", "values", "weights"),
    )

    def __init__(self, place: device) -> None:
        self.device = place
        self.on_cpu = place is CPU
        self.entry = cache.root
        self.values: list[ref[Value]] = []  # by slot; weak, so a result that nobody holds is never stored
        self.inputs: list[_pyconv.Buffer] = []
        self.input_slots: list[int] = []
        self.input_bytes = 0
        self.scalars: list[float] = []
        self.replaced: dict[int, int] = {}  # the slot that each write in place superseded
        self.weights: dict[int, None] = {}  # the ids of the layers' weights so far
        self.training = False
        self.step_ended = False
        self.capturing = False
        self.novelty: str | None = None  # where it first left the known paths
        self.thread = -1  # whose calls these are
        self.errors: list[Exception] = []  # that thread's, which it has not seen yet


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.errors: list[Exception] = []


class _Lock:
    """Keeps other threads from recording. Both methods are native, so Ctrl-C cannot leave it held."""

    __enter__ = staticmethod(_pyconv.acquire_lock)
    __exit__ = staticmethod(_pyconv.release_lock)


cache = Cache()
traces: dict[device, Trace] = {}
_this_thread = _PerThread()
_gate = threading.Lock()
lock = _Lock()
os.register_at_fork(before=lock.__enter__, after_in_parent=lock.__exit__, after_in_child=lock.__exit__)


def trace_of(place: device) -> Trace:
    return traces.get(place) or traces.setdefault(place, Trace(place))


def _change_thread(trace: Trace) -> None:
    """Run another thread's pending work. If it fails, that thread gets the error at its next call."""
    theirs, trace.errors = trace.errors, _this_thread.errors
    try:
        flush(trace.device)
    except Exception as error:
        theirs.append(error)
    if trace.errors:
        raise trace.errors.pop()


def _admit(trace: Trace, value: Value) -> None:
    """Raise why `value` can't be an input of `trace`."""
    if value.meta.device is not trace.device:
        raise RuntimeError(
            f"expected all tensors on one device, but found {trace.device} and {value.meta.device}; "
            "move them with .to(device)"
        )
    stored(value)


def _grow_input(trace: Trace, parent: Entry, key: tuple[Any, ...], value: Value) -> Entry:
    return _adopt(trace, parent, key, Entry(parent, metas=(value.meta,), strides=value.strides))


def _grow(trace: Trace, parent: Entry, key: tuple[Any, ...], inputs: Sequence[Value | None], scalars: int) -> Entry:
    metas = key[0].results(*(value and value.meta for value in inputs))
    return _adopt(trace, parent, key, Entry(parent, key[0], key[1:], metas, scalars))


def _adopt(trace: Trace, parent: Entry, key: tuple[object, ...], entry: Entry) -> Entry:
    siblings = parent.children
    if siblings and not trace.novelty:
        trace.novelty = f"after {parent.calls} calls came {entry}, not {next(reversed(siblings.values()))}"
    cache.entries += 1
    cache.overfull |= cache.entries > MAX_ENTRIES
    siblings[key] = entry
    return entry


def _relieve(trace: Trace) -> None:
    if not trace.capturing:
        flush(trace.device)


def begin_layer(weight: Value, training: bool) -> None:
    """Run the pending work if a loop has come round without reading anything, so that each turn is one plan."""
    trace = traces.get(weight.meta.device)
    if trace is None or trace.capturing:
        return
    if trace.step_ended or (not training and id(weight) in trace.weights):
        flush(trace.device)
    trace.weights[id(weight)] = None


def end_step() -> None:
    for trace in list(traces.values()):
        trace.step_ended = True


def stored(value: Value) -> _pyconv.Buffer:
    """The buffer of `value`, computed now if it is pending."""
    if value.buffer is None and value.trace is not None:
        flush(value.meta.device)
    if value.buffer is None:
        raise RuntimeError(f"this tensor has no value, because the work that made it failed: {value.error}")
    return value.buffer


def clear_cache() -> None:
    """Forget all plans, unless work is pending on some device."""
    if not any(trace.values or trace.capturing for trace in traces.values()):
        cache.clear()
        for trace in traces.values():
            trace.entry = cache.root


def _refuse_read() -> None:
    raise RuntimeError("a tensor was read while its graph was being captured; the graph would not follow it")


def _plan(trace: Trace, entry: Entry, key: bytes) -> Program:
    path = entry.path()
    graph, slots = build_graph(path, {slot for slot, held in enumerate(key) if held})
    for var, held in zip(slots, key, strict=True):
        if held and var.node:
            graph.keep(var)
    program = planner.plan(graph, trace.device, input_strides(path), entry.scalar_end, fuse=not settings.eager)
    program.reason = trace.novelty or ("other results are held" if entry.programs else "these calls are new")
    cache.programs += 1
    cache.overfull |= cache.programs > MAX_PROGRAMS
    cache.plans_made += 1
    entry.programs[key] = program
    return program


def _with_derived(program: Program, inputs: list[Any], slots: Sequence[int], values: Sequence[Any]) -> list[Any]:
    return inputs + [each.buffer(values[slots[each.position]]) for each in program.derived]


def _fail(trace: Trace, values: Sequence[Value | None], program: Program | None, error: Exception) -> None:
    if program and isinstance(error, _pyconv.Fault) and (node := program.steps[error.step].node):
        error.args = (node.op.fault_message() or str(error),)
    recovery.recover(trace, values, error)


_pyconv.connect_recorder(globals())
