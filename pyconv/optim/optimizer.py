"""The base of all optimizers: parameter groups, state and checkpoints."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from pyconv._tensor import Tensor

Group = dict[str, Any]
Params = Iterable[Tensor] | Iterable[Group] | Iterable[tuple[str, Tensor]]
Closure = Callable[[], Any]


class _Required:
    def __repr__(self) -> str:
        return "<required>"


required: Any = _Required()
"""The default of an option that each parameter group must set."""


class Optimizer:
    """Base of the optimizers. A subclass passes its options as `defaults`, and defines `step`."""

    def __init__(self, params: Params, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError("an optimizer takes an iterable of tensors or of groups, not one tensor; pass [tensor]")
        self.defaults = defaults
        self.state: defaultdict[Tensor, Any] = defaultdict(dict)
        self.param_groups: list[Group] = []
        items: list[Any] = list(params)
        if not items:
            raise ValueError("optimizer got an empty parameter list")
        for group in items if isinstance(items[0], dict) else [{"params": items}]:
            self.add_param_group(group)

    def step(self, closure: Closure | None = None) -> Any:
        """Update the parameters once. `closure` computes the loss and its gradients, and the loss is returned."""
        raise NotImplementedError(f"{type(self).__name__} must define step")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the parameters' gradients, or fill them with zeros."""
        for group in self.param_groups:
            for param in group["params"]:
                if set_to_none:
                    param._grad = None
                elif param.grad is not None:
                    param.grad = param.grad.detach().zero_()

    def add_param_group(self, param_group: Group) -> None:
        """Optimize more parameters, under the defaults and the options that the group sets."""
        if not isinstance(param_group, dict):
            raise TypeError(f"a parameter group must be a dict, got {type(param_group).__name__}")
        params = param_group["params"]
        if isinstance(params, set):
            raise TypeError("parameters must come in a fixed order, which a set lacks; pass a list")
        params = [params] if isinstance(params, Tensor) else list(params)
        if params and all(isinstance(item, tuple) for item in params):
            param_group["param_names"] = [name for name, _ in params]
            params = [param for _, param in params]
        taken = {id(param) for group in self.param_groups for param in group["params"]}
        for param in params:
            if not isinstance(param, Tensor):
                raise TypeError(f"an optimizer can only optimize tensors, got {type(param).__name__}")
            if not param.is_leaf:
                raise ValueError("can't optimize a non-leaf Tensor; pass tensor.detach().requires_grad_()")
            if id(param) in taken:
                raise ValueError("some parameters appear in more than one parameter group")
        param_group["params"] = params
        for name, default in self.defaults.items():
            if param_group.setdefault(name, default) is required:
                raise ValueError(f"the parameter group must set {name!r}")
        self.param_groups.append(param_group)

    def state_dict(self) -> dict[str, Any]:
        """Return the state and the options in PyTorch's format, with numbers in place of the parameters."""
        numbers: dict[int, int] = {}
        groups = [
            {key: value for key, value in group.items() if key != "params"}
            | {"params": [numbers.setdefault(id(param), len(numbers)) for param in group["params"]]}
            for group in self.param_groups
        ]
        state = {numbers[id(key)] if isinstance(key, Tensor) else key: value for key, value in self.state.items()}
        return {"state": state, "param_groups": groups}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take a copy of a `state_dict`, from pyconv or PyTorch. One that does not fit changes nothing."""
        saved_groups = state_dict["param_groups"]
        ours, theirs = ([len(group["params"]) for group in groups] for groups in (self.param_groups, saved_groups))
        if ours != theirs:
            raise ValueError(f"the saved parameter groups have sizes {theirs}, but this optimizer's have {ours}")
        groups, unclaimed = [], dict(state_dict["state"])
        state: defaultdict[Any, Any] = defaultdict(dict)
        for group, saved in zip(self.param_groups, saved_groups, strict=True):
            groups.append(group | copy.deepcopy(saved) | {"params": group["params"]})
            for number, param in zip(saved["params"], group["params"], strict=True):
                if number in unclaimed:
                    self._check_state(param, unclaimed[number], groups[-1])
                    state[param] = _beside(param, unclaimed.pop(number))
        state.update(unclaimed)
        self.__setstate__({"state": state, "param_groups": groups})

    def _check_state(self, param: Tensor, state: dict[str, Any], group: Group) -> None:
        """Raise if a saved state cannot belong to this parameter."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for index, group in enumerate(self.param_groups):
            lines.append(f"Parameter Group {index}")
            lines += [f"    {key}: {group[key]}" for key in sorted(group) if key != "params"]
        return "\n".join([*lines, ")"])


def _beside(param: Tensor, value: Any, name: str = "") -> Any:
    """A copy of saved state, with its tensors on the parameter's device and in its dtype."""
    if isinstance(value, Tensor):
        keeps_dtype = name == "step" or not value.dtype.is_floating_point
        return value.detach().to(device=param.device, dtype=value.dtype if keeps_dtype else param.dtype).clone()
    if isinstance(value, dict):
        return {key: _beside(param, item, key) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_beside(param, item) for item in value)
    return value


def require_not_negative(owner: object, **options: float | Tensor) -> None:
    for name, value in options.items():
        if not float(value) >= 0:
            raise ValueError(f"{type(owner).__name__}: {name} must not be negative, got {value}")
