"""Per-thread modes: whether gradients are tracked, and the type that convolutions and products run in."""

from __future__ import annotations

import copy
import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast, overload

from pyconv import dtypes
from pyconv.devices import device

Function = TypeVar("Function", bound=Callable[..., Any])


class _Modes(threading.local):
    grad = True
    autocast: dict[str, dtypes.dtype] = {}  # by device type; replaced, never changed


modes = _Modes()


class _Mode:
    """Sets one of `modes` for a `with` block or, as a decorator, for a function."""

    _name = "grad"
    _saved: tuple[Any, ...] = ()

    def _setting(self) -> Any:
        raise NotImplementedError

    def __enter__(self) -> None:
        self._saved += (getattr(modes, self._name),)
        setattr(modes, self._name, self._setting())

    def __exit__(self, *error: object) -> None:
        setattr(modes, self._name, self._saved[-1])
        self._saved = self._saved[:-1]

    def __call__(self, function: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            with copy.copy(self):
                return function(*args, **kwargs)

        def iterate(*args: Any, **kwargs: Any) -> Any:
            items, sent = function(*args, **kwargs), None
            while True:
                try:
                    with copy.copy(self):
                        item = items.send(sent)
                except StopIteration as stop:
                    return stop.value
                sent = yield item

        return cast(Function, functools.wraps(function)(iterate if inspect.isgeneratorfunction(function) else call))


class no_grad(_Mode):
    """Track no gradients in a `with` block or a decorated function."""

    @overload
    def __new__(cls) -> no_grad: ...
    @overload
    def __new__(cls, function: Function) -> Function: ...  # type: ignore[misc]
    def __new__(cls, function: Callable[..., Any] | None = None) -> Any:
        self = super().__new__(cls)
        return self(function) if callable(function) else self

    def _setting(self) -> bool:
        return False


class enable_grad(no_grad):
    """Track gradients, also inside `no_grad`."""

    def _setting(self) -> bool:
        return True


class inference_mode(no_grad):
    """`no_grad`, unless `mode` is false."""

    def __init__(self, mode: bool = True) -> None:
        self.mode = mode

    def _setting(self) -> bool:
        return getattr(self, "mode", True) is False


class set_grad_enabled(_Mode):
    """Switch gradient tracking from now on or, in a `with` statement, for its block."""

    def __init__(self, mode: bool) -> None:
        self.mode, self._before = bool(mode), modes.grad
        modes.grad = self.mode

    def _setting(self) -> bool:
        return self.mode

    def _undo_call(self) -> None:
        modes.grad = vars(self).pop("_before", modes.grad)

    def __enter__(self) -> None:
        self._undo_call()
        super().__enter__()

    def __call__(self, function: Function) -> Function:
        self._undo_call()
        return super().__call__(function)


def is_grad_enabled() -> bool:
    """Whether this thread tracks gradients."""
    return modes.grad


class autocast(_Mode):
    """Run convolutions, linear layers and matrix products in a 16-bit type, with sums in float32."""

    _name = "autocast"

    def __init__(
        self,
        device_type: str,
        dtype: dtypes.dtype | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        self.device_type = device(device_type).type
        self.dtype = dtype or (dtypes.bfloat16 if self.device_type == "cpu" else dtypes.float16)
        self.enabled = enabled
        if enabled and self.dtype not in (dtypes.float16, dtypes.bfloat16):
            raise ValueError(f"autocast: dtype must be float16 or bfloat16, got {self.dtype}")

    def _setting(self) -> dict[str, dtypes.dtype]:
        others = {kind: dtype for kind, dtype in modes.autocast.items() if kind != self.device_type}
        return others | {self.device_type: self.dtype} if self.enabled else others


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether this thread is inside `autocast` for that type of device."""
    return device_type in modes.autocast
