"""Teach a pretrained ResNet-18 your own classes: freeze its backbone, and train a new last layer.

FOLDER has a subfolder of pictures for each class, and a fifth of them are held out to test. Or it has two such
folders: train, and val or test.
"""

import argparse
from pathlib import Path
from typing import Any

from training import best_device, fit, predict

import pyconv as torch
from pyconv import metrics, nn, optim
from pyconv.utils.data import DataLoader, Subset, random_split
from pyconv.vision import datasets, models, transforms

NORMALIZE = [transforms.ToTensor(), transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]


def split(folder: Path, size: int) -> tuple[Any, Any, list[str]]:
    """The training set, the test set and the class names."""
    varied = [transforms.RandomResizedCrop(size, scale=(0.5, 1)), transforms.RandomHorizontalFlip()]
    steady = [transforms.Resize(size * 8 // 7), transforms.CenterCrop(size)]
    source = folder / "train" if (folder / "train").is_dir() else folder
    held_out = next((folder / name for name in ("val", "test") if (folder / name).is_dir()), source)
    train = datasets.ImageFolder(source, transforms.Compose(varied + NORMALIZE))
    test = datasets.ImageFolder(held_out, transforms.Compose(steady + NORMALIZE), classes=train.classes)
    if held_out != source:
        return train, test, train.classes
    larger, smaller = random_split(train, [0.8, 0.2])
    return larger, Subset(test, smaller.indices), train.classes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="FOLDER", type=Path)
    parser.add_argument("--weights", default="DEFAULT", help="a name in ResNet18_Weights, or a checkpoint's path")
    parser.add_argument("--unfreeze", action="store_true", help="fine-tune the last stage too")
    parser.add_argument("--size", type=int, default=224, help="the side that pictures are resized to")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--device", default=best_device())
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("transfer"), help="the folder for the weights and pictures")
    args = parser.parse_args()
    if args.epochs < 1:
        parser.error("--epochs must be at least 1")

    torch.manual_seed(args.seed)
    train, test, classes = split(args.folder, args.size)
    print(f"{len(classes)} classes, {len(train)} pictures to train on and {len(test)} to test")
    loaders = DataLoader(train, batch_size=16, shuffle=True), DataLoader(test, batch_size=16)
    args.out.mkdir(parents=True, exist_ok=True)

    model = models.resnet18(weights=args.weights).requires_grad_(False)
    model.fc = nn.Linear(model.fc.in_features, len(classes))
    model.to(args.device)
    groups = [{"params": model.fc.parameters(), "lr": 3e-3}]
    if args.unfreeze:
        groups.append({"params": model.layer4.requires_grad_().parameters(), "lr": 1e-4})

    # In evaluation mode, batch norm keeps the statistics that the frozen weights were trained with.
    backbone = [module for module in model.children() if module is not model.fc]
    history = fit(model, *loaders, optim.Adam(groups), args.device, args.epochs, frozen=backbone)
    torch.save({"model": model.state_dict(), "classes": classes}, args.out / "model.pt")

    labels, logits = predict(model, loaders[1], args.device)
    metrics.plot_history(history, args.out / "curves.png")
    metrics.plot_confusion_matrix(labels, logits, classes, args.out / "confusion.png")
    metrics.plot_precision_recall(labels, logits, classes, args.out / "precision_recall.png")
    print(metrics.classification_report(labels, logits, classes))
    print(f"The weights and pictures are in {args.out}.\ntest accuracy: {metrics.accuracy(labels, logits):.4f}")


if __name__ == "__main__":
    main()
