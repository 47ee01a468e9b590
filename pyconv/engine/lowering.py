"""From a graph to kernel steps over blocks of memory. Each operation chooses the layout that its kernels want."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import _pyconv

from pyconv import dtypes
from pyconv.devices import device
from pyconv.engine import layout
from pyconv.engine.graph import Node, Var
from pyconv.engine.layout import Ints
from pyconv.engine.op import Meta, Op

CHANNELS_LAST = (0, 2, 3, 1)
CHANNELS_FIRST = (0, 3, 1, 2)
MAP_CODES = {name: code for code, name in enumerate(_pyconv.map_ops)}


class Block:
    """A run of bytes, placed later by the memory plan."""

    __slots__ = ("nbytes", "reuses", "root", "shift")

    def __init__(self, nbytes: int, shift: tuple[Block, int, int] | None = None) -> None:
        self.nbytes = nbytes
        self.shift = shift  # (block, scalar, bytes): a window that starts at a run-time offset into another block
        self.root: Block = shift[0].root if shift else self
        self.reuses: list[Array] = []  # arrays that it may overwrite, if its first step is their last


class Array(NamedTuple):
    """A strided window on a block, in elements."""

    block: Block
    offset: int
    shape: Ints
    strides: Ints
    dtype: dtypes.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def order(self) -> Ints:
        return layout.order_of(self.shape, self.strides)

    def is_dense(self, order: Sequence[int] | None = None) -> bool:
        return layout.is_dense(self.shape, self.strides, order)

    def fills_block(self) -> bool:
        whole = not self.block.shift and self.block.nbytes == self.size * self.dtype.itemsize
        return whole and self.is_dense(self.order)

    def strided(self, shape: Sequence[int], strides: Sequence[int]) -> Array:
        return Array(self.block, self.offset, tuple(shape), tuple(strides), self.dtype)

    def permute(self, order: Sequence[int]) -> Array:
        return self.strided([self.shape[dim] for dim in order], [self.strides[dim] for dim in order])

    def expand(self, shape: Sequence[int]) -> Array:
        return self.strided(shape, layout.expanded_strides(self.shape, self.strides, shape))

    def narrow(self, dim: int, start: int, length: int, step: int = 1) -> Array:
        shape, strides = list(self.shape), list(self.strides)
        shape[dim], strides[dim] = length, strides[dim] * step
        return Array(self.block, self.offset + start * self.strides[dim], tuple(shape), tuple(strides), self.dtype)

    def narrow_at(self, dim: int, scalar: int, length: int, step: int = 1) -> Array:
        """`narrow`, from a start that the run's scalar gives."""
        window = self.narrow(dim, 0, length, step)
        if not self.strides[dim] or not window.size:
            return window
        last = window.offset + sum((n - 1) * stride for n, stride in zip(window.shape, window.strides, strict=True))
        shift = self.block, scalar, self.strides[dim] * self.dtype.itemsize
        return window._replace(block=Block((last + 1) * self.dtype.itemsize, shift))


class Step(NamedTuple):
    kernel: str
    reads: dict[str, Array]
    writes: dict[str, Array]
    attributes: dict[str, Any]
    scalars: dict[str, int]
    node: Node[Op] | None


Recipe = Callable[["Builder", Array], Array]


class Derived(NamedTuple):
    """An array made from an input that outlives the plan. It is made once, and stored with that input."""

    key: Hashable
    source: Array
    recipe: Recipe
    result: Array


