"""The loop that the examples share: ordinary PyTorch code, with other imports."""

from collections.abc import Sequence

from tqdm.auto import tqdm

import pyconv as torch
from pyconv import Tensor, nn, optim
from pyconv.utils.data import DataLoader


def best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def train_epoch(
    model: nn.Module, loader: DataLoader, optimizer: optim.Optimizer, device: str, title: str
) -> tuple[float, float]:
    """Returns the mean loss and the accuracy."""
    criterion = nn.CrossEntropyLoss()
    total_loss = correct = seen = 0
    for images, labels in (progress := tqdm(loader, desc=title, leave=False, disable=None)):
        images, labels = images.to(device), labels.to(device)
        logits = model(images)
        loss = criterion(logits, labels)
        hits = (logits.argmax(dim=1) == labels).sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

        total_loss += loss.item() * len(labels)
        correct += hits.item()
        seen += len(labels)
        progress.set_postfix_str(f"loss {total_loss / seen:.4f}", refresh=False)
    return total_loss / seen, correct / seen


@torch.no_grad()
def predict(model: nn.Module, loader: DataLoader, device: str) -> list[Tensor]:
    """Returns the labels and the logits of the whole set."""
    model.eval()
    batches = [(labels, model(images.to(device)).cpu()) for images, labels in loader]
    return [torch.cat(column) for column in zip(*batches)]


def fit(
    model: nn.Module,
    train_loader: DataLoader,
    test_loader: DataLoader,
    optimizer: optim.Optimizer,
    device: str,
    epochs: int,
    frozen: Sequence[nn.Module] = (),
) -> dict[str, list[float]]:
    """Trains, tests after each epoch, and returns the curves. `frozen` modules stay in evaluation mode."""
    history: dict[str, list[float]] = {"loss": [], "accuracy": [], "test_loss": [], "test_accuracy": []}
    for epoch in range(1, epochs + 1):
        model.train()
        for module in frozen:
            module.eval()
        title = f"epoch {epoch}/{epochs}"
        trained = train_epoch(model, train_loader, optimizer, device, title)
        labels, logits = predict(model, test_loader, device)
        tested = (
            nn.functional.cross_entropy(logits, labels).item(),
            (logits.argmax(dim=1) == labels).float().mean().item(),
        )
        for curve, value in zip(history.values(), trained + tested):
            curve.append(value)
        print(title, *(f"{name.replace('_', ' ')} {curve[-1]:.4f}" for name, curve in history.items()), sep="   ")
    return history
