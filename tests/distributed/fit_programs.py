"""What each rank, or one process, runs in test_fit.py."""

import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest

import pyconv
from pyconv import keras
from pyconv.keras import callbacks, layers
from pyconv.utils.data import DataLoader, DistributedSampler, TensorDataset

RANK = int(os.environ.get("PMI_RANK", os.environ.get("OMPI_COMM_WORLD_RANK", 0)))
RANDOM = np.random.default_rng(0)
X, Y = RANDOM.standard_normal((31, 4, 4, 1), np.float32), RANDOM.integers(0, 3, 31)


def build(*first, loss="sparse_categorical_crossentropy"):
    pyconv.manual_seed(RANK)  # only rank 0's weights and shuffling may count
    dense = layers.Dense(3, "softmax", kernel_regularizer=keras.regularizers.L2(0.01))
    model = keras.Sequential([*first, layers.Conv2D(2, 3, activation="tanh"), layers.Flatten(), dense])
    model.compile(keras.optimizers.SGD(0.05, momentum=0.9), loss, metrics=["accuracy"])
    return model


def figures(model, *others):
    return [float(x) for part in (*others, *model.get_weights()) for x in np.ravel(part)]


def resumable(name, killed_in=None):
    """Batches of 8, 8, 8 and 1 to train, and of 5 and 1 to validate."""
    model = build(keras.Input((4, 4, 1)))
    watchers = [callbacks.BackupAndRestore(name), callbacks.CSVLogger(f"{name}.csv", append=True)]
    watchers.append(callbacks.ModelCheckpoint(f"{name}-{RANK}.weights.h5", save_weights_only=True))
    if RANK == 1:
        kill = lambda epoch, logs: epoch == killed_in and os.kill(os.getpid(), signal.SIGKILL)  # noqa: E731
        watchers.append(callbacks.LambdaCallback(on_epoch_begin=kill))
    fitted = model.fit(
        X[:25], Y[:25], 8, epochs=3, validation_data=(X[25:], Y[25:]), validation_batch_size=5, callbacks=watchers
    )
    Path(f"{name}-{RANK}.json").write_text(json.dumps(figures(model, *fitted.history.values())))


def other_sources(name):
    """A model that builds itself in the first step, a loss that sums, a generator, single batches and a loader."""
    pyconv.backends.cudnn.allow_tf32 = False  # runs are compared to 1e-5, which only true float32 promises
    model = build(loss=keras.losses.SparseCategoricalCrossentropy(reduction="sum"))
    size = job.size if (job := keras.ranks.job()) else 1
    batches = ((X[start : start + 7], Y[start : start + 7]) for start in range(0, 31, 7))
    last_rank_stops = lambda batch, logs: setattr(model, "stop_training", batch == 3)  # noqa: E731
    watchers = [callbacks.LambdaCallback(on_train_batch_end=last_rank_stops)] if RANK == size - 1 else []
    results = [model.fit(batches, verbose=0, callbacks=watchers).history["loss"], model.train_on_batch(X[:3], Y[:3])]
    assert model.optimizer.iterations == 5
    data = TensorDataset(pyconv.tensor(X), pyconv.tensor(Y))
    padded = DataLoader(data, 6 // size, sampler=DistributedSampler(data, size, RANK, shuffle=False))
    results.append(model.evaluate(padded, verbose=0))
    results.append(model.fit(X, Y, 8, epochs=2, steps_per_epoch=3, verbose=0).history["loss"])
    Path(f"{name}-{RANK}.json").write_text(json.dumps(figures(model, *results)))
    if size > 1:
        assert len(set(keras.ranks.gather("a check", pyconv.rand(1).item()))) == size
        with pytest.raises(ValueError, match="different orders"):
            model.evaluate(DataLoader(data, 8, True, generator=pyconv.Generator().manual_seed(RANK)))
