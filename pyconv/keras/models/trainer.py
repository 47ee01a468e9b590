"""`compile`, `fit`, `evaluate` and `predict`: one loop over batches, with a step for each."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np

import pyconv
from pyconv._tensor import Tensor
from pyconv.keras import optimizers, ranks
from pyconv.keras.callbacks import Callback, CallbackList, History
from pyconv.keras.config import refuse_others
from pyconv.keras.data import Arrays, Batch, Batches, batches_of, is_in_memory, nested
from pyconv.keras.layers.base import Layer
from pyconv.keras.metrics import Metric
from pyconv.keras.models.objective import Objective
from pyconv.keras.models.progress import Progress
from pyconv.keras.models.team import Team, team_for
from pyconv.keras.tensors import as_array, as_list, as_tensor
from pyconv.keras.variable import Variable

Logs = dict[str, float]


class Trainer(Layer):
    """The part of `Model` that trains it."""

    optimizer: Any = None
    history: History
    stop_training = False  # a callback sets it to end `fit`
    _objective: Objective | None = None
    _was_replicated = False  # all ranks have had rank 0's weights
    _penalized: list[Variable] | None = None  # found in the first step of each call, when all weights exist

    @property
    def output_names(self) -> list[str]:
        """The names by which `compile` knows the outputs."""
        return []

    def compile(  # type: ignore[override]
        self,
        optimizer: Any = "rmsprop",
        loss: Any = None,
        loss_weights: Any = None,
        metrics: Any = None,
        *,
        run_eagerly: bool = False,
        steps_per_execution: int = 1,
        jit_compile: Any = "auto",
        **others: Any,
    ) -> None:
        """Choose the optimizer, the loss and the metrics, by name or as objects; those of `optim` and `nn` will do.

        With several outputs, pass a list, or a dictionary by their names. The last three options only tune Keras.
        """
        refuse_others("compile", others)
        count = len(loss) if isinstance(loss, list | tuple) else 1
        outputs = self.output_names or [f"output_{number}" for number in range(count)]
        self._objective, self.optimizer = Objective(outputs, loss, loss_weights, metrics), optimizers.get(optimizer)

    # The loop

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Any = "auto",
        callbacks: Sequence[Callback] | None = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: Mapping[int, float] | None = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | Container[int] = 1,
    ) -> History:
        """Train on arrays, a `Dataset`, a `DataLoader`, an image iterator or a generator of `(x, y)` batches.

        `validation_split` holds out the last rows of arrays, before any shuffling. Batches have 32 samples by default.
        """
        self._require_compiled("fit")
        if validation_split and validation_data is None:
            (x, y, sample_weight), validation_data = _split(x, y, sample_weight, validation_split)
        batches = batches_of(x, y, sample_weight, batch_size, shuffle, steps_per_epoch)
        held_out = _validation(validation_data, validation_batch_size, batch_size, validation_steps)
        if held_out:
            held_out()  # so that bad data is refused before the first epoch
        step = self.train_step if class_weight is None else _weighted(self.train_step, class_weight)

        self.history, self.stop_training, self._epoch = History(), False, initial_epoch
        params = {"epochs": epochs, "steps": batches.steps, "verbose": verbose, "validates": bool(held_out)}
        hooks = CallbackList([*as_list(callbacks or []), self.history], self, params)
        logs: Logs = {}
        with closing(batches), closing(hooks):
            hooks.call("on_train_begin", logs)
            while (epoch := self._epoch) < epochs and not self._agree_to_stop():
                hooks.call("on_epoch_begin", epoch, {})
                with closing(self._progress(f"Epoch {epoch + 1}/{epochs}", batches, verbose)) as progress:
                    logs = self._run_pass("train", step, batches, hooks, progress)
                    if held_out and _is_due(epoch + 1, validation_freq):
                        logs |= {f"val_{name}": value for name, value in self._test(held_out(), hooks, 0).items()}
                    progress.finish(logs)
                self._epoch += 1
                hooks.call("on_epoch_end", epoch, logs)
            hooks.call("on_train_end", logs)
        ranks.gather("the end of fit", None)  # so that all can read what rank 0 wrote
        return self.history

    def _run_pass(
        self, mode: str, step: Callable[[Batch], None], batches: Batches, hooks: CallbackList, progress: Progress
    ) -> Logs:
        """One pass in the `mode` train, test or predict."""
        self._start_pass()
        team = Team(self) if mode == "predict" else team_for(self, batches)
        report = dict if mode == "predict" else team.results
        before, after = hooks.listeners(f"on_{mode}_batch_begin"), hooks.listeners(f"on_{mode}_batch_end")
        # One rank may have callbacks that the others lack.
        watched = mode != "predict" and any(ranks.gather("the start of a pass", bool(before or after)))
        reports = bool(after) or (watched and ranks.job() is not None)
        with closing(batches.one_pass()) as stream, pyconv.set_grad_enabled(mode == "train"):
            for number, batch in enumerate(stream):
                for listener in before:
                    listener(number, {})
                team.run(step, batch)
                logs = report() if reports else {}
                for listener in after:
                    listener(number, dict(logs))
                progress.advance()
                if mode == "train" and (self._agree_to_stop() if watched else self.stop_training):
                    break
        return report()

    def _agree_to_stop(self) -> bool:
        self.stop_training = any(ranks.gather("the choice to stop training", self.stop_training))
        return self.stop_training

    def train_step(self, data: Batch) -> None:
        """Update the weights and the metrics with one batch `(x, y, sample_weight)` of tensors."""
        loss = self._loss(data, training=True)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()

    def test_step(self, data: Batch) -> None:
        """Update the metrics with one batch."""
        self._loss(data, training=False)

    def _loss(self, data: Batch, training: bool) -> Tensor:
        x, y, sample_weight = data
        y_pred = self(x, training=training)
        if self._penalized is None:
            trainable = self.trainable_weights
            self._penalized = [variable for variable in trainable if variable.regularizer]
            if training and not trainable:
                raise ValueError(f"{self.name} has no trainable weights, so there is nothing to fit")
            if training:
                self.optimizer.build(trainable)
        return self._require_compiled("fit")(y, y_pred, sample_weight, self._penalized)

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Sequence[Callback] | None = None,
        return_dict: bool = False,
    ) -> Any:
        """The loss, or a list of it and the metrics. The data is as for `fit`."""
        self._require_compiled("evaluate")
        batches = batches_of(x, y, sample_weight, batch_size, steps=steps)
        with closing(CallbackList(as_list(callbacks or []), self, {"steps": batches.steps})) as hooks:
            return _returned(self._test(batches, hooks, verbose), return_dict)

    def _test(self, batches: Batches, hooks: CallbackList, verbose: Any) -> Logs:
        hooks.call("on_test_begin", {})
        with closing(batches), closing(self._progress("", batches, verbose)) as progress:
            logs = self._run_pass("test", self.test_step, batches, hooks, progress)
            progress.finish(logs)
        hooks.call("on_test_end", logs)
        return logs

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        callbacks: Sequence[Callback] | None = None,
    ) -> Any:
        """The outputs for all samples as a NumPy array, or a list of arrays if the model has several."""

        def step(data: Batch) -> None:
            results.append(self.predict_on_batch(data[0]))

        results: list[Any] = []
        batches = batches_of(x, batch_size=batch_size, steps=steps)
        hooks = CallbackList(as_list(callbacks or []), self, {"steps": batches.steps})
        with closing(batches), closing(hooks), closing(Progress("", batches.steps, verbose, dict)) as progress:
            hooks.call("on_predict_begin", {})
            progress.finish(self._run_pass("predict", step, batches, hooks, progress))
            hooks.call("on_predict_end", {})
        if isinstance(results[0], np.ndarray):
            return np.concatenate(results)
        return [np.concatenate(output) for output in zip(*results, strict=True)]

    # Single batches

    def train_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, class_weight: Any = None, return_dict: bool = False
    ) -> Any:
        """Take one step, and return this batch's loss and metrics."""
        step = self.train_step if class_weight is None else _weighted(self.train_step, class_weight)
        with pyconv.enable_grad():
            return self._one_batch(step, (x, y, sample_weight), return_dict)

    def test_on_batch(self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False) -> Any:
        """One batch's loss and metrics."""
        with pyconv.no_grad():
            return self._one_batch(self.test_step, (x, y, sample_weight), return_dict)

    def predict_on_batch(self, x: Any) -> Any:
        """One batch's outputs, as NumPy arrays."""
        with pyconv.no_grad():
            return nested(as_array, self(x, training=False))

    def _one_batch(self, step: Callable[[Batch], None], batch: Batch, return_dict: bool) -> Any:
        self._require_compiled("training or testing")
        self._start_pass()
        team = team_for(self)
        team.run(step, batch)
        return _returned(team.results(), return_dict)

    # Metrics

    @property
    def metrics(self) -> list[Metric]:
        """The loss and the metrics, as they stand in the current pass."""
        return self._objective.metrics if self._objective else []

    @property
    def metrics_names(self) -> list[str]:
        """The names of what `evaluate` returns."""
        return [metric.name for metric in self.metrics]

    def get_metrics_result(self) -> Logs:
        """Read the metrics."""
        return {metric.name: float(metric.result()) for metric in self.metrics}

    def _start_pass(self) -> None:
        self._penalized = None
        for metric in self.metrics:
            metric.reset_state()

    def _progress(self, title: str, batches: Batches, verbose: Any) -> Progress:
        return Progress(title, batches.steps, verbose, self.get_metrics_result)

    def _require_compiled(self, action: str) -> Objective:
        if self._objective is None:
            raise RuntimeError(f"call compile(optimizer, loss) before {action}")
        return self._objective


