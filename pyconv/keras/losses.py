"""Losses. As in Keras, they take the truth first and the prediction second."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pyconv import dtypes, nn
from pyconv._tensor import Tensor
from pyconv.keras.config import Configurable, Family, one_of, refuse_others, snake_case
from pyconv.keras.tensors import as_tensor, default_device, recall
from pyconv.nn import functional as F
from pyconv.ops.checks import require

__all__ = [
    "BinaryCrossentropy", "CategoricalCrossentropy", "Loss", "MeanAbsoluteError", "MeanSquaredError",
    "SparseCategoricalCrossentropy", "binary_crossentropy", "categorical_crossentropy", "get", "mae",
    "mean_absolute_error", "mean_squared_error", "mse", "sparse_categorical_crossentropy",
]  # fmt: skip

_EPSILON = 1e-7  # how near a probability may come to 0 or 1
_NO_CLASS = -(2**62)  # for `ignore_index`, whose default would let a label of -100 pass


def tensors(y_true: Any, y_pred: Any) -> tuple[Tensor, Tensor]:
    if not isinstance(y_pred, Tensor):
        y_pred = as_tensor(y_pred, default_device()).float()
    return as_tensor(y_true, y_pred.device), y_pred


def same_shape(name: str, y_true: Tensor, y_pred: Tensor, hint: str = "") -> tuple[Tensor, Tensor]:
    """Both in the prediction's type. A last dimension of 1 may be missing, but nothing is broadcast."""
    y_true, y_pred = (y.unsqueeze(-1) if y.ndim < max(y_true.ndim, y_pred.ndim) else y for y in (y_true, y_pred))
    if y_true.shape != y_pred.shape:
        raise ValueError(
            f"{name}: the targets have the shape {tuple(y_true.shape)}, but the model's output has "
            f"{tuple(y_pred.shape)}{hint}"
        )
    return y_true.to(y_pred.dtype), y_pred


def class_numbers(name: str, y_true: Tensor, y_pred: Tensor) -> Tensor:
    """Integer labels, with the shape of the predictions less their last dimension."""
    shape, kind, _ = y_true._meta
    rows = tuple(y_pred._meta.shape)[:-1]
    if shape == rows and kind is dtypes.int64:
        return y_true
    if shape not in (rows, (*rows, 1)):
        raise ValueError(
            f"{name}: expected class numbers of shape {tuple(y_pred.shape[:-1])}, got {tuple(y_true.shape)}; "
            "for one-hot targets, use categorical_crossentropy"
        )
    labels: Tensor = y_true.squeeze(-1) if y_true.ndim == y_pred.ndim else y_true
    if labels.is_floating_point():
        return require(labels == labels.round(), f"{name}: the labels must be whole numbers", labels.long())
    return labels.long()


class Loss(Configurable):
    """Subclasses define `call`, which gives each sample's loss. Calling the object reduces them to one."""

    _module = "keras.losses"

    def __init__(self, reduction: str | None = "sum_over_batch_size", name: str | None = None, **others: Any) -> None:
        refuse_others(self, others)
        self.reduction = one_of(self, "reduction", reduction, "sum_over_batch_size", "mean", "sum", "none", None)
        self.name = name or snake_case(type(self).__name__)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Any:
        """Each sample's loss."""
        raise NotImplementedError(f"{type(self).__name__} must define call")

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        y_true, y_pred = tensors(y_true, y_pred)
        if sample_weight is None and self.reduction in ("sum_over_batch_size", "mean"):
            return self._mean(y_true, y_pred)
        losses = self.call(y_true, y_pred)
        if sample_weight is not None:
            weights = as_tensor(sample_weight, losses.device).to(losses.dtype)
            if losses.ndim == 0:
                raise ValueError(f"{self.name}: weights need a loss for each sample; pass reduction='none'")
            losses = losses * weights.reshape((*weights.shape, *(1,) * losses.ndim)[: losses.ndim])
        if self.reduction in ("none", None):
            return losses
        return losses.sum() if self.reduction == "sum" else losses.mean()

    def _mean(self, y_true: Tensor, y_pred: Tensor) -> Any:
        return self.call(y_true, y_pred).mean()


class _Crossentropy(Loss):
    def __init__(self, from_logits: bool = False, label_smoothing: float = 0.0, **others: Any) -> None:
        super().__init__(**others)
        if not 0 <= label_smoothing <= 1:
            raise ValueError(f"{self.name}: label_smoothing must be from 0 to 1, got {label_smoothing}")
        self.from_logits, self.label_smoothing = from_logits, label_smoothing

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"reduction": self.reduction, "name": self.name}

    def _logits(self, y_pred: Tensor) -> Any:
        """Rows of logits, or of what has the same softmax. Those behind a final softmax need no clipping."""
        logits = y_pred if self.from_logits else recall(y_pred, "_softmax_logits")
        if y_pred.shape[-1] == 1:
            raise ValueError(f"{self.name} of a single output is always 0; use binary_crossentropy and a sigmoid")
        if logits is None:
            logits = (y_pred / y_pred.sum(-1, keepdim=True)).clamp(_EPSILON, 1 - _EPSILON).log()
        return logits if logits.ndim == 2 else logits.reshape(-1, logits.shape[-1])


