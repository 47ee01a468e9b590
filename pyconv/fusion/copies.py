"""On the CPU, copies out of one block run together, so that interleaved parts of it are fetched once."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from pyconv.engine.lowering import Block, Step
from pyconv.ops.tuned import has_tuned_kernel


def merge_copies(steps: Sequence[Step], results: Sequence[Block]) -> list[Step]:
    merged: list[Step] = []
    for source, neighbours in itertools.groupby(steps, _source):
        group = list(neighbours)
        if source and len({step.writes["y"].block for step in group}) == len(group) > 1:
            reads = {f"x{i}": step.reads["x"] for i, step in enumerate(group)}
            writes = {f"y{i}": step.writes["y"] for i, step in enumerate(group)}
            group = [group[0]._replace(kernel="copies", reads=reads, writes=writes)]
        merged += group
    return merged


def _source(step: Step) -> Block | None:
    """Of a copy that fills new memory. One that may take its source's memory might cost nothing."""
    if step.kernel != "copy":
        return None
    x, y = step.reads["x"], step.writes["y"]
    fresh = y.fills_block() and not y.block.reuses and y.block is not x.block.root
    return x.block.root if fresh and has_tuned_kernel(x.dtype) else None
