"""What `pyconv train` chooses for a folder: the network, the augmentation and the schedule."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from pyconv import keras
from pyconv.cli.pictures import Pictures
from pyconv.keras import layers
from pyconv.vision.io import load_image

_PHOTOGRAPH_SIDE = 96  # from which ImageNet's features help
_SMALLEST_SIDE = 8
_FINE_TUNING_IMAGES = 1000  # with fewer, only the last layer of a pretrained network learns


@dataclass
class Recipe:
    model: str
    size: int
    epochs: int
    patience: int
    batch_size: int
    flip: bool


def choose(pictures: Pictures, given: dict[str, Any]) -> Recipe:
    """Fill in what the user left open, from the number of images and a look at some of them."""
    count, sides, colour = len(pictures.train), [], False
    for path, _ in pictures.train[:: math.ceil(count / 16)]:
        image = load_image(path)
        sides.append(min(image.size))
        colour = colour or np.ptp(np.asarray(image.resize((16, 16))), axis=2).max() > 8
    side = int(np.median(sides))
    model = given.get("model", "resnet18" if min(side, given.get("size", side)) >= _PHOTOGRAPH_SIDE else "small")
    size = given.get("size", 224 if model == "resnet18" else min(max(side, 16), 64))
    if not _SMALLEST_SIDE <= size <= 2048:
        raise ValueError(f"--size must be from {_SMALLEST_SIDE} to 2048, got {size}")
    batch_size = given.get("batch_size", 16 if count < 500 else 32 if count < 5000 or model == "resnet18" else 64)
    least, steps = (10, 100) if model == "resnet18" else (30, 1000)
    epochs = given.get("epochs", min(max(least, steps * batch_size // count), 100))
    # Grey images are often digits or letters, which a mirror would turn into others.
    return Recipe(
        model, size, epochs, given.get("patience", max(5, epochs // 3)), batch_size, given.get("flip", bool(colour))
    )


def _small(x: Any) -> Any:
    x = layers.Rescaling(1 / 64, -2)(x)
    for filters in (32, 64, 128, 256):
        for _ in range(2):
            x = layers.ReLU()(
                layers.BatchNormalization(momentum=0.9)(layers.Conv2D(filters, 3, 1, "same", use_bias=False)(x))
            )
        x = layers.MaxPooling2D()(x)
        if x.shape[1] <= 5:
            break
    return layers.GlobalAveragePooling2D()(x)


def _pretrained(x: Any, fine_tune: bool) -> Any:
    from pyconv.keras.applications import resnet

    try:
        base = resnet.ResNet18(include_top=False, input_tensor=resnet.preprocess_input(x), pooling="avg")
    except Exception as error:  # the hub's client has errors of its own
        raise OSError(f"cannot get ResNet-18's weights ({error}). --model small needs none") from error
    for layer in base.layers:
        layer.trainable = fine_tune and layer.name.startswith("conv5") and isinstance(layer, layers.Conv2D)
    return base.output


def build(recipe: Recipe, pictures: Pictures) -> tuple[Any, Any]:
    """The network, which takes pixels from 0 to 255, and the same behind its augmentation, compiled."""
    inputs = keras.Input((recipe.size, recipe.size, 3))
    fine_tune = recipe.model == "resnet18" and len(pictures.train) >= _FINE_TUNING_IMAGES
    features = _small(inputs) if recipe.model == "small" else _pretrained(inputs, fine_tune)
    scores = layers.Dense(len(pictures.classes), "softmax", kernel_initializer="zeros")(layers.Dropout(0.2)(features))
    network = keras.Model(inputs, scores, name="classifier")
    network.class_names = pictures.classes

    changes: list[Any] = [layers.RandomFlip("horizontal")] if recipe.flip else []
    changes += [layers.RandomTranslation(0.125, 0.125, interpolation="nearest")]
    if len(pictures.train) < 5000:
        changes += [layers.RandomZoom((-0.25, 0.1)), layers.RandomRotation(0.03)]
    augmented = keras.Sequential([keras.Input(inputs.shape[1:]), *changes, network])

    steps = recipe.epochs * math.ceil(len(pictures.train) / recipe.batch_size)
    peak, warmup = 2e-4 if fine_tune else 3e-3, steps // 20
    rate = keras.optimizers.schedules.CosineDecay(peak / 10, steps - warmup, warmup_target=peak, warmup_steps=warmup)
    augmented.compile(keras.optimizers.AdamW(rate, 0.05), "sparse_categorical_crossentropy", metrics=["accuracy"])
    return network, augmented
