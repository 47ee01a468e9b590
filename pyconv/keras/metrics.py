"""Measures that `fit` and `evaluate` report. Each is a ratio of two sums, which stay on the device until read."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import pyconv
from pyconv._tensor import Tensor
from pyconv.keras import losses
from pyconv.keras.config import Configurable, Family, refuse_others, snake_case
from pyconv.keras.losses import class_numbers, same_shape
from pyconv.ops.base import tracks


class Metric(Configurable):
    """`total / count` over all batches since `reset_state`. Subclasses define `update_state`, and call `add`."""

    _module = "keras.metrics"

    def __init__(self, name: str | None = None, **others: Any) -> None:
        refuse_others(self, others)
        self.name = name or snake_case(type(self).__name__)
        self.total: Any = 0.0
        self.count: Any = 0

    def reset_state(self) -> None:
        """Forget all batches."""
        self.total, self.count = 0.0, 0

    def add(self, total: Tensor, count: Any) -> None:
        """Add to both sums."""
        total = total.detach() if tracks(total) else total
        self.total = self.total + (total if isinstance(self.total, Tensor) else total.double())
        self.count = count + self.count

    def update_state(self, y_true: Any, y_pred: Any) -> None:
        """Take in a batch."""
        raise NotImplementedError(f"{type(self).__name__} must define update_state")

    def result(self) -> Any:
        """The measure so far."""
        count = float(self.count)
        return float(self.total) / count if count else 0.0

    def __call__(self, y_true: Any, y_pred: Any) -> Any:
        self.update_state(y_true, y_pred)
        return self.result()


class _Mean(Metric):
    def update_state(self, y_true: Any, y_pred: Any) -> None:
        values = self._values(*losses.tensors(y_true, y_pred))
        self.add(values.sum(), values.numel())

    def _values(self, y_true: Tensor, y_pred: Tensor) -> Any:
        raise NotImplementedError


class BinaryAccuracy(_Mean):
    """How often an output is on its target's side of the `threshold`."""

    def __init__(self, name: str | None = None, *, threshold: float = 0.5, **others: Any) -> None:
        super().__init__(name, **others)
        self.threshold = threshold

    def _values(self, y_true: Tensor, y_pred: Tensor) -> Any:
        y_true, y_pred = same_shape(self.name, y_true, y_pred)
        return (y_pred > self.threshold) == y_true


class SparseCategoricalAccuracy(_Mean):
    """How often the highest score is that of the class number."""

    def _values(self, y_true: Tensor, y_pred: Tensor) -> Any:
        return y_pred.argmax(-1) == class_numbers(self.name, y_true, y_pred)


class CategoricalAccuracy(_Mean):
    """How often the highest score is where the one-hot row has its 1."""

    def _values(self, y_true: Tensor, y_pred: Tensor) -> Any:
        y_true, y_pred = same_shape(self.name, y_true, y_pred)
        return y_pred.argmax(-1) == y_true.argmax(-1)


class _AnyAccuracy(_Mean):
    """The name "accuracy", for which the shapes choose among the three."""

    _kinds = BinaryAccuracy("accuracy"), CategoricalAccuracy("accuracy"), SparseCategoricalAccuracy("accuracy")

    def _values(self, y_true: Tensor, y_pred: Tensor) -> Any:
        shape = y_pred.shape
        kind = 0 if len(shape) == 1 or shape[-1] == 1 else 1 if y_true.shape == shape else 2
        return self._kinds[kind]._values(y_true, y_pred)


class SparseTopKCategoricalAccuracy(_Mean):
    """How often fewer than `k` classes score higher than the true one."""

    def __init__(self, k: int = 5, name: str | None = None, **others: Any) -> None:
        super().__init__(name, **others)
        self.k = k

    def _values(self, y_true: Tensor, y_pred: Tensor) -> Any:
        own = y_pred.gather(-1, class_numbers(self.name, y_true, y_pred).unsqueeze(-1))
        return (~(y_pred <= own)).sum(-1) < self.k  # so a NaN is never a hit


class TopKCategoricalAccuracy(SparseTopKCategoricalAccuracy):
    """`SparseTopKCategoricalAccuracy` for one-hot rows."""

    def _values(self, y_true: Tensor, y_pred: Tensor) -> Any:
        return super()._values(same_shape(self.name, y_true, y_pred)[0].argmax(-1), y_pred)


class Precision(Metric):
    """The share of the outputs over the threshold, by default 0.5, whose target is 1."""

    def __init__(self, thresholds: float | None = None, *, name: str | None = None, **others: Any) -> None:
        super().__init__(name, **others)
        self.thresholds = None if thresholds is None else float(thresholds)

    def update_state(self, y_true: Any, y_pred: Any) -> None:
        y_true, y_pred = same_shape(self.name, *losses.tensors(y_true, y_pred))
        true, found = y_true != 0, y_pred > (0.5 if self.thresholds is None else self.thresholds)
        self.add((true & found).sum(), (true if isinstance(self, Recall) else found).sum())


class Recall(Precision):
    """The share of the targets of 1 whose output is over the threshold."""


class MeanSquaredError(_Mean):
    """The loss of that name."""

    def _values(self, y_true: Tensor, y_pred: Tensor) -> Any:
        return losses.mean_squared_error(y_true, y_pred)


class MeanAbsoluteError(_Mean):
    """The loss of that name."""

    def _values(self, y_true: Tensor, y_pred: Tensor) -> Any:
        return losses.mean_absolute_error(y_true, y_pred)


class _Function(_Mean):
    def __init__(self, function: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__(getattr(function, "name", None) or function.__name__)
        self.function = function

    def _values(self, y_true: Tensor, y_pred: Tensor) -> Any:
        function = self.function.call if isinstance(self.function, losses.Loss) else self.function
        return pyconv.as_tensor(function(y_true, y_pred))


_FAMILY = Family("metric", BinaryAccuracy, CategoricalAccuracy, SparseCategoricalAccuracy, TopKCategoricalAccuracy)
_FAMILY.add(SparseTopKCategoricalAccuracy, Precision, Recall, MeanSquaredError, MeanAbsoluteError)
_FAMILY.add(losses.BinaryCrossentropy, losses.CategoricalCrossentropy, losses.SparseCategoricalCrossentropy)
_FAMILY.add(mse=MeanSquaredError, mae=MeanAbsoluteError)


def get(identifier: Any) -> Metric:
    """A new metric for a name, a configuration, a metric, or a function `(y_true, y_pred)` to average."""
    if identifier in ("accuracy", "acc"):
        return _AnyAccuracy(identifier)
    metric = _FAMILY.get(identifier)
    if not callable(metric):
        raise TypeError(f"expected a metric, such as 'accuracy', got {identifier!r}")
    metric = copy.copy(metric) if isinstance(metric, Metric) else _Function(metric)
    if isinstance(identifier, str):
        metric.name = identifier
    return metric
