"""Objects that `fit` tells of its progress, and that may steer it."""

from pyconv.keras.callbacks.base import Callback, CallbackList, History, LambdaCallback
from pyconv.keras.callbacks.records import BackupAndRestore, CSVLogger, TensorBoard
from pyconv.keras.callbacks.steering import (
    EarlyStopping,
    LearningRateScheduler,
    ModelCheckpoint,
    ReduceLROnPlateau,
    TerminateOnNaN,
)

__all__ = [
    "BackupAndRestore",
    "CSVLogger",
    "Callback",
    "CallbackList",
    "EarlyStopping",
    "History",
    "LambdaCallback",
    "LearningRateScheduler",
    "ModelCheckpoint",
    "ReduceLROnPlateau",
    "TensorBoard",
    "TerminateOnNaN",
]
