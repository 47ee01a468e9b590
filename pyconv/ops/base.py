"""The tensor's data model, and `apply`, through which every operation is recorded.

A tensor is a handle. It names a cell that holds an immutable value, perhaps a chain of views on that value, and
its place in the autograd graph. `pyconv.Tensor` adds the methods.

The functions that run on every call are native (csrc/recorder/tensors.cpp):

- `apply(op, tensors, scalars)` records a call and gives its first result, and `apply_many` all. None stands for an
  absent tensor. A call without tensors needs `place`. `fuses` marks an operation that gains more from staying
  pending than a copy of its NumPy-visible inputs costs.
- `apply_to_targets(op, source, targets, scalars)` records a call on them all, and rebinds each target to its result.
  It returns the pairs of a target and a result that `rebind` refused.
- `view_of(x, op, scalars)` shares the memory of `x` and records nothing, or copies where no strides can show it.
- `value_of(x)` is the value that a tensor has now, and `wrap(value)` a new tensor on a value.
- `handle(cell, meta, view)` is a new tensor on a cell, with no gradient history.
- `rebind(x, value)` points the cell at another value, and is false for a view or shared memory.
- `tracks(x)` says whether a call on `x` would join the autograd graph.
- `link(op, inputs, scalars, results)` adds a node to the autograd graph.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from operator import index as _as_index
from typing import TYPE_CHECKING, Any, ClassVar

import _pyconv
import numpy as np
from _pyconv import apply as apply
from _pyconv import apply_many as apply_many
from _pyconv import apply_to_targets as apply_to_targets
from _pyconv import handle as handle
from _pyconv import link as link
from _pyconv import rebind as rebind
from _pyconv import tracks as tracks
from _pyconv import value_of as value_of
from _pyconv import view_of as view_of
from _pyconv import wrap as wrap
from numpy.typing import NDArray

from pyconv import dtypes
from pyconv.devices import CPU, device
from pyconv.engine import recorder
from pyconv.engine.layout import Ints, dense_strides
from pyconv.engine.op import Meta, Op, Size
from pyconv.engine.recorder import record
from pyconv.engine.value import Value, from_host
from pyconv.ops.modes import modes as modes  # the native code reads it here
from pyconv.ops.storage import Cell

if TYPE_CHECKING:
    from pyconv._tensor import Tensor

# Memory that NumPy can see must be read when the call is made. Up to this size a copy lets the call stay pending.
SNAPSHOT_BYTES = 1 << 20

Pair = tuple[int, int]
Sizes = int | Sequence[int]  # one for all dimensions, or one for each
Hook = Callable[["Tensor"], "Tensor | None"]


class ViewOp(Op):
    """An operation whose result shares memory with its input."""

    def strides(self, shape: Ints, strides: Ints) -> Ints | None:
        """The result's strides from the input's; None if it can't be a view."""
        raise NotImplementedError

    def on_host(self, array: NDArray[Any], *scalars: int) -> NDArray[Any]:
        raise NotImplementedError

    def scatter(self, source: Tensor, update: Tensor, *scalars: int) -> Tensor:
        """`source` with the viewed elements replaced by `update`."""
        raise RuntimeError("several elements of this view are one memory location; clone() it before writing to it")

    def after(self, scalars: Ints, earlier: ViewOp, earlier_scalars: Ints) -> ViewStep | None:
        """One step that does `earlier` and then this one, if there is such a step."""
        return None


ViewStep = tuple[ViewOp, Ints]


class View:
    """The steps from a cell's value to a view. They are recorded at each use, so a view never has storage."""

    __slots__ = ("base", "root", "steps", "strides", "version")

    def __init__(self, root: Meta, steps: tuple[ViewStep, ...], strides: Ints, base: Tensor | None) -> None:
        self.root = root
        self.steps = steps
        self.strides = strides  # as if the cell's value were row-major
        self.base = base  # the tensor whose gradient history this view follows
        self.version = -1  # of the cell, when that history was last looked at

    def steps_from_base(self) -> tuple[ViewStep, ...]:
        return self.steps[len(self.base._view.steps) :] if self.base is not None and self.base._view else self.steps


class Node:
    """A call in the autograd graph, and what its gradient rule may look at."""

    __slots__ = ("hooks", "metas", "op", "order", "parents", "results", "saved", "scalars")
    op: Op
    scalars: Sequence[float]
    metas: Sequence[Any]  # of the inputs
    results: Sequence[Meta]
    parents: Sequence[Any]  # for each input: a leaf, (node, result), or None
    saved: dict[int, Value | None] | None  # results count from -1 down
    hooks: dict[Any, tuple[int, Hook]] | None
    order: int

    def needs(self, index: int) -> bool:
        """Whether that input's gradient is wanted."""
        return self.parents[index] is not None

    def input(self, index: int) -> Any:
        """An input that the operation `keeps`, as it was at the call; None if it was absent."""
        if self.saved is None:
            raise RuntimeError(
                "backward through the graph a second time, after its saved tensors were freed; "
                "pass retain_graph=True to the first call, or detach() what an earlier step computed"
            )
        value = self.saved[index]
        return value and wrap(value)

    def output(self, index: int = 0) -> Tensor:
        """A result that the operation `keeps`."""
        return self.input(~index)  # type: ignore[no-any-return]

    def name(self) -> str:
        return f"{type(self.op).__name__}Backward"

    def __repr__(self) -> str:
        return f"<{self.name()}>"


