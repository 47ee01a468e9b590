"""Learning-rate schedules. Their attributes carry PyTorch's names, so that saved states cross over."""

from __future__ import annotations

import bisect
import math
import types
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, SupportsFloat

from pyconv.optim.optimizer import Optimizer

__all__ = [
    "ChainedScheduler",
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "MultiplicativeLR",
    "OneCycleLR",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]


class LRScheduler:
    """Base of the schedules. A subclass defines `get_lr`, the rates for `self.last_epoch`."""

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        for index, group in enumerate(optimizer.param_groups):
            if last_epoch == -1:
                group.setdefault("initial_lr", float(group["lr"]))
            elif "initial_lr" not in group:
                raise KeyError(f"parameter group {index} has no 'initial_lr' to resume from; load the optimizer first")
        self.base_lrs: list[float] = [group["initial_lr"] for group in optimizer.param_groups]
        self.last_epoch: Any = last_epoch  # an integer, unless the user steps by fractions
        self._step_count = 0
        self.step()

    def get_lr(self) -> list[float]:
        """Compute each parameter group's rate for `self.last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr")

    def get_last_lr(self) -> list[float]:
        """Return the rates that the last step set."""
        return self._last_lr

    def step(self, epoch: float | None = None) -> None:
        """Move on by one epoch, or jump to `epoch`."""
        self._step_count += 1
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._set_rates(self.get_lr() if epoch is None else self._rates_from_start())

    def state_dict(self) -> dict[str, Any]:
        """Return the schedule's position and settings."""
        return {key: value for key, value in vars(self).items() if key != "optimizer"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Resume from `state_dict`, whether the optimizer is loaded before or after."""
        untouched = self._rates() == self._last_lr
        vars(self).update(state_dict)
        if untouched:
            self._set_rates(self._last_lr)

    def _attach(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"{type(self).__name__} needs an Optimizer, got {type(optimizer).__name__}")
        self.optimizer = optimizer
        self._last_lr = self._rates()

    def _rates_from_start(self) -> list[float]:
        return self.get_lr()

    def _rates(self) -> list[float]:
        return [float(group["lr"]) for group in self.optimizer.param_groups]

    def _set_rates(self, rates: Iterable[float]) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates, strict=False):  # groups added later keep theirs
            group["lr"] = rate
        self._last_lr = self._rates()

    def _require(self, holds: bool, what: str) -> None:
        if not holds:
            raise ValueError(f"{type(self).__name__}: {what}")

    def _per_group(self, optimizer: Optimizer, name: str, value: Any) -> list[Any]:
        count = len(optimizer.param_groups)
        values = list(value) if isinstance(value, list | tuple) else [value] * count
        self._require(len(values) == count, f"{name} has {len(values)} values for {count} parameter groups")
        return values


_LRScheduler = LRScheduler  # the name that most schedules found in the wild derive from


class _Scaling(LRScheduler):
    """Scales the rate that it finds, so that several schedules and the user's own changes combine."""

    def _scale(self, epoch: float) -> float:
        """The rate at `epoch` over the base rate."""
        raise NotImplementedError

    def _change(self) -> float:
        """This epoch's rate over the last one's."""
        if self.last_epoch == 0:
            return self._scale(0)
        before = self._scale(self.last_epoch - 1)
        return self._scale(self.last_epoch) / before if before and self._step_count > 1 else 1.0

    def get_lr(self) -> list[float]:
        change = self._change()
        return [rate * change for rate in self._rates()]

    def _rates_from_start(self) -> list[float]:
        return [base * self._scale(self.last_epoch) for base in self.base_lrs]


class StepLR(_Scaling):
    """Multiply the rate by `gamma` every `step_size` epochs."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        self._require(step_size > 0, f"step_size must be positive, got {step_size}")
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _scale(self, epoch: float) -> float:
        return math.pow(self.gamma, epoch // self.step_size)

    def _change(self) -> float:
        return self.gamma if self.last_epoch and self.last_epoch % self.step_size == 0 else 1.0


class MultiStepLR(_Scaling):
    """Multiply the rate by `gamma` at each of the `milestones`."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _scale(self, epoch: float) -> float:
        return self.gamma ** sum(count for milestone, count in self.milestones.items() if milestone <= epoch)

    def _change(self) -> float:
        return self.gamma ** self.milestones.get(self.last_epoch, 0)


class ExponentialLR(_Scaling):
    """Multiply the rate by `gamma` every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _scale(self, epoch: float) -> float:
        return math.pow(self.gamma, epoch)

    def _change(self) -> float:
        return self.gamma if self.last_epoch and self._step_count > 1 else 1.0


class LinearLR(_Scaling):
    """Move the rate's factor in a line from `start_factor` to `end_factor` over `total_iters` epochs."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self._require(0 < start_factor <= 1, f"start_factor must lie in (0, 1], got {start_factor}")
        self._require(0 <= end_factor <= 1, f"end_factor must lie in [0, 1], got {end_factor}")
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _scale(self, epoch: float) -> float:
        done = min(epoch / self.total_iters, 1) if self.total_iters else 0
        return self.start_factor * (1 - done) + self.end_factor * done


class ConstantLR(_Scaling):
    """Scale the rate by `factor` for the first `total_iters` epochs."""

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        self._require(0 <= factor <= 1, f"factor must lie in [0, 1], got {factor}")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _scale(self, epoch: float) -> float:
        return self.factor if epoch < self.total_iters else 1.0

    def get_lr(self) -> list[float]:
        return super().get_lr() if self.factor or self.last_epoch != self.total_iters else self._rates_from_start()


class PolynomialLR(_Scaling):
    """Lower the rate to zero as `(1 - epoch / total_iters) ** power`."""

    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1) -> None:
        self._require(total_iters > 0, f"total_iters must be positive, got {total_iters}")
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _scale(self, epoch: float) -> float:
        return math.pow(max(1 - epoch / self.total_iters, 0), self.power)


