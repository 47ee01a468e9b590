"""Mixed-precision training: `autocast` picks 16-bit types, and `GradScaler` keeps float16 gradients in range."""

from __future__ import annotations

import warnings
from typing import Any

import pyconv
from pyconv import autocast
from pyconv._tensor import Tensor

__all__ = ["GradScaler", "autocast"]


class GradScaler:
    """Scales the loss up before `backward`, and skips the steps whose gradients then overflow.

        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()

    The scale shrinks by `backoff_factor` after an overflow, and grows after `growth_interval` steps without one.
    """

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if not growth_factor > 1 > backoff_factor > 0:
            raise ValueError(f"expected growth_factor > 1 > backoff_factor > 0, got {growth_factor}, {backoff_factor}")
        if enabled and pyconv.device(device).type == "cuda" and not pyconv.cuda.is_available():
            warnings.warn(
                "GradScaler is switched off, because there is no GPU; pass device='cpu' to use it", stacklevel=2
            )
            enabled = False
        self._enabled, self._scale = enabled, float(init_scale)
        self._growth_factor, self._backoff_factor = growth_factor, backoff_factor
        self._growth_interval, self._growth_tracker = growth_interval, 0
        # Since the last update, by optimizer: whether its unscaled gradients are finite, and whether it has stepped.
        self._finite: dict[int, Tensor] = {}
        self._stepped: set[int] = set()

    def scale(self, outputs: Any) -> Any:
        """A loss, or a list of them, times the scale."""
        if not self._enabled:
            return outputs
        if not isinstance(outputs, Tensor):
            return type(outputs)(map(self.scale, outputs))
        return (outputs.float() if outputs.dtype is pyconv.float16 else outputs) * self._scale

    def unscale_(self, optimizer: Any) -> None:
        """Divide the optimizer's gradients by the scale now, for example to clip them."""
        if not self._enabled:
            return
        if id(optimizer) in self._finite:
            raise RuntimeError("unscale_() or step() has already been called on this optimizer since the last update()")
        grads = [p.grad for group in optimizer.param_groups for p in group["params"] if p.grad is not None]
        if not grads:
            raise RuntimeError("the optimizer has no gradients; call scaler.scale(loss).backward() first")
        if any(grad.dtype is pyconv.float16 for grad in grads):
            raise ValueError("float16 gradients cannot be unscaled; keep the weights in float32 and use autocast")
        with pyconv.no_grad():
            checks = [grad.mul_(1 / self._scale).isfinite().all().to(grads[0].device) for grad in grads]
        self._finite[id(optimizer)] = pyconv.stack(checks).all()

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """Unscale the gradients, and take the optimizer's step unless one of them is infinite or NaN."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if args or "closure" in kwargs:
            raise RuntimeError("GradScaler.step does not take a closure")
        if id(optimizer) in self._stepped:
            raise RuntimeError("step() has already been called on this optimizer since the last update()")
        if id(optimizer) not in self._finite:
            self.unscale_(optimizer)
        self._stepped.add(id(optimizer))
        return optimizer.step(**kwargs) if self._finite[id(optimizer)].item() else None

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """Adapt the scale, once at the end of each iteration."""
        if not self._enabled:
            return
        if new_scale is not None:
            self._scale = float(new_scale)
        elif not self._finite:
            raise RuntimeError("call scaler.step(optimizer) before scaler.update()")
        elif all(finite.item() for finite in self._finite.values()):
            self._growth_tracker = (self._growth_tracker + 1) % self._growth_interval
            if self._growth_tracker == 0 and self._scale * self._growth_factor <= pyconv.finfo(pyconv.float32).max:
                self._scale *= self._growth_factor
        else:
            self._scale, self._growth_tracker = self._scale * self._backoff_factor, 0
        self._finite.clear()
        self._stepped.clear()

    def get_scale(self) -> float:
        """The present scale; 1 when switched off."""
        return self._scale if self._enabled else 1.0

    def is_enabled(self) -> bool:
        """Whether it scales at all."""
        return self._enabled

    def state_dict(self) -> dict[str, Any]:
        """The state for a checkpoint, under PyTorch's keys."""
        return {key: getattr(self, "_" + key.lstrip("_")) for key in _STATE} if self._enabled else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Go on from a `state_dict`."""
        if not self._enabled:
            return
        if not state_dict:
            raise RuntimeError("the state is empty: it was saved by a GradScaler that was switched off")
        vars(self).update({"_" + key.lstrip("_"): state_dict[key] for key in _STATE})


_STATE = ("scale", "growth_factor", "backoff_factor", "growth_interval", "_growth_tracker")
