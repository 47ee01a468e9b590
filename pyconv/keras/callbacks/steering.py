"""Callbacks that act on how training goes: they stop it, change its rate, or save the model."""

from __future__ import annotations

import inspect
import math
import os
from collections.abc import Callable
from typing import Any

from pyconv._files import StrPath
from pyconv.keras import ranks
from pyconv.keras.callbacks.base import Callback, Logs
from pyconv.keras.config import one_of

_HIGHER_IS_BETTER = "acc", "precision", "recall", "auc", "f1", "iou"
_LOWER_IS_BETTER = "loss", "error", "mse", "mae", "crossentropy"


class _Monitor(Callback):
    def __init__(self, monitor: str, mode: str, min_delta: float, verbose: int) -> None:
        self.monitor, self.min_delta, self.verbose = monitor, abs(min_delta), verbose
        self.best: float | None = None
        if one_of(self, "mode", mode, "auto", "min", "max") == "auto":
            lower, higher = (any(word in monitor for word in words) for words in (_LOWER_IS_BETTER, _HIGHER_IS_BETTER))
            if not lower and not higher:
                raise ValueError(f"{type(self).__name__}: is a higher {monitor} better? Pass mode='max' or 'min'")
            mode = "min" if lower else "max"
        self.mode = mode

    def _current(self, logs: Logs) -> float | None:
        """None in an epoch that `validation_freq` skips."""
        skipped = self.params["validates"] and "val_loss" not in logs and self.monitor.startswith("val_")
        if self.monitor not in logs and not skipped:
            hint = "" if self.params["validates"] else "; val_ needs validation_split or validation_data"
            raise ValueError(f"{type(self).__name__} watches {self.monitor!r}, but there are only {list(logs)}{hint}")
        return logs.get(self.monitor)  # type: ignore[no-any-return]

    def _beats(self, current: float, reference: float | None) -> bool:
        if reference is None:
            return not math.isnan(current)
        return (current - reference if self.mode == "max" else reference - current) > self.min_delta

    def _say(self, epoch: int, message: str) -> None:
        if self.verbose:
            ranks.say(f"Epoch {epoch + 1}: {message}")


class EarlyStopping(_Monitor):
    """Stops once `monitor` has not improved, by over `min_delta` and past `baseline`, for `patience` epochs.

    With `restore_best_weights`, `fit` ends on the weights of `best_epoch`, whether or not it stopped early.
    """

    _state = "best", "best_epoch", "best_weights", "wait", "stopped_epoch"

    def __init__(
        self,
        monitor: str = "val_loss",
        min_delta: float = 0,
        patience: int = 0,
        verbose: int = 0,
        mode: str = "auto",
        baseline: float | None = None,
        restore_best_weights: bool = False,
        start_from_epoch: int = 0,
    ) -> None:
        super().__init__(monitor, mode, min_delta, verbose)
        self.patience, self.baseline, self.start_from_epoch = patience, baseline, start_from_epoch
        self.restore_best_weights = restore_best_weights

    def on_train_begin(self, logs: Logs = None) -> None:
        self.best = None
        self.best_weights: Any = None
        self.wait = self.best_epoch = self.stopped_epoch = 0

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        current = self._current(logs)
        if current is None or epoch < self.start_from_epoch:
            return
        self.wait += 1
        if self._beats(current, self.best):
            self.best, self.best_epoch = current, epoch
            self.wait = 0 if self._beats(current, self.baseline) else self.wait
            if self.restore_best_weights:
                self.best_weights = [variable.tensor.detach().clone() for variable in self.model.weights]
        elif self.wait >= self.patience and epoch > 0:
            self.stopped_epoch, self.model.stop_training = epoch, True
            self._say(epoch, "early stopping")

    def on_train_end(self, logs: Logs = None) -> None:
        if self.best_weights is not None:
            self._say(self.best_epoch, "the best; restoring its weights")
            for variable, best in zip(self.model.weights, self.best_weights, strict=True):
                variable.tensor.detach().copy_(best)


