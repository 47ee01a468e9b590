"""The base of the callbacks, the list that calls them, and the history."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from pyconv import metrics
from pyconv._files import StrPath
from pyconv.keras import ranks

Logs = Any  # a dictionary of the loss and the metrics
_SHORT_NAMES = {"on_train_batch_begin": "on_batch_begin", "on_train_batch_end": "on_batch_end"}


class Callback:
    """Subclasses define any of the `on_...` methods, and may use `self.model` and `self.params`.

    One for the end of a batch makes `fit` read the metrics after every step, which costs a GPU some time.
    """

    model: Any
    params: dict[str, Any]
    _state: tuple[str, ...] = ()  # the attributes that `BackupAndRestore` keeps
    _runs_last = False
    _only_writes = False  # so, among several ranks, only the first runs it

    def set_model(self, model: Any) -> None:
        """Called before any event."""
        self.model = model

    def set_params(self, params: dict[str, Any]) -> None:
        """Called before any event, with the run's settings."""
        self.params = params

    def _nothing(self, *arguments: Any, **named: Any) -> None:
        pass

    on_train_begin: Any = _nothing  # (logs)
    on_epoch_begin: Any = _nothing  # (epoch, logs)
    on_epoch_end: Any = _nothing
    on_train_end: Any = _nothing
    on_test_begin = on_test_end = on_predict_begin = on_predict_end = _nothing  # (logs)
    on_train_batch_begin: Any = _nothing  # (batch, logs)
    on_train_batch_end: Any = _nothing
    on_batch_begin = on_batch_end = _nothing  # other names for the last two
    on_test_batch_begin = on_test_batch_end = on_predict_batch_begin = on_predict_batch_end = _nothing
    _close: Any = _nothing  # however the call ends


class CallbackList:
    """The callbacks of one call of `fit`, `evaluate` or `predict`."""

    def __init__(self, callbacks: Sequence[Callback], model: Any, params: dict[str, Any]) -> None:
        if strangers := [type(each).__name__ for each in callbacks if not isinstance(each, Callback)]:
            raise TypeError(f"callbacks must be instances of keras.callbacks.Callback, got {strangers[0]}")
        callbacks = [each for each in callbacks if not each._only_writes or ranks.leads()]
        self.callbacks = sorted(callbacks, key=lambda each: each._runs_last)
        for callback in self.callbacks:
            callback.set_model(model)
            callback.set_params(params | {"callbacks": self.callbacks})

    def listeners(self, event: str) -> list[Callable[..., Any]]:
        """The methods for an event that do anything."""
        methods = []
        for callback in self.callbacks:
            candidates = (getattr(callback, name) for name in (event, _SHORT_NAMES.get(event, event)))
            methods += [each for each in candidates if getattr(each, "__func__", None) is not Callback._nothing][:1]
        return methods

    def call(self, event: str, *arguments: Any) -> None:
        """Pass an event to each callback."""
        for listener in self.listeners(event):
            listener(*arguments)

    def close(self) -> None:
        """Let each callback release what it holds."""
        self.call("_close")


class LambdaCallback(Callback):
    """A callback from functions, as in `LambdaCallback(on_epoch_end=lambda epoch, logs: ...)`."""

    def __init__(self, **methods: Callable[..., Any] | None) -> None:
        if unknown := [name for name in methods if not (name.startswith("on_") and hasattr(Callback, name))]:
            raise TypeError(f"LambdaCallback: there is no event {unknown[0]}")
        vars(self).update({name: method for name, method in methods.items() if method})


class History(Callback):
    """What `fit` returns. `history` has a list for the loss and each metric, with a value for each epoch."""

    _state = "history", "epoch"

    def __init__(self) -> None:
        self.history: dict[str, list[float]] = {}
        self.epoch: list[int] = []

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self.epoch.append(epoch)
        for name, value in logs.items():
            self.history.setdefault(name, []).append(value)

    def plot(self, path: StrPath | None = None) -> Any:
        """Draw the curves, training beside validation. Returns the Matplotlib figure, and saves it to a `path`."""
        return metrics.plot_history(self.history, path)
