"""Learning rates as functions of the number of steps taken. Pass one as an optimizer's `learning_rate`."""

from __future__ import annotations

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass

from pyconv.keras.config import Config, Configurable, Family


class LearningRateSchedule(Configurable):
    """Subclasses define `__call__(step)`. The first step is 0."""

    _module = "keras.optimizers.schedules"

    def __call__(self, step: int) -> float:
        raise NotImplementedError(f"{type(self).__name__} must define __call__")

    def get_config(self) -> Config:
        return {name: value for name, value in super().get_config().items() if name != "name" or value}


@dataclass
class _Decay(LearningRateSchedule):
    initial_learning_rate: float
    decay_steps: float

    def __post_init__(self) -> None:
        if not self.decay_steps > 0:
            raise ValueError(f"{type(self).__name__}: decay_steps must be positive, got {self.decay_steps}")


@dataclass
class _PeriodicDecay(_Decay):
    decay_rate: float
    staircase: bool = False
    name: str | None = None

    def _periods(self, step: int) -> float:
        return step // self.decay_steps if self.staircase else step / self.decay_steps


class ExponentialDecay(_PeriodicDecay):
    """Multiplies the rate by `decay_rate` every `decay_steps`: smoothly, or with `staircase` at once."""

    def __call__(self, step: int) -> float:
        return float(self.initial_learning_rate * self.decay_rate ** self._periods(step))


class InverseTimeDecay(_PeriodicDecay):
    """`initial_learning_rate / (1 + decay_rate * step / decay_steps)`."""

    def __call__(self, step: int) -> float:
        return self.initial_learning_rate / (1 + self.decay_rate * self._periods(step))


@dataclass
class PolynomialDecay(_Decay):
    """Falls to `end_learning_rate` over `decay_steps`: in a straight line, at the default `power`."""

    end_learning_rate: float = 1e-4
    power: float = 1.0
    cycle: bool = False
    name: str | None = None

    def __call__(self, step: int) -> float:
        span = self.decay_steps * (max(1, math.ceil(step / self.decay_steps)) if self.cycle else 1)
        left = max(0.0, 1 - step / span) ** self.power
        return float(self.end_learning_rate + (self.initial_learning_rate - self.end_learning_rate) * left)


@dataclass
class CosineDecay(_Decay):
    """Rises to `warmup_target` if there is one, then falls along half a cosine to the share `alpha` of its peak."""

    alpha: float = 0.0
    name: str | None = None
    warmup_target: float | None = None
    warmup_steps: int = 0

    def __call__(self, step: int) -> float:
        start, peak = self.initial_learning_rate, self.warmup_target
        if peak is not None and step < self.warmup_steps:
            return start + (peak - start) * step / self.warmup_steps
        peak, step = (start, step) if peak is None else (peak, step - self.warmup_steps)
        left = (1 + math.cos(math.pi * min(1, step / self.decay_steps))) / 2
        return peak * (self.alpha + (1 - self.alpha) * left)


@dataclass
class PiecewiseConstantDecay(LearningRateSchedule):
    """`values[i]` up to and including the step `boundaries[i]`, and then the last value."""

    boundaries: Sequence[int]
    values: Sequence[float]
    name: str | None = None

    def __post_init__(self) -> None:
        if len(self.values) != len(self.boundaries) + 1:
            raise ValueError("PiecewiseConstantDecay: expected one value more than there are boundaries")

    def __call__(self, step: int) -> float:
        return self.values[bisect.bisect_left(self.boundaries, step)]


get = Family("schedule", ExponentialDecay, InverseTimeDecay, PolynomialDecay, CosineDecay, PiecewiseConstantDecay).get
