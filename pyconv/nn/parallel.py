"""Wrappers that spread a model's work over devices."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Iterator, Sequence
from typing import Any

from pyconv._tensor import Tensor
from pyconv.autograd.backward_pass import observers
from pyconv.nn.module import Module
from pyconv.ops.modes import modes

BUCKET_MEGABYTES = 4
LARGEST_BUCKET_MEGABYTES = 1024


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


class DistributedDataParallel(Module):
    """Trains one copy of `module` on each rank: all start from rank 0's weights, and `backward` averages the gradients.

    With `broadcast_buffers`, it also gives all ranks rank 0's buffers. Unused parameters are always found, so
    `find_unused_parameters`, like `gradient_as_bucket_view` and `static_graph`, changes no result.
    """

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[Any] | None = None,
        output_device: Any = None,
        dim: int = 0,
        broadcast_buffers: bool = True,
        init_sync: bool = True,
        process_group: Any = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
    ) -> None:
        super().__init__()
        if device_ids is not None and len(device_ids) > 1:
            raise ValueError(f"a rank trains on one device, got device_ids={device_ids}; start a rank for each")
        megabytes = BUCKET_MEGABYTES if bucket_cap_mb is None else bucket_cap_mb
        if not 0 <= megabytes <= LARGEST_BUCKET_MEGABYTES:
            raise ValueError(f"bucket_cap_mb must be from 0 to {LARGEST_BUCKET_MEGABYTES}, got {bucket_cap_mb}")
        self.module, self.device_ids, self.output_device, self.dim = module, device_ids, output_device, dim
        self.broadcast_buffers = broadcast_buffers
        self.bucket_bytes_cap = int(megabytes * 2**20)
        self.require_backward_grad_sync = True
        self._shared = list(module.parameters())
        self._backwards_due = 0  # a backward pass through `module` alone concerns no other rank
        _replicas().start(process_group, [*self._shared, *self._shared_buffers()], self.bucket_bytes_cap, init_sync)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if self.device_ids:
            args, kwargs = _moved((args, kwargs), self.device_ids[0])
        output = self.module(*args, **kwargs)
        if modes.grad and self.require_backward_grad_sync:
            self._backwards_due += 1
            observers[id(self)] = self
        return output if self.output_device is None else _moved(output, self.output_device)

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Inside this block gradients only add up on each rank. The next backward pass after it averages the sums."""
        before, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = before

    def after_backward(self, reached: Sequence[Tensor], retained: bool) -> None:
        """Average the gradients over the ranks. Autograd calls this."""
        if not self.require_backward_grad_sync or not self._backwards_due:
            return
        ids = set(map(id, reached))
        trained = [parameter for parameter in self.module.parameters() if parameter._requires_grad]
        flags = [id(parameter) in ids for parameter in trained]
        if not any(flags):
            return
        if not set(map(id, self._shared)).issuperset(map(id, trained)):
            raise RuntimeError("the model has new parameters, which may differ between ranks; wrap it again")
        self._backwards_due -= not retained
        _replicas().average_gradients(trained, flags, self._shared_buffers(), self.bucket_bytes_cap)

    def _shared_buffers(self) -> list[Tensor]:
        return list(self.module.buffers()) if self.broadcast_buffers else []


def _replicas() -> Any:
    return importlib.import_module("pyconv.distributed.replicas")  # a layer above this one


def _moved(value: Any, device: Any) -> Any:
    if isinstance(value, Tensor):
        return value.to(device)
    if type(value) in (tuple, list):
        return type(value)(_moved(item, device) for item in value)
    if type(value) is dict:
        return {key: _moved(item, device) for key, item in value.items()}
    return value
