"""Telling people apart by the distance between embeddings, as in FaceNet (Schroff, Kalenichenko and Philbin, 2015).

One network embeds every image, so pairs and triplets are rows of one batch. All distances are Euclidean.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

import pyconv
from pyconv import nn
from pyconv._arguments import positive_integer
from pyconv._tensor import Tensor
from pyconv.nn import functional as F
from pyconv.nn.functional.losses import reduced
from pyconv.ops.host import on_host
from pyconv.random import Generator, numpy_generator
from pyconv.utils.data.sampler import Sampler

__all__ = [
    "EmbeddingNet",
    "Gallery",
    "Match",
    "PKSampler",
    "balanced_pairs",
    "best_threshold",
    "contrastive_loss",
    "mine_triplets",
    "triplet_loss",
    "verify",
]


class EmbeddingNet(nn.Module):
    """A small network from faces of at least 16 x 16 pixels to vectors of length 1."""

    def __init__(self, in_channels: int = 3, embedding_size: int = 128, width: int = 16) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for channels, filters in zip((in_channels, width, 2 * width), (width, 2 * width, 4 * width)):
            layers += [nn.Conv2d(channels, filters, 3, padding=1, bias=False), nn.BatchNorm2d(filters), nn.ReLU()]
            layers.append(nn.MaxPool2d(2))
        # Bands from the hair to the chin: a face that turns moves its parts sideways, but keeps their heights.
        self.features = nn.Sequential(*layers, nn.AdaptiveAvgPool2d((8, 1)), nn.Flatten())
        self.head = nn.Sequential(nn.BatchNorm1d(8 * 4 * width), nn.Linear(8 * 4 * width, embedding_size, bias=False))

    def forward(self, images: Tensor) -> Tensor:
        return F.normalize(self.head(self.features(images)))


class PKSampler(Sampler[list[int]]):
    """A loader's `batch_sampler`: `people` random people a batch, with `images` of each.

    Somebody with fewer images has them repeated. A pass has `batches`, by default enough to match the data's size.
    """

    def __init__(
        self, labels: Any, people: int, images: int, batches: int | None = None, generator: Generator | None = None
    ) -> None:
        self.people = positive_integer("PKSampler", "people", people)
        self.images = positive_integer("PKSampler", "images", images)
        self.albums = _albums(labels)
        if len(self.albums) < people:
            raise ValueError(f"PKSampler: a batch needs {people} people, but the labels have {len(self.albums)}")
        default = math.ceil(len(labels) / (people * images))
        self.batches = default if batches is None else positive_integer("PKSampler", "batches", batches)
        self.generator = generator

    def __iter__(self) -> Iterator[list[int]]:
        rng = numpy_generator(self.generator)
        for _ in range(self.batches):
            chosen = rng.choice(len(self.albums), self.people, replace=False)
            yield np.concatenate([np.resize(rng.permutation(self.albums[i]), self.images) for i in chosen]).tolist()

    def __len__(self) -> int:
        return self.batches


def _albums(labels: Any) -> list[np.ndarray]:
    """The indices of each person's images."""
    labels = on_host(labels)
    if labels.ndim != 1 or not labels.size:
        raise ValueError(f"expected a label for each image, got shape {labels.shape}")
    return np.split(np.argsort(labels, kind="stable"), np.unique(labels, return_counts=True)[1].cumsum()[:-1])


def contrastive_loss(
    first: Tensor, second: Tensor, same: Tensor, margin: float = 1.0, reduction: str = "mean"
) -> Tensor:
    """Half of d² for pairs that are the `same`, and of max(0, margin - d)² for others (Hadsell and others, 2006)."""
    distances = (first - second).norm(dim=-1)
    if same.dtype is not pyconv.bool or same.shape != distances.shape:
        raise ValueError(f"contrastive_loss: same must be bool, of shape {tuple(distances.shape)}; got {same._meta}")
    errors = pyconv.where(same, distances, (margin - distances).clamp(min=0))
    return reduced("contrastive_loss", errors.square() / 2, reduction, first, second)


def triplet_loss(embeddings: Tensor, labels: Tensor, margin: float = 0.2, mining: str = "hard") -> Tensor:
    """`nn.TripletMarginLoss` over the triplets of `mine_triplets`, or 0 if there are none.

    It masks where that function picks, so no shape depends on the data and a training step stays one plan.
    """
    distances, chosen, negatives = _mine(embeddings, labels, mining)
    losses = (margin + distances - distances.gather(1, negatives)).clamp(min=0)
    return (losses * chosen).sum() / chosen.sum().clamp(min=1)


def mine_triplets(embeddings: Tensor, labels: Tensor, mining: str = "hard") -> tuple[Tensor, Tensor, Tensor]:
    """The rows of a batch's anchors, positives and negatives.

    "hard" gives each anchor its farthest positive and nearest negative. "semi-hard" gives each pair of an anchor and
    a positive the nearest negative that is farther than the positive, or else the farthest.
    """
    _, chosen, negatives = _mine(embeddings.detach(), labels, mining)
    anchors, positives = chosen.nonzero(as_tuple=True)
    return anchors, positives, negatives[anchors, positives]