class TensorBase:
    """The state of a tensor. Operations test for this class; what they return is a `pyconv.Tensor`."""

    __slots__ = ("__dict__", "__weakref__", "_cell", "_grad", "_index", "_meta", "_node", "_requires_grad", "_view")
    _concrete: ClassVar[type[Tensor]]
    _cell: Cell
    _meta: Meta
    _view: View | None
    _requires_grad: bool
    _node: Node | None
    _index: int  # which of the node's results
    _grad: Tensor | None

    @property
    def shape(self) -> Size:
        """The size of each dimension."""
        return self._meta.shape  # type: ignore[return-value]

    @property
    def dtype(self) -> dtypes.dtype:
        """The type of the elements."""
        return self._meta.dtype

    @property
    def device(self) -> device:
        """Where the elements live."""
        return self._meta.device

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self._meta.shape)

    @staticmethod
    def _adopt(array: NDArray[Any], dtype: dtypes.dtype | None = None) -> Tensor:
        """A tensor that takes over an array that nobody else holds. Pass `dtype` for the bits of bfloat16."""
        return wrap(from_host(array, dtype or dtypes.of_numpy(array.dtype), copy=False))

    def _read(self) -> NDArray[Any]:
        """The elements, with any strides, to look at now: not to write or to keep. bfloat16 comes as its bits."""
        cell, view = self._cell, self._view
        value = cell.value
        if value is not None and view is not None and self._meta.device is not CPU:
            value, view = value_of(self), None
        if value is not None and value.buffer is None:
            recorder.stored(value)
        array = cell.host if value is None else value.host()
        for op, scalars in view.steps if view else ():
            array = op.on_host(array, *scalars)
        return array


@functools.lru_cache(maxsize=4096)
def _describe_view(op: ViewOp, meta: Meta, strides: Ints | None) -> tuple[Meta, Ints | None]:
    return op.results(meta)[0], op.strides(meta.shape, dense_strides(meta.shape) if strides is None else strides)


def _resolve(x: TensorBase, borrowed: list[Value] | None) -> Value:
    """`value_of` a view or of shared memory. A caller that runs the work at once passes a list, to spare a copy."""
    cell, view = x._cell, x._view
    if cell.value is None:
        cell.reclaim(x._meta.dtype)
    value = cell.value
    if value is None:
        array = x._read()
        borrow = borrowed is not None and array.nbytes > SNAPSHOT_BYTES
        value = from_host(array, x._meta.dtype, copy=not borrow)
        if borrow and borrowed is not None:
            borrowed.append(value)
        return value
    for op, scalars in view.steps if view else ():
        (value,) = record(op, (value,), scalars, value.meta.device)
    return value


def follow_base(x: TensorBase) -> None:
    """Bring the gradient history of a view up to date with writes to its base."""
    view = x._view
    if view is None or view.base is None or view.version == x._cell.version:
        return
    view.version = x._cell.version
    source = view.base
    if source._requires_grad:
        for op, scalars in view.steps_from_base():
            result = handle(x._cell, op.results(source._meta)[0])
            link(op, (source,), scalars, (result,))
            source = result
        x._node, x._index, x._requires_grad = source._node, 0, True


def meta_of(name: str, x: Any) -> Meta:
    """The description of an argument of the function `name` that must be a tensor."""
    if not isinstance(x, TensorBase):
        raise TypeError(f"{name} expected a Tensor, got {type(x).__name__}")
    return x._meta


def dimension(dim: int, rank: int) -> int:
    """`dim` counted from the front. As in PyTorch, a tensor of no dimensions accepts 0 and -1."""
    span = rank or 1
    if not -span <= dim < span:
        raise IndexError(f"dimension out of range: expected one in [{-span}, {span - 1}], got {dim}")
    return int(dim) % span


def as_shape(sizes: Sequence[Any] | NDArray[Any]) -> Ints:
    """The integers of `f(2, 3)` or `f((2, 3))`."""
    if len(sizes) == 1 and isinstance(sizes[0], (tuple, list, np.ndarray)):
        sizes = sizes[0]
    try:
        return tuple(map(_as_index, sizes))
    except TypeError:
        raise TypeError(f"expected integers, got {tuple(sizes)!r}") from None


def as_pair(name: str, sizes: Sizes) -> Pair:
    """A (height, width) argument, given as one integer or two."""
    if type(sizes) is int:
        return sizes, sizes
    if type(sizes) is tuple and len(sizes) == 2 and type(sizes[0]) is type(sizes[1]) is int:
        return sizes
    given = as_shape((sizes,))
    if len(given) not in (1, 2):
        raise ValueError(f"{name} must be one integer or two, got {sizes!r}")
    return given[0], given[-1]


_pyconv.connect_tensors(globals())
