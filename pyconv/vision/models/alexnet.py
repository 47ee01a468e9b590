"""AlexNet, in the form for one GPU (Krizhevsky, 2014)."""

from __future__ import annotations

from pyconv import nn
from pyconv._tensor import Tensor
from pyconv.vision.models.weights import PYTORCH_MODELS, Weights, WeightsEnum, constructor


class AlexNet(nn.Module):
    """`local_response_norm` normalises after the first two layers, as in the paper of 2012. It changes no key."""

    def __init__(self, num_classes: int = 1000, dropout: float = 0.5, local_response_norm: bool = False) -> None:
        super().__init__()

        def activation() -> nn.Module:
            if local_response_norm:  # the paper's alpha of 1e-4 weighs the window's sum, and this layer's its mean
                return nn.Sequential(nn.ReLU(inplace=True), nn.LocalResponseNorm(5, alpha=5e-4, beta=0.75, k=2))
            return nn.ReLU(inplace=True)

        self.features = nn.Sequential(
            nn.Conv2d(3, 64, 11, stride=4, padding=2), activation(), nn.MaxPool2d(3, 2),
            nn.Conv2d(64, 192, 5, padding=2), activation(), nn.MaxPool2d(3, 2),
            nn.Conv2d(192, 384, 3, padding=1), nn.ReLU(inplace=True),
            nn.Conv2d(384, 256, 3, padding=1), nn.ReLU(inplace=True),
            nn.Conv2d(256, 256, 3, padding=1), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2),
        )  # fmt: skip
        self.avgpool = nn.AdaptiveAvgPool2d((6, 6))
        self.classifier = nn.Sequential(
            nn.Dropout(dropout), nn.Linear(256 * 6 * 6, 4096), nn.ReLU(inplace=True),
            nn.Dropout(dropout), nn.Linear(4096, 4096), nn.ReLU(inplace=True),
            nn.Linear(4096, num_classes),
        )  # fmt: skip

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.avgpool(self.features(x)).flatten(1))


class AlexNet_Weights(WeightsEnum):
    IMAGENET1K_V1 = DEFAULT = Weights(PYTORCH_MODELS + "alexnet-owt-7be5be79.pth")


alexnet = constructor("alexnet", "AlexNet.", AlexNet_Weights, AlexNet)
