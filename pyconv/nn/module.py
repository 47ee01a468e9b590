"""The base class of layers and models."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import TYPE_CHECKING, Any, TypeVar

import pyconv
from pyconv._tensor import Tensor
from pyconv.autograd.hooks import RemovableHandle
from pyconv.nn.hooks import Hook, Hooks, add_hook
from pyconv.nn.parameter import Parameter
from pyconv.nn.state import EXTRA_STATE, IncompatibleKeys, load_state
from pyconv.ops.convert import parse_to

M = TypeVar("M", bound="Module")
_KINDS = ("_parameter_names", "_buffer_names", "_child_names")


class Module:
    """A layer or a model: assign its parts in `__init__`, and use them in `forward`.

    Parameters, buffers and children are ordinary attributes, so reading one costs nothing extra. Three tables of
    names say which attributes they are, and in which order; a name's value tells whether `state_dict` lists it.
    """

    training: bool
    _parameter_names: dict[str, bool]
    _buffer_names: dict[str, bool]
    _child_names: dict[str, bool]
    _hooks: Hooks | None = None
    _call_is_forward = True  # lets a container skip `__call__`

    def __init__(self) -> None:
        vars(self).update(training=True, _parameter_names={}, _buffer_names={}, _child_names={})

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._call_is_forward = cls.__call__ is Module.__call__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._hooks is None:
            return self.forward(*args, **kwargs)
        return self._hooks.call(self, args, kwargs)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Compute the result. Subclasses define this; users call the module itself."""
        raise NotImplementedError(f'Module [{type(self).__name__}] is missing the required "forward" function')

    # Members

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def __setattr__(self, name: str, value: Any) -> None:
        attributes = vars(self)
        if isinstance(value, Parameter):
            self._register("_parameter_names", name, value)
        elif name in attributes.get("_parameter_names", ()):
            self.register_parameter(name, value)
        elif isinstance(value, Module):
            self._register("_child_names", name, value)
        elif name in attributes.get("_child_names", ()):
            self.add_module(name, value)
        elif name in attributes.get("_buffer_names", ()):
            self.register_buffer(name, value, self._buffer_names[name])
        else:
            object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        for kind in _KINDS:
            vars(self).get(kind, {}).pop(name, None)

    def _register(self, kind: str, name: str, value: Any, saved: bool = True) -> None:
        attributes = vars(self)
        if kind not in attributes:
            raise AttributeError(f"cannot assign '{name}' before super().__init__() in {type(self).__name__}")
        for other in _KINDS:
            if other != kind:
                attributes[other].pop(name, None)
        attributes[kind][name] = saved
        attributes[name] = value

    def _check_member(self, kind: str, name: str, value: Any, expected: type) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a member's name must be a string, got {type(name).__name__}")
        if not name or "." in name:
            raise KeyError(f"a member's name must be non-empty and hold no '.', got {name!r}")
        if hasattr(self, name) and name not in vars(self).get(kind, ()):
            raise KeyError(f"attribute '{name}' already exists")
        if value is not None and not isinstance(value, expected):
            raise TypeError(f"cannot assign {type(value).__name__} to '{name}': expected a {expected.__name__} or None")

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a tensor that the optimizer trains."""
        self._check_member("_parameter_names", name, param, Parameter)
        self._register("_parameter_names", name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that moves with the module but is not trained; `persistent` puts it in `state_dict`."""
        self._check_member("_buffer_names", name, tensor, Tensor)
        self._register("_buffer_names", name, tensor, persistent)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a child."""
        self._check_member("_child_names", name, module, Module)
        self._register("_child_names", name, module)

    register_module = add_module

    @property
    def _parameters(self) -> Members:
        return Members(self, "_parameter_names")

    @property
    def _buffers(self) -> Members:
        return Members(self, "_buffer_names")

    @property
    def _modules(self) -> Members:
        return Members(self, "_child_names")

    def _get_member(self, target: str, expected: type) -> Any:
        member = self
        for name in target.split(".") if target else ():
            member = getattr(member, name)
        if not isinstance(member, expected):
            raise AttributeError(f"'{target}' is not a {expected.__name__}")
        return member

    def get_submodule(self, target: str) -> Module:
        """The descendant at a dotted path such as "layer1.0.conv1"."""
        return self._get_member(target, Module)

    def set_submodule(self, target: str, module: Module) -> None:
        """Put `module` at a dotted path."""
        parent, _, name = target.rpartition(".")
        self.get_submodule(parent).add_module(name, module)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a dotted path."""
        return self._get_member(target, Parameter)

    def get_buffer(self, target: str) -> Tensor:
        """The buffer at a dotted path."""
        return self._get_member(target, Tensor)

    # Walking the tree

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """Each direct child once, with its name."""
        seen = set()
        for name in self._child_names:
            child = vars(self)[name]
            if child is not None and id(child) not in seen:
                seen.add(id(child))
                yield name, child

    def children(self) -> Iterator[Module]:
        """Each direct child once."""
        return (child for _, child in self.named_children())

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all its descendants, parents first, with their dotted paths."""
        memo = set() if memo is None else memo
        if self in memo:
            return
        if remove_duplicate:
            memo.add(self)
        yield prefix, self
        for name in self._child_names:
            if (child := vars(self)[name]) is not None:
                yield from child.named_modules(memo, f"{prefix}.{name}" if prefix else name, remove_duplicate)

    def modules(self) -> Iterator[Module]:
        """This module and all its descendants, parents first."""
        return (module for _, module in self.named_modules())

    def _named_tensors(self, kind: str, prefix: str, recurse: bool, unique: bool) -> Iterator[tuple[str, Any]]:
        seen = set()
        for path, module in self.named_modules(None, prefix, unique) if recurse else [(prefix, self)]:
            attributes = vars(module)
            for name in attributes[kind]:
                tensor = attributes[name]
                if tensor is not None and not (unique and id(tensor) in seen):
                    seen.add(id(tensor))
                    yield f"{path}.{name}" if path else name, tensor

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Every parameter, with its dotted path."""
        return self._named_tensors("_parameter_names", prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Every parameter once, as an optimizer wants them."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Every buffer, with its dotted path."""
        return self._named_tensors("_buffer_names", prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Every buffer once."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def apply(self: M, fn: Callable[[Any], object]) -> M:
        """Call `fn` on every module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # Modes

    def train(self: M, mode: bool = True) -> M:
        """Switch dropout and batch norm to their training behaviour, or with False to evaluation."""
        if not isinstance(mode, bool):
            raise ValueError(f"train: mode must be True or False, got {mode!r}")
        vars(self)["training"] = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self: M) -> M:
        """Switch dropout off, and batch norm to its running statistics."""
        return self.train(False)

    def requires_grad_(self: M, requires_grad: bool = True) -> M:
        """Freeze or unfreeze every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget every parameter's gradient, or fill it with zeros."""
        for parameter in self.parameters():
            if set_to_none:
                parameter.grad = None
            elif parameter.grad is not None:
                parameter.grad.zero_()

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Accepted, with nothing to do: every step is already fused and replayed."""

    # Hooks

    def _own_hooks(self) -> Hooks:
        if self._hooks is None:
            self._hooks, self._call_is_forward = Hooks(), False
        return self._hooks

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before `forward`; what it returns, unless None, replaces the arguments."""
        return add_hook(self._own_hooks().before, hook, prepend, with_kwargs)

    def register_forward_hook(self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False) -> RemovableHandle:
        """Call `hook(module, args, output)` after `forward`; what it returns, unless None, replaces the output."""
        return add_hook(self._own_hooks().after, hook, prepend, with_kwargs)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_input, grad_output)` in the backward pass; it may return a new `grad_input`."""
        return add_hook(self._own_hooks().backward, hook, prepend)

    # State

    def state_dict(
        self, *, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """Parameters and persistent buffers by dotted path. The tensors share the module's memory."""
        state = OrderedDict() if destination is None else destination
        attributes = vars(self)
        for name, saved in (self._parameter_names | self._buffer_names).items():
            if saved and (tensor := attributes[name]) is not None:
                state[prefix + name] = tensor if keep_vars else tensor.detach()
        if hasattr(type(self), "get_extra_state"):
            state[prefix + EXTRA_STATE] = self.get_extra_state()
        for name in self._child_names:
            if (child := attributes[name]) is not None:
                child.state_dict(destination=state, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        return state

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy a `state_dict` into the module, or with `assign` adopt its tensors. On an error nothing is changed."""
        return load_state(self, state_dict, strict, assign)

    # Devices and types

    def _apply(self: M, convert: Callable[[Tensor], Tensor]) -> M:
        for child in self.children():
            child._apply(convert)
        with pyconv.no_grad():
            for parameter in self.parameters(recurse=False):
                # The parameter stays the same object, so that an optimizer made earlier still trains it.
                if (converted := convert(parameter)) is not parameter:
                    grad, parameter.grad = parameter.grad, None
                    parameter.data = converted
                    parameter.grad = None if grad is None else convert(grad)
            for name, buffer in self.named_buffers(recurse=False, remove_duplicate=False):
                vars(self)[name] = convert(buffer)
        return self

    def to(self: M, *args: Any, **kwargs: Any) -> M:
        """Move to a device, or convert the floating-point tensors to a type. Takes the arguments of `Tensor.to`."""
        device, dtype = parse_to(*args, **kwargs)
        if dtype is not None and not dtype.is_floating_point:
            raise TypeError(f"Module.to: expected a floating-point dtype, got {dtype}")
        return self._apply(lambda tensor: tensor.to(device, dtype if tensor.is_floating_point() else None))

    def cuda(self: M, device: Any = None) -> M:
        """Move to a GPU."""
        return self._apply(lambda tensor: tensor.cuda(device))

    def cpu(self: M) -> M:
        """Move to the CPU."""
        return self.to("cpu")

    def float(self: M) -> M:
        """Convert the floating-point tensors to float32."""
        return self.to(pyconv.float32)

    def double(self: M) -> M:
        """Convert the floating-point tensors to float64."""
        return self.to(pyconv.float64)

    def half(self: M) -> M:
        """Convert the floating-point tensors to float16."""
        return self.to(pyconv.float16)

    def bfloat16(self: M) -> M:
        """Convert the floating-point tensors to bfloat16."""
        return self.to(pyconv.bfloat16)

    # Printing

    def extra_repr(self) -> str:
        """The settings that `print(module)` shows."""
        return ""

    def _settings(self, *names: str) -> str:
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)

    def __repr__(self) -> str:
        lines = self.extra_repr().splitlines()
        if len(lines) <= 1 and not self._child_names:
            return f"{type(self).__name__}({''.join(lines)})"
        lines += [f"({name}): {child!r}" for name, child in self._modules.items()]
        body = "\n".join(lines).replace("\n", "\n  ")
        return f"{type(self).__name__}(\n  {body}\n)"


class Members(MutableMapping[str, Any]):
    """A module's parameters, buffers or children as a live dictionary: scripts edit `model._modules` directly."""

    def __init__(self, module: Module, kind: str) -> None:
        self._module, self._kind, self._names = module, kind, vars(module)[kind]

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            raise KeyError(name)
        return vars(self._module)[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._module._register(self._kind, name, value, self._names.get(name, True))

    def __delitem__(self, name: str) -> None:
        del self._names[name], vars(self._module)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return repr(dict(self))
