"""`x[key]` and `x[key] = value`. Integers and slices give views; masks and index tensors give copies."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyconv import dtypes
from pyconv.devices import CPU
from pyconv.engine import layout, recorder
from pyconv.ops import convert, views
from pyconv.ops.arithmetic import as_element, masked_fill
from pyconv.ops.base import TensorBase, apply, as_shape, tracks
from pyconv.ops.creation import fill_
from pyconv.ops.index_primitives import Gather, Picks, Scatter
from pyconv.ops.writes import assign

if TYPE_CHECKING:
    from pyconv._tensor import Tensor


class Selection(NamedTuple):
    """What is left of a key once its integers and slices have made a view: tensors, by their first dimension."""

    view: Tensor
    tensors: dict[int, Tensor]


def _sliced(x: Tensor, dim: int, part: slice) -> Tensor:
    extent = x._meta.shape[dim]
    start, stop, step = part.indices(extent)
    if step < 0:
        raise ValueError("a slice's step must be greater than zero; use flip() to reverse")
    length = len(range(start, stop, step))
    return x if length == extent else views.slice_of(x, dim, start, length, step)


def _normalized(part: Any) -> Any:
    """One part of a key as None, Ellipsis, an int, a slice, or a bool or integer tensor."""
    if part is None or part is ... or type(part) in (int, slice):
        return part
    if isinstance(part, (bool, np.bool_, list, tuple, range, np.ndarray)):
        unsigned = isinstance(part, np.ndarray) and part.dtype.kind == "u" and part.itemsize > 1
        empty = isinstance(part, (list, tuple, range)) and not part
        part = convert.tensor(part, dtypes.int64 if empty or unsigned else None)
    if not isinstance(part, TensorBase._concrete):
        if not hasattr(part, "__index__"):
            kind = type(part).__name__
            raise IndexError(f"an index is an integer, a slice, `...`, None, or a tensor or list; got {kind}")
        return operator.index(part)
    if part.dtype is dtypes.bool or part.dtype is dtypes.uint8:
        return part.bool()
    if part.dtype.is_floating_point:
        raise IndexError(f"a tensor used as an index must hold integers or bools, got {part.dtype}")
    return part.long() if part.ndim else part.item()


def _width(part: Any) -> int:
    """How many dimensions this part of a key indexes."""
    if isinstance(part, TensorBase) and part.dtype is dtypes.bool:
        return part.ndim
    return part is not None and part is not ...


def _select(x: Tensor, key: Any) -> Selection:
    parts = [_normalized(part) for part in key] if isinstance(key, tuple) else [_normalized(key)]
    spare = x.ndim - sum(map(_width, parts))
    if spare < 0:
        hint = "" if x.ndim else "; use .item() to get its number"
        raise IndexError(f"too many indices for a tensor of {x.ndim} dimensions{hint}")
    dim, tensors = 0, {}
    for part in parts:
        if type(part) is int:
            x = views.select(x, dim, part)
        elif type(part) is slice:
            x, dim = _sliced(x, dim, part), dim + 1
        elif part is None:
            x, dim = x.unsqueeze(dim), dim + 1
        elif part is ...:
            dim, spare = dim + spare, 0
        else:
            if not part.ndim:
                x, part = x.unsqueeze(dim), part.reshape(1)
            if part.dtype is dtypes.bool and part.shape != x.shape[dim : dim + part.ndim]:
                raise IndexError(f"the mask {list(part.shape)} does not match {list(x.shape)} from dimension {dim} on")
            tensors[dim] = part
            dim += _width(part)
    return Selection(x, tensors)


def _picks(selection: Selection) -> tuple[Picks, list[Tensor]]:
    dims: list[int] = []
    indices: list[Tensor] = []
    masks = 0
    for dim, tensor in selection.tensors.items():
        masks += tensor.dtype is dtypes.bool
        indices += _coordinates(tensor) if tensor.dtype is dtypes.bool else [tensor]
        dims += range(dim, dim + _width(tensor))
    known = masks == len(selection.tensors)
    first = dims[0] if dims[-1] - dims[0] < len(dims) else 0
    place = selection.view.device
    moved = [index.to(place) if index.device is not place else index for index in indices]
    return Picks(tuple(dims), first, not known, known, known), moved


def _coordinates(x: Tensor) -> list[Tensor]:
    """Where `x` is nonzero, on the CPU: the result's shape depends on the data, so the host must look anyway."""
    return [TensorBase._adopt(axis) for axis in _where_nonzero(x)]


def _where_nonzero(x: Tensor) -> list[NDArray[np.int64]]:
    flat = np.flatnonzero(x.bool()._read()).astype(np.int64, copy=False)
    inner = []
    for extent in reversed(x.shape[1:]):
        outer = flat // extent  # by a constant, which NumPy does many times as fast as `unravel_index`
        inner.append(flat - outer * extent)
        flat = outer
    return [flat, *reversed(inner)]


