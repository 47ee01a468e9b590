"""Wrappers that spread a model's work over devices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pyconv._tensor import Tensor
from pyconv.nn.module import Module


class DataParallel(Module):
    """Runs the whole batch on the model's one device, as PyTorch does with one GPU.

    It keeps such scripts, and their checkpoints' "module." keys, working.
    """

    def __init__(
        self, module: Module, device_ids: Sequence[Any] | None = None, output_device: Any = None, dim: int = 0
    ) -> None:
        super().__init__()
        self.module, self.device_ids, self.output_device, self.dim = module, device_ids, output_device, dim

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if (first := next(self.module.parameters(), None)) is not None:
            args, kwargs = _moved((args, kwargs), first.device)
        output = self.module(*args, **kwargs)
        return output if self.output_device is None else _moved(output, self.output_device)


def _moved(value: Any, device: Any) -> Any:
    if isinstance(value, Tensor):
        return value.to(device)
    if type(value) in (tuple, list):
        return type(value)(_moved(item, device) for item in value)
    if type(value) is dict:
        return {key: _moved(item, device) for key, item in value.items()}
    return value
