"""Callbacks that keep a record of training on the disk."""

from __future__ import annotations

import csv
import math
from pathlib import Path
from typing import Any

import pyconv
from pyconv._csv import as_text
from pyconv._files import StrPath
from pyconv.keras import ranks
from pyconv.keras.callbacks.base import Callback, Logs
from pyconv.keras.config import refuse_others
from pyconv.keras.layers.core import Seeded
from pyconv.keras.tensors import as_list
from pyconv.utils.tensorboard import SummaryWriter


class CSVLogger(Callback):
    """Writes a row for each epoch."""

    _only_writes = True

    def __init__(self, filename: StrPath, separator: str = ",", append: bool = False) -> None:
        self.filename, self.separator, self.append = filename, separator, append

    def on_train_begin(self, logs: Logs = None) -> None:
        self._names: list[str] = []
        with open(self.filename, "a" if self.append else "w"):
            pass

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        later = [f"val_{name}" for name in self.model.metrics_names if self.params["validates"]]
        self._names = self._names or sorted({*logs, *later})
        with open(self.filename, "a", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, delimiter=self.separator)
            if not file.tell():
                writer.writerow(["epoch", *map(as_text, self._names)])
            writer.writerow([epoch, *(as_text(logs.get(name, "NA")) for name in self._names)])


class TensorBoard(Callback):
    """Logs the curves under `log_dir/train` and `log_dir/validation`, with the graph and histograms of the weights.

    `update_freq` may also be "batch", or a number of batches. See them with `tensorboard --logdir DIR`.
    """

    _only_writes = True

    def __init__(
        self,
        log_dir: StrPath = "logs",
        histogram_freq: int = 0,
        write_graph: bool = True,
        *,
        update_freq: str | int = "epoch",
        **others: Any,
    ) -> None:
        refuse_others(self, others)
        self.log_dir, self.histogram_freq, self.write_graph = Path(log_dir), histogram_freq, write_graph
        self._writers: dict[str, SummaryWriter] = {}
        if update_freq != "epoch":
            self._every = 1 if update_freq == "batch" else int(update_freq)
            self.on_train_batch_end = self._log_batch

    def _writer(self, part: str) -> SummaryWriter:
        if part not in self._writers:
            self._writers[part] = SummaryWriter(self.log_dir / part)
        return self._writers[part]

    def on_train_begin(self, logs: Logs = None) -> None:
        self._writer("train")
        self._graph_due = self.write_graph

    def _log_batch(self, batch: int, logs: Logs) -> None:
        if (step := self.model.optimizer.iterations) % self._every == 0:
            for name, value in logs.items():
                self._writer("train").add_scalar(f"batch_{name}", value, step)

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        for name, value in ({"learning_rate": self.model.optimizer.learning_rate} | logs).items():
            writer = self._writer("validation" if name.startswith("val_") else "train")
            writer.add_scalar(f"epoch_{name.removeprefix('val_')}", value, epoch)
        if self.histogram_freq and epoch % self.histogram_freq == 0:
            for variable in self.model.weights:
                if math.isfinite((values := variable.numpy()).sum()):
                    self._writer("train").add_histogram(variable.path, values, epoch)
        if self._graph_due and hasattr(self.model, "input"):
            shapes = [[size or (64 if dim else 1) for dim, size in enumerate(x.shape)] for x in self.model.inputs]
            inputs = [pyconv.zeros(shape, device=self.model.device) for shape in shapes]
            named = {variable.path: variable.tensor for variable in self.model.weights}
            self._writer("train")._add_function(self._infer, inputs, named)
        self._graph_due = False

    def _infer(self, *inputs: Any) -> list[Any]:
        return as_list(self.model(list(inputs) if inputs[1:] else inputs[0], training=False))

    def _close(self) -> None:
        while self._writers:
            self._writers.popitem()[1].close()


class BackupAndRestore(Callback):
    """Saves all that `fit` needs after each epoch, so that the same script goes on from there after an interruption.

    That is the weights, the optimizer, the random streams, the history and the state of the built-in callbacks: the
    run ends as an unbroken one would. The backup is deleted at the end, unless `delete_checkpoint` is false.
    """

    _runs_last = True

    def __init__(self, backup_dir: StrPath, *, delete_checkpoint: bool = True) -> None:
        self.path = Path(backup_dir, "backup.pt")
        self.delete_checkpoint = delete_checkpoint

    def _tensors(self) -> list[Any]:
        seeded = [layer for layer in self.model._flattened() if isinstance(layer, Seeded) and layer.seed is not None]
        return [*(variable.tensor.detach() for variable in self.model.weights), *(layer.stream for layer in seeded)]

    def _stateful(self) -> list[Callback]:
        return [callback for callback in self.params["callbacks"] if callback._state]

    def on_train_begin(self, logs: Logs = None) -> None:
        if not self.model.built and not self.model.weights:
            raise ValueError("BackupAndRestore needs the model's weights to exist; start it with keras.Input(shape)")
        if (backup := ranks.from_leader("BackupAndRestore", self._load)) is None:
            return
        tensors, callbacks = self._tensors(), self._stateful()
        same_callbacks = [tuple(state) for state in backup["callbacks"]] == [each._state for each in callbacks]
        if not same_callbacks or [x.shape for x in backup["tensors"]] != [x.shape for x in tensors]:
            raise ValueError(f"{self.path} is the backup of another model, or other callbacks; delete it to start anew")
        self.model.optimizer.build(self.model.trainable_weights)
        self.model.optimizer.load_state_dict(backup["optimizer"])
        for tensor, saved in zip(tensors, backup["tensors"], strict=True):
            tensor.copy_(saved)
        for callback, state in zip(callbacks, backup["callbacks"], strict=True):
            vars(callback).update(state)
        pyconv.set_rng_state(backup["random"])
        self.model._epoch, self.model.stop_training = backup["epoch"], backup["stopped"]

    def _load(self) -> Any:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        return pyconv.load(self.path, map_location="cpu") if self.path.exists() else None

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if not ranks.leads():
            return
        backup = {
            "epoch": epoch + 1,
            "stopped": self.model.stop_training,
            "tensors": self._tensors(),
            "optimizer": self.model.optimizer.state_dict(),
            "callbacks": [{name: getattr(each, name) for name in each._state} for each in self._stateful()],
            "random": pyconv.get_rng_state(),
        }
        pyconv.save(backup, self.path)

    def on_train_end(self, logs: Logs = None) -> None:
        if self.delete_checkpoint and ranks.leads():
            self.path.unlink(missing_ok=True)
