"""The all-reduce as an operation of the plan, and the two passes that overlap it with the backward pass."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import ClassVar

from pyconv import dtypes
from pyconv.engine import layout, planner
from pyconv.engine.graph import Graph, Var
from pyconv.engine.lowering import Array, Block, Builder, Step
from pyconv.engine.op import Meta, Op
from pyconv.ops.conv_kernels import WEIGHT_ORDER
from pyconv.ops.formula import Pointwise, compile_formula, load, scalar

PART_ALIGNMENT = 16  # elements; nothing reads the sums of the gaps


def offsets_in_bucket(shapes: Iterable[Sequence[int]]) -> tuple[list[int], int]:
    """Where each part starts, and the bucket's size."""
    offsets, end = [], 0
    for shape in shapes:
        offsets.append(-(-end // PART_ALIGNMENT) * PART_ALIGNMENT)
        end = offsets[-1] + math.prod(shape)
    return offsets, end


def _shared_order(shape: Sequence[int]) -> Sequence[int]:
    """The layout of a part on every rank: the one in which gradients usually arrive."""
    return WEIGHT_ORDER if len(shape) == len(WEIGHT_ORDER) else range(len(shape))


class AllReduce(Op):
    """Takes `turn`, `memory` and one bucket's parts. Gives a new turn, and the sums of `scale * part` over the ranks.

    A turn has no content. Each call takes that of the call before, and the job holds the last, so plain dataflow
    keeps the planner from dropping, merging or reordering them. On a GPU, the bucket is `memory`, whose sum NCCL has
    `captured`.
    """

    scale: float
    captured: int | None = None
    repeatable: ClassVar[bool] = False

    def infer(self, turn: Meta | None, memory: Meta | None, *parts: Meta) -> Sequence[Meta]:
        return parts[0].like((1,), dtypes.uint8), *parts

    def lower(self, b: Builder, turn: Array | None, memory: Array | None, *parts: Array) -> Sequence[Array]:
        kind = dtypes.arithmetic(parts[0].dtype)
        offsets, size = offsets_in_bucket(part.shape for part in parts)
        sources = [b.dense(part, _shared_order(part.shape), kind).strided((part.size,), (1,)) for part in parts]
        bucket = memory or b.empty((size,), kind, reuses=sources)  # a part on its own is summed where it lies
        sums = []
        for source, part, offset in zip(sources, parts, offsets, strict=True):
            target = bucket.narrow(0, offset, part.size)
            self._pack(b, source, target)
            sums.append(target.strided(part.shape, layout.dense_strides(part.shape, _shared_order(part.shape))))

        # All of a plan's calls write one turn, which orders them in a GPU's graph too.
        turn = b.once(AllReduce, lambda: b.empty((1,), dtypes.uint8))
        operands = {"x": bucket}, {"y": bucket, "turn": turn}
        if memory is None:
            b.emit("all_reduce_start", *operands)
            b.emit("all_reduce_wait", *operands)
            return turn, *sums
        b.emit("all_reduce", *operands, {"captured": self.captured})
        return turn, *(b.copy(each, b.empty(each.shape, kind, _shared_order(each.shape))) for each in sums)

    def _pack(self, b: Builder, source: Array, target: Array) -> None:
        if self.scale == 1:
            b.copy(source, target)
        elif self.scale == 0:  # whatever the part holds, NaN included
            b.fill(target, b.constant(0))
        else:
            program = {"code": compile_formula(("mul", load(0), scalar(0))).code, "results": [2]}
            attributes = program | {"compute": target.dtype.name}
            b.emit("map", {"in0": source}, {"out0": target}, attributes, {"s0": b.constant(self.scale)})


def start_early(graph: Graph) -> None:
    """Move each all-reduce up to where its last part is made. It was recorded after the whole backward pass."""
    for node in graph.each(AllReduce):
        node.position = max(_made_at(var) for var in node.inputs if var)


def _made_at(var: Var) -> int:
    """The sum with an earlier gradient is recorded late as well, and comes along."""
    adding = var.made_by(Pointwise)
    sources = [each for each in adding.inputs if each] if adding else [var]
    return max((each.node.position for each in sources if each.node), default=0)


def wait_late(steps: Sequence[Step], results: Sequence[Block]) -> list[Step]:
    """Move each wait down to the first step that needs its bucket."""
    moved: list[Step] = []
    waits: dict[Block, Step] = {}
    for step in steps:
        if step.kernel == "all_reduce_wait":
            waits[step.reads["x"].block] = step
            continue
        if waits:
            blocks = [array.block.root for array in (*step.reads.values(), *step.writes.values())]
            moved += [waits.pop(block) for block in blocks if block in waits]
        moved.append(step)
    return moved + list(waits.values())


planner.passes.append(start_early)
planner.step_passes.setdefault("cpu", []).append(wait_late)