class CategoricalCrossentropy(_Crossentropy):
    """Cross-entropy against one-hot rows, or any probabilities."""

    def call(self, y_true: Tensor, y_pred: Tensor) -> Any:
        hint = "; for class numbers, use sparse_categorical_crossentropy or to_categorical"
        y_true, y_pred = same_shape(self.name, y_true, y_pred, hint)
        logits = self._logits(y_pred)
        targets = y_true.reshape(logits.shape)
        losses = F.cross_entropy(logits, targets, reduction="none", label_smoothing=self.label_smoothing)
        return losses.reshape(y_pred.shape[:-1])


class SparseCategoricalCrossentropy(_Crossentropy):
    """Cross-entropy against class numbers. Those equal to `ignore_class` count neither in the sum nor in the mean."""

    def __init__(self, from_logits: bool = False, ignore_class: int | None = None, **others: Any) -> None:
        super().__init__(from_logits, **others)
        self.ignore_class = ignore_class

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | ({"label_smoothing": self.label_smoothing} if self.label_smoothing else {})

    def call(self, y_true: Tensor, y_pred: Tensor) -> Any:
        losses = self._loss(y_true, y_pred, "none").reshape(y_pred.shape[:-1])
        if self.ignore_class is None or self.reduction not in ("sum_over_batch_size", "mean"):
            return losses
        return losses * (losses.numel() / (y_true != self.ignore_class).sum().clamp(min=1))

    def _mean(self, y_true: Tensor, y_pred: Tensor) -> Any:
        return self._loss(y_true, y_pred, "mean") if self.ignore_class is None else super()._mean(y_true, y_pred)

    def _loss(self, y_true: Tensor, y_pred: Tensor, reduction: str) -> Tensor:
        labels = class_numbers(self.name, y_true, y_pred)
        return F.cross_entropy(
            self._logits(y_pred),
            labels if labels.ndim == 1 else labels.reshape(-1),
            ignore_index=_NO_CLASS if self.ignore_class is None else self.ignore_class,
            reduction=reduction,
            label_smoothing=self.label_smoothing,
        )


class BinaryCrossentropy(_Crossentropy):
    """Cross-entropy of each output on its own, against 0 or 1."""

    def call(self, y_true: Tensor, y_pred: Tensor) -> Any:
        logits = y_pred if self.from_logits else recall(y_pred, "_sigmoid_logits")
        y_true, scores = same_shape(self.name, y_true, y_pred if logits is None else logits)
        if self.label_smoothing:
            y_true = y_true * (1 - self.label_smoothing) + self.label_smoothing / 2
        if logits is None:
            return F.binary_cross_entropy(scores.clamp(_EPSILON, 1 - _EPSILON), y_true, reduction="none").mean(-1)
        return F.binary_cross_entropy_with_logits(scores, y_true, reduction="none").mean(-1)


class MeanSquaredError(Loss):
    """The mean of the squared differences."""

    def call(self, y_true: Tensor, y_pred: Tensor) -> Any:
        y_true, y_pred = same_shape(self.name, y_true, y_pred)
        return F.mse_loss(y_pred, y_true, reduction="none").mean(-1)


class MeanAbsoluteError(Loss):
    """The mean of the absolute differences."""

    def call(self, y_true: Tensor, y_pred: Tensor) -> Any:
        y_true, y_pred = same_shape(self.name, y_true, y_pred)
        return F.l1_loss(y_pred, y_true, reduction="none").mean(-1)


class _Function(Loss):
    """A function of the user's, or a loss of `pyconv.nn`, which takes the prediction first."""

    def __init__(self, function: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__(name=getattr(function, "__name__", snake_case(type(function).__name__)))
        self.function = function
        self.from_nn = isinstance(function, nn.Module) or getattr(F, self.name, None) is function

    def call(self, y_true: Tensor, y_pred: Tensor) -> Any:
        return self.function(y_pred, y_true) if self.from_nn else self.function(y_true, y_pred)


def _as_function(cls: type[Loss]) -> Callable[..., Any]:
    def loss(y_true: Any, y_pred: Any, **options: Any) -> Any:
        return cls(reduction="none", **options)(y_true, y_pred)

    loss.__name__ = loss.__qualname__ = snake_case(cls.__name__)
    loss.__doc__ = f"Each sample's `{cls.__name__}`."
    return loss


binary_crossentropy = _as_function(BinaryCrossentropy)
categorical_crossentropy = _as_function(CategoricalCrossentropy)
sparse_categorical_crossentropy = _as_function(SparseCategoricalCrossentropy)
mean_squared_error = mse = _as_function(MeanSquaredError)
mean_absolute_error = mae = _as_function(MeanAbsoluteError)

_FAMILY = Family("loss", BinaryCrossentropy, CategoricalCrossentropy, SparseCategoricalCrossentropy)
_FAMILY.add(MeanSquaredError, MeanAbsoluteError, mse=MeanSquaredError, mae=MeanAbsoluteError, bce=BinaryCrossentropy)


def get(identifier: Any) -> Loss:
    """The loss for a name, a configuration, a function `(y_true, y_pred)`, or a loss of `pyconv.nn`."""
    loss = _FAMILY.get(identifier)
    if not callable(loss):
        raise TypeError(f"expected a loss, such as 'sparse_categorical_crossentropy', got {identifier!r}")
    return loss if isinstance(loss, Loss) else _Function(loss)
