"""`_foreach_add_` and its kin, which hand-written optimizers call. Recorded calls need no batching, so these loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any


def for_each(method: Callable[..., Any]) -> Callable[..., Any]:
    """`method` on each tensor of a list. Of any other list among the arguments, each call takes its own entry."""
    name = method.__name__

    def call(tensors: Sequence[Any], *args: Any, **named: Any) -> Any:
        if name.startswith(("addcmul", "addcdiv")) and len(args) == 3:
            args, named = args[:-1], {"value": args[-1]}
        if any(isinstance(arg, (list, tuple)) and len(arg) != len(tensors) for arg in (*args, *named.values())):
            raise RuntimeError(f"_foreach_{name}: the lists must all have the length {len(tensors)}")

        def entry(arg: Any, index: int) -> Any:
            return arg[index] if isinstance(arg, (list, tuple)) else arg

        return tuple(
            method(x, *(entry(arg, i) for arg in args), **{key: entry(arg, i) for key, arg in named.items()})
            for i, x in enumerate(tensors)
        )

    return call