class Builder:
    """Collects steps. While an operation lowers, `node` is its call."""

    node: Node[Op]

    def __init__(self, place: device, scalar_count: int) -> None:
        self.device = place
        self.steps: list[Step] = []
        self.scalar_count = scalar_count
        self.constants: list[float] = []
        self.lasting: set[Block] = set()  # inputs that the program still holds
        self.derived: dict[tuple[Hashable, Array], Derived] = {}
        self._made: dict[Hashable, Array] = {}

    @property
    def scalars(self) -> Ints:
        """The positions of the current call's scalars."""
        return self.node.scalars

    def result(self, index: int = 0) -> Meta:
        return self.node.outputs[index].meta

    def wanted(self, index: int) -> bool:
        """Whether anything reads this result. `lower` may return None for one that is not wanted."""
        return self.node.outputs[index].used

    def constant(self, number: float) -> int:
        """The position of a scalar that is `number` on every run."""
        self.constants.append(number)
        return self.scalar_count + len(self.constants) - 1

    def empty(
        self,
        shape: Sequence[int],
        dtype: dtypes.dtype,
        order: Sequence[int] | None = None,
        reuses: Sequence[Array | None] = (),
    ) -> Array:
        """New dense memory. Its kernel tolerates its being the very memory of any array in `reuses`."""
        block = Block(math.prod(shape) * dtype.itemsize)
        array = Array(block, 0, tuple(shape), layout.dense_strides(shape, order), dtype)
        for old in reuses:
            if old and old.dtype is dtype and old.shape == array.shape and old.is_dense(order) and old.fills_block():
                block.reuses.append(old)
        return array

    def emit(
        self,
        kernel: str,
        reads: Mapping[str, Array | None],
        writes: Mapping[str, Array | None],
        attributes: Mapping[str, Any] | None = None,
        scalars: Mapping[str, int] | None = None,
    ) -> None:
        """Add a step. None stands for an absent tensor. A tensor that is changed in place goes in `writes`."""
        sources = {name: array for name, array in reads.items() if array}
        targets = {name: array for name, array in writes.items() if array and array.size}
        if any(not array.size for array in sources.values()):
            # Sums over nothing are zero, and a change in place by nothing is none.
            written = {array.block.root for step in self.steps for array in step.writes.values()}
            for target in targets.values():
                if target.block.root not in written:
                    self.fill(target, self.constant(0))
        elif targets:
            node = getattr(self, "node", None)
            self.steps.append(Step(kernel, sources, targets, dict(attributes or {}), dict(scalars or {}), node))

    def copy(self, source: Array, target: Array) -> Array:
        self.emit("copy", {"x": source}, {"y": target})
        return target

    def fill(self, target: Array, scalar: int) -> Array:
        compute = "int64" if target.dtype is dtypes.int64 else "float64"
        attributes = {"compute": compute, "code": [MAP_CODES["scalar"], 0, 0, 0], "results": [0]}
        self.emit("map", {}, {"out0": target}, attributes, {"s0": scalar})
        return target

    def once(self, key: Hashable, make: Callable[[], Array]) -> Array:
        """`make()`, or what it gave for the same key earlier in this plan."""
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def dense(self, array: Array, order: Sequence[int] | None = None, dtype: dtypes.dtype | None = None) -> Array:
        """`array` without gaps, in this order (row-major by default) and type. Copies only if it must."""
        kind = dtype or array.dtype
        strides = layout.dense_strides(array.shape, order)
        if kind is array.dtype and array.is_dense(order):
            return array.strided(array.shape, strides)
        return self.once((array, strides, kind), lambda: self.copy(array, self.empty(array.shape, kind, order)))

    def cast(self, array: Array, dtype: dtypes.dtype) -> Array:
        return array if array.dtype is dtype else self.dense(array, array.order, dtype)

    def reshape(self, array: Array, shape: Sequence[int]) -> Array:
        strides = layout.reshaped_strides(array.shape, array.strides, shape)
        if strides is None:
            return self.dense(array).strided(shape, layout.dense_strides(shape))
        return array.strided(shape, strides)

    def nhwc(self, array: Array, dtype: dtypes.dtype | None = None) -> Array:
        """An (N,C,H,W) value as the dense (N,H,W,C) array of layer kernels. `permute(CHANNELS_FIRST)` goes back."""
        return self.dense(array.permute(CHANNELS_LAST), dtype=dtype)

    def writable(self, array: Array, order: Sequence[int] | None = None) -> Array:
        """A copy to change in place. It costs nothing where this is the last use of `array`."""
        return self.copy(array, self.empty(array.shape, array.dtype, order or array.order, reuses=[array]))

    def cached(self, key: Hashable, source: Array, recipe: Recipe) -> Array:
        """`recipe(builder, source)`, such as packed weights, which `key` must determine.

        It is computed once for as long as `source` is unchanged, so inference packs each weight once.
        """
        if source.block not in self.lasting:
            return self.once((key, source), lambda: recipe(self, source))
        if (key, source) not in self.derived:
            result = recipe(Builder(self.device, 0), source)
            if result.block.root is source.block:
                return result
            result = result._replace(block=Block(result.block.nbytes))
            self.derived[key, source] = Derived((key, source[1:]), source, recipe, result)
        return self.derived[key, source].result

    def lower(self, nodes: Sequence[Node[Op]], arrays: dict[Var, Array]) -> None:
        """Lower `nodes`, adding their results to `arrays`."""
        for node in nodes:
            self.node = node
            if any(var.meta.nbytes for var in node.outputs):
                results = node.op.lower(self, *(var and arrays[var] for var in node.inputs))
            else:
                results = [self.empty(var.meta.shape, var.meta.dtype) for var in node.outputs]
            for var, array in zip(node.outputs, [results] if isinstance(results, Array) else results, strict=True):
                if var.used:
                    assert array.shape == var.meta.shape, f"{node.op} made {array.shape} for {var.meta}"
                    arrays[var] = self.cast(array, var.meta.dtype)
