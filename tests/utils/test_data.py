"""Data sets, samplers and the loader."""

import collections
import multiprocessing
import os
import signal
import time

import numpy as np
import pytest
import torch

import pyconv
from pyconv.utils import data
from pyconv.utils.data import DataLoader
from pyconv.vision import transforms as T
from pyconv.vision.datasets.base import ArrayDataset

Point = collections.namedtuple("Point", "x y")


class Calls(data.Dataset):
    def __init__(self, make, size=6):
        self.make, self.size = make, size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.make(index)


class Digits(ArrayDataset):
    def __init__(self, **options):
        super().__init__(**options)
        self.data = pyconv.tensor(np.random.default_rng(0).integers(256, size=(7, 4, 5), dtype=np.uint8))
        self.targets = pyconv.arange(7)


def plain(value):
    """A batch of either library, as values that can be compared."""
    if hasattr(value, "numpy"):
        return str(value.dtype).split(".")[1], value.tolist()
    if isinstance(value, dict):
        return {key: plain(field) for key, field in value.items()}
    return (type(value), list(map(plain, value))) if isinstance(value, list | tuple) else value


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    "options",
    [{"batch_size": 4}, {"batch_size": 4, "drop_last": True}, {"batch_size": None}, {"batch_sampler": [[5, 0], [2]]}],
)
def test_batches_are_pytorchs(options, workers):
    def loader(library, utilities, workers):
        def sample(i):
            fields = {"name": f"n{i}", "point": Point(i, i / 2), "odd": i % 2 == 1, "byte": np.uint8(i)}
            return library.full((2,), i), np.full((1, 2), i, np.float32), fields, library.tensor(1.5)

        return utilities.DataLoader(Calls(sample), num_workers=workers, **options)

    ours, theirs = loader(pyconv, data, workers), loader(torch, torch.utils.data, 0)
    assert (len(ours), plain(list(ours))) == (len(theirs), plain(list(theirs)))


def test_joining_and_splitting():
    rows = data.TensorDataset(pyconv.arange(10), pyconv.arange(10.0)[:, None])
    parts = data.random_split(rows, [0.65, 0.35], pyconv.Generator().manual_seed(1))
    assert list(map(len, parts)) == [7, 3]
    assert [part.indices for part in parts] == [
        part.indices for part in data.random_split(rows, [7, 3], pyconv.Generator().manual_seed(1))
    ]
    for dataset, expected in ((parts[1], parts[1].indices), (parts[0] + parts[1], parts[0].indices + parts[1].indices)):
        ((numbers, floats),) = DataLoader(dataset, 10)
        assert numbers.tolist() == floats[:, 0].tolist() == expected
    assert sorted(expected) == list(range(10))
    with pytest.raises(ValueError, match="10 samples"):
        data.random_split(rows, [5, 4])


def test_samplers():
    pyconv.manual_seed(0)
    sampler = data.RandomSampler(range(50))
    assert sorted(first := list(sampler)) == list(range(50)) and first != list(sampler)
    assert collections.Counter(data.RandomSampler(range(3), num_samples=6)) == {0: 2, 1: 2, 2: 2}
    assert sorted(data.SubsetRandomSampler(pyconv.tensor([7, 3]))) == [3, 7]
    drawn = collections.Counter(data.WeightedRandomSampler([0, 1, 9], 1000))
    assert drawn[0] == 0 and 70 < drawn[1] < 130
    for drop_last, expected in ((False, [0, 0, 1, 1, 2, 3, 4, 5, 6]), (True, [0, 1, 2, 3, 4, 5])):
        shares = [data.DistributedSampler(range(7), 3, rank, False, drop_last=drop_last) for rank in range(3)]
        assert sorted(index for share in shares for index in share) == expected
    shares = [data.DistributedSampler(range(20), 2, rank) for rank in range(2)]
    assert sorted([*(first := list(shares[0])), *shares[1]]) == list(range(20))
    shares[0].set_epoch(1)
    assert list(shares[0]) != first