class ModelCheckpoint(_Monitor):
    """Saves after each epoch, or every `save_freq` batches. `filepath` may hold fields: `{epoch}`, `{val_loss:.2f}`."""

    _state = "best", "_batches"

    def __init__(
        self,
        filepath: StrPath,
        monitor: str = "val_loss",
        verbose: int = 0,
        save_best_only: bool = False,
        save_weights_only: bool = False,
        mode: str = "auto",
        save_freq: str | int = "epoch",
        initial_value_threshold: float | None = None,
    ) -> None:
        super().__init__(monitor, mode, 0, verbose)
        self.filepath, self.best = os.fspath(filepath), initial_value_threshold
        self.save_best_only, self.save_weights_only, self.save_freq = save_best_only, save_weights_only, save_freq
        endings = (".weights.h5",) if save_weights_only else (".h5", ".hdf5", ".keras")
        if not self.filepath.endswith(endings):
            raise ValueError(f"ModelCheckpoint: the file's name must end in {' or '.join(endings)}, got {filepath}")
        if save_freq != "epoch" and not (isinstance(save_freq, int) and save_freq > 0):
            raise ValueError(f"ModelCheckpoint: save_freq must be 'epoch' or a number of batches, got {save_freq!r}")
        self._epoch = self._batches = 0
        if save_freq != "epoch":
            self.on_train_batch_end = self._count_batch

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._epoch = epoch

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if self.save_freq == "epoch":
            self._save(logs)

    def _count_batch(self, batch: int, logs: Logs) -> None:
        self._batches += 1
        if self._batches % int(self.save_freq) == 0:
            self._save({"batch": batch + 1, **logs})

    def _save(self, logs: Logs) -> None:
        current = self._current(logs) if self.save_best_only else None
        if self.save_best_only and (current is None or not self._beats(current, self.best)):
            return
        try:
            path = self.filepath.format(epoch=self._epoch + 1, **logs)
        except KeyError as error:
            raise ValueError(
                f"ModelCheckpoint: {self.filepath} names {error}, but there are only {list(logs)}"
            ) from None
        if ranks.leads():
            (self.model.save_weights if self.save_weights_only else self.model.save)(path)
        self.best = current
        self._say(self._epoch, f"saved {path}")


class ReduceLROnPlateau(_Monitor):
    """Multiplies the learning rate by `factor` once `monitor` has not improved for `patience` epochs."""

    _state = "best", "wait", "cooldown_counter"

    def __init__(
        self,
        monitor: str = "val_loss",
        factor: float = 0.1,
        patience: int = 10,
        verbose: int = 0,
        mode: str = "auto",
        min_delta: float = 1e-4,
        cooldown: int = 0,
        min_lr: float = 0.0,
    ) -> None:
        super().__init__(monitor, mode, min_delta, verbose)
        if not 0 <= factor < 1:
            raise ValueError(f"ReduceLROnPlateau: factor must be under 1, got {factor}")
        self.factor, self.patience, self.cooldown, self.min_lr = factor, patience, cooldown, min_lr

    def on_train_begin(self, logs: Logs = None) -> None:
        self.wait = self.cooldown_counter = 0

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        current = self._current(logs)
        rate = logs["learning_rate"] = self.model.optimizer.learning_rate
        if current is None:
            return
        if self.cooldown_counter:
            self.cooldown_counter, self.wait = self.cooldown_counter - 1, 0
        if self._beats(current, self.best):
            self.best, self.wait = current, 0
        elif not self.cooldown_counter:
            self.wait += 1
            if self.wait >= self.patience and rate > self.min_lr:
                rate = self.model.optimizer.learning_rate = max(rate * self.factor, self.min_lr)
                self.cooldown_counter, self.wait = self.cooldown, 0
                self._say(epoch, f"the learning rate falls to {rate:.3g}")


class LearningRateScheduler(Callback):
    """Sets the learning rate before each epoch to `schedule(epoch, rate)`, or `schedule(epoch)`."""

    def __init__(self, schedule: Callable[..., float], verbose: int = 0) -> None:
        self.schedule, self.verbose = schedule, verbose

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        arguments = (epoch, self.model.optimizer.learning_rate)[: len(inspect.signature(self.schedule).parameters)]
        rate = self.model.optimizer.learning_rate = float(self.schedule(*arguments))
        if self.verbose:
            ranks.say(f"Epoch {epoch + 1}: the learning rate is {rate:.3g}")

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        logs["learning_rate"] = self.model.optimizer.learning_rate


class TerminateOnNaN(Callback):
    """Stops as soon as the loss is not finite."""

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        if not math.isfinite(logs["loss"]):
            ranks.say(f"Batch {batch}: the loss is {logs['loss']}, so training stops")
            self.model.stop_training = True
