"""Turns a graph into a program for the executor: fuse, lower, place in memory."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import _pyconv

from pyconv.devices import CPU, device
from pyconv.engine import layout, memory
from pyconv.engine.graph import Graph, Node
from pyconv.engine.layout import Ints
from pyconv.engine.lowering import Array, Block, Builder, Derived
from pyconv.engine.op import Op
from pyconv.engine.value import Value

# Rewrites of the graph, in order. `pyconv.fusion` fills the list: the engine knows no operation by name.
passes: list[Callable[[Graph], None]] = []
# Rewrites of the lowered steps, given the blocks of the results, by type of device.
step_passes: dict[str, list[Callable[[Sequence[memory.Step], Sequence[Block]], list[memory.Step]]]] = {}


class Program:
    """A native plan, with what it takes to feed it and to read its results."""

    __slots__ = (
        *("arena_bytes", "constants", "derived", "device", "notable", "output_bytes", "plan"),
        *("reason", "results", "runs", "steps", "strides"),
    )

    def __init__(self, b: Builder, inputs: Sequence[Block], outputs: Sequence[Array]) -> None:
        self.constants = b.constants
        self.strides = [layout.dense_strides(array.shape, array.order) for array in outputs]
        blocks = [array.block for array in outputs]
        steps = memory.drop_unread(b.steps, blocks)
        read = {array.block.root for step in steps for array in step.reads.values()}
        derived = [each for each in b.derived.values() if each.result.block in read]
        self.derived = [_Derivation(b.device, inputs.index(each.source.block), each) for each in derived]
        extra = [each.result.block for each in derived]
        safe_from, threads = 0, _pyconv.get_num_threads() if b.device is CPU else 1
        while True:  # only the kernels know whether they may fault, so a second round may be needed
            placement = memory.place(steps, [*inputs, *extra], blocks, {*b.lasting, *extra}, safe_from, threads)
            positions = [index for index, step in enumerate(placement.steps) if step.kernel]
            self.steps = [placement.steps[index] for index in positions]
            native = [_native(step, placement.slot_of) for step in self.steps]
            self.plan = _pyconv.Plan(b.device.native, placement.slots, native, b.scalar_count + len(b.constants))
            safe_from = max((positions[index] + 1 for index in self.plan.may_fault), default=0)
            if placement.first_overwrite >= safe_from:
                break
        self.results = [placement.slot_of[block] for block in blocks]  # into the inputs, then the new buffers
        self.arena_bytes = placement.arena_bytes
        self.output_bytes = sum(slot[1] for slot in placement.slots if slot[0] == "output")
        self.device = b.device
        self.notable = len(self.steps) > 2  # `explain` passes over the small plans between steps
        self.reason = ""
        self.runs = 0


class _Derivation:
    """Makes a derived array, such as a packed weight, unless its source already has it."""

    def __init__(self, place: device, position: int, derived: Derived) -> None:
        self.position = position
        self.key: Hashable = derived.key
        b = Builder(place, 0)
        result = derived.recipe(b, derived.source)
        b.lasting.add(derived.source.block)
        self.program = Program(b, [derived.source.block], [result])

    def buffer(self, source: Value) -> _pyconv.Buffer:
        try:
            return source.derived[self.key]
        except AttributeError:
            source.derived = {}
        except KeyError:
            pass
        assert source.buffer is not None
        (source.derived[self.key],) = self.program.plan.run([source.buffer], self.program.constants)
        return source.derived[self.key]


def plan(graph: Graph, place: device, strides: Sequence[Ints], scalar_count: int, *, fuse: bool) -> Program:
    """Plan a graph whose inputs have these strides."""
    graph.prune()
    if fuse and len(graph.nodes) > 1:
        _merge_repeats(graph)
        for rewrite in passes:
            rewrite(graph)
    b = Builder(place, scalar_count)
    arrays = {
        var: Array(Block(var.meta.nbytes), 0, tuple(var.meta.shape), each, var.meta.dtype)
        for var, each in zip(graph.inputs, strides, strict=True)
    }
    inputs = [array.block for array in arrays.values()]
    b.lasting.update(array.block for var, array in arrays.items() if var in graph.held)
    b.lower(graph.schedule(), arrays)

    owned = b.lasting | {each.result.block for each in b.derived.values()}
    outputs = []
    for array in (arrays[var] for var in graph.outputs):
        if array.block in owned or not array.fills_block():  # a result has storage of its own
            array = b.copy(array, b.empty(array.shape, array.dtype, array.order))
        owned.add(array.block)
        outputs.append(array)
    results = [array.block for array in outputs]
    for merge in step_passes.get(place.type, []) if fuse else []:
        b.steps = merge(memory.drop_unread(b.steps, results), results)
    return Program(b, inputs, outputs)


def _merge_repeats(graph: Graph) -> None:
    """Compute each repeated call once. A view is recorded again at every use, so repeats are common."""
    seen: dict[Hashable, Node[Op]] = {}
    for node in graph.each(Op):
        first = seen.setdefault((node.op, *node.inputs, node.scalars), node)
        if first is not node:
            for old, new in zip(node.outputs, first.outputs, strict=True):
                graph.replace(old, new)


def _native(step: memory.Step, slot_of: dict[Block, int]) -> tuple[Any, ...]:
    tensors = {
        name: (slot_of[array.block], array.offset, array.dtype.name, array.shape, array.strides)
        for name, array in (step.reads | step.writes).items()
    }
    return step.kernel, tensors, step.attributes, step.scalars
