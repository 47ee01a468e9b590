"""Muon (Jordan et al., 2024): momentum, with each matrix's update made nearly orthogonal."""

from __future__ import annotations

import math
from typing import Any

from pyconv._tensor import Tensor
from pyconv.engine import recorder
from pyconv.ops.modes import no_grad
from pyconv.optim.optimizer import Closure, Group, Optimizer, Params, require_not_negative
from pyconv.optim.rules import call_closure


class Muon(Optimizer):
    """For the weights of hidden layers; a filter bank counts as a matrix with one row a filter."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        require_not_negative(self, lr=lr, weight_decay=weight_decay, momentum=momentum, eps=eps, ns_steps=ns_steps)
        if adjust_lr_fn not in (None, "original", "match_rms_adamw"):
            raise ValueError(f"Muon: adjust_lr_fn must be 'original' or 'match_rms_adamw', got {adjust_lr_fn!r}")
        defaults = {
            "lr": lr,
            "weight_decay": weight_decay,
            "momentum": momentum,
            "nesterov": nesterov,
            "ns_coefficients": ns_coefficients,
            "eps": eps,
            "ns_steps": ns_steps,
            "adjust_lr_fn": adjust_lr_fn,
        }
        super().__init__(params, defaults)

    def add_param_group(self, param_group: Group) -> None:
        super().add_param_group(param_group)
        for param in param_group["params"]:
            if param.ndim < 2:
                self.param_groups.pop()
                raise ValueError(f"Muon takes matrices and filters, got shape {tuple(param.shape)}; give it to AdamW")

    def step(self, closure: Closure | None = None) -> Any:
        loss = call_closure(closure)
        with no_grad():
            for group in self.param_groups:
                for param in group["params"]:
                    if param.grad is not None:
                        self._update(param, param.grad, group)
        recorder.flush()
        return loss

    def _update(self, param: Tensor, grad: Tensor, group: Group) -> None:
        state, momentum, lr = self.state[param], group["momentum"], float(group["lr"])
        if "momentum_buffer" not in state:
            state["momentum_buffer"] = param.new_zeros(param.shape)
        velocity = state["momentum_buffer"].mul_(momentum).add_(grad, alpha=1 - momentum)
        update = grad * (1 - momentum) + velocity * momentum if group["nesterov"] else velocity
        matrix = update.reshape(len(param), -1)
        rows, columns = matrix.shape
        matrix = _orthogonalize(matrix.T, group).T if rows > columns else _orthogonalize(matrix, group)
        if group["adjust_lr_fn"] == "match_rms_adamw":
            scale = 0.2 * math.sqrt(max(rows, columns))
        else:
            scale = math.sqrt(max(1, rows / columns))
        param.mul_(1 - lr * group["weight_decay"]).add_(matrix.reshape(param.shape), alpha=-lr * scale)


def _orthogonalize(wide: Tensor, group: Group) -> Tensor:
    """Push the singular values towards 1 with an odd quintic (Newton-Schulz)."""
    a, b, c = group["ns_coefficients"]
    wide = wide / wide.norm().clamp(min=group["eps"])
    for _ in range(group["ns_steps"]):
        gram = wide @ wide.T
        wide = a * wide + (b * gram + c * (gram @ gram)) @ wide
    return wide
