"""The optimizers whose step is one kernel a parameter.

`foreach`, `fused` and `capturable` only tune PyTorch. They are accepted, and change no result.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from pyconv import dtypes
from pyconv._tensor import Tensor
from pyconv.engine import recorder
from pyconv.ops.elementwise import filled
from pyconv.ops.modes import enable_grad
from pyconv.ops.update import Update, update
from pyconv.optim.optimizer import Closure, Group, Optimizer, Params, require_not_negative


def call_closure(closure: Closure | None) -> Any:
    if closure is None:
        return None
    with enable_grad():
        return closure()


class Recipe(NamedTuple):
    """A group's options in the terms of the `update` kernel."""

    names: tuple[str | None, ...]  # of its step count and its states, in the optimizer's `state`
    beta1: float = 0.0
    beta2: float = 0.0


class KernelOptimizer(Optimizer):
    _rule: str
    _keras = False  # follow Keras's variant of the rule

    def __init__(self, params: Params, **defaults: Any) -> None:
        if defaults["differentiable"]:
            raise ValueError(f"{type(self).__name__}: differentiable=True is not supported")
        rates = "lr", "eps", "weight_decay", "momentum", "alpha", "rho", "lr_decay", "initial_accumulator_value"
        require_not_negative(self, **{name: defaults[name] for name in rates if name in defaults})
        super().__init__(params, defaults)

    def step(self, closure: Closure | None = None) -> Any:
        loss = call_closure(closure)
        for group in self.param_groups:
            self._record(group)
        recorder.launch()
        return loss

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for group in state_dict["param_groups"]:
            try:
                self._recipe(group)
            except KeyError as missing:
                raise ValueError(f"the saved state is not of {type(self).__name__}: it has no {missing}") from None
        super().load_state_dict(state_dict)

    def _recipe(self, group: Group) -> Recipe:
        raise NotImplementedError

    def _record(self, group: Group) -> None:
        names, beta1, beta2 = self._recipe(group)
        decoupled, nesterov = bool(group.get("decoupled_weight_decay")), bool(group.get("nesterov"))
        op = Update(self._rule, bool(group["maximize"]), decoupled, nesterov, self._keras)
        rates = tuple(map(float, (group["lr"], group["weight_decay"], beta1, beta2, group.get("eps", 0))))
        for param in group["params"]:
            if param._grad is None:
                continue
            state = self.state[param] if any(names) else {}
            targets, fresh = [param], False
            for name in names:
                tensor = state.get(name)
                if tensor is None and name:
                    tensor = state[name] = self._first_state(name, param, group)
                    fresh = True
                targets.append(tensor)
            undamped = fresh and self._rule == "sgd"  # the first velocity is the gradient itself
            update(op, param._grad, targets, (*rates[:3], 0.0, 0.0) if undamped else rates)

    def _first_state(self, name: str, param: Tensor, group: Group) -> Tensor:
        if name == "step":
            return filled((), 0.0, dtypes.float32, param.device)
        return filled(param.shape, group.get("initial_accumulator_value", 0.0), param.dtype, param.device)

    def _check_state(self, param: Tensor, state: dict[str, Any], group: Group) -> None:
        for name in self._recipe(group).names[1:]:
            if name and state.get(name) is not None and state[name].shape != param.shape:
                raise ValueError(
                    f"the saved {name} has the shape {list(state[name].shape)}, but its parameter has "
                    f"{list(param.shape)}; the checkpoint is of another model, or its parameters are in another order"
                )


class SGD(KernelOptimizer):
    """Stochastic gradient descent, with plain or Nesterov momentum."""

    _rule = "sgd"

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        if nesterov and (momentum <= 0 or dampening):
            raise ValueError("SGD: Nesterov momentum needs a momentum above zero, and no dampening")
        super().__init__(
            params, lr=lr, momentum=momentum, dampening=dampening, weight_decay=weight_decay, nesterov=nesterov,
            maximize=maximize, foreach=foreach, differentiable=differentiable, fused=fused,
        )  # fmt: skip

    def _recipe(self, group: Group) -> Recipe:
        return Recipe((None, "momentum_buffer" if group["momentum"] else None), group["momentum"], group["dampening"])


class Adam(KernelOptimizer):
    """Adam (Kingma and Ba, 2014): steps scaled by running moments of the gradient."""

    _rule = "adam"

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise ValueError(f"{type(self).__name__}: betas must be two numbers in [0, 1), got {betas}")
        super().__init__(
            params, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay, amsgrad=amsgrad, maximize=maximize,
            foreach=foreach, capturable=capturable, differentiable=differentiable, fused=fused,
            decoupled_weight_decay=decoupled_weight_decay,
        )  # fmt: skip

    def _recipe(self, group: Group) -> Recipe:
        return Recipe(
            ("step", "exp_avg", "exp_avg_sq", "max_exp_avg_sq")[: 4 if group["amsgrad"] else 3], *group["betas"]
        )


class AdamW(Adam):
    """Adam whose weight decay shrinks the weights, and leaves the gradient alone."""

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params, lr, betas, eps, weight_decay, amsgrad, maximize=maximize, foreach=foreach, capturable=capturable,
            differentiable=differentiable, fused=fused, decoupled_weight_decay=True,
        )  # fmt: skip

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:
            group["decoupled_weight_decay"] = True  # also on a state that Adam saved


class RMSprop(KernelOptimizer):
    """Steps divided by the root of a running mean of the squared gradient."""

    _rule = "rmsprop"

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params, lr=lr, momentum=momentum, alpha=alpha, eps=eps, centered=centered, weight_decay=weight_decay,
            capturable=capturable, foreach=foreach, maximize=maximize, differentiable=differentiable,
        )  # fmt: skip

    def _recipe(self, group: Group) -> Recipe:
        optional = "momentum_buffer" if group["momentum"] else None, "grad_avg" if group["centered"] else None
        return Recipe(("step", "square_avg", *optional), group["momentum"], group["alpha"])


class Adadelta(KernelOptimizer):
    """Adadelta (Zeiler, 2012): steps scaled by the size of recent steps over that of recent gradients."""

    _rule = "adadelta"

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        if rho > 1:
            raise ValueError(f"Adadelta: rho must not exceed 1, got {rho}")
        super().__init__(
            params, lr=lr, rho=rho, eps=eps, weight_decay=weight_decay, maximize=maximize, capturable=capturable,
            foreach=foreach, differentiable=differentiable,
        )  # fmt: skip

    def _recipe(self, group: Group) -> Recipe:
        return Recipe(("step", "square_avg", "acc_delta"), beta2=group["rho"])


class Adagrad(KernelOptimizer):
    """Adagrad (Duchi et al., 2011): steps divided by the root of the sum of all squared gradients so far."""

    _rule = "adagrad"

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params, lr=lr, lr_decay=lr_decay, eps=eps, weight_decay=weight_decay,
            initial_accumulator_value=initial_accumulator_value, foreach=foreach, maximize=maximize,
            differentiable=differentiable, fused=fused,
        )  # fmt: skip

    def _recipe(self, group: Group) -> Recipe:
        return Recipe(("step", "sum"), beta2=group["lr_decay"])
