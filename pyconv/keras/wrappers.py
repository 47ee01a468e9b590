"""A model as a scikit-learn classifier, for `cross_val_score`, `GridSearchCV` and pipelines."""

from __future__ import annotations

import copy
import inspect
from typing import Any

import numpy as np

from pyconv._optional import require
from pyconv.keras import activations, losses
from pyconv.keras.models import Model
from pyconv.keras.preprocessing.folders import one_hot
from pyconv.keras.tensors import as_array, as_tensor

_base: Any = require("sklearn.base", "keras")
_DICTIONARIES = "model_kwargs", "fit_kwargs"


class SKLearnClassifier(_base.ClassifierMixin, _base.BaseEstimator):  # type: ignore[misc]
    """`model` is a compiled model, or a function that makes one from `model_kwargs`, and from `X` and `y` if it asks.

    Each `fit` starts anew, from a copy of the model as it was given, unless `warm_start`. Labels may be of any type.
    A grid may name one key of a dictionary: `model_kwargs__filters`, `fit_kwargs__epochs`.
    """

    def __init__(
        self,
        model: Any,
        warm_start: bool = False,
        model_kwargs: dict[str, Any] | None = None,
        fit_kwargs: dict[str, Any] | None = None,
    ) -> None:
        self.model, self.warm_start, self.model_kwargs, self.fit_kwargs = model, warm_start, model_kwargs, fit_kwargs

    def set_params(self, **params: Any) -> Any:
        keys = {name: params.pop(name) for name in list(params) if name.rpartition("__")[0] in _DICTIONARIES}
        super().set_params(**params)
        for name, value in keys.items():
            dictionary, _, key = name.rpartition("__")
            setattr(self, dictionary, (getattr(self, dictionary) or {}) | {key: value})
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **options: Any) -> SKLearnClassifier:
        """Train. `options` go to `Model.fit`, on top of `fit_kwargs`."""
        y = require("sklearn.utils.validation", "keras").column_or_1d(as_array(y), warn=True)
        require("sklearn.utils.multiclass", "keras").check_classification_targets(y)
        X = as_array(X)
        if not (self.warm_start and hasattr(self, "model_")):
            self.classes_ = np.unique(y)
            self.model_ = self._new_model(X, one_hot(self._numbers(y), len(self.classes_)))
        options = {"verbose": 0} | (self.fit_kwargs or {}) | options
        if isinstance(held_out := options.get("validation_data"), tuple | list):
            options["validation_data"] = held_out[0], self._targets(X, held_out[1]), *held_out[2:]
        self.history_ = self.model_.fit(X, self._targets(X, y), sample_weight=sample_weight, **options)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's probability, in the order of `classes_`."""
        require("sklearn.utils.validation", "keras").check_is_fitted(self)
        scores = self.model_.predict(as_array(X), batch_size=256, verbose=0)
        loss = self.model_._objective.losses[0]
        if getattr(loss, "from_logits", False) or getattr(loss, "from_nn", False):
            squash = activations.sigmoid if scores.shape[1] == 1 else activations.softmax
            scores = as_array(squash(as_tensor(scores, self.model_.device)))
        return np.hstack([1 - scores, scores]) if scores.shape[1] == 1 else scores / scores.sum(1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable label."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]  # type: ignore[no-any-return]

    def _new_model(self, X: np.ndarray, y: np.ndarray) -> Any:
        if isinstance(self.model, Model):
            if self.model_kwargs:
                raise ValueError("model_kwargs are for a function that makes the model, but a model was given")
            model = copy.deepcopy(self.model)
        else:
            wanted = inspect.signature(self.model).parameters
            data = {name: array for name, array in (("X", X), ("y", y)) if name in wanted}
            model = self.model(**data, **(self.model_kwargs or {}))
        model._require_compiled("it is given to SKLearnClassifier")
        return model

    def _numbers(self, y: Any) -> np.ndarray:
        if len(unknown := np.setdiff1d(y, self.classes_)):
            raise ValueError(f"the labels {unknown.tolist()} were not there when the model was first fitted")
        return np.searchsorted(self.classes_, y)

    def _targets(self, X: np.ndarray, y: Any) -> np.ndarray:
        """Labels in the form that the model's loss takes."""
        numbers, classes = self._numbers(y), len(self.classes_)
        outputs, loss = self.model_.predict_on_batch(X[:1]).shape[-1], self.model_._objective.losses[0]
        if (outputs, classes) == (1, 2):
            return numbers.astype(np.float32)[:, None]
        if outputs != classes:
            raise ValueError(f"the model has {outputs} outputs, but y has {classes} classes")
        sparse = isinstance(loss, losses.SparseCategoricalCrossentropy) or getattr(loss, "from_nn", False)
        return numbers if sparse else one_hot(numbers, classes)
