"""Measures of a classifier, and pictures of them. scikit-learn computes, and Matplotlib draws.

Each function takes the true labels first. Predictions are labels (N), or scores (N, classes) such as logits. Both may
be tensors on any device, arrays, lists, or lists of batches.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pyconv._files import StrPath
from pyconv._optional import require
from pyconv._plots import literal, new_figure, saved
from pyconv._tensor import Tensor

_MOST_NUMBERED = 20  # classes; with more, a picture's numbers or legend cannot be read


def accuracy(targets: Any, predictions: Any, top_k: int = 1) -> float:
    """The share of samples whose label is predicted, or is among the `top_k` highest scores."""
    if top_k == 1:
        true, predicted, _ = _labels(targets, predictions)
        return float(_sklearn().accuracy_score(true, predicted))
    true, scores = _scores(targets, predictions)
    if top_k < 1:
        raise ValueError(f"top_k must be positive, got {top_k}")
    return float((np.argsort(-scores, axis=1, kind="stable")[:, :top_k] == true[:, None]).any(1).mean())


def confusion_matrix(targets: Any, predictions: Any, num_classes: int | None = None) -> np.ndarray:
    """Entry (i, j) counts the samples of class i that were taken for class j. An absent class keeps its row."""
    true, predicted, classes = _labels(targets, predictions, num_classes)
    return np.asarray(_sklearn().confusion_matrix(true, predicted, labels=classes))


def precision(targets: Any, predictions: Any, average: str | None = "macro") -> Any:
    """The share of each class's predictions that are right.

    `average` is "macro" (over the classes that occur), "micro", "weighted", "binary" (class 1), or None for an array.
    """
    return _class_measure("precision_score", targets, predictions, average)


def recall(targets: Any, predictions: Any, average: str | None = "macro") -> Any:
    """The share of each class's samples that are found. See `precision`."""
    return _class_measure("recall_score", targets, predictions, average)


def f1_score(targets: Any, predictions: Any, average: str | None = "macro") -> Any:
    """The harmonic mean of precision and recall. See `precision`."""
    return _class_measure("f1_score", targets, predictions, average)


def classification_report(targets: Any, predictions: Any, classes: Sequence[str] | None = None) -> str:
    """A table of each class's precision, recall and F1."""
    true, predicted, _ = _labels(targets, predictions, len(classes or ()))
    numbers = np.union1d(true, predicted)
    names = [str(classes[number] if classes else number) for number in numbers]
    return str(_sklearn().classification_report(true, predicted, target_names=names, digits=3, zero_division=0))


