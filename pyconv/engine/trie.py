"""Every sequence of calls seen so far, as a trie. A call is checked once, and a path is planned once."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from typing import Any

from pyconv.engine.graph import Graph, Var
from pyconv.engine.layout import Ints
from pyconv.engine.op import Meta, Op
from pyconv.engine.planner import Program


class Entry:
    """A call or, without an `op`, the arrival of an input. Values are numbered in order of arrival: their slots."""

    __slots__ = (
        *("args", "calls", "children", "metas", "op", "parent", "programs", "recent", "scalar_end", "shortcuts"),
        *("slot_end", "strides"),
    )

    def __init__(
        self,
        parent: Entry | None = None,
        op: Op | None = None,
        args: Sequence[int | None] = (),
        metas: Sequence[Meta] = (),
        scalar_count: int = 0,
        strides: Ints = (),
    ) -> None:
        self.parent, self.op, self.args, self.metas, self.strides = parent, op, args, metas, strides
        self.slot_end: int = len(metas) + (parent.slot_end if parent else 0)
        self.scalar_end: int = scalar_count + (parent.scalar_end if parent else 0)
        self.calls: int = (op is not None) + (parent.calls if parent else 0)
        self.children: dict[Hashable, Entry] = {}
        self.recent: Entry | None = None  # the child that was taken last
        self.shortcuts: dict[Hashable, Any] | None = None  # to the ends of the backward passes that began here
        self.programs: dict[bytes, Program] = {}  # by the slots that are still held

    def path(self) -> list[Entry]:
        entries, entry = [], self
        while entry.parent:
            entries.append(entry)
            entry = entry.parent
        return entries[::-1]

    def __str__(self) -> str:
        if self.op is None:
            return f"an input {self.metas[0]} with strides {self.strides}"
        return f"{self.op} of slots {list(self.args)} giving {', '.join(map(str, self.metas))}"


def build_graph(path: Sequence[Entry], held: Collection[int]) -> tuple[Graph, list[Var]]:
    """The graph of a path with no outputs yet, and the variable of each slot."""
    graph = Graph()
    slots: list[Var] = []
    scalar_start = 0
    for position, entry in enumerate(path):
        if entry.op is None:
            graph.inputs.append(Var(entry.metas[0]))
            if len(slots) in held:
                graph.held.add(graph.inputs[-1])
            slots.append(graph.inputs[-1])
        else:
            inputs = [None if slot is None else slots[slot] for slot in entry.args]
            scalars = range(scalar_start, entry.scalar_end)
            slots += graph.add(entry.op, inputs, scalars, position=position, metas=entry.metas)
        scalar_start = entry.scalar_end
    return graph, slots


def input_strides(path: Sequence[Entry]) -> list[Ints]:
    return [entry.strides for entry in path if entry.op is None]