def test_built_in_sets_do_no_work_for_each_image(monkeypatch):
    dataset = Digits(transform=T.Compose([T.Pad(1), T.ToTensor(), T.Normalize(0.1, 0.3)]))
    dataset.data, dataset.targets = dataset.data[1:], dataset.targets[1:]
    dataset.targets[5] = 0
    subset = data.Subset(data.Subset(dataset, pyconv.tensor([5, 1, 3])), [2, 0])
    expected = plain(data.default_collate([subset[0], subset[1]]))
    monkeypatch.setattr("PIL.Image.frombytes", None)
    assert plain(list(DataLoader(subset, 2, num_workers=2))[0]) == expected
    assert expected[1][1] == ("int64", [4, 0])


def test_subclasses_are_obeyed():
    class Indexed(Digits):
        def __getitem__(self, index):
            return super().__getitem__(index)[0].width, index

    class Doubled(T.ToTensor):
        def __call__(self, image):
            return super().__call__(image) * 0 + image.height

    assert plain(next(iter(DataLoader(Indexed(), 2))))[1] == [("int64", [5, 5]), ("int64", [0, 1])]
    images, labels = next(iter(DataLoader(Digits(transform=Doubled(), target_transform=float), 2)))
    assert (images.mean().item(), labels.dtype) == (4, pyconv.float64)


@pytest.mark.parametrize("workers, expected", [(0, [[0, 1], [2, 3], [4]]), (2, [[0, 2], [1, 3], [4]])])
def test_streams(workers, expected):
    class Numbers(data.IterableDataset):
        def __iter__(self):
            info = data.get_worker_info()
            return iter(range(info.id, 5, info.num_workers) if info else range(5))

    loader = DataLoader(Numbers(), 2, num_workers=workers, persistent_workers=workers > 0)
    assert [batch.tolist() for _ in range(2) for batch in loader] == expected * 2


def test_workers_are_seeded_apart_and_repeat():
    def run():
        pyconv.manual_seed(3)
        dataset = Calls(lambda _: (np.random.rand(), pyconv.rand(()), data.get_worker_info().dataset.mark), 2)
        mark = lambda worker: setattr(data.get_worker_info().dataset, "mark", worker)  # noqa: E731
        loader = DataLoader(dataset, num_workers=2, worker_init_fn=mark)
        return np.array([[field.item() for field in batch] for _ in range(2) for batch in loader])

    first = run()
    assert len(np.unique(first[:, :2])) == 8 and first[:, 2].tolist() == [0, 1, 0, 1]
    np.testing.assert_array_equal(first, run())


@pytest.mark.parametrize("workers", [0, 1])
def test_a_bad_sample_raises_and_the_pass_goes_on(workers):
    batches = iter(DataLoader(Calls(lambda index: 6 // index), num_workers=workers))
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert [batch.item() for batch in batches] == [6, 3, 2, 1, 1]


def test_workers_stop():
    def stall(index):
        return index and time.sleep(60) or 0

    def interrupt(index):
        os.kill(os.getppid(), signal.SIGINT)
        time.sleep(60)

    others = set(multiprocessing.active_children())
    for _ in DataLoader(Calls(stall), num_workers=2):
        assert len(set(multiprocessing.active_children()) - others) == 2
        break
    with pytest.raises(RuntimeError, match="timed out"):
        list(DataLoader(Calls(stall), num_workers=1, timeout=0.1))
    with pytest.raises(RuntimeError, match="exited unexpectedly with code 3"):
        list(DataLoader(Calls(lambda _: os._exit(3)), num_workers=1))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            list(DataLoader(Calls(interrupt), num_workers=1))
    finally:
        signal.signal(signal.SIGINT, handler)
    assert set(multiprocessing.active_children()) == others


def test_spawned_workers():
    loader = DataLoader(range(3), 2, num_workers=1, multiprocessing_context="spawn")
    assert [batch.tolist() for batch in loader] == [[0, 1], [2]]


@pytest.mark.parametrize(
    "options, message",
    [
        ({"batch_size": 0}, "positive"),
        ({"shuffle": True, "sampler": [0]}, "not both"),
        ({"batch_sampler": [[0]], "batch_size": 2}, "replaces"),
        ({"persistent_workers": True}, "num_workers"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        DataLoader(range(3), **options)


def test_images_need_to_tensor():
    with pytest.raises(TypeError, match="add ToTensor"):
        list(DataLoader(Digits()))
