"""VGG-16, with Keras's names for its layers."""

from __future__ import annotations

from typing import Any

from pyconv import nn
from pyconv.keras import layers
from pyconv.keras.applications.imagenet_utils import decode_predictions, preprocess_input
from pyconv.keras.applications.translation import Translator, application
from pyconv.vision import models

__all__ = ["VGG16", "decode_predictions", "preprocess_input"]


def _body(translate: Translator, network: Any, x: Any) -> Any:
    block, number = 1, 1
    for module in network.features:
        if isinstance(module, nn.Conv2d):
            x, number = translate.conv(module, x, f"block{block}_conv{number}", "relu"), number + 1
        elif isinstance(module, nn.MaxPool2d):
            x, block, number = layers.MaxPooling2D(name=f"block{block}_pool")(x), block + 1, 1
    return x


def _top(translate: Translator, network: Any, x: Any, classes: int, activation: Any) -> Any:
    first, second, last = (module for module in network.classifier if isinstance(module, nn.Linear))
    if translate.copies and x.shape[1:] != (7, 7, 512):
        raise ValueError("VGG16: ImageNet's top needs images of 224x224; for others pass include_top=False")
    first.weight.data = first.weight.detach().reshape(-1, 512, 7, 7).permute(0, 2, 3, 1).flatten(1)  # Flatten's order
    x = translate.dense(first, layers.Flatten(name="flatten")(x), "fc1", "relu")
    return translate.dense(last, translate.dense(second, x, "fc2", "relu"), "predictions", activation, classes)


VGG16 = application(
    "VGG16", "VGG-16 (Simonyan and Zisserman).", models.vgg16, models.VGG16_Weights.DEFAULT, _body, _top
)
