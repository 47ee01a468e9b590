"""ResNets. Unlike Keras's own, they stride in the 3x3 convolution, and their convolutions have no bias."""

from __future__ import annotations

from typing import Any

from pyconv.keras import layers
from pyconv.keras.applications.imagenet_utils import decode_predictions, preprocess_input
from pyconv.keras.applications.translation import Translator, application
from pyconv.vision import models

__all__ = ["ResNet18", "ResNet50", "decode_predictions", "preprocess_input"]


def _body(translate: Translator, network: Any, x: Any) -> Any:
    def unit(conv: Any, norm: Any, x: Any, name: str) -> Any:
        return translate.norm(norm, translate.conv(conv, x, f"{name}_conv"), f"{name}_bn")

    x = layers.ReLU(name="conv1_relu")(unit(network.conv1, network.bn1, x, "conv1"))
    x = layers.MaxPooling2D(3, 2, name="pool1_pool")(layers.ZeroPadding2D(1, name="pool1_pad")(x))
    for stage, blocks in enumerate((network.layer1, network.layer2, network.layer3, network.layer4), 2):
        for number, block in enumerate(blocks, 1):
            name, y = f"conv{stage}_block{number}", x
            for step in (1, 2, 3) if hasattr(block, "conv3") else (1, 2):
                y = layers.ReLU(name=f"{name}_{step - 1}_relu")(y) if step > 1 else y
                y = unit(getattr(block, f"conv{step}"), getattr(block, f"bn{step}"), y, f"{name}_{step}")
            shortcut = x if block.downsample is None else unit(block.downsample[0], block.downsample[1], x, f"{name}_0")
            x = layers.ReLU(name=f"{name}_out")(layers.Add(name=f"{name}_add")([shortcut, y]))
    return x


def _top(translate: Translator, network: Any, x: Any, classes: int, activation: Any) -> Any:
    x = layers.GlobalAveragePooling2D(name="avg_pool")(x)
    return translate.dense(network.fc, x, "predictions", activation, classes)


ResNet18 = application(
    "ResNet18", "ResNet-18 (He et al.).", models.resnet18, models.ResNet18_Weights.DEFAULT, _body, _top
)
ResNet50 = application(
    "ResNet50", "ResNet-50 (He et al.).", models.resnet50, models.ResNet50_Weights.DEFAULT, _body, _top
)
