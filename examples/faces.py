"""Train a face embedding, then verify and identify people that it has never seen.

--data has a subfolder of cropped faces for each person. A quarter of the people are held out to test. The others form
three folds. Each of three networks trains on two folds, and the thresholds are chosen on the fold that it has not
seen. The test uses the three networks together.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from tqdm.auto import tqdm
from training import best_device

import pyconv as torch
from pyconv import Tensor, nn, optim
from pyconv.nn import functional as F
from pyconv.utils.data import DataLoader
from pyconv.vision import datasets, faces, transforms

SIZE = (64, 52)
FOLDS = 3
MIN_PEOPLE = 8  # two to test, and two in each fold


class Faces(datasets.ArrayDataset):
    def __init__(self, data: np.ndarray, targets: np.ndarray, transform: transforms.Compose) -> None:
        super().__init__(transform=transform)
        self.data, self.targets = data, targets


def download_orl(folder: Path) -> None:
    from sklearn.datasets import fetch_olivetti_faces

    orl = fetch_olivetti_faces()
    for number, (pixels, person) in enumerate(zip(orl.images, orl.target)):
        (folder / f"s{person + 1}").mkdir(parents=True, exist_ok=True)
        Image.fromarray((pixels * 255).round().astype(np.uint8)).save(folder / f"s{person + 1}" / f"{number}.png")


def load(
    folder: Path, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, list[str], np.ndarray, list[np.ndarray]]:
    """Grey pixels, labels and names; then the labels of the people to test on, and of those in each fold."""
    data = datasets.ImageFolder(folder, transforms.Compose([transforms.Resize(SIZE), transforms.Grayscale()]))
    pixels, labels = np.stack([np.asarray(data[i][0]) for i in range(len(data))]), np.array(data.targets)
    people = rng.permutation(np.flatnonzero(np.bincount(labels) > 1))
    if len(people) < MIN_PEOPLE:
        raise SystemExit(f"{folder} has {len(people)} people with two pictures or more; it takes {MIN_PEOPLE}")
    test, others = np.split(people, [len(people) // 4])
    return pixels, labels, data.classes, test, np.array_split(others, FOLDS)


def train_embedding(pixels: np.ndarray, labels: np.ndarray, args: argparse.Namespace) -> nn.Module:
    varied = [
        transforms.RandomAffine(10, (0.06, 0.06), (0.88, 1.12), interpolation="bilinear", fill_mode="nearest"),
        transforms.RandomHorizontalFlip(),
        transforms.ColorJitter(0.2, 0.2),
        transforms.ToTensor(),
    ]
    sampler = faces.PKSampler(labels, people=min(len(set(labels)), 16), images=4, batches=args.steps)
    loader = DataLoader(Faces(pixels, labels, transforms.Compose(varied)), batch_sampler=sampler)
    model = faces.EmbeddingNet(in_channels=1).to(args.device)
    optimizer = optim.AdamW(model.parameters(), 1e-3)
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, args.steps)
    for images, people in (progress := tqdm(loader, desc="training", leave=False, disable=None)):
        loss = faces.triplet_loss(model(images.to(args.device)), people.to(args.device), 0.5, args.mining)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        progress.set_postfix_str(f"loss {loss.item():.3f}", refresh=False)
    return model.eval()


@torch.no_grad()
def embed(models: list[nn.Module], pixels: np.ndarray, device: str) -> Tensor:
    """Each model's mean embedding of a face and its mirror image, side by side, with the length 1."""

    def joined(images: Tensor) -> Tensor:
        return F.normalize(torch.cat([F.normalize(model(images) + model(images.flip(3))) for model in models], 1))

    batches = (batch.to(device)[:, None] / 255 for batch in torch.tensor(pixels).split(256))
    return torch.cat([joined(batch).cpu() for batch in batches])


def pair_distances(embeddings: Tensor, labels: np.ndarray) -> tuple[Tensor, Tensor]:
    first, second, same = faces.balanced_pairs(labels)
    return (embeddings[first] - embeddings[second]).norm(dim=1), same


