"""After a failed run: keep the sound work, take back writes in place, and mark what has no value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import _pyconv

from pyconv.engine import planner
from pyconv.engine.graph import Var
from pyconv.engine.trie import Entry, build_graph, input_strides
from pyconv.engine.value import Value

if TYPE_CHECKING:
    from pyconv.engine.recorder import Trace


def recover(trace: Trace, values: Sequence[Value | None], error: Exception) -> None:
    """Give every pending value its result, its state before the failed call, or an error.

    The failed run overwrote no input, so the trace runs again, unfused, without the calls at fault.
    """
    path = trace.entry.path()
    pending = [value for value in values if value is not None and value.buffer is None]
    for value in pending:
        value.error = str(error)
    failed: set[int] = set() if isinstance(error, _pyconv.Fault) else _suspects(path, set())
    failed |= {position for position, entry in enumerate(path) if entry.op and not entry.op.repeatable}
    while True:
        graph, slots = build_graph(path, {slot for slot in trace.input_slots if values[slot]})
        lost = {var for position in failed for var in slots if var.node and var.node.position == position}
        for node in graph.nodes:
            if not lost.isdisjoint(node.inputs):
                lost.update(node.outputs)
        saved = []
        for value in pending:
            var = _last_sound(value.slot, slots, trace.replaced, min(failed, default=len(path)))
            if var not in lost:
                saved.append(value)
                graph.keep(var)
        graph.held.update(graph.inputs)
        try:
            program = planner.plan(graph, trace.device, input_strides(path), len(trace.scalars), fuse=False)
            derived = [each.buffer(_stand_in(trace, each.position, path)) for each in program.derived]
            _pyconv.replay(program, trace.inputs + derived, trace.scalars, saved)
            return
        except _pyconv.Fault as fault:
            culprit = program.steps[fault.step].node
            assert culprit is not None
            failed.add(culprit.position)
        except Exception:
            more = _suspects(path, failed)
            if not more:
                return
            failed |= more


def _suspects(path: Sequence[Entry], failed: set[int]) -> set[int]:
    """The calls with the largest results: when memory runs out, nothing else says which is to blame."""
    sizes = {
        position: max(meta.nbytes for meta in entry.metas)
        for position, entry in enumerate(path)
        if entry.op is not None and position not in failed
    }
    largest = max(sizes.values(), default=0)
    return {position for position, size in sizes.items() if 4 * size >= largest}


def _last_sound(slot: int, slots: Sequence[Var], replaced: dict[int, int], first_failure: int) -> Var:
    """Go back over the writes that would not have run, had the failing call raised at once."""
    while slot in replaced and (node := slots[slot].node) and node.position >= first_failure:
        slot = replaced[slot]
    return slots[slot]


def _stand_in(trace: Trace, position: int, path: Sequence[Entry]) -> Value:
    entry = [entry for entry in path if entry.op is None][position]
    return Value.on(trace.inputs[position], entry.metas[0], entry.strides)
