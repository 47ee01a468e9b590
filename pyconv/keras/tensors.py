"""Between Keras's view of data, NumPy arrays with channels last, and pyconv's."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import pyconv
from pyconv._tensor import Tensor
from pyconv.keras import ranks
from pyconv.ops.host import on_host
from pyconv.ops.views import Permute, view_of

_CHANNELS_LAST, _CHANNELS_FIRST = Permute((0, 2, 3, 1)), Permute((0, 3, 1, 2))


def default_device() -> pyconv.device:
    """Where new weights go: the GPU if there is one."""
    ranks.join()  # which gives each rank its own
    return pyconv.device("cuda" if pyconv.cuda.is_available() else "cpu")


def as_tensor(data: Any, device: pyconv.device) -> Any:
    """A tensor on `device`, or a list of them for a list of arrays. An array's floats become float32."""
    if isinstance(data, Tensor):
        return data if data._meta.device is device else data.to(device)
    if is_list(data):
        return [as_tensor(item, device) for item in data]
    array = np.asarray(data)
    stored = _stored_type(array.dtype, type(data).__name__)
    return as_tensor(Tensor._adopt(np.array(array, stored, order="C")), device)


def adopted(rows: Any) -> Any:
    """`as_tensor` on the CPU, for an array that nobody else holds. A tensor stays as it is."""
    if isinstance(rows, Tensor):
        return rows
    return Tensor._adopt(np.asarray(rows, _stored_type(rows.dtype, "ndarray"), order="C"))


@functools.lru_cache(maxsize=64)
def _stored_type(kind: Any, container: str) -> Any:
    if kind.kind not in "biuf":
        given = container if kind.kind == "O" else kind
        raise TypeError(
            f"expected an array of numbers, got {given}; number the classes from 0, and pass inputs in a list"
        )
    return np.float32 if kind.kind == "f" else kind if kind in (np.uint8, bool) else np.int64


def as_array(data: Any) -> np.ndarray:
    """The values of a tensor as an array of their own, or `np.asarray` of anything else."""
    return np.array(on_host(data), order="C") if isinstance(data, Tensor) else np.asarray(data)


def is_list(data: Any) -> bool:
    """Whether `data` is several arrays, and not one written as nested lists."""
    return isinstance(data, (list, tuple)) and bool(data) and all(getattr(x, "ndim", 0) for x in data)


def as_list(items: Any) -> list[Any]:
    return list(items) if isinstance(items, (list, tuple)) else [items]


def remember(y: Tensor, name: str, origin: Any) -> Tensor:
    """Note on `y` what it was made from. The note lapses if `y` is written to."""
    y.__dict__[name] = origin, y._cell.value
    return y


def recall(y: Tensor, name: str) -> Any:
    origin, value = y.__dict__.get(name, (None, None))
    return origin if value is y._cell.value else None


def channels_last(maps: Tensor) -> Tensor:
    """(N,C,H,W) as (N,H,W,C). This is a view, which costs nothing unless it is used."""
    return remember(view_of(maps, _CHANNELS_LAST), "_maps", maps)


def channels_first(x: Tensor) -> Tensor:
    """The inverse of `channels_last`. It undoes the view, so layers record the very calls of `nn`'s, and fuse alike."""
    if len(x._meta.shape) != 4:
        raise ValueError(
            f"expected images of shape (batch, height, width, channels), got {tuple(x.shape)}; "
            "give grey images their one channel with x[..., None]"
        )
    maps = recall(x, "_maps")
    return view_of(x, _CHANNELS_FIRST) if maps is None else maps  # type: ignore[no-any-return]


def elementwise(function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """Apply a function to which the order of dimensions is nothing, in the order that fuses."""
    if {len(x._meta.shape) for x in inputs} == {4}:
        return channels_last(function(*map(channels_first, inputs)))
    return function(*inputs)