def identify(
    embeddings: Tensor, labels: np.ndarray, threshold: float
) -> tuple[list[int], list[faces.Match], list[int | None]]:
    """Enrols one picture each of two thirds of the people, and looks up all other pictures.

    A name in the gallery is the enrolled picture's index. Returns the pictures looked up, their matches and the truth.
    """
    people, firsts = np.unique(labels, return_index=True)
    enrolled = dict(zip(people[: len(people) * 2 // 3], firsts.tolist()))
    gallery = faces.Gallery(threshold)
    for index in enrolled.values():
        gallery.add(index, embeddings[index])
    asked = np.setdiff1d(np.arange(len(labels)), gallery.names).tolist()
    return asked, gallery.identify(embeddings[asked]), [enrolled.get(labels[index]) for index in asked]


def cross_validate(
    pixels: np.ndarray, labels: np.ndarray, folds: list[np.ndarray], args: argparse.Namespace
) -> tuple[list[nn.Module], float, float]:
    """A model for each fold, and the thresholds for verification and for the gallery."""
    models, pairs, nearest, known = [], [], [], []
    for fold in folds:
        unseen, seen = np.isin(labels, fold), np.isin(labels, np.setdiff1d(np.concatenate(folds), fold))
        models.append(train_embedding(pixels[seen], labels[seen], args))
        embeddings = embed(models[-1:], pixels[unseen], args.device)
        pairs.append(pair_distances(embeddings, labels[unseen]))
        _, matches, truths = identify(embeddings, labels[unseen], np.inf)
        nearest += [match.distance for match in matches]
        known += [truth is not None for truth in truths]
    return models, faces.best_threshold(*map(torch.cat, zip(*pairs))), faces.best_threshold(nearest, known)


def draw(
    distances: Tensor,
    same: Tensor,
    threshold: float,
    lookups: list[tuple],
    pixels: np.ndarray,
    names: list[str],
    path: str,
) -> None:
    figure = Figure((9, 5.2), layout="constrained")
    above, below = figure.subfigures(2, height_ratios=(2, 3))
    axes = above.subplots()
    pairs = [distances[same].numpy(), distances[~same].numpy()]
    axes.hist(pairs, 40, histtype="stepfilled", alpha=0.6, label=["one person", "two people"])
    axes.axvline(threshold, color="black", linestyle="--", label="threshold, from other people")
    axes.set(xlabel="Distance between two test pictures", ylabel="Pairs")
    axes.legend(fontsize="small")
    below.suptitle("One-shot identification: random test pictures, and the gallery's answers")
    for (upper, lower), (index, match, truth) in zip(below.subplots(2, len(lookups)).T, lookups):
        upper.imshow(pixels[index], "gray", vmin=0, vmax=255)
        upper.set_title(names[index] if truth is not None else "stranger", size=9, parse_math=False)
        known = match.name is not None
        lower.imshow(pixels[match.name] if known else np.full(SIZE, 225), "gray", vmin=0, vmax=255)
        color = "green" if match.name == truth else "red"
        lower.set_title(names[match.name] if known else "unknown", size=9, color=color, parse_math=False)
        upper.set_axis_off()
        lower.set_axis_off()
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", metavar="DIR", type=Path)
    parser.add_argument("--download", action="store_true", help="fetch the ORL faces into ./data, with scikit-learn")
    parser.add_argument("--mining", choices=("hard", "semi-hard"), default="hard")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--device", default=best_device())
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", default="faces.png", help="where the picture goes")
    args = parser.parse_args()
    if args.download == bool(args.data):
        parser.error("pass either --data DIR or --download")
    if args.steps < 1:
        parser.error("--steps must be at least 1")
    if args.download:
        args.data = Path("data/olivetti")
        download_orl(args.data)

    torch.manual_seed(args.seed)
    rng = np.random.default_rng(args.seed)
    pixels, labels, classes, test, folds = load(args.data, rng)
    print(f"{sum(map(len, folds))} people to train and choose thresholds on, and {len(test)} to test.")
    start = time.perf_counter()
    models, threshold, gallery_threshold = cross_validate(pixels, labels, folds, args)
    print(f"Trained on the {args.device} in {time.perf_counter() - start:.1f} s.")

    pixels, labels = pixels[np.isin(labels, test)], labels[np.isin(labels, test)]
    embeddings = embed(models, pixels, args.device)
    distances, same = pair_distances(embeddings, labels)
    lookups = list(zip(*identify(embeddings, labels, gallery_threshold)))
    shown = [lookups[index] for index in rng.permutation(len(lookups))[:10]]
    draw(distances, same, threshold, shown, pixels, [classes[label] for label in labels], args.plot)
    print(f"The picture is in {args.plot}.")
    print(f"one-shot accuracy, with strangers: {np.mean([match.name == truth for _, match, truth in lookups]):.4f}")
    print(f"verification accuracy: {((distances <= threshold) == same).float().mean().item():.4f}")


if __name__ == "__main__":
    main()
