"""The CIFAR-10 speed run: a small network, trained for eight epochs with every shortcut that is known to help.

The methods are those of Keller Jordan's "94% on CIFAR-10 in 3.29 Seconds on a Single GPU" (arXiv 2404.00498) and of
the Muon optimizer. On a CPU, try `--epochs 1 --batch 500`.
"""

import argparse
import math
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

from training import best_device

import pyconv as torch
from pyconv import Tensor, nn, optim
from pyconv.nn import functional as F
from pyconv.vision import datasets

SHIFT = 2  # pixels that a training image may move


def whitening_stem(images: Tensor) -> nn.Conv2d:
    """A frozen 2x2 convolution that decorrelates patches. Each direction comes with both signs, for the GELU."""
    patches = images.float().unfold(2, 2, 1).unfold(3, 2, 1).permute(0, 2, 3, 1, 4, 5).reshape(-1, 12)
    variances, directions = torch.linalg.eigh(patches.T @ patches / len(patches))
    filters = (directions / (variances + 5e-4).sqrt()).T.reshape(12, 3, 2, 2)
    stem = nn.Conv2d(3, 24, 2, device=images.device).requires_grad_(False)
    stem.load_state_dict({"weight": torch.cat([filters, -filters]), "bias": filters.new_zeros(24)})
    return stem


def unit(inputs: int, outputs: int, pool: bool) -> list[nn.Module]:
    """Convolution, batch norm and GELU. The first filters begin as the identity."""
    conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    nn.init.dirac_(conv.weight.data[:inputs])
    norm = nn.BatchNorm2d(outputs, eps=1e-12, momentum=0.4)
    norm.weight.requires_grad_(False)
    return [conv, *[nn.MaxPool2d(2)] * pool, norm, nn.GELU()]


class Head(nn.Linear):
    def __init__(self, features: int) -> None:
        super().__init__(features, 10, bias=False)
        self.weight.data /= self.weight.data.std()

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) / self.in_features


def network(images: Tensor) -> nn.Sequential:
    layers, inputs = [whitening_stem(images[:5000]), nn.GELU()], 24
    for width in (64, 256, 256):
        layers += unit(inputs, width, pool=True) + unit(width, width, pool=False)
        inputs = width
    return nn.Sequential(*layers, nn.MaxPool2d(3), nn.Flatten(), Head(inputs)).to(images.device)


def shifted(padded: Tensor) -> Tensor:
    """Each image cropped at an offset of its own: a choice among the rows' offsets, then among the columns'."""
    for dim in (2, 3):
        offsets = torch.randint(2 * SHIFT + 1, (len(padded), 1, 1, 1), device=padded.device)
        crops = [padded.narrow(dim, offset, 32) for offset in range(2 * SHIFT + 1)]
        padded = crops[0]
        for offset in range(1, len(crops)):
            padded = torch.where(offsets == offset, crops[offset], padded)
    return padded


