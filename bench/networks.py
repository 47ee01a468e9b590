"""The networks, written once against the API that PyTorch and pyconv share. Each takes a library's `nn`."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any


@dataclass(frozen=True)
class Workload:
    build: Callable[[ModuleType], Any]
    image: tuple[int, int, int]
    batch: int
    optimizer: str = "SGD"
    options: dict[str, Any] = field(default_factory=lambda: {"lr": 0.01, "momentum": 0.9, "weight_decay": 5e-4})

    def optimizer_for(self, lib: ModuleType, model: Any, **options: Any) -> Any:
        return getattr(lib.optim, self.optimizer)(model.parameters(), **self.options, **options)


def vision_of(lib: ModuleType) -> ModuleType:
    return importlib.import_module("torchvision" if lib.__name__.startswith("torch") else "pyconv.vision")


def unit(
    nn: ModuleType, cin: int, cout: int, size: int = 3, stride: int = 1, *, bias: bool = False, groups: int = 1
) -> list[Any]:
    return [nn.Conv2d(cin, cout, size, stride, size // 2, groups=groups, bias=bias), nn.BatchNorm2d(cout), nn.ReLU()]


def head(nn: ModuleType, channels: int) -> list[Any]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 10)]


def branches(nn: ModuleType, join: Callable[[Any, Any], Any], left: list[Any], right: list[Any]) -> Any:
    class Branches(nn.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.left, self.right = nn.Sequential(*left), nn.Sequential(*right)

        def forward(self, x: Any) -> Any:
            return join(self.left(x), self.right(x))

    return Branches()


def residual(nn: ModuleType, body: list[Any], cin: int, cout: int, stride: int) -> Any:
    skip = unit(nn, cin, cout, 1, stride)[:2] if stride > 1 or cin != cout else []
    return branches(nn, lambda a, b: (a + b).relu(), body[:-1], skip)


def mnist_small(nn: ModuleType) -> Any:
    return nn.Sequential(
        nn.Conv2d(1, 64, 2, padding="same"), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(64, 128, 2, padding="same"), nn.ReLU(), nn.MaxPool2d(2),
        nn.Flatten(), nn.Linear(7 * 7 * 128, 10),
    )  # fmt: skip


def mnist_deep(nn: ModuleType) -> Any:
    return nn.Sequential(
        nn.Conv2d(1, 32, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2),
        nn.Flatten(), nn.Linear(7 * 7 * 64, 1024), nn.ReLU(), nn.Dropout(0.5), nn.Linear(1024, 10),
    )  # fmt: skip


def fashion(nn: ModuleType) -> Any:
    return nn.Sequential(
        nn.Conv2d(1, 64, 3), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(64, 64, 3), nn.ReLU(), nn.MaxPool2d(2),
        nn.Flatten(), nn.Linear(5 * 5 * 64, 128), nn.ReLU(), nn.Linear(128, 10),
    )  # fmt: skip


def lenet5(nn: ModuleType) -> Any:
    return nn.Sequential(
        nn.Conv2d(1, 6, 5, padding=2), nn.Tanh(), nn.AvgPool2d(2),
        nn.Conv2d(6, 16, 5), nn.Tanh(), nn.AvgPool2d(2),
        nn.Flatten(), nn.Linear(400, 120), nn.Tanh(), nn.Linear(120, 84), nn.Tanh(), nn.Linear(84, 10),
    )  # fmt: skip


def cifar10(nn: ModuleType) -> Any:
    layers = []
    for a, b, c in ((3, 16, 32), (32, 64, 128), (128, 256, 512)):
        layers += [*unit(nn, a, b, bias=True), *unit(nn, b, c, bias=True), nn.AvgPool2d(2, 2)]
    layers.append(nn.Flatten())
    for a, b in ((8192, 2048), (2048, 512), (512, 128), (128, 32)):
        layers += [nn.Linear(a, b), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(32, 10))


def vgg16(nn: ModuleType) -> Any:
    layers, cin = [], 3
    for cout, depth in ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)):
        for _ in range(depth):
            layers += unit(nn, cin, cout)
            cin = cout
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(512, 10))


def resnet18(nn: ModuleType) -> Any:
    layers, cin = unit(nn, 3, 64), 64
    for cout in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = cout // cin
        layers.append(residual(nn, unit(nn, cin, cout, 3, stride) + unit(nn, cout, cout), cin, cout, stride))
        cin = cout
    return nn.Sequential(*layers, *head(nn, 512))


def odd_widths(nn: ModuleType) -> Any:
    return nn.Sequential(
        nn.Conv2d(3, 13, 5), nn.ELU(), nn.Conv2d(13, 27, 3), nn.ELU(), nn.MaxPool2d(2),
        nn.Conv2d(27, 45, (3, 5), padding=1), nn.ELU(), nn.MaxPool2d(3), *head(nn, 45),
    )  # fmt: skip


def bottlenecks(nn: ModuleType) -> Any:
    layers, cin = [*unit(nn, 3, 48, 7, 2), nn.MaxPool2d(3, 2, 1)], 48
    for width, stride in ((48, 1), (96, 2), (192, 2)):
        body = unit(nn, cin, width, 1) + unit(nn, width, width, 3, stride) + unit(nn, width, 4 * width, 1)
        layers.append(residual(nn, body, cin, 4 * width, stride))
        cin = 4 * width
    return nn.Sequential(*layers, *head(nn, cin))


def separable(nn: ModuleType) -> Any:
    layers, cin = unit(nn, 3, 24, 3, 2), 24
    for cout, size, stride in ((40, 3, 1), (88, 3, 2), (176, 5, 2), (352, 5, 2)):
        layers += [*unit(nn, cin, cin, size, stride, groups=cin), *unit(nn, cin, cout, 1)[:2], nn.Hardswish()]
        cin = cout
    return nn.Sequential(*layers, *head(nn, cin))


def fire_modules(nn: ModuleType) -> Any:
    cat = importlib.import_module(nn.__name__.partition(".")[0]).cat
    layers, cin = [nn.Conv2d(3, 64, 3, 2), nn.ReLU()], 64
    for width in (16, 32, 48):
        expand = ([nn.Conv2d(width, 4 * width, size, padding=size // 2), nn.ReLU()] for size in (1, 3))
        layers += [nn.MaxPool2d(3, 2, ceil_mode=True), nn.Conv2d(cin, width, 1), nn.ReLU()]
        layers.append(branches(nn, lambda a, b: cat([a, b], 1), *expand))
        cin = 8 * width
    return nn.Sequential(*layers, *head(nn, cin))


def dilated(nn: ModuleType) -> Any:
    layers = [nn.Conv2d(3, 24, 3, padding=1), nn.LeakyReLU(0.2)]
    for rate in (1, 2, 4, 8):
        layers += [nn.Conv2d(24, 24, 3, padding=rate, dilation=rate), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, *head(nn, 24))


def strided(nn: ModuleType) -> Any:
    return nn.Sequential(
        nn.Conv2d(4, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.ReLU(),
        nn.Flatten(), nn.Linear(7 * 7 * 64, 512), nn.ReLU(), nn.Linear(512, 10),
    )  # fmt: skip


def large_kernels(nn: ModuleType) -> Any:
    layers, cin = [], 3
    for width, patch in ((72, 4), (144, 2)):
        body = [nn.Conv2d(width, width, 7, padding=3, groups=width), nn.GroupNorm(1, width)]
        body += [nn.Conv2d(width, 4 * width, 1), nn.GELU(), nn.Conv2d(4 * width, width, 1)]
        layers += [nn.Conv2d(cin, width, patch, patch), branches(nn, lambda a, b: a + b, body, [])]
        cin = width
    return nn.Sequential(*layers, *head(nn, cin))


def narrow(nn: ModuleType) -> Any:
    return nn.Sequential(
        *unit(nn, 1, 8), nn.MaxPool2d(2), *unit(nn, 8, 12), nn.MaxPool2d(2),
        nn.Flatten(), nn.Linear(6 * 8 * 12, 40), nn.SiLU(), nn.Linear(40, 10),
    )  # fmt: skip


def grouped_blocks(nn: ModuleType) -> Any:
    layers, cin = [*unit(nn, 3, 40, 7, 2), nn.MaxPool2d(3, 2, 1)], 40
    for width, stride in ((80, 1), (160, 2), (160, 1)):
        body = (
            unit(nn, cin, width, 1) + unit(nn, width, width, 3, stride, groups=width // 8) + unit(nn, width, width, 1)
        )
        layers.append(residual(nn, body, cin, width, stride))
        cin = width
    return nn.Sequential(*layers, *head(nn, cin))


def excited(nn: ModuleType) -> Any:
    layers, cin = [*unit(nn, 3, 20, 3, 2)[:2], nn.SiLU()], 20
    for cout, size, stride in ((28, 3, 2), (44, 5, 2), (76, 7, 1)):
        wide = 5 * cin
        gate = [nn.AdaptiveAvgPool2d(1), nn.Conv2d(wide, 9, 1), nn.SiLU(), nn.Conv2d(9, wide, 1), nn.Sigmoid()]
        layers += [*unit(nn, cin, wide, 1)[:2], nn.SiLU(), *unit(nn, wide, wide, size, stride, groups=wide)[:2]]
        layers += [nn.SiLU(), branches(nn, lambda a, b: a * b, [], gate), *unit(nn, wide, cout, 1)[:2]]
        cin = cout
    return nn.Sequential(*layers, *head(nn, cin))


def spectrogram(nn: ModuleType) -> Any:
    layers, cin = [], 1
    for cout, window in ((21, (3, 7)), (42, (5, 3)), (63, (3, 3))):
        layers += [nn.Conv2d(cin, cout, window, padding="same"), nn.BatchNorm2d(cout), nn.ReLU(), nn.MaxPool2d((2, 3))]
        cin = cout
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(63 * 5 * 5, 10))


def steering(nn: ModuleType) -> Any:
    layers, cin = [], 3
    for cout, size, stride in ((24, 5, 2), (36, 5, 2), (48, 5, 2), (64, 3, 1), (64, 3, 1)):
        layers += [nn.Conv2d(cin, cout, size, stride), nn.ReLU()]
        cin = cout
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 18, 100), nn.ReLU(), nn.Linear(100, 10))


def hourglass(nn: ModuleType) -> Any:
    def block(cin: int, cout: int, size: int, stride: int = 1) -> list[Any]:
        return [nn.Conv2d(cin, cout, size, stride, size // 2), nn.InstanceNorm2d(cout, affine=True), nn.ReLU()]

    layers = [*block(3, 28, 7), *block(28, 56, 3, 2), *block(56, 112, 3, 2), *block(112, 112, 3)]
    return nn.Sequential(*layers, nn.ConvTranspose2d(112, 56, 4, 2, 1), nn.ReLU(), *head(nn, 56))


def in_network(nn: ModuleType) -> Any:
    layers, cin = [], 3
    for size, widths in ((5, (95, 79, 47)), (3, (95, 95, 95))):
        for cout, taps in zip(widths, (size, 1, 1), strict=True):
            layers += [nn.Conv2d(cin, cout, taps, padding=taps // 2), nn.ReLU()]
            cin = cout
        layers += [nn.AvgPool2d(3, 2, 1), nn.Dropout(0.3)]
    return nn.Sequential(*layers, *head(nn, cin))


def board_game(nn: ModuleType) -> Any:
    layers = unit(nn, 5, 50)
    layers += [residual(nn, unit(nn, 50, 50) + unit(nn, 50, 50), 50, 50, 1) for _ in range(2)]
    return nn.Sequential(*layers, *unit(nn, 50, 3, 1), nn.Flatten(), nn.Linear(3 * 6 * 7, 10))


def factorised(nn: ModuleType) -> Any:
    cat = importlib.import_module(nn.__name__.partition(".")[0]).cat
    layers = [*unit(nn, 3, 30, 3, 2), *unit(nn, 30, 70, 3, 2)]
    for _ in range(2):
        strips = [nn.Conv2d(35, 35, (1, 7), padding=(0, 3)), nn.ReLU(), nn.Conv2d(35, 35, (7, 1), padding=(3, 0))]
        pooled = [nn.MaxPool2d(3, 1, 1), *unit(nn, 70, 35, 1)]
        layers.append(branches(nn, lambda a, b: cat([a, b], 1), [*unit(nn, 70, 35, 1), *strips, nn.ReLU()], pooled))
    return nn.Sequential(*layers, *head(nn, 70))


def from_vision(name: str) -> Callable[[ModuleType], Any]:
    return lambda nn: getattr(vision_of(nn).models, name)()


GRAY, COLOR, PHOTO = (1, 28, 28), (3, 32, 32), (3, 224, 224)

# The kernels were tuned on these.
REFERENCE = {
    "mnist_small": Workload(mnist_small, GRAY, 128, "RMSprop", {"lr": 1e-3, "alpha": 0.9}),
    "mnist_deep": Workload(mnist_deep, GRAY, 50, "Adam", {"lr": 1e-4}),
    "fashion": Workload(fashion, GRAY, 32, "Adam", {"lr": 1e-3}),
    "lenet5": Workload(lenet5, GRAY, 128),
    "cifar10": Workload(cifar10, COLOR, 64, "Adam", {"lr": 5e-4}),
    "vgg16": Workload(vgg16, COLOR, 128),
    "resnet18": Workload(resnet18, COLOR, 128),
}
# Other kinds of layer. The CPU's kernels were profiled on these too.
OTHERS = {
    "odd_widths": Workload(odd_widths, (3, 37, 53), 19, "Adam", {}),
    "bottlenecks": Workload(bottlenecks, (3, 224, 160), 8),
    "separable": Workload(separable, (3, 128, 128), 16),
    "fire_modules": Workload(fire_modules, (3, 113, 113), 24),
    "dilated": Workload(dilated, PHOTO, 1, "Adam", {}),
    "strided": Workload(strided, (4, 84, 84), 32, "RMSprop", {"lr": 2.5e-4}),
    "large_kernels": Workload(large_kernels, (3, 96, 96), 16, "AdamW", {}),
    "narrow": Workload(narrow, (1, 24, 32), 512),
}
# No kernel was tuned on these, so they show how far the speed carries. One that is tuned on moves to OTHERS.
UNSEEN = {
    "grouped_blocks": Workload(grouped_blocks, (3, 144, 192), 6),
    "excited": Workload(excited, (3, 120, 160), 12, "RMSprop", {"lr": 1e-3}),
    "spectrogram": Workload(spectrogram, (1, 40, 151), 45, "Adam", {}),
    "steering": Workload(steering, (3, 66, 200), 100, "Adam", {}),
    "hourglass": Workload(hourglass, (3, 168, 224), 1, "Adam", {}),
    "in_network": Workload(in_network, COLOR, 70),
    "board_game": Workload(board_game, (5, 6, 7), 512, "AdamW", {}),
    "factorised": Workload(factorised, (3, 149, 101), 3),
}
IMAGENET = {name: Workload(from_vision(name), PHOTO, 1) for name in ("resnet50", "mobilenet_v2")}