def _cosine(done: float) -> float:
    """Falls from 1 to 0 as `done` goes from 0 to 1."""
    return (1 + math.cos(math.pi * done)) / 2


class CosineAnnealingLR(LRScheduler):
    """Lower the rate to `eta_min` along half a cosine of `T_max` epochs."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self._require(T_max > 0, f"T_max must be positive, got {T_max}")
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if self.last_epoch == 0 or self._step_count == 1:
            return self._rates()
        now, before = _cosine(self.last_epoch / self.T_max), _cosine((self.last_epoch - 1) / self.T_max)
        if before == 0:
            return [
                rate + (base - self.eta_min) * now for rate, base in zip(self._rates(), self.base_lrs, strict=False)
            ]
        return [self.eta_min + (rate - self.eta_min) * now / before for rate in self._rates()]

    def _rates_from_start(self) -> list[float]:
        return [self.eta_min + (base - self.eta_min) * _cosine(self.last_epoch / self.T_max) for base in self.base_lrs]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Cosine annealing that starts again after `T_0` epochs, each period `T_mult` times the last."""

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self._require(T_0 > 0 and T_mult >= 1, f"T_0 and T_mult must be at least 1, got {T_0} and {T_mult}")
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        self.T_i = T_0
        self.T_cur: float = last_epoch
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [self.eta_min + (base - self.eta_min) * _cosine(self.T_cur / self.T_i) for base in self.base_lrs]

    def step(self, epoch: float | None = None) -> None:
        """Move on by one epoch, or jump to `epoch`, which may be a fraction."""
        if epoch is None:
            epoch, self.T_cur = self.last_epoch + 1, self.T_cur + 1
        else:
            self._require(epoch >= 0, f"epoch must not be negative, got {epoch}")
            self.T_cur, self.T_i = epoch, self.T_0
        if self.T_mult == 1:
            self.T_cur %= self.T_i
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        super().step(math.floor(epoch))


