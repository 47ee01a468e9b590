"""Questions that the passes over a GPU plan's steps share."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Sequence

from pyconv import dtypes
from pyconv.engine.lowering import Array, Block, Step

LARGEST_MAP = 1 << 30  # bytes; the tuned kernels count elements in 32 bits, those before a fused pool too


def is_tuned(step: Step) -> bool:
    """Whether a tuned kernel is sure to take this layer's step. The portable ones know nothing of these passes."""
    arrays = *step.reads.values(), *step.writes.values()
    if any(array.dtype is dtypes.float64 or array.block.root.nbytes >= LARGEST_MAP for array in arrays):
        return False
    if step.kernel.startswith("pool"):
        return math.prod(step.attributes["kernel"]) <= 256 and "indices" not in step.writes
    if step.kernel.startswith("conv"):
        step_sizes = [size for name in ("stride", "padding", "dilation") for size in step.attributes[name]]
        return max(step_sizes) * max(size for array in arrays for size in array.shape) < 1 << 24
    return all(array.size < LARGEST_MAP for array in arrays)


def count_uses(steps: Sequence[Step], outputs: Collection[Block]) -> Counter[Block]:
    """How often each block is written, read or returned."""
    arrays = (array for step in steps for array in (*step.reads.values(), *step.writes.values()))
    return Counter([*outputs, *(array.block.root for array in arrays)])


def laid_out_alike(x: Array, y: Array) -> bool:
    """Whether two arrays of one shape each fill a block, with their elements in the same order."""
    return x.fills_block() and y.fills_block() and y.is_dense(x.order)


def moved(array: Array, to: Array) -> Array:
    """The same window, on the memory of `to`."""
    return array._replace(block=to.block, dtype=to.dtype)
