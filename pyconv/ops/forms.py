"""The forms that PyTorch gives one operation: in place, with `out=`, under NumPy's argument names."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from pyconv.ops.base import TensorBase, handle, tracks
from pyconv.ops.writes import assign

if TYPE_CHECKING:
    from pyconv._tensor import Tensor

Arguments = ParamSpec("Arguments")
Function = TypeVar("Function", bound=Callable[..., Any])

_ALIASES = {"axis": "dim", "keepdims": "keepdim"}
_SPECIAL = frozenset({"out", *_ALIASES})


def flexible(function: Function) -> Function:
    """Let a function also take `out=`, and `axis` and `keepdims` for `dim` and `keepdim`."""

    @functools.wraps(function)
    def call(*args: Any, **named: Any) -> Any:
        if not named:
            return function(*args)
        if _SPECIAL.isdisjoint(named):
            return function(*args, **named)
        out = named.pop("out", None)
        result = function(*args, **{_ALIASES.get(name, name): value for name, value in named.items()})
        if out is None:
            return result
        return _write_out(out, result) if isinstance(out, TensorBase) else tuple(map(_write_out, out, result))

    return call  # type: ignore[return-value]


def _write_out(out: Any, result: Tensor) -> Tensor:
    if 0 in out.shape:
        out.data = out.new_zeros(result.shape)
    return assign(out, result)


def documented(function: Function, name: str, doc: str) -> Function:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def in_place(
    function: Callable[Concatenate[Tensor, Arguments], Tensor],
) -> Callable[Concatenate[Tensor, Arguments], Tensor]:
    """The form of `function` that writes the result to its first argument."""

    def update(input: Tensor, /, *args: Arguments.args, **named: Arguments.kwargs) -> Tensor:
        return assign(input, function(input, *args, **named))

    return documented(update, f"{function.__name__}_", f"`{function.__name__}`, in place.")


def in_place_view(
    function: Callable[Concatenate[Tensor, Arguments], Tensor],
) -> Callable[Concatenate[Tensor, Arguments], Tensor]:
    """The form of a view function that turns its first argument into that view."""

    def update(x: Tensor, /, *args: Arguments.args, **named: Arguments.kwargs) -> Tensor:
        if tracks(x) and x._node is None:
            raise RuntimeError(f"{function.__name__}_ can't change a leaf tensor that requires grad")
        before = handle(x._cell, x._meta, x._view)
        if x._node is not None:
            before._node, before._index, before._requires_grad = x._node, x._index, True
        after = function(before, *args, **named)
        x._meta, x._view = after._meta, after._view
        if after._node is not None:
            x._node, x._index = after._node, after._index
        return x

    return documented(update, f"{function.__name__}_", f"`{function.__name__}`, in place.")
