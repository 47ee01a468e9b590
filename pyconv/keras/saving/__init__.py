"""Keras's files: `.h5`, `.keras` and `.weights.h5`."""

from pyconv.keras.config import custom_object_scope
from pyconv.keras.saving.formats import load_model, save_model

__all__ = ["custom_object_scope", "load_model", "save_model"]
