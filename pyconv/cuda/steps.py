"""What the passes over a GPU plan's steps share."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from pyconv import dtypes
from pyconv.engine.lowering import Array, Block, Step

HALVES = dtypes.float16, dtypes.bfloat16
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


def blocks_of(arrays: Iterable[Array]) -> set[Block]:
    return {array.block.root for array in arrays}


def joined(step: Step, parts: Mapping[Any, Step]) -> Step:
    """`step` with the tensors and scalars of each part, whose names end in a dot and the part's key."""
    reads, writes, scalars = (
        getattr(step, field)
        | {f"{name}.{key}": value for key, part in parts.items() for name, value in getattr(part, field).items()}
        for field in ("reads", "writes", "scalars")
    )
    return step._replace(reads=reads, writes=writes, scalars=scalars)


def rearranged(steps: Sequence[Step], dropped: Collection[int], added: Iterable[tuple[int, Step]]) -> list[Step]:
    """Without the steps at some positions, and with new ones, each right after a position."""
    kept = [(at, step) for at, step in enumerate(steps) if at not in dropped]
    return [step for _, step in sorted([*kept, *added], key=lambda pair: pair[0])]


class Flow:
    """Which steps write and read each block, by their positions."""

    def __init__(self, steps: Sequence[Step], outputs: Collection[Block]) -> None:
        self.steps, self.outputs = steps, set(outputs)
        self._writers: defaultdict[Block, list[int]] = defaultdict(list)
        self._readers: defaultdict[Block, list[int]] = defaultdict(list)
        for at, step in enumerate(steps):
            for users, arrays in (self._writers, step.writes), (self._readers, step.reads):
                for block in blocks_of(arrays.values()):
                    users[block].append(at)

    def writers(self, array: Array) -> list[int]:
        return self._writers[array.block.root]

    def readers(self, array: Array) -> list[int]:
        return self._readers[array.block.root]

    def maker(self, array: Array) -> int | None:
        """The one step that writes the array's block."""
        writers = self._writers[array.block]
        return writers[0] if len(writers) == 1 else None

    def is_private(self, array: Array, reader: int) -> bool:
        """Whether nothing but this step sees the array's block."""
        return self.readers(array) == [reader] and array.block.root not in self.outputs

    def is_settled(self, arrays: Iterable[Array], position: int) -> bool:
        """Whether nothing writes the arrays from this position on."""
        return all(at < position for array in arrays for at in self.writers(array))

    def unconverted(self, array: Array) -> Array | None:
        """The same window on the block that this one is a conversion of."""
        at = self.maker(array)
        if at is None or self.steps[at].kernel != "copy":
            return None
        x, y = self.steps[at].reads["x"], self.steps[at].writes["y"]
        converts = x.dtype is not y.dtype and laid_out_alike(x, y) and self.is_settled([x], at)
        return moved(array, x) if converts else None

    def narrowest(self, array: Array) -> Array:
        """The 16-bit array that this one was widened from, or else itself."""
        source = self.unconverted(array)
        return source if source and source.dtype in HALVES and array.dtype is dtypes.float32 else array

    def unrounded(self, array: Array) -> tuple[Array, list[int]]:
        """The float32 array that became this one by way of 16 bits, and the two copies; or else itself."""
        half = self.narrowest(array)
        exact = self.unconverted(half) if half is not array else None
        if exact and exact.dtype is dtypes.float32:
            return exact, self.writers(half) + self.writers(array)
        return array, []

    def rounding(self, array: Array) -> dict[str, str]:
        """The attribute that makes a kernel do what `unrounded` skips."""
        return {"rounding": self.narrowest(array).dtype.name} if self.unrounded(array)[1] else {}
