"""The memory plan: which blocks are overwritten in place, and where the rest lie in the arena."""

from __future__ import annotations

import bisect
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from pyconv.engine.lowering import Array, Block, Step

ALIGNMENT = 256
SPARE_BYTES = 4 << 20  # that an arena may grow by, to keep its lines with their threads


class Placement(NamedTuple):
    steps: list[Step]
    slots: list[tuple[Any, ...]]  # as the executor takes them
    slot_of: dict[Block, int]
    arena_bytes: int
    first_overwrite: int  # the first step that writes over an input


def drop_unread(steps: Sequence[Step], outputs: Collection[Block]) -> list[Step]:
    needed, kept = set(outputs), []
    for step in reversed(steps):
        if any(array.block.root in needed for array in step.writes.values()):
            needed.update(array.block.root for array in step.reads.values())
            kept.append(step)
    return kept[::-1]


def place(
    steps: Sequence[Step],
    inputs: Sequence[Block],
    outputs: Sequence[Block],
    lasting: Collection[Block],
    safe_from: int,
    threads: int,
) -> Placement:
    """Give every block a slot.

    Inputs that are not `lasting` may be overwritten, but only from step `safe_from` on: a run that fails
    earlier must leave them whole. The slots begin with the inputs, in order.
    """
    last = {array.block.root: index for index, step in enumerate(steps) for array in _arrays(step)}
    last.update(dict.fromkeys((*outputs, *lasting), len(steps)))
    home = {block: block for block in inputs}  # the block whose memory each one takes
    spans: dict[Block, list[int]] = {}
    kept: list[Step] = []
    first_overwrite = len(steps)
    for index, step in enumerate(steps):
        taken: set[Block] = set()
        for block in (array.block.root for array in _arrays(step)):
            if block in home:
                continue
            free = (old.block for old in block.reuses if last.get(old.block) == index and _read_only_as(old, step))
            old = next((old for old in free if old not in taken and (home[old] in spans or index >= safe_from)), None)
            home[block] = home[old] if old else block
            if old:
                taken.add(old)
            else:
                spans[block] = [index, index]
            if home[block] in spans:
                spans[home[block]][1] = last[block]
            else:
                first_overwrite = min(first_overwrite, index)
        kept.append(step._replace(kernel="") if step.kernel == "copy" and taken else step)

    slots: list[tuple[Any, ...]] = [("input", block.nbytes) for block in inputs]
    slot_of = {block: slot for slot, block in enumerate(inputs)}
    for block in (home.setdefault(block, block) for block in outputs):
        if block not in slot_of:
            slot_of[block] = len(slots)
            slots.append(("output", block.nbytes))
    spans = {block: span for block, span in spans.items() if block not in slot_of}
    offsets, arena_bytes = _pack(spans)
    if threads > 1 and (by_size := _pack_by_size(spans))[1] <= arena_bytes + SPARE_BYTES:
        offsets, arena_bytes = by_size
    for block, offset in offsets.items():
        slot_of[block] = len(slots)
        slots.append(("arena", block.nbytes, offset))
    slot_of.update({block: slot_of[owner] for block, owner in home.items()})

    def add_window(block: Block) -> None:
        if block.shift and block not in slot_of:
            parent, scalar, stride = block.shift
            add_window(parent)
            slot_of[block] = len(slots)
            slots.append(("shifted", block.nbytes, slot_of[parent], scalar, stride))

    for step in kept:
        for array in _arrays(step):
            add_window(array.block)
    return Placement(kept, slots, slot_of, arena_bytes, first_overwrite)


def _arrays(step: Step) -> list[Array]:
    return [*step.reads.values(), *step.writes.values()]


def _read_only_as(array: Array, step: Step) -> bool:
    """Whether the step sees this block through no other window, which an overwrite would run ahead of."""

    def walk(window: Array) -> tuple[Block, list[tuple[int, int]]]:
        return window.block, [pair for pair in zip(window.shape, window.strides, strict=True) if pair[0] > 1]

    windows = [each for each in _arrays(step) if each.block.root is array.block]
    return len(windows) == 1 or all(walk(each) == walk(array) for each in windows)


def _room(block: Block) -> int:
    return -(-block.nbytes // ALIGNMENT) * ALIGNMENT


def _pack(spans: dict[Block, list[int]]) -> tuple[dict[Block, int], int]:
    """First fit in program order, so that a block tends to land on memory that is still in cache."""
    offsets: dict[Block, int] = {}
    live: list[tuple[int, int, int]] = []  # start, end, last step
    total = 0
    for block, (first, last) in spans.items():
        live = [entry for entry in live if entry[2] >= first]
        size, offset = _room(block), 0
        for start, end, _ in live:
            if start - offset >= size:
                break
            offset = end
        bisect.insort(live, (offset, offset + size, last))
        offsets[block] = offset
        total = max(total, offset + size)
    return offsets, total


def _pack_by_size(spans: dict[Block, list[int]]) -> tuple[dict[Block, int], int]:
    """A block follows only one of its own size. Threads split both alike, so no line of it changes cores."""
    offsets: dict[Block, int] = {}
    places: dict[int, list[tuple[int, int]]] = {}  # by size: last step and start, in order
    total = 0
    for block, (first, last) in spans.items():
        alike = places.setdefault(_room(block), [])
        if free := bisect.bisect_left(alike, (first, 0)):
            offsets[block] = alike.pop(free - 1)[1]
        else:
            offsets[block], total = total, total + _room(block)
        bisect.insort(alike, (last, offsets[block]))
    return offsets, total
