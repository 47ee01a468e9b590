"""Keras's way of working, on `pyconv.nn`: stack layers, `compile`, `fit`. See docs/keras.md."""

import importlib
from typing import TYPE_CHECKING, Any

from pyconv.keras import (
    activations,
    callbacks,
    datasets,
    initializers,
    layers,
    losses,
    metrics,
    models,
    optimizers,
    preprocessing,
    regularizers,
    saving,
    utils,
)
from pyconv.keras.layers import Input, Layer
from pyconv.keras.models import Model, Sequential

__all__ = [
    "Input",
    "Layer",
    "Model",
    "Sequential",
    "activations",
    "callbacks",
    "datasets",
    "initializers",
    "layers",
    "losses",
    "metrics",
    "models",
    "optimizers",
    "preprocessing",
    "regularizers",
    "saving",
    "utils",
]


def _load_on_first_use(name: str) -> Any:
    if name in ("applications", "wrappers"):  # slow to import
        return importlib.import_module(f"pyconv.keras.{name}")
    raise AttributeError(f"module 'pyconv.keras' has no attribute {name!r}")


if TYPE_CHECKING:
    from pyconv.keras import applications as applications
    from pyconv.keras import wrappers as wrappers
else:
    __getattr__ = _load_on_first_use
