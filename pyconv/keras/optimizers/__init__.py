"""Keras's optimizers, on the kernels of `pyconv.optim`."""

from pyconv.keras.optimizers import schedules
from pyconv.keras.optimizers.base import Optimizer
from pyconv.keras.optimizers.rules import SGD, Adadelta, Adagrad, Adam, AdamW, RMSprop, get

__all__ = ["SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Optimizer", "RMSprop", "get", "schedules"]
