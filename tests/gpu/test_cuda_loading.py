"""A loader's images travel to the GPU as bytes, and are the same tensors wherever they are used."""

import copy
import pickle

import _pyconv
import numpy as np
import pytest

import pyconv
from pyconv.utils.data import DataLoader
from pyconv.vision import transforms
from pyconv.vision.datasets.base import ArrayDataset

PIXELS = np.random.default_rng(0).integers(256, size=(4, 5, 6, 3), dtype=np.uint8)
MEAN, STD = np.float32([0.5, 0.4, 0.3]), np.float32([0.2, 0.3, 0.7])
PLAIN = PIXELS / np.float32(255)


def first_batch(gpu, normalizations=0):
    pyconv.cuda.synchronize(gpu)
    steps = [transforms.ToTensor(), *[transforms.Normalize(MEAN.tolist(), STD.tolist())] * normalizations]
    dataset = ArrayDataset(transform=transforms.Compose(steps))
    dataset.data, dataset.targets = PIXELS, [0, 1, 2, 3]
    return next(iter(DataLoader(dataset, 4)))[0]


def pixels_of(x):
    return x.cpu().numpy().transpose(0, 2, 3, 1)


@pytest.mark.parametrize("normalizations", [0, 1, 2])
def test_a_batch_is_uploaded_as_bytes_and_has_the_bits_of_the_cpus(gpu, normalizations, monkeypatch):
    x, expected, upload, uploaded = first_batch(gpu, normalizations), PLAIN, _pyconv.upload, []
    for _ in range(normalizations):
        expected = (expected - MEAN) / STD
    monkeypatch.setattr(_pyconv, "upload", lambda array, place: uploaded.append(array.nbytes) or upload(array, place))
    np.testing.assert_array_equal(pixels_of(x.to(gpu)), expected)
    assert max(uploaded) == PIXELS.size * (4 if normalizations == 2 else 1)
    np.testing.assert_array_equal(pixels_of(x), expected)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.zero_(),
        lambda x: x.mul_(2),
        lambda x: x[1:3].fill_(7),
        lambda x: x.detach().copy_(pyconv.ones(4, 3, 5, 6)),
        lambda x: x.numpy().fill(3),
        lambda x: x.__setitem__(pyconv.tensor([0, 2]), 5),
    ],
)
def test_a_write_before_the_move_is_kept(gpu, change):
    x, twin = first_batch(gpu), pyconv.tensor(PLAIN.transpose(0, 3, 1, 2))
    change(x), change(twin)
    np.testing.assert_array_equal(pixels_of(x.to(gpu)), pixels_of(twin))


def test_views_and_copies_of_a_batch_move_too(gpu):
    assert first_batch(gpu)[1, :, 2, 3].to(gpu).tolist() == PLAIN[1, 2, 3].tolist()
    for duplicate in copy.deepcopy, pyconv.clone, lambda x: pickle.loads(pickle.dumps(x)):
        np.testing.assert_array_equal(pixels_of(duplicate(first_batch(gpu)).to(gpu)), PLAIN)
