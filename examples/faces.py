"""Train a face embedding, then verify and identify people that it has never seen.

--data has a subfolder of cropped faces for each person. A quarter of the people are held out to test, and a fifth to
choose the thresholds.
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
from pyconv import nn, optim
from pyconv.utils.data import DataLoader
from pyconv.vision import datasets, faces, transforms

SIZE = (64, 52)
MIN_PEOPLE = 10


class Faces(datasets.ArrayDataset):
    def __init__(self, data, targets, transform):
        super().__init__(transform=transform)
        self.data, self.targets = data, targets


def download_orl(folder):
    from sklearn.datasets import fetch_olivetti_faces

    orl = fetch_olivetti_faces()
    for number, (pixels, person) in enumerate(zip(orl.images, orl.target)):
        (folder / f"s{person + 1}").mkdir(parents=True, exist_ok=True)
        Image.fromarray((pixels * 255).round().astype(np.uint8)).save(folder / f"s{person + 1}" / f"{number}.png")


def load(folder, rng):
    """Grey pixels and labels of the people to train on, to choose thresholds on and to test on; and their names."""
    data = datasets.ImageFolder(folder, transforms.Compose([transforms.Resize(SIZE), transforms.Grayscale()]))
    pixels, labels = np.stack([np.asarray(image) for image, _ in data]), np.array(data.targets)
    people = rng.permutation(np.flatnonzero(np.bincount(labels) > 1))
    if len(people) < MIN_PEOPLE:
        raise SystemExit(f"{folder} has {len(people)} people with two pictures or more; it takes {MIN_PEOPLE}")
    test, tuning, train = np.split(people, np.cumsum([len(people) // 4, len(people) // 5]))
    parts = [np.isin(labels, part) for part in (train, tuning, test)]
    return [(pixels[part], labels[part]) for part in parts], data.classes


def train_embedding(pixels, labels, args):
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
def embed(model, pixels, device):
    """The mean embedding of each face and its mirror image."""
    batches = (batch.to(device)[:, None] / 255 for batch in torch.tensor(pixels).split(256))
    return torch.cat([nn.functional.normalize(model(batch) + model(batch.flip(3))).cpu() for batch in batches])


def pair_distances(embeddings, labels):
    first, second, same = faces.balanced_pairs(labels)
    return (embeddings[first] - embeddings[second]).norm(dim=1), same


def identify(embeddings, labels, threshold):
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


def draw(distances, same, threshold, lookups, pixels, names, path):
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


def main():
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
    if args.download:
        args.data = Path("data/olivetti")
        download_orl(args.data)

    torch.manual_seed(args.seed)
    rng = np.random.default_rng(args.seed)
    parts, classes = load(args.data, rng)
    print("People: {} to train on, {} for the thresholds, {} to test.".format(*(len(set(who)) for _, who in parts)))
    start = time.perf_counter()
    model = train_embedding(*parts[0], args)
    print(f"Trained on the {args.device} in {time.perf_counter() - start:.1f} s.")

    tuning, test = ((embed(model, pixels, args.device), labels) for pixels, labels in parts[1:])
    threshold = faces.best_threshold(*pair_distances(*tuning))
    _, matches, truths = identify(*tuning, np.inf)
    known = [truth is not None for truth in truths]
    gallery_threshold = faces.best_threshold([match.distance for match in matches], known)

    distances, same = pair_distances(*test)
    lookups = list(zip(*identify(*test, gallery_threshold)))
    shown = [lookups[index] for index in rng.permutation(len(lookups))[:10]]
    draw(distances, same, threshold, shown, parts[2][0], [classes[label] for label in parts[2][1]], args.plot)
    print(f"The picture is in {args.plot}.")
    print(f"one-shot accuracy, with strangers: {np.mean([match.name == truth for _, match, truth in lookups]):.4f}")
    print(f"verification accuracy: {((distances <= threshold) == same).float().mean().item():.4f}")


if __name__ == "__main__":
    main()
