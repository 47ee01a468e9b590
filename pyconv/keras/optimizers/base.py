"""What Keras adds to an optimizer: schedules, clipping, late binding to weights, and its order of the state."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import pyconv
from pyconv import nn, optim
from pyconv.keras.config import Config, Configurable, refuse_others, serialize, snake_case
from pyconv.keras.optimizers import schedules
from pyconv.keras.variable import Variable

_SHARED_OPTIONS = "weight_decay", "clipnorm", "clipvalue", "global_clipnorm", "name"


class Optimizer(Configurable):
    """Base of the optimizers. `learning_rate` is a number or a schedule, and `weight_decay` is decoupled.

    `clipnorm` limits each gradient's norm, `global_clipnorm` that of all together, and `clipvalue` each element.
    """

    _module = "keras.optimizers"
    _state_sign = 1  # of Keras's state, relative to pyconv's

    def __init__(
        self,
        learning_rate: Any,
        weight_decay: float | None = None,
        clipnorm: float | None = None,
        clipvalue: float | None = None,
        global_clipnorm: float | None = None,
        name: str | None = None,
        **others: Any,
    ) -> None:
        if "lr" in others or "decay" in others:
            raise TypeError(
                f"{type(self).__name__}: Keras has dropped lr and decay; pass learning_rate=lr, or "
                "learning_rate=schedules.InverseTimeDecay(lr, 1, decay)"
            )
        refuse_others(self, others)
        limits = [limit for limit in (clipnorm, clipvalue, global_clipnorm) if limit is not None]
        if len(limits) > 1 or min(limits, default=1) <= 0:
            raise ValueError(f"{type(self).__name__}: give one positive clipnorm, clipvalue or global_clipnorm")
        self.weight_decay, self.clipnorm, self.clipvalue = weight_decay, clipnorm, clipvalue
        self.global_clipnorm = global_clipnorm
        self.name = name or snake_case(type(self).__name__)
        self.learning_rate = schedules.get(learning_rate)
        self.iterations = 0
        self._variables: list[Variable] = []
        self._inner: Any = None

    @property
    def learning_rate(self) -> float:
        """That of the next step."""
        return float(self._rate(self.iterations) if callable(self._rate) else self._rate)

    @learning_rate.setter
    def learning_rate(self, rate: Any) -> None:
        if callable(vars(self).get("_rate")) and not callable(rate):
            raise TypeError("this optimizer follows a schedule; to set its learning rate, make it with a number")
        if not callable(rate) and not float(rate) >= 0:
            raise ValueError(f"{type(self).__name__}: learning_rate must not be negative, got {rate}")
        self._rate = rate if callable(rate) else float(rate)

    def _make(self, group: dict[str, Any]) -> optim.Optimizer:
        raise NotImplementedError

    def _slots(self) -> list[tuple[str, ...]]:
        """pyconv's names of the states, as Keras lists them: a tuple at a time, and within it a weight at a time."""
        raise NotImplementedError

    def build(self, variables: Sequence[Variable]) -> None:
        """Optimize these weights from now on. Those that it had before keep their state."""
        if list(variables) == self._variables:
            return
        earlier = self._inner.state if self._inner else {}
        self._variables, self._inner = list(variables), None
        if parameters := [variable.tensor for variable in variables]:
            decay = {"weight_decay": self.weight_decay or 0, "decoupled_weight_decay": True}
            self._inner = self._make({"params": parameters, **decay})
            self._inner.state.update({each: earlier[each] for each in parameters if each in earlier})

    def zero_grad(self) -> None:
        """Forget the gradients."""
        if self._inner:
            self._inner.zero_grad()

    def step(self) -> None:
        """Update the weights from their gradients."""
        if self._inner:
            group = self._inner.param_groups[0]
            group["lr"] = self.learning_rate
            self._clip(group["params"])
            self._inner.step()
        self.iterations += 1

    def state_dict(self) -> dict[str, Any]:
        """The state for `pyconv.save`."""
        return {
            "iterations": self.iterations,
            "rate": self.learning_rate,
            "inner": self._inner and self._inner.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The inverse of `state_dict`, once the optimizer is built."""
        if self._inner:
            self._inner.load_state_dict(state["inner"])
        self.iterations = state["iterations"]
        if self.learning_rate != state["rate"] and not callable(vars(self).get("_rate")):
            self.learning_rate = state["rate"]

    def _clip(self, parameters: list[Any]) -> None:
        if self.global_clipnorm:
            nn.utils.clip_grad_norm_(parameters, self.global_clipnorm)
        elif self.clipvalue:
            nn.utils.clip_grad_value_(parameters, self.clipvalue)
        elif self.clipnorm:
            for parameter in parameters:
                nn.utils.clip_grad_norm_(parameter, self.clipnorm)

    def get_config(self) -> Config:
        config = {name: getattr(self, name) for name in _SHARED_OPTIONS} | super().get_config()
        return config | {"learning_rate": serialize(self._rate)}

    def _states(self) -> list[tuple[Variable, str]]:
        return [(variable, slot) for slots in self._slots() for variable in self._variables for slot in slots]

    def state_shapes(self) -> list[tuple[int, ...]]:
        """Those of `get_weights`."""
        return [(), *[()] * (not callable(self._rate)), *(variable.shape for variable, _ in self._states())]

    def get_weights(self) -> list[np.ndarray]:
        """The state in Keras's order: the steps taken, the rate unless it is scheduled, then each weight's own."""
        arrays = [np.array(self.iterations), *([] if callable(self._rate) else [np.array(self._rate, np.float32)])]
        for variable, slot in self._states():
            state = self._inner.state[variable.tensor].get(slot)
            if state is None:
                state = self._inner._first_state(slot, variable.tensor, self._inner.param_groups[0])
            arrays.append(variable.to_keras(state) * np.float32(self._state_sign))
        return arrays

    def set_weights(self, arrays: Sequence[np.ndarray]) -> None:
        """The inverse of `get_weights`."""
        if [np.shape(array) for array in arrays] != self.state_shapes():
            raise ValueError(f"the saved state of {type(self).__name__} does not fit the model's trainable weights")
        self.iterations, states = int(arrays[0]), self._states()
        if not callable(self._rate) and np.float32(self._rate) != arrays[1]:  # else ours is the more exact
            self.learning_rate = arrays[1]
        for (variable, slot), array in zip(states, arrays[len(arrays) - len(states) :], strict=True):
            step = pyconv.tensor(float(self.iterations), device=variable.tensor.device)
            self._inner.state[variable.tensor] |= {"step": step, slot: variable.from_keras(array * self._state_sign)}


class Borrowed(Optimizer):
    """An optimizer of `pyconv.optim`, which knows its parameters already and keeps its own options."""

    def __init__(self, inner: optim.Optimizer) -> None:
        self._inner = inner
        self.iterations = 0

    @property
    def learning_rate(self) -> float:
        return float(self._inner.param_groups[0]["lr"])

    @learning_rate.setter
    def learning_rate(self, rate: Any) -> None:
        first = self.learning_rate
        for group in self._inner.param_groups:  # the groups keep their ratios
            group["lr"] = float(rate) * (group["lr"] / first if first else 1)

    def build(self, variables: Sequence[Variable]) -> None:
        pass

    def step(self) -> None:
        self._inner.step()
        self.iterations += 1

    def get_config(self) -> Config:
        raise TypeError("Keras's files cannot hold an optimizer of pyconv.optim; pass include_optimizer=False")