def precision_recall_curve(targets: Any, scores: Any, label: int = 1) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Precisions, recalls and their thresholds on the probability of the class `label`, against all others.

    Rows of `scores` that are not yet probabilities go through a softmax. Scores of shape (N) are that class's own.
    """
    true, chances = _probabilities(targets, scores)
    return tuple(_sklearn().precision_recall_curve(true == label, chances if chances.ndim == 1 else chances[:, label]))


def plot_confusion_matrix(
    targets: Any, predictions: Any, classes: Sequence[str] | None = None, path: StrPath | None = None
) -> Any:
    """Draws the confusion matrix. Like the other plots, it returns the figure and saves it if given a `path`."""
    matrix = confusion_matrix(targets, predictions, len(classes or ()))
    side = min(3.5 + 0.35 * len(matrix), 16)
    figure = new_figure(side + 1, side)
    display = _sklearn().ConfusionMatrixDisplay(matrix, display_labels=classes and list(map(literal, classes)))
    numbered = len(matrix) <= _MOST_NUMBERED
    display.plot(ax=figure.subplots(), cmap="Blues", include_values=numbered, values_format="d", colorbar=not numbered)
    display.ax_.set_title(f"Accuracy {matrix.trace() / matrix.sum():.1%}")
    display.ax_.tick_params(labelsize=10 if numbered else max(2, min(8, 800 / len(matrix))))
    if classes:
        for text in display.ax_.get_xticklabels():
            text.set(rotation=45, horizontalalignment="right", rotation_mode="anchor")
    return saved(figure, path)


def plot_precision_recall(
    targets: Any, scores: Any, classes: Sequence[str] | None = None, path: StrPath | None = None
) -> Any:
    """Draws the precision-recall curve of each class that occurs, with its average precision."""
    true, chances = _probabilities(targets, scores)
    figure = new_figure(7.5, 4.5)
    axes = figure.subplots()
    names: list[str] = []
    for label in [1] if chances.ndim == 1 else np.unique(true).tolist():
        own = chances if chances.ndim == 1 else chances[:, label]
        precisions, recalls, _ = _sklearn().precision_recall_curve(true == label, own)
        axes.step(recalls, precisions, where="post", linestyle="-" if len(names) < 10 else "--")
        average = _sklearn().average_precision_score(true == label, own)
        names.append(f"{literal(classes[label] if classes else label)}: {average:.3f}")
    axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1.01), ylim=(0, 1.01))
    if len(names) <= _MOST_NUMBERED:
        figure.legend(axes.lines, names, title="Average precision", loc="outside right upper", fontsize="small")
    return saved(figure, path)


def plot_history(history: Mapping[str, Sequence[float]], path: StrPath | None = None) -> Any:
    """Draws measures against the epoch. `val_loss` or `test_loss` shares a panel with `loss`, and so on."""
    panels: dict[str, dict[str, Sequence[float]]] = {}
    for name, values in history.items():
        part, _, measure = name.partition("_")
        part, measure = (part, measure) if measure and part in ("train", "val", "test") else ("train", name)
        panels.setdefault(measure, {})["validation" if part == "val" else part] = values
    if not panels:
        raise ValueError("plot_history: the history is empty")
    figure = new_figure(4.5 * len(panels), 3.5)
    for axes, (measure, curves) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items()):
        for part, values in curves.items():
            axes.plot(range(1, len(values) + 1), list(map(float, values)), marker="o", markersize=4, label=part)
        axes.set(xlabel="Epoch", title=literal(measure.replace("_", " ").capitalize()))
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
        axes.grid(alpha=0.3)
        axes.legend()
    return saved(figure, path)


def _sklearn() -> Any:
    return require("sklearn.metrics", "metrics")


def _array(values: Any) -> np.ndarray:
    if isinstance(values, Tensor):
        return np.array((values.detach().double() if values.is_floating_point() else values)._read())
    if isinstance(values, list | tuple) and values and isinstance(values[0], Tensor | np.ndarray):
        return np.concatenate([np.atleast_1d(_array(batch)) for batch in values])
    return np.asarray(values)


def _paired(targets: Any, predictions: Any) -> tuple[np.ndarray, np.ndarray]:
    true, predicted = (x[:, 0] if x.shape[1:] == (1,) else x for x in map(_array, (targets, predictions)))
    if not {true.ndim, predicted.ndim} <= {1, 2} or not 0 < len(true) == len(predicted):
        raise ValueError(
            f"expected N labels, and N predictions or rows of scores; got {true.shape} and {predicted.shape}"
        )
    if true.ndim == 2 and not np.isin(true, (0, 1)).all():
        raise ValueError("the true labels come first, as class numbers or one-hot rows; these look like scores")
    if np.isnan(predicted).any():
        raise ValueError("the predictions hold NaN")
    true = _class_numbers("labels", true)
    if predicted.ndim == 2 and true.max() >= predicted.shape[1]:
        raise ValueError(f"there is a label {true.max()}, but scores for only {predicted.shape[1]} classes")
    return true, predicted


def _class_numbers(name: str, values: np.ndarray) -> np.ndarray:
    values = values.argmax(1) if values.ndim == 2 else values
    if values.min() < 0 or (values % 1).any():
        raise ValueError(f"{name} of shape (N) must be class numbers from 0; threshold a single score first")
    return values.astype(np.int64)


def _labels(targets: Any, predictions: Any, count: Any = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The true and the predicted labels, and all the classes."""
    true, scores = _paired(targets, predictions)
    predicted = _class_numbers("predictions", scores)
    needed = max(true.max(), predicted.max()) + 1
    if count and count < needed:
        raise ValueError(f"there is a label {needed - 1}, but only {count} classes")
    return true, predicted, np.arange(count or (scores.shape[1] if scores.ndim == 2 else needed))


def _scores(targets: Any, scores: Any) -> tuple[np.ndarray, np.ndarray]:
    true, rows = _paired(targets, scores)
    if rows.ndim != 2:
        raise ValueError(f"expected scores of shape (N, classes), got {rows.shape}")
    return true, rows


def _probabilities(targets: Any, scores: Any) -> tuple[np.ndarray, np.ndarray]:
    true, rows = _paired(targets, scores)
    if rows.ndim == 2 and not (rows.min() >= 0 and np.allclose(rows.sum(1), 1, atol=1e-2)):
        rows = np.exp(rows - rows.max(1, keepdims=True))
        rows /= rows.sum(1, keepdims=True)
    return true, rows


def _class_measure(name: str, targets: Any, predictions: Any, average: str | None) -> Any:
    true, predicted, classes = _labels(targets, predictions)
    labels = classes if average is None else None
    result = getattr(_sklearn(), name)(true, predicted, labels=labels, average=average, zero_division=0)
    return result if average is None else float(result)
