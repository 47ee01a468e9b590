"""A backward pass that was recorded before, from the same place in the trie, is recorded again in one jump.

`survey` and `jump` are native (csrc/recorder/shortcut.cpp):

- `survey(trace, starts)` describes the autograd graph, or gives None if its gradient rules have to run: it has hooks or
  a user's function, or it saved values that are not in the trace.
- `jump(trace, values, start, end, scalars, held)` moves the trace to `end`, and gives tensors for the `held` slots
  alone. It gives None if the trace has left `start`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import _pyconv

from pyconv.engine import recorder
from pyconv.engine.op import Meta
from pyconv.engine.trie import Entry
from pyconv.engine.value import Value
from pyconv.ops.base import Node, value_of, wrap

if TYPE_CHECKING:
    from pyconv._tensor import Tensor

MAX_SHORTCUTS = 4  # from one entry. A graph whose constants change on every step would fill any number.

Starts = Sequence[tuple[Any, "Tensor"]]  # edges, with their gradients
Reached = list[tuple["Tensor", "Tensor"]]  # leaves, with their gradients


class Shortcut(NamedTuple):
    parts: list[Any]  # the operations and metas of the graph that it is for
    end: Entry
    scalars: list[float]
    passed: list[tuple[int, int]]  # a position in `scalars`, and which of the nodes' scalars goes there
    held: list[tuple[int, Meta]]  # the gradients' slots, in rising order
    reached: list[tuple[int, int]]  # a leaf, and its gradient's position in `held`
    freed: list[int]  # the nodes that let their saved values go


class _Passed(float):
    """Stands for a node's scalar while its rule runs, to show where the rule puts it."""

    position: int


def through(starts: Starts, retain: bool, walk: Callable[[], Reached]) -> Reached:
    """What `walk` gives. It runs only if this graph is new."""
    trace = recorder.traces.get(starts[0][1]._meta.device) if starts else None
    if trace is None:
        return walk()
    start, values = trace.entry, trace.values
    found = _pyconv.survey(trace, starts)
    if found is None:
        return walk()
    key, parts, nodes, leaves, passed = found
    shortcut = start.shortcuts and start.shortcuts.get((key, retain))
    if shortcut and shortcut.parts == parts:
        scalars = shortcut.scalars.copy()
        for position, source in shortcut.passed:
            scalars[position] = passed[source]
        if (grads := _pyconv.jump(trace, values, start, shortcut.end, scalars, shortcut.held)) is not None:
            for position in shortcut.freed:
                nodes[position].saved = None
            return [(leaves[leaf], grads[grad]) for leaf, grad in shortcut.reached]
    known = start.shortcuts or {}
    if (key, retain) in known or len(known) >= MAX_SHORTCUTS:
        return walk()

    readable = {value_of(seed).slot for _, seed in starts}
    readable.update(value.slot for node in nodes for value in node.saved.values() if value)
    _mark_passed(nodes)
    gradients = [(leaf, value_of(grad)) for leaf, grad in walk()]
    with recorder.lock:
        shortcut, end = None, trace.entry
        if trace.values is values and _is_closed(start, trace, readable, [grad for _, grad in gradients]):
            shortcut = _shortcut(start, trace, parts, nodes, leaves, gradients)
        stood_still = trace.values is values and trace.entry is end  # the lock keeps no signal handler out
        start.shortcuts = known | {(key, retain): shortcut if stood_still else None}
    return [(leaf, wrap(grad)) for leaf, grad in gradients]


def _mark_passed(nodes: Sequence[Node]) -> None:
    position = 0
    for node in nodes:
        if node.op.passes_scalars:
            node.scalars = marked = tuple(map(_Passed, node.scalars))
            for scalar in marked:
                scalar.position, position = position, position + 1


def _is_closed(start: Entry, trace: recorder.Trace, readable: set[int], results: Sequence[Value]) -> bool:
    """Whether the calls since `start` made all the results, from nothing but the `readable` slots."""
    entry = trace.entry
    while entry is not start:
        if entry.op is None or entry.parent is None:
            return False
        if any(slot is not None and slot < start.slot_end and slot not in readable for slot in entry.args):
            return False
        entry = entry.parent
    return all(value.trace is trace and value.slot >= start.slot_end for value in results)


def _shortcut(
    start: Entry,
    trace: recorder.Trace,
    parts: list[Any],
    nodes: Sequence[Node],
    leaves: Sequence[Tensor],
    gradients: Sequence[tuple[Tensor, Value]],
) -> Shortcut:
    scalars = trace.scalars[start.scalar_end :]
    passed = [(index, scalar.position) for index, scalar in enumerate(scalars) if isinstance(scalar, _Passed)]
    held = sorted({grad.slot: grad.meta for _, grad in gradients}.items())
    leaf_at = {id(leaf): index for index, leaf in enumerate(leaves)}
    grad_at = {slot: index for index, (slot, _) in enumerate(held)}
    reached = [(leaf_at[id(leaf)], grad_at[grad.slot]) for leaf, grad in gradients]
    freed = [index for index, node in enumerate(nodes) if node.saved is None]
    return Shortcut(parts, trace.entry, scalars, passed, held, reached, freed)
