"""Each optimizer's options, in Keras's names and with its defaults."""

from __future__ import annotations

from typing import Any

from pyconv import optim
from pyconv.keras.config import Family
from pyconv.keras.optimizers.base import Borrowed, Optimizer


class _SGD(optim.SGD):
    _keras = True


class _Adam(optim.Adam):
    _keras = True


class _RMSprop(optim.RMSprop):
    _keras = True


class _Adagrad(optim.Adagrad):
    _keras = True


class SGD(Optimizer):
    """Gradient descent, with plain or Nesterov momentum. The velocity includes the learning rate."""

    _state_sign = -1

    def __init__(self, learning_rate: Any = 0.01, momentum: float = 0.0, nesterov: bool = False, **others: Any) -> None:
        super().__init__(learning_rate, **others)
        if not 0 <= momentum <= 1:
            raise ValueError(f"SGD: momentum must be from 0 to 1, got {momentum}")
        self.momentum, self.nesterov = momentum, nesterov

    def _make(self, group: dict[str, Any]) -> optim.Optimizer:
        return _SGD([group], momentum=self.momentum, nesterov=self.nesterov and self.momentum > 0)

    def _slots(self) -> list[tuple[str, ...]]:
        return [("momentum_buffer",)] if self.momentum else []


class Adam(Optimizer):
    """Adam. `epsilon` is added to the root of the second moment before its bias is corrected."""

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        amsgrad: bool = False,
        **others: Any,
    ) -> None:
        super().__init__(learning_rate, **others)
        self.beta_1, self.beta_2, self.epsilon, self.amsgrad = beta_1, beta_2, epsilon, amsgrad

    def _make(self, group: dict[str, Any]) -> optim.Optimizer:
        return _Adam([group], betas=(self.beta_1, self.beta_2), eps=self.epsilon, amsgrad=self.amsgrad)

    def _slots(self) -> list[tuple[str, ...]]:
        return [("exp_avg", "exp_avg_sq"), ("max_exp_avg_sq",)][: 1 + self.amsgrad]


class AdamW(Adam):
    """Adam with weight decay by default."""

    def __init__(
        self,
        learning_rate: Any = 0.001,
        weight_decay: float = 0.004,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        amsgrad: bool = False,
        **others: Any,
    ) -> None:
        super().__init__(learning_rate, beta_1, beta_2, epsilon, amsgrad, weight_decay=weight_decay, **others)


class RMSprop(Optimizer):
    """RMSprop. `epsilon` is added under the root."""

    def __init__(
        self,
        learning_rate: Any = 0.001,
        rho: float = 0.9,
        momentum: float = 0.0,
        epsilon: float = 1e-7,
        centered: bool = False,
        **others: Any,
    ) -> None:
        super().__init__(learning_rate, **others)
        self.rho, self.momentum, self.epsilon, self.centered = rho, momentum, epsilon, centered

    def _make(self, group: dict[str, Any]) -> optim.Optimizer:
        return _RMSprop([group], alpha=self.rho, eps=self.epsilon, momentum=self.momentum, centered=self.centered)

    def _slots(self) -> list[tuple[str, ...]]:
        used = {"square_avg": True, "momentum_buffer": self.momentum, "grad_avg": self.centered}
        return [(slot,) for slot in used if used[slot]]


class Adadelta(Optimizer):
    """Adadelta. Its paper's learning rate is 1."""

    def __init__(self, learning_rate: Any = 0.001, rho: float = 0.95, epsilon: float = 1e-7, **others: Any) -> None:
        super().__init__(learning_rate, **others)
        self.rho, self.epsilon = rho, epsilon

    def _make(self, group: dict[str, Any]) -> optim.Optimizer:
        return optim.Adadelta([group], rho=self.rho, eps=self.epsilon)

    def _slots(self) -> list[tuple[str, ...]]:
        return [("square_avg", "acc_delta")]


class Adagrad(Optimizer):
    """Adagrad. `epsilon` is added under the root."""

    def __init__(
        self, learning_rate: Any = 0.001, initial_accumulator_value: float = 0.1, epsilon: float = 1e-7, **others: Any
    ) -> None:
        super().__init__(learning_rate, **others)
        self.initial_accumulator_value, self.epsilon = initial_accumulator_value, epsilon

    def _make(self, group: dict[str, Any]) -> optim.Optimizer:
        return _Adagrad([group], initial_accumulator_value=self.initial_accumulator_value, eps=self.epsilon)

    def _slots(self) -> list[tuple[str, ...]]:
        return [("sum",)]


_FAMILY = Family("optimizer", SGD, Adam, AdamW, RMSprop, Adadelta, Adagrad)


def get(identifier: Any) -> Optimizer:
    """The optimizer for a name, a configuration, or an optimizer of `pyconv.optim`."""
    optimizer = Borrowed(identifier) if isinstance(identifier, optim.Optimizer) else _FAMILY.get(identifier)
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"expected an optimizer, such as 'adam', got {identifier!r}")
    return optimizer
