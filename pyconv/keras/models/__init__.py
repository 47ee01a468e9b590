"""Models: stacks and graphs of layers that can be trained and saved."""

from typing import Any

from pyconv.keras.models.graphs import Functional, Sequential
from pyconv.keras.models.model import Model
from pyconv.keras.saving import load_model, save_model

__all__ = ["Functional", "Model", "Sequential", "clone_model", "load_model", "save_model"]


def clone_model(model: Model) -> Any:
    """A model with the same layers and new first weights, not yet compiled."""
    return type(model).from_config(model.get_config())
