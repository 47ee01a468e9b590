"""Functions that run around a module's forward and backward passes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pyconv
from pyconv._tensor import Tensor
from pyconv.autograd import Function
from pyconv.autograd.hooks import RemovableHandle

if TYPE_CHECKING:
    from pyconv.nn.module import Module

Hook = Callable[..., Any]
Gradients = tuple[Tensor | None, ...]
Table = dict[Any, tuple[Hook, bool]]  # each hook, and whether it takes keyword arguments


def add_hook(table: Table, hook: Hook, prepend: bool, with_kwargs: bool = False) -> RemovableHandle:
    earlier = list(table)
    handle = RemovableHandle(table, (hook, with_kwargs))
    for key in earlier if prepend else ():
        table[key] = table.pop(key)
    return handle


@dataclass
class Hooks:
    """One module's hooks."""

    before: Table = field(default_factory=dict)
    after: Table = field(default_factory=dict)
    backward: Table = field(default_factory=dict)

    def call(self, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for hook, with_kwargs in tuple(self.before.values()):  # a copy: a hook may remove itself
            if with_kwargs:
                args, kwargs = hook(module, args, kwargs) or (args, kwargs)
            elif (replaced := hook(module, args)) is not None:
                args = replaced if isinstance(replaced, tuple) else (replaced,)
        watcher = None
        if self.backward and pyconv.is_grad_enabled():
            watcher = _GradientWatcher(module, [hook for hook, _ in self.backward.values()])
            args = watcher.watch_inputs(args)
        output = module.forward(*args, **kwargs)
        for hook, with_kwargs in tuple(self.after.values()):
            replaced = hook(module, args, *((kwargs, output) if with_kwargs else (output,)))
            output = output if replaced is None else replaced
        return output if watcher is None else watcher.watch_output(output)


class _Tap(Function):
    """Copies tensors, and passes their gradients through a callback once all of them are known."""

    @staticmethod
    def forward(ctx: Any, callback: Callable[[Gradients], Gradients], *tensors: Tensor) -> Any:
        ctx.callback = callback
        return tuple(tensor.clone() for tensor in tensors)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        return None, *ctx.callback(grads)


def _tapped(values: tuple[Any, ...], callback: Callable[[Gradients], Gradients]) -> tuple[Any, ...]:
    """`values` with its differentiable tensors tapped. The callback has None in the places of the others."""
    places = [i for i, value in enumerate(values) if isinstance(value, Tensor) and value.requires_grad]
    if not places:
        return values
    count = len(values)

    def spread(grads: Gradients) -> Gradients:
        replaced = callback(tuple(map(dict(zip(places, grads, strict=True)).get, range(count))))
        return tuple(replaced[i] for i in places)

    copies = dict(zip(places, _Tap.apply(spread, *(values[i] for i in places)), strict=True))
    return tuple(copies.get(i, value) for i, value in enumerate(values))


class _GradientWatcher:
    """Runs the backward hooks of one call of a module."""

    def __init__(self, module: Module, hooks: list[Hook]) -> None:
        self.module, self.hooks = module, hooks
        self.grad_output: Gradients = ()

    def watch_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        tapped = _tapped(args, self.run_hooks)
        self.input_count, self.inputs_tapped = len(args), tapped is not args
        return tapped

    def watch_output(self, output: Any) -> Any:
        if isinstance(output, tuple):
            tapped = _tapped(output, self.keep_grad_output)
            return type(output)(*tapped) if hasattr(output, "_fields") else tapped
        return _tapped((output,), self.keep_grad_output)[0]

    def keep_grad_output(self, grads: Gradients) -> Gradients:
        self.grad_output = grads
        if not self.inputs_tapped:  # the backward pass ends inside this module
            self.run_hooks((None,) * self.input_count)
        return grads

    def run_hooks(self, grad_input: Gradients) -> Gradients:
        for hook in self.hooks:
            replaced = hook(self.module, grad_input, self.grad_output)
            if replaced is not None:
                if len(replaced) != len(grad_input):
                    raise RuntimeError(f"a backward hook returned {len(replaced)} gradients, not {len(grad_input)}")
                grad_input = tuple(replaced)
        return grad_input
