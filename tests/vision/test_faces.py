"""Mining against plain loops, losses against PyTorch, and verification and identification."""

from collections import Counter

import numpy as np
import pytest
import torch

import pyconv
from pyconv.vision import faces

LABELS = [3, 1, 3, 7, 1, 1, 9, 3, 7, 1]


def triplets_by_loops(points, labels, mining):
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    for anchor, row in enumerate(distances):
        positives = [k for k, label in enumerate(labels) if label == labels[anchor] and k != anchor]
        negatives = sorted((k for k, label in enumerate(labels) if label != labels[anchor]), key=row.__getitem__)
        if mining == "hard" and positives:
            yield anchor, max(positives, key=row.__getitem__), negatives[0]
        for positive in positives if mining == "semi-hard" else ():
            yield anchor, positive, next((k for k in negatives if row[k] > row[positive]), negatives[-1])


@pytest.mark.parametrize("mining", ["hard", "semi-hard"])
@pytest.mark.parametrize("seed", range(3))
def test_mining_with_equal_distances(device, mining, seed):
    points = np.random.default_rng(seed).integers(3, size=(10, 2)).astype(np.float32)
    mined = faces.mine_triplets(pyconv.tensor(points, device=device), pyconv.tensor(LABELS, device=device), mining)
    assert list(zip(*(rows.tolist() for rows in mined))) == list(triplets_by_loops(points, LABELS, mining))


@pytest.mark.parametrize("mining", ["hard", "semi-hard"])
def test_triplet_loss_matches_pytorch(device, mining):
    points = np.random.default_rng(0).normal(size=(10, 5))
    ours, theirs = pyconv.tensor(points, device=device, requires_grad=True), torch.tensor(points, requires_grad=True)
    loss = faces.triplet_loss(ours, pyconv.tensor(LABELS, device=device), 0.7, mining)
    rows = zip(*triplets_by_loops(points, LABELS, mining))
    expected = torch.nn.TripletMarginLoss(0.7, eps=0)(*(theirs[list(each)] for each in rows))
    loss.backward()
    expected.backward()
    assert loss.item() == pytest.approx(expected.item())
    np.testing.assert_allclose(ours.grad.tolist(), theirs.grad, atol=1e-12)


@pytest.mark.parametrize("mining", ["hard", "semi-hard"])
@pytest.mark.parametrize(("labels", "expected"), [([0, 0, 0], 0), ([0, 1, 2], 0), ([0, 0, 1], 0.25)])
def test_no_triplets_or_equal_embeddings_give_no_nan(mining, labels, expected):
    points = pyconv.ones(3, 2, requires_grad=True)
    loss = faces.triplet_loss(points, pyconv.tensor(labels), 0.25, mining)
    loss.backward()
    assert (loss.item(), points.grad.tolist()) == (expected, [[0, 0]] * 3)


def test_contrastive_loss(device):
    first = pyconv.tensor([[3.0, 4], [0.6, 0.8], [3, 4], [0, 0]], device=device, requires_grad=True)
    same = pyconv.tensor([True, False, False, False], device=device)
    losses = faces.contrastive_loss(first, first.detach() * 0, same, 2, "none")
    losses.sum().backward()
    assert losses.tolist() == pytest.approx([12.5, 0.5, 0, 2])
    np.testing.assert_allclose(first.grad.tolist(), [[3, 4], [-0.6, -0.8], [0, 0], [0, 0]], rtol=1e-6)
    with pytest.raises(ValueError, match="must be bool"):  # papers disagree on which of 0 and 1 means the same
        faces.contrastive_loss(first, first, same.long())


def test_sampler():
    pyconv.manual_seed(0)
    sampler = faces.PKSampler(LABELS, people=3, images=2, batches=20)
    batches = list(sampler)
    for batch in batches:
        assert list(Counter(LABELS[k] for k in batch).values()) == [2, 2, 2]
        assert len(set(batch)) == 6 - (6 in batch)  # only the person with one image has it twice
    assert len(batches) == len(sampler) == 20 and set(sum(batches, [])) == set(range(10))
    assert list(sampler) != batches
    pyconv.manual_seed(0)
    assert list(sampler) == batches
    with pytest.raises(ValueError, match="needs 5 people"):
        faces.PKSampler(LABELS, 5, 2)


def test_balanced_pairs():
    labels = pyconv.tensor(LABELS * 3)
    first, second, same = faces.balanced_pairs(labels)
    assert pyconv.equal(labels[first] == labels[second], same) and same.float().mean() == 0.5
    assert len({frozenset(pair) for pair in zip(first[same].tolist(), second[same].tolist())}) == 66 + 36 + 15 + 3


@pytest.mark.parametrize("seed", range(5))
def test_no_threshold_beats_the_best(seed):
    rng = np.random.default_rng(seed)
    same = rng.random(40) < 0.5
    distances = rng.integers(8, size=40) + (seed - 1) * ~same + 1.0
    points = pyconv.tensor(distances)[:, None]
    verdicts = faces.verify(points, points * 0, faces.best_threshold(distances, same))
    assert (verdicts.numpy() == same).sum() == max(((distances <= cut) == same).sum() for cut in range(-1, 13))


def test_gallery(device):
    gallery, asked = faces.Gallery(1.5), pyconv.tensor([[0.0, 1], [9, 0], [3, 4]], device=device)
    assert gallery.identify(asked[0]) == [(None, np.inf)]
    gallery.add("Ada", pyconv.zeros(2, device=device))
    gallery.add(0, pyconv.tensor([[20.0, 0], [9, 0]], device=device))
    assert gallery.identify(asked) == [("Ada", 1), (0, 0), (None, 5)]
    with pytest.raises(ValueError, match="one D"):
        gallery.add("Bo", pyconv.zeros(3, device=device))


def test_embeddings_have_length_one():
    embeddings = faces.EmbeddingNet(1, 6, width=4)(pyconv.rand(3, 1, 20, 16))
    assert embeddings.shape == (3, 6) and embeddings.norm(dim=1).tolist() == pytest.approx([1] * 3)