def _returned(logs: Logs, as_dict: bool) -> Any:
    return logs if as_dict else list(logs.values()) if len(logs) > 1 else logs["loss"]


def _is_due(epoch: int, frequency: int | Container[int]) -> bool:
    return epoch % frequency == 0 if isinstance(frequency, int) else epoch in frequency


def _split(x: Any, y: Any, sample_weight: Any, share: float) -> tuple[Batch, Batch]:
    if not is_in_memory(x):
        raise ValueError("validation_split needs arrays; for a data set, loader or generator pass validation_data")
    arrays = Arrays(x, y, sample_weight)
    kept = math.floor(len(arrays) * (1 - share))
    if not 0 < kept < len(arrays):
        raise ValueError(f"validation_split={share} of {len(arrays)} samples leaves one side empty")
    return nested(lambda rows: rows[:kept], arrays.parts), nested(lambda rows: rows[kept:], arrays.parts)


def _validation(data: Any, own_size: int | None, size: int | None, steps: int | None) -> Callable[[], Batches] | None:
    """What makes the batches of each validation, which starts from the first."""
    if data is None:
        return None
    x, y, sample_weight = (*data, None, None)[:3] if isinstance(data, list | tuple) else (data, None, None)
    size = own_size or (size if is_in_memory(x) or isinstance(x, pyconv.utils.data.Dataset) else None)
    return lambda: batches_of(x, y, sample_weight, size, steps=steps)


def _weighted(step: Callable[[Batch], None], class_weight: Mapping[int, float]) -> Callable[[Batch], None]:
    """`step`, with each sample weighed by its class. A class that is not listed weighs 1."""
    table = np.ones(max(map(int, class_weight), default=0) + 2, np.float32)
    table[list(map(int, class_weight))] = list(class_weight.values())

    def weighted_step(data: Batch) -> None:
        x, y, sample_weight = data
        if sample_weight is not None or not isinstance(y, Tensor):
            raise ValueError("class_weight needs one target, and no sample_weight")
        one_hot = y.ndim > 1 and y.shape[-1] > 1 and (y.ndim == 2 or y.is_floating_point())
        labels = y.argmax(-1) if one_hot else y.long()
        step((x, y, as_tensor(table, y.device)[labels.clamp(max=len(table) - 1)]))

    return weighted_step
