"""Hooks on a tensor's gradient."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pyconv.autograd.backward_pass import accumulate
from pyconv.ops.base import Hook

if TYPE_CHECKING:
    from pyconv._tensor import Tensor


class RemovableHandle:
    """Holds a hook in a table until `remove` is called, or its `with` block ends."""

    def __init__(self, table: dict[Any, Any], hook: Any) -> None:
        self._table, self._key = table, object()
        table[self._key] = hook

    def remove(self) -> None:
        self._table.pop(self._key, None)

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()


def register_hook(self: Tensor, hook: Hook) -> RemovableHandle:
    """Call `hook(grad)` whenever this tensor's gradient is computed. It may return a replacement."""
    if not self.requires_grad:
        raise RuntimeError("cannot register a hook on a tensor that doesn't require grad")
    if self._node is None:
        return RemovableHandle(self.__dict__.setdefault("_hooks", {}), (0, hook))
    if self._node.hooks is None:
        self._node.hooks = {}
    return RemovableHandle(self._node.hooks, (self._index, hook))


def register_post_accumulate_grad_hook(self: Tensor, hook: Callable[[Tensor], None]) -> RemovableHandle:
    """Call `hook(tensor)` whenever this leaf's `grad` has been updated."""
    if not self.requires_grad or not self.is_leaf:
        raise RuntimeError("a post-accumulate hook needs a leaf tensor that requires grad")
    return RemovableHandle(self.__dict__.setdefault("_accumulate_hooks", {}), hook)


def retain_grad(self: Tensor) -> None:
    """Fill `grad` in the backward pass, although this tensor is no leaf."""
    if (self.requires_grad and self.is_leaf) or self.__dict__.get("_retains_grad"):
        return
    owner = weakref.ref(self)

    def keep(grad: Tensor) -> None:
        if (x := owner()) is not None:
            accumulate(x, grad)

    self.__dict__["_retains_grad"] = register_hook(self, keep)