class LambdaLR(LRScheduler):
    """Set the rate to the base rate times `lr_lambda(epoch)`."""

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self.lr_lambdas = self._per_group(optimizer, "lr_lambda", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [base * scale(self.last_epoch) for base, scale in zip(self.base_lrs, self.lr_lambdas, strict=True)]

    def state_dict(self) -> dict[str, Any]:
        """Return the state. Of the callables it keeps only the attributes of objects."""
        objects = [
            None if isinstance(scale, types.FunctionType | types.MethodType) else dict(getattr(scale, "__dict__", {}))
            for scale in self.lr_lambdas
        ]
        return super().state_dict() | {"lr_lambdas": objects}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for scale, saved in zip(self.lr_lambdas, state_dict["lr_lambdas"], strict=True):
            if saved:
                vars(scale).update(saved)
        super().load_state_dict(state_dict | {"lr_lambdas": self.lr_lambdas})


class MultiplicativeLR(LambdaLR):
    """Multiply the rate by `lr_lambda(epoch)` every epoch."""

    def get_lr(self) -> list[float]:
        if self.last_epoch == 0 or self._step_count == 1:
            return self._rates()
        return [rate * scale(self.last_epoch) for rate, scale in zip(self._rates(), self.lr_lambdas, strict=False)]


class OneCycleLR(LRScheduler):
    """Raise the rate to `max_lr` and lower it far below its start, momentum going the other way. Step every batch."""

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        self.total_steps = (epochs or 0) * (steps_per_epoch or 0) if total_steps is None else total_steps
        self._require(self.total_steps > 0, "give a positive total_steps, or both epochs and steps_per_epoch")
        self._require(0 <= pct_start <= 1, f"pct_start must lie in [0, 1], got {pct_start}")
        self._require(anneal_strategy in ("cos", "linear"), f"anneal_strategy {anneal_strategy!r} is not cos or linear")
        self._anneal_func_type, self.cycle_momentum = anneal_strategy, cycle_momentum
        self.use_beta1 = "betas" in optimizer.defaults
        self._require(
            not cycle_momentum or self.use_beta1 or "momentum" in optimizer.defaults,
            f"{type(optimizer).__name__} has no momentum to cycle; pass cycle_momentum=False",
        )
        start, peak, end = ("initial_lr", "max_momentum"), ("max_lr", "base_momentum"), ("min_lr", "max_momentum")
        rise = pct_start * self.total_steps - 1
        phases = [(rise, start, peak), (2 * rise, peak, start)] if three_phase else [(rise, start, peak)]
        phases.append((self.total_steps - 1, phases[-1][2], end))
        self._schedule_phases: list[dict[str, Any]] = [
            {"end_step": step, "start_lr": a[0], "end_lr": b[0], "start_momentum": a[1], "end_momentum": b[1]}
            for step, a, b in phases
        ]
        if last_epoch == -1:
            peaks = self._per_group(optimizer, "max_lr", max_lr)
            highs = self._per_group(optimizer, "max_momentum", max_momentum)
            lows = self._per_group(optimizer, "base_momentum", base_momentum)
            for group, top, high, low in zip(optimizer.param_groups, peaks, highs, lows, strict=True):
                group.update(initial_lr=top / div_factor, max_lr=top, min_lr=top / div_factor / final_div_factor)
                if cycle_momentum:
                    group.update(max_momentum=high, base_momentum=low)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        self._require(self.last_epoch <= self.total_steps, f"stepped past total_steps={self.total_steps}")
        begin = 0.0
        for phase in self._schedule_phases:
            if self.last_epoch <= phase["end_step"] or phase is self._schedule_phases[-1]:
                break
            begin = phase["end_step"]
        done = (self.last_epoch - begin) / (phase["end_step"] - begin) if phase["end_step"] != begin else 1.0
        left = _cosine(done) if self._anneal_func_type == "cos" else 1 - done

        def blend(group: dict[str, Any], name: str) -> float:
            return float(group[phase[f"start_{name}"]] * left + group[phase[f"end_{name}"]] * (1 - left))

        for group in self.optimizer.param_groups if self.cycle_momentum else ():
            if self.use_beta1:
                group["betas"] = (blend(group, "momentum"), *group["betas"][1:])
            else:
                group["momentum"] = blend(group, "momentum")
        return [blend(group, "lr") for group in self.optimizer.param_groups]


class ReduceLROnPlateau(LRScheduler):
    """Multiply the rate by `factor` when a metric has not improved for more than `patience` epochs."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        self._attach(optimizer)
        self._require(factor < 1, f"factor must be under 1, got {factor}")
        self._require(mode in ("min", "max"), f"mode {mode!r} is not min or max")
        self._require(threshold_mode in ("rel", "abs"), f"threshold_mode {threshold_mode!r} is not rel or abs")
        self.mode, self.factor, self.patience, self.cooldown, self.eps = mode, factor, patience, cooldown, eps
        self.threshold, self.threshold_mode = threshold, threshold_mode
        self.min_lrs = self._per_group(optimizer, "min_lr", min_lr)
        self.default_min_lr = None if isinstance(min_lr, list | tuple) else min_lr
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.cooldown_counter = self.num_bad_epochs = 0

    def step(self, metrics: SupportsFloat) -> None:  # type: ignore[override]
        """Take this epoch's value of the metric."""
        value, sign = float(metrics), 1 if self.mode == "max" else -1
        margin = sign * self.threshold
        goal = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        self.last_epoch += 1
        self.num_bad_epochs += 1
        if sign * value > sign * goal:
            self.best, self.num_bad_epochs = value, 0
        if self.cooldown_counter > 0:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        rates = self._rates()
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            if len(self.min_lrs) != len(rates):
                floors = self.min_lrs if self.default_min_lr is None else self.default_min_lr
                self.min_lrs = self._per_group(self.optimizer, "min_lr", floors)
            lower = [max(rate * self.factor, floor) for rate, floor in zip(rates, self.min_lrs, strict=True)]
            rates = [new if old - new > self.eps else old for old, new in zip(rates, lower, strict=True)]
        self._set_rates(rates)


class _Composite(LRScheduler):
    def __init__(self, optimizer: Optimizer, schedulers: Sequence[LRScheduler]) -> None:
        self._attach(optimizer)
        for scheduler in schedulers:
            self._require(scheduler.optimizer is optimizer, "all schedulers must belong to the same optimizer")
            self._require(not isinstance(scheduler, ReduceLROnPlateau), "ReduceLROnPlateau needs a metric to step")
        self._schedulers = list(schedulers)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [scheduler.state_dict() for scheduler in self._schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        rates = self._rates()
        for scheduler, saved in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            scheduler.load_state_dict(saved)
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            group["lr"] = rate  # only the whole knows the rate
        super().load_state_dict(state_dict | {"_schedulers": self._schedulers})


class SequentialLR(_Composite):
    """Follow each of `schedulers` in turn, changing at the `milestones`."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int], last_epoch: int = -1
    ) -> None:
        super().__init__(optimizer, schedulers)
        self._require(len(milestones) == len(schedulers) - 1, "there must be one milestone fewer than schedulers")
        self._milestones = list(milestones)
        self.last_epoch = last_epoch
        self.step(last_epoch + 1)

    def step(self, epoch: float | None = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        index = bisect.bisect_right(self._milestones, self.last_epoch)
        since = self.last_epoch - (self._milestones[index - 1] if index else 0)
        if since == 0:
            self._set_rates(group["initial_lr"] for group in self.optimizer.param_groups)
        if since == 0 or epoch is not None:
            self._schedulers[index].step(since)
        else:
            self._schedulers[index].step()
        self._last_lr = self._rates()


class ChainedScheduler(_Composite):
    """Step all of `schedulers` at once."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        self._require(len(schedulers) > 0, "it needs at least one scheduler")
        super().__init__(optimizer or schedulers[0].optimizer, schedulers)

    def step(self, epoch: float | None = None) -> None:
        self._require(not epoch, "it cannot jump to an epoch")
        for scheduler in self._schedulers:
            if epoch == 0:  # a SequentialLR starts it
                scheduler.last_epoch = -1
            scheduler.step()
        self._last_lr = self._rates()
