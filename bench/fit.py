"""An epoch of Keras's `fit`, beside real Keras on the back end that KERAS_BACKEND names (PyTorch if it is not set)."""

import os
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

import pyconv
from bench.networks import REFERENCE
from bench.timing import Entry, Figures, Options, Rows, race

TOLERANCE = 1e-2  # of the mean loss over some dozens of steps


def fashion(keras: ModuleType) -> Any:
    layers = keras.layers
    return keras.Sequential([
        keras.Input((28, 28, 1)),
        layers.Conv2D(64, 3, activation="relu"), layers.MaxPooling2D(),
        layers.Conv2D(64, 3, activation="relu"), layers.MaxPooling2D(),
        layers.Flatten(), layers.Dense(128, activation="relu"), layers.Dense(10, activation="softmax"),
    ])  # fmt: skip


def own_loop(weights: list[np.ndarray], x: np.ndarray, y: np.ndarray, batch: int, device: str) -> Entry:
    """The same network in a loop written with `pyconv.nn`, which shows what `fit` adds to the same work."""
    work = REFERENCE["fashion"]
    model, criterion = work.build(pyconv.nn).to(device), pyconv.nn.CrossEntropyLoss()
    # From Keras's weights, since the gradients' kernels skip zeros and a ReLU's share of those depends on the weights.
    weights[4] = weights[4].reshape(25, 64, -1).swapaxes(0, 1).reshape(1600, -1)  # Keras flattens channels last
    for parameter, array in zip(model.parameters(), weights, strict=True):
        parameter.detach().copy_(pyconv.tensor(array.transpose(3, 2, 0, 1) if array.ndim == 4 else array.T))
    optimizer, data = work.optimizer_for(pyconv, model), pyconv.utils.data
    loader = data.DataLoader(data.TensorDataset(pyconv.tensor(x).permute(0, 3, 1, 2), pyconv.tensor(y)), batch, True)

    def epoch() -> tuple[float, int]:
        total, right = 0.0, 0
        for images, labels in loader:
            images, labels = images.to(device), labels.to(device)
            logits = model(images)
            loss, hits = criterion(logits, labels), (logits.argmax(1) == labels).sum()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total, right = total + loss.item(), right + hits.item()
        return total, right

    return Entry(epoch)


def measure(batch: int, steps: int, options: Options) -> Figures:
    import keras

    rng = np.random.default_rng(0)
    x, y = rng.random((batch * steps, 28, 28, 1), np.float32), rng.integers(10, size=batch * steps)
    models = {"pyconv": fashion(pyconv.keras), "default": fashion(keras)}
    models["pyconv"].set_weights(models["default"].get_weights())
    by_hand = own_loop(models["default"].get_weights(), x, y, batch, options.device)
    entries = {}
    for name, model in models.items():
        model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
        fit = partial(model.fit, x, y, batch_size=batch, verbose=0)
        entries[name] = Entry(fit, fit(shuffle=False).history["loss"])
    return race(entries | {"own loop": by_hand}, TOLERANCE, options.effort)


def rows(options: Options) -> Rows:
    backend = os.environ.setdefault("KERAS_BACKEND", "torch")
    return {
        f"fashion, {steps} batches of {batch}; Keras on {backend}": partial(measure, batch, steps, options)
        for batch, steps in ((32, 100), (320, 10))
    }