def getitem(self: Tensor, key: Any) -> Tensor:
    """`self[key]`, with NumPy's rules."""
    if type(key) is int:
        return views.select(self, 0, key)
    if type(key) is tuple and set(map(type, key)) == {int} and len(key) <= len(self._meta.shape):
        for index in key:
            self = views.select(self, 0, index)
        return self
    selection = _select(self, key)
    x = selection.view
    if not selection.tensors:
        return views.reshape(x, x.shape) if x is self else x
    (dim, mask), *others = selection.tensors.items()
    if not others and mask.dtype is dtypes.bool and mask.ndim > 1 and x._cell.value is not None:
        x = x.flatten(dim, dim + mask.ndim - 1)  # one index then serves, and no division has to split it
        selection = Selection(x, {dim: mask.flatten()})
    picks, indices = _picks(selection)
    if x._cell.value is None and len(indices) == 1 and not tracks(x):
        # Memory that NumPy shares must be read now, and recording the call could copy all of it.
        rows = x._read()[(slice(None),) * picks.dims[0] + (indices[0]._read(),)]
        return TensorBase._adopt(rows, x.dtype)
    return apply(Gather(picks), (x, *indices))


def _written_on_host(x: Tensor, key: Any, number: float) -> bool:
    """Write at once where no training step is being recorded: loops that fill labels or masks then plan nothing."""
    trace = recorder.traces.get(CPU)
    if (
        x.device is not CPU
        or x.dtype is dtypes.bfloat16
        or tracks(x)
        or (trace and (trace.training or trace.capturing))
    ):
        return False
    parts = key if type(key) is tuple else (key,)
    if not all(type(part) is int or (type(part) is slice and part.step is None) for part in parts):
        return False
    window = convert.numpy(x)
    if not window.flags.writeable or not np.may_share_memory(window, x._cell.host):
        return False
    window[key] = number
    return True


def setitem(self: Tensor, key: Any, value: Any) -> None:
    """`self[key] = value`."""
    if type(value) in (int, float, bool) and _written_on_host(self, key, as_element("assignment", value, self.dtype)):
        return
    selection = _select(self, key)
    x = selection.view
    if isinstance(value, (int, float, np.generic)):
        value = as_element("assignment", value, x.dtype)
    elif not isinstance(value, TensorBase._concrete):
        value = x.new_tensor(value)
    single = not isinstance(value, TensorBase._concrete) or not value.ndim
    while not single and value.ndim and value.shape[0] == 1:
        value = value.squeeze(0)
    if not selection.tensors:
        fill_(x, value) if single else x.copy_(value)
        return
    (dim, mask), *others = selection.tensors.items()
    if single and not others and mask.dtype is dtypes.bool:
        mask = mask.to(x.device).reshape(mask.shape + (1,) * (x.ndim - dim - mask.ndim))
        assign(x, masked_fill(x, mask, value))
    else:
        _put(selection, value, accumulate=False)


def _put(selection: Selection, value: Any, accumulate: bool) -> None:
    x = selection.view
    picks, indices = _picks(selection)
    source = value.to(x.device, x.dtype) if isinstance(value, TensorBase._concrete) else x.new_full((), value)
    assign(x, apply(Scatter(picks, accumulate), (x, source, *indices)))


def index_put_(input: Tensor, indices: Any, values: Tensor, accumulate: bool = False) -> Tensor:
    """`input[indices] = values`, or with `accumulate` a `+=` in which repeated indices all count."""
    key = tuple(index if index.ndim else index.reshape(1) for index in indices)
    _put(_select(input, key), values, accumulate)
    return input


def index_put(input: Tensor, indices: Any, values: Tensor, accumulate: bool = False) -> Tensor:
    """`index_put_` on a copy."""
    return index_put_(input.clone(), indices, values, accumulate)


def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """The indices of the nonzero elements: one row each, or with `as_tuple` one tensor for each dimension."""
    if as_tuple:
        return tuple(axis.to(input.device) for axis in _coordinates(input))
    rows = np.stack(_where_nonzero(input), 1)[:, : input.ndim]
    return TensorBase._adopt(np.ascontiguousarray(rows, np.int64)).to(input.device)


def contains(self: Tensor, element: Any) -> bool:
    """`element in self`."""
    return bool((self == element).any())


def unravel_index(indices: Tensor, shape: Any) -> tuple[Tensor, ...]:
    """The coordinates in `shape` of indices into its flattened form."""
    extents = as_shape((shape,))
    return tuple(indices // stride % n for n, stride in zip(extents, layout.dense_strides(extents), strict=True))
