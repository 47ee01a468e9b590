"""Residual networks (He, Zhang, Ren and Sun, 2015), with a bottleneck's stride on its 3x3 convolution."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from pyconv import nn
from pyconv._tensor import Tensor
from pyconv.vision.models.weights import Weights, WeightsEnum, constructor

Norm = Callable[[int], nn.Module]


def conv3x3(in_planes: int, out_planes: int, stride: int = 1, groups: int = 1, dilation: int = 1) -> nn.Conv2d:
    return nn.Conv2d(in_planes, out_planes, 3, stride, dilation, dilation, groups, bias=False)


def conv1x1(in_planes: int, out_planes: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(in_planes, out_planes, 1, stride, bias=False)


class BasicBlock(nn.Module):
    """Two 3x3 convolutions beside a shortcut."""

    expansion = 1

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Module | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: Norm | None = None,
    ) -> None:
        super().__init__()
        if (groups, base_width, dilation) != (1, 64, 1):
            raise ValueError("groups, width_per_group and dilation need Bottleneck blocks, as in resnet50")
        norm = norm_layer or nn.BatchNorm2d
        self.conv1, self.bn1 = conv3x3(inplanes, planes, stride), norm(planes)
        self.relu = nn.ReLU(inplace=True)
        self.conv2, self.bn2 = conv3x3(planes, planes), norm(planes)
        self.downsample = downsample
        self.stride = stride

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        return self.relu(y + (x if self.downsample is None else self.downsample(x)))


class Bottleneck(nn.Module):
    """A 3x3 convolution between 1x1 ones that narrow and widen the channels, beside a shortcut."""

    expansion = 4

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Module | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: Norm | None = None,
    ) -> None:
        super().__init__()
        norm = norm_layer or nn.BatchNorm2d
        narrow, wide = planes * base_width // 64 * groups, planes * self.expansion
        self.conv1, self.bn1 = conv1x1(inplanes, narrow), norm(narrow)
        self.conv2, self.bn2 = conv3x3(narrow, narrow, stride, groups, dilation), norm(narrow)
        self.conv3, self.bn3 = conv1x1(narrow, wide), norm(wide)
        self.relu = nn.ReLU(inplace=True)
        self.downsample = downsample
        self.stride = stride

    def forward(self, x: Tensor) -> Tensor:
        y = self.relu(self.bn1(self.conv1(x)))
        y = self.bn3(self.conv3(self.relu(self.bn2(self.conv2(y)))))
        return self.relu(y + (x if self.downsample is None else self.downsample(x)))


class ResNet(nn.Module):
    """A stem, four stages of `layers` blocks each, and a linear layer."""

    def __init__(
        self,
        block: Any,
        layers: Sequence[int],
        num_classes: int = 1000,
        zero_init_residual: bool = False,
        groups: int = 1,
        width_per_group: int = 64,
        replace_stride_with_dilation: Sequence[bool] | None = None,
        norm_layer: Norm | None = None,
    ) -> None:
        super().__init__()
        dilates = [False, *(replace_stride_with_dilation or [False] * 3)]
        if len(layers) != 4 or len(dilates) != 4:
            raise ValueError("ResNet: layers needs four entries, and replace_stride_with_dilation three")
        norm = norm_layer or nn.BatchNorm2d
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False), norm(64)
        self.relu = nn.ReLU(inplace=True)
        self.maxpool = nn.MaxPool2d(3, stride=2, padding=1)

        channels, dilation, stages = 64, 1, []
        for stage, (depth, dilate) in enumerate(zip(layers, dilates, strict=True)):
            planes, stride = 64 << stage, 1 if stage == 0 or dilate else 2
            width, shortcut = planes * block.expansion, None
            if stride > 1 or channels != width:
                shortcut = nn.Sequential(conv1x1(channels, width, stride), norm(width))
            blocks = [block(channels, planes, stride, shortcut, groups, width_per_group, dilation, norm)]
            channels, dilation = width, dilation * 2 if dilate else dilation
            blocks += [block(width, planes, 1, None, groups, width_per_group, dilation, norm) for _ in range(depth - 1)]
            stages.append(nn.Sequential(*blocks))
        self.layer1, self.layer2, self.layer3, self.layer4 = stages
        self.avgpool = nn.AdaptiveAvgPool2d((1, 1))
        self.fc = nn.Linear(channels, num_classes)

        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
            elif zero_init_residual and isinstance(layer, BasicBlock | Bottleneck):
                last: Any = layer.bn3 if isinstance(layer, Bottleneck) else layer.bn2
                nn.init.zeros_(last.weight)

    def forward(self, x: Tensor) -> Tensor:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(self.avgpool(x).flatten(1))


# A1 is the recipe of "ResNet strikes back" (Wightman, Touvron and Jégou, 2021).
class ResNet18_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = Weights("timm/resnet18.tv_in1k")
    IMAGENET1K_A1 = Weights("timm/resnet18.a1_in1k", 235, "bicubic")


class ResNet34_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = Weights("timm/resnet34.tv_in1k")


class ResNet50_Weights(WeightsEnum):
    IMAGENET1K_V1 = Weights("timm/resnet50.tv_in1k")
    IMAGENET1K_V2 = DEFAULT = Weights("timm/resnet50.tv2_in1k", 232)
    IMAGENET1K_A1 = Weights("timm/resnet50.a1_in1k", 235, "bicubic")


class ResNet101_Weights(WeightsEnum):
    IMAGENET1K_V1 = Weights("timm/resnet101.tv_in1k")
    IMAGENET1K_V2 = DEFAULT = Weights("timm/resnet101.tv2_in1k", 232)


class ResNet152_Weights(WeightsEnum):
    IMAGENET1K_V1 = Weights("timm/resnet152.tv_in1k")
    IMAGENET1K_V2 = DEFAULT = Weights("timm/resnet152.tv2_in1k", 232)


resnet18 = constructor("resnet18", "ResNet-18.", ResNet18_Weights, partial(ResNet, BasicBlock, (2, 2, 2, 2)))
resnet34 = constructor("resnet34", "ResNet-34.", ResNet34_Weights, partial(ResNet, BasicBlock, (3, 4, 6, 3)))
resnet50 = constructor("resnet50", "ResNet-50.", ResNet50_Weights, partial(ResNet, Bottleneck, (3, 4, 6, 3)))
resnet101 = constructor("resnet101", "ResNet-101.", ResNet101_Weights, partial(ResNet, Bottleneck, (3, 4, 23, 3)))
resnet152 = constructor("resnet152", "ResNet-152.", ResNet152_Weights, partial(ResNet, Bottleneck, (3, 8, 36, 3)))
