"""Passes over a GPU plan's steps. Each joins steps into one, to save launches or a trip through memory."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence

from pyconv import dtypes
from pyconv.engine.lowering import Array, Block, Step

MOST_UPDATES = 32  # that one launch takes
LARGE_UPDATE = 1 << 18  # elements; from here on an update is better left early, beside the rest of the backward pass
LARGEST_MAP = 1 << 30  # bytes; the tuned kernels count elements in 32 bits, those before a fused pool too


def _blocks(arrays: Iterable[Array]) -> set[Block]:
    return {array.block.root for array in arrays}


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


def merge_statistics(steps: Sequence[Step], outputs: Collection[Block]) -> list[Step]:
    """Let a convolution's epilogue take the batch-norm statistics of its result."""
    merged: list[Step] = []
    last_write: dict[Block, int] = {}
    for step in steps:
        at = last_write.get(step.reads["x"].block.root) if step.kernel == "batch_norm_stats" else None
        if (
            at is not None
            and _can_measure(merged[at], step.reads["x"])
            and all(last_write.get(block, -1) <= at for block in _blocks(step.reads.values()))
        ):
            conv = merged[at]
            reads, writes = step.reads | conv.reads, step.writes | conv.writes
            merged[at] = Step(
                "conv_forward_stats", reads, writes, conv.attributes | step.attributes, step.scalars, conv.node
            )
        else:
            at = len(merged)
            merged.append(step)
        last_write.update(dict.fromkeys(_blocks(step.writes.values()), at))
    return merged


def _can_measure(conv: Step, x: Array) -> bool:
    if conv.kernel != "conv_forward" or conv.writes["y"] != x:
        return False
    fused = {conv.attributes.get(name, "none") for name in ("activation", "pool")}
    plain = conv.reads.keys() <= {"x", "w", "bias"} and fused == {"none"}
    return plain and is_tuned(conv)


def merge_updates(steps: Sequence[Step], outputs: Collection[Block]) -> list[Step]:
    """Hold small optimizer steps back, as long as nothing else needs their memory, and run them in few launches."""
    merged: list[Step] = []
    waiting: list[Step] = []
    written: set[Block] = set()
    read: set[Block] = set()

    def release() -> None:
        merged.extend(_join(waiting))
        for each in (waiting, written, read):
            each.clear()

    for step in steps:
        reads, writes = _blocks(step.reads.values()), _blocks(step.writes.values())
        waits = _is_small_update(step)
        # An update may overwrite what it reads, so two in one launch must share nothing but the step count.
        own = _blocks(array for name, array in step.reads.items() if name != "step") if waits else set()
        if not written.isdisjoint(reads | writes) or not read.isdisjoint(writes | own):
            release()
        if waits:
            waiting.append(step)
            written |= writes
            read |= reads
        else:
            merged.append(step)
    release()
    return merged


def _is_small_update(step: Step) -> bool:
    param = step.reads.get("param") if step.kernel == "update" and "grad" in step.reads else None
    return param is not None and param.dtype is dtypes.float32 and param.size < LARGE_UPDATE


def _join(updates: Sequence[Step]) -> list[Step]:
    kinds: dict[object, list[Step]] = {}
    for step in updates:
        kinds.setdefault((*step.attributes.items(), *step.reads), []).append(step)
    groups = [kind[at : at + MOST_UPDATES] for kind in kinds.values() for at in range(0, len(kind), MOST_UPDATES)]
    return [group[0] if len(group) == 1 else _update_many(group) for group in groups]


def _update_many(group: Sequence[Step]) -> Step:
    reads, writes, scalars = (
        {f"{name}.{index}": value for index, step in enumerate(group) for name, value in getattr(step, field).items()}
        for field in ("reads", "writes", "scalars")
    )
    return Step("update_many", reads, writes, group[0].attributes | {"count": len(group)}, scalars, group[0].node)
