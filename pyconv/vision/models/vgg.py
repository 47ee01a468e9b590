"""VGG (Simonyan and Zisserman, 2014)."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pyconv import nn
from pyconv._tensor import Tensor
from pyconv.vision.models.weights import Weights, WeightsEnum, constructor

_WIDTHS = (64, 128, 256, 512, 512)
_DEPTHS = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}


class VGG(nn.Module):
    """Three linear layers on `features`, which give 512 channels."""

    def __init__(
        self, features: nn.Sequential, num_classes: int = 1000, init_weights: bool = True, dropout: float = 0.5
    ) -> None:
        super().__init__()
        self.features = features
        self.avgpool = nn.AdaptiveAvgPool2d((7, 7))
        self.classifier = nn.Sequential(
            nn.Linear(512 * 7 * 7, 4096), nn.ReLU(inplace=True), nn.Dropout(dropout),
            nn.Linear(4096, 4096), nn.ReLU(inplace=True), nn.Dropout(dropout),
            nn.Linear(4096, num_classes),
        )  # fmt: skip
        if init_weights:
            self.apply(initialize)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.avgpool(self.features(x)).flatten(1))


def initialize(layer: nn.Module) -> None:
    if isinstance(layer, nn.Conv2d):
        nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    elif isinstance(layer, nn.Linear):
        nn.init.normal_(layer.weight, std=0.01)
    if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
        nn.init.zeros_(layer.bias)


def _features(depth: int, batch_norm: bool) -> nn.Sequential:
    layers: list[nn.Module] = []
    channels = 3
    for width, convolutions in zip(_WIDTHS, _DEPTHS[depth], strict=True):
        for _ in range(convolutions):
            norm = [nn.BatchNorm2d(width)] if batch_norm else []
            layers += [nn.Conv2d(channels, width, 3, padding=1), *norm, nn.ReLU(inplace=True)]
            channels = width
        layers.append(nn.MaxPool2d(2, 2))
    return nn.Sequential(*layers)


def _variant(depth: int, options: Any, batch_norm: bool = False) -> Callable[..., VGG]:
    name, summary = (
        (f"vgg{depth}_bn", f"VGG-{depth} with batch norm.") if batch_norm else (f"vgg{depth}", f"VGG-{depth}.")
    )
    return constructor(name, summary, options, lambda **kwargs: VGG(_features(depth, batch_norm), **kwargs))


class VGG11_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = Weights("timm/vgg11.tv_in1k")


class VGG11_BN_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = Weights("timm/vgg11_bn.tv_in1k")


class VGG13_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = Weights("timm/vgg13.tv_in1k")


class VGG13_BN_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = Weights("timm/vgg13_bn.tv_in1k")


class VGG16_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = Weights("timm/vgg16.tv_in1k")


class VGG16_BN_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = Weights("timm/vgg16_bn.tv_in1k")


class VGG19_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = Weights("timm/vgg19.tv_in1k")


class VGG19_BN_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = Weights("timm/vgg19_bn.tv_in1k")


vgg11 = _variant(11, VGG11_Weights)
vgg11_bn = _variant(11, VGG11_BN_Weights, batch_norm=True)
vgg13 = _variant(13, VGG13_Weights)
vgg13_bn = _variant(13, VGG13_BN_Weights, batch_norm=True)
vgg16 = _variant(16, VGG16_Weights)
vgg16_bn = _variant(16, VGG16_BN_Weights, batch_norm=True)
vgg19 = _variant(19, VGG19_Weights)
vgg19_bn = _variant(19, VGG19_BN_Weights, batch_norm=True)
