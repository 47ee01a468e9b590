"""Loading a `state_dict` into a module: check everything, then copy."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import pyconv
from pyconv._tensor import Tensor
from pyconv.nn.parameter import Parameter

if TYPE_CHECKING:
    from pyconv.nn.module import Module

EXTRA_STATE = "_extra_state"  # the key of what a module's own `get_extra_state` returns


class IncompatibleKeys(NamedTuple):
    """What `load_state_dict` did not find in the state, and what it did not find in the module."""

    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not self.missing_keys and not self.unexpected_keys:
            return "<All keys matched successfully>"
        return f"IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"


def load_state(module: Module, state: Mapping[str, Any], strict: bool, assign: bool) -> IncompatibleKeys:
    if not isinstance(state, Mapping):
        raise TypeError(f"load_state_dict: expected a dictionary of tensors, got {type(state).__name__}")
    for path, layer in module.named_modules():
        if (take_size := getattr(layer, "_take_size_from", None)) is not None:  # a lazy layer
            take_size(state, f"{path}." if path else "")
    own = module.state_dict(keep_vars=True)
    # Many published checkpoints lack batch norm's step count, which evaluation does not use.
    missing = [key for key in own if key not in state and key.rpartition(".")[2] != "num_batches_tracked"]
    unexpected = [key for key in state if key not in own]
    shared = [key for key in own if key in state]

    problems = [problem for key in shared if (problem := _mismatch(key, own[key], state[key]))]
    if strict:
        for label, keys in (("Unexpected", unexpected), ("Missing", missing)):
            if keys:
                problems.insert(0, f"{label} key(s) in state_dict: {', '.join(map(repr, keys))}.")
    if problems:
        raise RuntimeError("\n\t".join([f"Error(s) in loading state_dict for {type(module).__name__}:", *problems]))

    with pyconv.no_grad():
        for key in shared:
            target, value = own[key], state[key]
            path, _, name = key.rpartition(".")
            if name == EXTRA_STATE:
                module.get_submodule(path).set_extra_state(value)
            elif assign:
                adopted = Parameter(value, target.requires_grad) if isinstance(target, Parameter) else value
                setattr(module.get_submodule(path), name, adopted)
            else:
                target.copy_(value)
    return IncompatibleKeys(missing, unexpected)


def _mismatch(key: str, target: Tensor, value: object) -> str | None:
    if key.rpartition(".")[2] == EXTRA_STATE:
        return None
    if not isinstance(value, Tensor):
        return f"'{key}' should be a tensor, but the checkpoint holds a {type(value).__name__}."
    if value.shape != target.shape:
        return f"size mismatch for {key}: {tuple(value.shape)} in the checkpoint, {tuple(target.shape)} in the model."
    return None
