"""Writes in place. Values never change: a write computes a new one and points the tensor's cell at it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pyconv.engine.lowering import Array, Builder
from pyconv.engine.op import Meta, Op
from pyconv.engine.value import Value
from pyconv.ops.base import Node, ViewStep, apply, handle, link, rebind, tracks, value_of, wrap
from pyconv.ops.modes import no_grad

if TYPE_CHECKING:
    from pyconv._tensor import Tensor


class Clone(Op):
    def infer(self, x: Meta) -> Meta:
        return x

    def gradient(self, call: Node, grad: Tensor) -> Sequence[Tensor]:
        return (grad,)

    def lower(self, b: Builder, x: Array) -> Array:
        return x


class Overwrite(Op):
    """In the autograd graph only: the first input's elements give way to the second's."""

    def gradient(self, call: Node, grad: Tensor) -> Sequence[Any]:
        return grad.new_zeros(grad.shape) if call.needs(0) else None, grad


def assign(target: Tensor, source: Tensor) -> Tensor:
    """Make `target`, and all that shares its memory, hold `source`. Returns `target`.

    This is every method with a trailing underscore: `x.add_(y)` is `assign(x, x + y)`.
    """
    if source._meta != target._meta:
        source = _conform(source, target._meta)
    if not (tracks(target) | tracks(source)):
        store(target, source)
        return target
    view = target._view
    base = target if view is None or view.base is None else view.base
    if (base._requires_grad and base._node is None) or (target._requires_grad and target._node is None):
        raise RuntimeError(
            "a leaf tensor that requires grad, or a view of one, is being changed in place; use `with no_grad():`"
        )
    if view is not None and base is not target:
        assign(base, _scatter(base, view.steps_from_base(), source))
        return _keep_retaining(target)
    store(target, source)
    if source._node is None:
        link(Overwrite(), (target, source), (), (target,))
    else:
        target._node, target._index, target._requires_grad = source._node, source._index, True
    target._cell.version += 1
    return _keep_retaining(target)


def _keep_retaining(x: Tensor) -> Tensor:
    """`retain_grad` follows a tensor to its new value, while hooks stay with the old one."""
    if hook := x.__dict__.pop("_retains_grad", None):
        hook.remove()
        x.retain_grad()
    return x


def store(target: Tensor, source: Tensor) -> None:
    """`assign` for a source of the same shape, type and device, unseen by autograd."""
    cell, view = target._cell, target._view
    if view is None and cell.value is not None and rebind(target, value_of(source)):
        return
    if cell.value is None:
        cell.reclaim(target._meta.dtype)
    if cell.value is None and not cell.host.flags.writeable:
        raise RuntimeError("this tensor shares a read-only NumPy array; clone() it before writing to it")
    if cell.value is None:
        window = target._read()
        if window.flags.writeable and np.may_share_memory(window, cell.host):
            window[...] = source._read()
            return
    whole = target if view is None else handle(cell, view.root)
    if view is not None:
        with no_grad():
            source = _scatter(whole, view.steps, source)
    if cell.value is None:
        cell.host[...] = source._read()
    else:
        rebind(whole, value_of(source))


def store_value(target: Tensor, value: Value) -> None:
    """`store` for a result of `record`, without the cost of a tensor in the common case."""
    if not rebind(target, value):
        store(target, wrap(value))


def _scatter(whole: Tensor, steps: Sequence[ViewStep], part: Tensor) -> Tensor:
    sources = [whole]
    for op, scalars in steps[:-1]:
        sources.append(apply(op, sources[-1:], scalars))
    for (op, scalars), source in zip(reversed(steps), reversed(sources), strict=True):
        part = op.scatter(source, part, *scalars)
    return part


def _conform(result: Tensor, meta: Meta) -> Tensor:
    if result.shape != meta.shape:
        raise RuntimeError(f"a result of shape {list(result.shape)} can't be written to one of {list(meta.shape)}")
    if result.dtype.category > meta.dtype.category:
        raise RuntimeError(f"result type {result.dtype} can't be cast to the desired output type {meta.dtype}")
    return result.to(meta.device, meta.dtype)


def copy_(self: Tensor, src: Tensor, non_blocking: bool = False) -> Tensor:
    """Copy `src` into this tensor, broadcasting and converting it."""
    if not hasattr(src, "_cell"):
        src = self.new_tensor(src)
    source = src.to(self.device, self.dtype)
    return assign(self, clone(source if source.shape == self.shape else source.expand(self.shape)))


def clone(input: Tensor, *, memory_format: Any = None) -> Tensor:
    """A copy with memory of its own, through which gradients flow."""
    if input._view is None and not tracks(input):
        return wrap(value_of(input))
    return apply(Clone(), (input,))
