"""The tensor's data model, and `apply`, through which every operation is recorded.

A tensor is a handle. It names a cell that holds an immutable value, perhaps a chain of views on that value, and
its place in the autograd graph. `pyconv.Tensor` adds the methods.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from operator import index as _as_index
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from pyconv import dtypes
from pyconv.devices import CPU, device
from pyconv.engine import recorder
from pyconv.engine.layout import Ints
from pyconv.engine.op import Meta, Op, Size
from pyconv.engine.recorder import record
from pyconv.engine.value import Value, from_host
from pyconv.ops.modes import modes
from pyconv.ops.storage import Cell

if TYPE_CHECKING:
    from pyconv._tensor import Tensor

# Memory that NumPy can see must be read when the call is made. Up to this size a copy lets the call stay pending.
SNAPSHOT_BYTES = 1 << 20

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


_order = itertools.count()


class Node:
    """A call in the autograd graph, and what its gradient rule may look at."""

    __slots__ = ("hooks", "metas", "op", "order", "parents", "results", "saved", "scalars")

    def __init__(self, op: Op, inputs: Sequence[Tensor | None], scalars: Sequence[float], results: list[Meta]) -> None:
        self.op = op
        self.scalars = scalars
        self.results = results
        self.metas: list[Any] = []  # of the inputs
        self.parents: list[Any] = []  # for each input: a leaf, (node, result), or None
        for x in inputs:
            self.metas.append(None if x is None else x._meta)
            self.parents.append(None if x is None or not x._requires_grad else (x._node, x._index) if x._node else x)
        self.saved: dict[int, Value | None] | None = {}  # results count from -1 down
        self.hooks: dict[Any, tuple[int, Hook]] | None = None
        self.order = next(_order)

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
        return self._meta.shape  # type: ignore[return-value]

    @property
    def dtype(self) -> dtypes.dtype:
        return self._meta.dtype

    @property
    def device(self) -> device:
        return self._meta.device

    @property
    def ndim(self) -> int:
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


def handle(cell: Cell, meta: Meta, view: View | None = None, kind: type[Tensor] | None = None) -> Tensor:
    """A new tensor on `cell`, with no gradient history."""
    x = object.__new__(kind or TensorBase._concrete)
    x._cell, x._meta, x._view = cell, meta, view
    x._node = x._grad = None
    x._requires_grad = False
    return x


def wrap(value: Value) -> Tensor:
    return handle(Cell(value), value.meta)


def value_of(x: TensorBase, borrowed: list[Value] | None = None) -> Value:
    """The value that `x` has now. A caller that runs the work at once may pass a list for large shared memory."""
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
            link(Node(op, (source,), scalars, [result._meta]), (result,))
            source = result
        x._node, x._index, x._requires_grad = source._node, 0, True


def tracks(x: TensorBase | None) -> bool:
    """Whether a call on `x` would join the autograd graph."""
    if x is None or not modes.grad:
        return False
    follow_base(x)
    return x._requires_grad


def link(node: Node, results: Sequence[Tensor]) -> None:
    for index, result in enumerate(results):
        if result._meta.dtype.is_floating_point:
            result._node, result._index, result._requires_grad = node, index, True


def apply_many(
    op: Op, inputs: Sequence[Any], scalars: Sequence[float] = (), place: device | None = None, *, fuses: bool = False
) -> list[Tensor]:
    """Record `op` on tensors (None for an absent one), and return its results.

    `place` is needed only without inputs. `fuses` marks an operation that gains more from staying pending than
    a copy of its NumPy-visible inputs costs.
    """
    values: list[Value | None] = []
    borrowed: list[Value] = []
    tracked = False
    try:
        for x in inputs:
            if x is None:
                values.append(None)
                continue
            value = x._cell.value
            if value is None or x._view is not None:
                follow_base(x)
                value = value_of(x, None if fuses or (x._requires_grad and modes.grad) else borrowed)
            values.append(value)
            tracked = tracked or x._requires_grad
            place = place or value.meta.device
    except AttributeError:
        if isinstance(x, TensorBase):
            raise
        raise TypeError(f"{type(op).__name__} expected a Tensor, got {type(x).__name__}") from None
    tracked = tracked and modes.grad
    outputs = record(op, values, scalars, place or CPU, tracked)
    results = [handle(Cell(value), value.meta) for value in outputs]
    if tracked:
        node = Node(op, inputs, scalars, [value.meta for value in outputs])
        kept_inputs, kept_outputs = op.keeps()
        if kept_inputs or kept_outputs:
            node.saved = saved = {index: values[index] for index in kept_inputs}
            for index in kept_outputs:
                saved[~index] = outputs[index]
            for index, value in saved.items():
                if value in borrowed:
                    saved[index] = value_of(inputs[index])
        link(node, results)
    if borrowed:
        recorder.flush(place)
    return results


def apply(
    op: Op, inputs: Sequence[Any], scalars: Sequence[float] = (), place: device | None = None, *, fuses: bool = False
) -> Tensor:
    """`apply_many`, for the first result alone."""
    return apply_many(op, inputs, scalars, place, fuses=fuses)[0]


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


def as_shape(sizes: Sequence[Any]) -> Ints:
    """The integers of `f(2, 3)` or `f((2, 3))`."""
    if len(sizes) == 1 and isinstance(sizes[0], (tuple, list, np.ndarray)):
        sizes = sizes[0]
    try:
        return tuple(map(_as_index, sizes))
    except TypeError:
        raise TypeError(f"expected integers, got {tuple(sizes)!r}") from None


def as_pair(name: str, sizes: int | Sequence[int]) -> tuple[int, int]:
    """A (height, width) argument, given as one integer or two."""
    if type(sizes) is int:
        return sizes, sizes
    given = as_shape((sizes,))
    if len(given) not in (1, 2):
        raise ValueError(f"{name} must be one integer or two, got {sizes!r}")
    return given[0], given[-1]