def _mine(embeddings: Tensor, labels: Tensor, mining: str) -> tuple[Tensor, Tensor, Tensor]:
    """Tables of anchors by positives: their distance, whether they make a triplet, and its negative."""
    if mining not in ("hard", "semi-hard"):
        raise ValueError(f"mining must be 'hard' or 'semi-hard', got {mining!r}")
    if embeddings.ndim != 2 or labels.shape != embeddings.shape[:1] or not len(labels):
        raise ValueError(f"expected embeddings (N, D) and labels (N), got {embeddings._meta} and {labels._meta}")
    distances = pyconv.cdist(embeddings, embeddings)
    gaps, rows = distances.detach(), pyconv.arange(len(labels), device=labels.device)
    other = labels[:, None] != labels
    pairs = ~other & (rows[:, None] != rows) & other.any(1, True)
    to_others = gaps.masked_fill(~other, math.inf)
    if mining == "hard":
        farthest = gaps.masked_fill(~pairs, -1).argmax(1, True)
        return distances, pairs & (rows == farthest), to_others.argmin(1, True).expand(gaps.shape)

    # Sorting counts the negatives that are no farther than each positive, with no table of all N³ triplets.
    others_first = other.argsort(1, descending=True)
    order = others_first.gather(1, gaps.gather(1, others_first).argsort(1))
    no_farther = order.scatter(1, order, other.gather(1, order).cumsum(1))
    last = (other.sum(1, True) - 1).clamp(min=0)
    return distances, pairs, to_others.argsort(1).gather(1, no_farther.minimum(last))


def balanced_pairs(labels: Any, generator: Generator | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """Every pair of one person's images, and as many random pairs of two people: both indices, and `same`."""
    albums = _albums(labels)
    alike = np.concatenate([album[np.stack(np.triu_indices(len(album), 1))] for album in albums], 1)
    if len(albums) < 2 or not alike.size:
        raise ValueError("balanced_pairs: expected at least two people, and two images of one of them")
    rng, count = numpy_generator(generator), alike.shape[1]
    images, sizes = np.concatenate(albums), np.array(list(map(len, albums)))
    ends, others = sizes.cumsum().repeat(sizes), len(images) - sizes.repeat(sizes)
    first = rng.choice(len(images), count, p=others / others.sum())
    second = (ends[first] + rng.integers(others[first])) % len(images)  # from the album's end round to its start
    pairs = np.concatenate([alike, images[np.stack([first, second])]], 1)
    return pyconv.tensor(pairs[0]), pyconv.tensor(pairs[1]), pyconv.arange(2 * count) < count


def best_threshold(distances: Any, same: Any) -> float:
    """The distance up to which calling pairs the same is right most often. Choose it on people who are not tested."""
    gaps, truth = on_host(distances).astype(np.float64), on_host(same).astype(bool)
    if gaps.ndim != 1 or gaps.shape != truth.shape or truth.all() or not truth.any() or not np.isfinite(gaps).all():
        raise ValueError("best_threshold: expected a finite distance for each pair, and pairs of both kinds")
    values, places = np.unique(gaps, return_inverse=True)
    gains = np.append(0, np.bincount(places, np.where(truth, 1, -1)).cumsum())
    cuts = np.concatenate([[np.nextafter(values[0], -np.inf)], (values[:-1] + values[1:]) / 2, values[-1:]])
    best = np.flatnonzero(gains == gains.max())
    return float(cuts[best[len(best) // 2]])


def verify(first: Tensor, second: Tensor, threshold: float) -> Tensor:
    """Whether each pair of embeddings shows one person."""
    return (first - second).norm(dim=-1) <= threshold


class Match(NamedTuple):
    """Who a face is, or None for somebody unknown; and the distance to the nearest face in the gallery."""

    name: Any
    distance: float


class Gallery:
    """Known people, from one image each or more. A face that is beyond `threshold` from all of them is unknown."""

    def __init__(self, threshold: float) -> None:
        self.threshold = threshold
        self.names: list[Any] = []
        self._parts: list[Tensor] = []

    def add(self, name: Any, embeddings: Tensor) -> None:
        """Enrols an embedding (D), or several (K, D), of one person."""
        if name is None:
            raise ValueError("Gallery: None stands for an unknown face, so it cannot be a name")
        self._parts.append(self._rows(embeddings).clone())
        self.names += [name] * len(self._parts[-1])

    def identify(self, embeddings: Tensor) -> list[Match]:
        """A match for each of the embeddings (N, D)."""
        faces = self._rows(embeddings)
        if not self.names:
            return [Match(None, math.inf)] * len(faces)
        if len(self._parts) > 1:
            self._parts = [pyconv.cat(self._parts)]
        distances, nearest = pyconv.cdist(faces, self._parts[0]).min(1)
        return [
            Match(self.names[index] if distance <= self.threshold else None, distance)
            for distance, index in zip(distances.tolist(), nearest.tolist())
        ]

    def _rows(self, embeddings: Tensor) -> Tensor:
        sizes: Sequence[int] = (self._parts[0] if self._parts else embeddings).shape[-1:]
        if embeddings.ndim not in (1, 2) or embeddings.shape[-1:] != sizes:
            raise ValueError(f"Gallery: expected embeddings (D) or (N, D) with one D for all, got {embeddings._meta}")
        return pyconv.atleast_2d(embeddings.detach())
