"""MobileNetV2 (Sandler, Howard, Zhu, Zhmoginov and Chen, 2018)."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from pyconv import nn
from pyconv._tensor import Tensor
from pyconv.vision.models.resnet import Norm
from pyconv.vision.models.vgg import initialize
from pyconv.vision.models.weights import PYTORCH_MODELS, Weights, WeightsEnum, constructor

# Expansion, channels, blocks, and the first block's stride.
_STAGES = ((1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1))


def _unit(inputs: int, outputs: int, norm: Norm, size: int = 1, stride: int = 1, groups: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, norm(outputs), nn.ReLU6(inplace=True))


class InvertedResidual(nn.Module):
    """Widens the channels, filters each on its own, and narrows them again with no activation."""

    def __init__(self, inp: int, oup: int, stride: int, expand_ratio: int, norm_layer: Norm | None = None) -> None:
        super().__init__()
        norm, wide = norm_layer or nn.BatchNorm2d, round(inp * expand_ratio)
        widen = [_unit(inp, wide, norm)] if expand_ratio != 1 else []
        depthwise = _unit(wide, wide, norm, 3, stride, groups=wide)
        self.conv = nn.Sequential(*widen, depthwise, nn.Conv2d(wide, oup, 1, bias=False), norm(oup))
        self.use_res_connect = stride == 1 and inp == oup
        self.stride = stride
        self.out_channels = oup

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x) + x if self.use_res_connect else self.conv(x)


class MobileNetV2(nn.Module):
    """`width_mult` scales the channels, to multiples of `round_nearest`."""

    def __init__(
        self,
        num_classes: int = 1000,
        width_mult: float = 1.0,
        inverted_residual_setting: Sequence[Sequence[int]] | None = None,
        round_nearest: int = 8,
        block: Callable[..., nn.Module] | None = None,
        norm_layer: Norm | None = None,
        dropout: float = 0.2,
    ) -> None:
        super().__init__()

        def rounded(channels: float) -> int:
            nearest = max(1, int(channels / round_nearest + 0.5)) * round_nearest
            return nearest + round_nearest if nearest < 0.9 * channels else nearest

        norm, block = norm_layer or nn.BatchNorm2d, block or InvertedResidual
        channels = rounded(32 * width_mult)
        self.last_channel = rounded(1280 * max(1, width_mult))
        layers: list[nn.Module] = [_unit(3, channels, norm, 3, stride=2)]
        for expansion, width, depth, first_stride in inverted_residual_setting or _STAGES:
            for stride in [first_stride] + [1] * (depth - 1):
                outputs = rounded(width * width_mult)
                layers.append(block(channels, outputs, stride, expand_ratio=expansion, norm_layer=norm))
                channels = outputs
        self.features = nn.Sequential(*layers, _unit(channels, self.last_channel, norm))
        self.classifier = nn.Sequential(nn.Dropout(dropout), nn.Linear(self.last_channel, num_classes))
        self.apply(initialize)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(nn.functional.adaptive_avg_pool2d(self.features(x), 1).flatten(1))


class MobileNet_V2_Weights(WeightsEnum):
    IMAGENET1K_V1 = Weights(PYTORCH_MODELS + "mobilenet_v2-b0353104.pth")
    IMAGENET1K_V2 = DEFAULT = Weights(PYTORCH_MODELS + "mobilenet_v2-7ebf99e0.pth", 232)


mobilenet_v2 = constructor("mobilenet_v2", "MobileNetV2.", MobileNet_V2_Weights, MobileNetV2)