def batches(images: Tensor, labels: Tensor, size: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Endless shuffled batches. Each image is mirrored on every other epoch, which repeats less than chance does."""
    mirrored = torch.rand(len(images), 1, 1, 1, device=images.device) < 0.5
    padded = F.pad(torch.where(mirrored, images.flip(3), images), (SHIFT,) * 4, mode="reflect")
    while True:
        order = torch.randperm(len(images), device=images.device)
        for start in range(0, len(images) - size + 1, size):
            chosen = order[start : start + size]
            yield shifted(padded[chosen]), labels[chosen]
        padded = padded.flip(3)


def train(
    model: nn.Sequential, images: Tensor, labels: Tensor, epochs: float, batch: int, arithmetic: torch.autocast
) -> None:
    filters = [layer.weight for layer in model[1:] if isinstance(layer, nn.Conv2d)]
    biases = [layer.bias for layer in model if isinstance(layer, nn.BatchNorm2d)]
    stem_bias = model[0].bias.requires_grad_()
    rates = ([stem_bias], 0.053), (biases, 0.053), ([model[-1].weight], 0.67)
    groups = [{"params": params, "lr": lr, "weight_decay": 2e-6 * batch / lr} for params, lr in rates]
    optimizers = (
        optim.SGD(groups, momentum=0.85, nesterov=True),
        optim.Muon(filters, lr=0.24, momentum=0.6, weight_decay=0, ns_steps=3),
    )
    steps = math.ceil(epochs * (len(images) // batch))
    stem_steps = math.ceil(steps * 3 / 8)  # after these, the backward pass stops short of the stem

    def decay(length: int) -> Callable[[int], float]:
        return lambda step: max(0.0, 1 - step / length)

    schedules = (
        optim.lr_scheduler.LambdaLR(optimizers[0], [decay(stem_steps), decay(steps), decay(steps)]),
        optim.lr_scheduler.LambdaLR(optimizers[1], decay(steps)),
    )
    for step, (x, y) in zip(range(steps), batches(images, labels, batch)):
        stem_bias.requires_grad_(step < stem_steps)
        model.zero_grad()
        with arithmetic:
            loss = F.cross_entropy(model(x), y, label_smoothing=0.2, reduction="sum")
        loss.backward()
        with torch.no_grad():
            for weight in filters:  # a fixed norm makes the rate a fixed angle
                weight.mul_(math.sqrt(len(weight)) / weight.norm())
        for optimizer, schedule in zip(optimizers, schedules):
            optimizer.step()
            schedule.step()


@torch.no_grad()
def accuracy(model: nn.Module, images: Tensor, labels: Tensor, batch: int, arithmetic: torch.autocast) -> float:
    """Sums the logits of each image, its mirror image, and both moved by a pixel along the diagonal either way."""
    model.eval()
    correct = 0
    for x, y in zip(images.split(batch), labels.split(batch)):
        padded = F.pad(x, (1,) * 4, mode="reflect")
        views = (x, 2), (padded[:, :, :32, :32], 1), (padded[:, :, 2:, 2:], 1)
        with arithmetic:
            logits: Any = sum(weight * (model(view).float() + model(view.flip(3))) for view, weight in views)
        correct += (logits.argmax(1) == y).sum().item()
    return correct / len(labels)


def load(folder: str, download: bool, device: str) -> list[tuple[Tensor, Tensor]]:
    """The training and the test set, as (images, labels) on the device, scaled by the training set's statistics."""
    parts = [datasets.CIFAR10(folder, train=split, download=download) for split in (True, False)]
    images = [torch.tensor(part.data, device=device).permute(0, 3, 1, 2).float() for part in parts]
    mean, deviation = images[0].mean((0, 2, 3), keepdim=True), images[0].std((0, 2, 3), keepdim=True)
    return [((x - mean) / deviation, torch.tensor(part.targets, device=device)) for x, part in zip(images, parts)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", metavar="DIR", default="data", help="the folder that holds cifar-10-batches-py")
    parser.add_argument("--download", action="store_true", help="fetch the set into DIR")
    parser.add_argument("--device", default=best_device())
    parser.add_argument("--epochs", type=float, default=8)
    parser.add_argument("--batch", type=int, default=2000)
    parser.add_argument("--seeds", type=int, help="runs to average: 5 on a GPU, 1 on the CPU")
    args = parser.parse_args()

    on_gpu = torch.device(args.device).type == "cuda"
    arithmetic = torch.autocast(args.device, torch.float16, enabled=on_gpu)
    training_set, test_set = load(args.data, args.download, args.device)
    if not 1 < args.batch <= len(training_set[0]):
        parser.error(f"--batch must lie between 2 and the {len(training_set[0])} training images")

    def run(seed: int) -> tuple[float, float]:
        """The accuracy, and the seconds for whitening, training and testing."""
        torch.manual_seed(seed)
        torch.engine.flush()
        if on_gpu:
            torch.cuda.synchronize()
        start = time.perf_counter()
        model = network(training_set[0])
        train(model, *training_set, args.epochs, args.batch, arithmetic)
        return accuracy(model, *test_set, args.batch, arithmetic), time.perf_counter() - start

    if on_gpu:
        run(0)  # plans the steps and builds their graphs
    results = []
    for seed in range(args.seeds or (5 if on_gpu else 1)):
        results.append(run(seed))
        print("seed {}: accuracy {:.4f} in {:.2f} s".format(seed, *results[-1]), flush=True)
    print("mean: accuracy {:.4f} in {:.2f} s".format(*map(statistics.mean, zip(*results))))


if __name__ == "__main__":
    main()
