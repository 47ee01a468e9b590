"""Train a convolutional network on CIFAR-10, save it, load it again, and test it."""

import argparse

from training import best_device, fit, predict

import pyconv as torch
from pyconv import metrics, nn, optim
from pyconv.utils.data import DataLoader
from pyconv.vision import datasets, transforms


def stage(inputs: int, middle: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, middle, 3, padding=1), nn.BatchNorm2d(middle), nn.ReLU(),
        nn.Conv2d(middle, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(),
        nn.AvgPool2d(2),
    )  # fmt: skip


def network() -> nn.Module:
    return nn.Sequential(
        stage(3, 16, 32), stage(32, 64, 128), stage(128, 256, 512), nn.Flatten(),
        nn.Linear(8192, 2048), nn.ReLU(), nn.Linear(2048, 512), nn.ReLU(),
        nn.Linear(512, 128), nn.ReLU(), nn.Linear(128, 32), nn.ReLU(), nn.Linear(32, 10),
    )  # fmt: skip


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", metavar="DIR", default="data", help="the folder that holds cifar-10-batches-py")
    parser.add_argument("--download", action="store_true", help="fetch the set into DIR")
    parser.add_argument("--epochs", type=int, default=10, help="0 only tests the checkpoint")
    parser.add_argument("--augment", action="store_true", help="crop and flip at random")
    parser.add_argument("--device", default=best_device())
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--checkpoint", default="cifar10.pt")
    parser.add_argument("--plot", default="cifar10.png", help="where the curves go")
    args = parser.parse_args()

    torch.manual_seed(args.seed)
    test = datasets.CIFAR10(args.data, train=False, transform=transforms.ToTensor(), download=args.download)
    test_loader = DataLoader(test, batch_size=64)

    if args.epochs > 0:
        augment = [transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip()] if args.augment else []
        train = datasets.CIFAR10(args.data, transform=transforms.Compose([*augment, transforms.ToTensor()]))
        train_loader = DataLoader(train, batch_size=64, shuffle=True)
        model = network().to(args.device)
        optimizer = optim.Adam(model.parameters(), lr=5e-4)
        history = fit(model, train_loader, test_loader, optimizer, args.device, args.epochs)
        torch.save(model.state_dict(), args.checkpoint)
        metrics.plot_history(history, args.plot)
        print(f"The weights are in {args.checkpoint}, and the curves in {args.plot}.")

    model = network().to(args.device)
    model.load_state_dict(torch.load(args.checkpoint, map_location=args.device))
    labels, logits = predict(model, test_loader, args.device)
    print(metrics.classification_report(labels, logits, test.classes))
    print(f"test accuracy: {metrics.accuracy(labels, logits):.4f}")


if __name__ == "__main__":
    main()
