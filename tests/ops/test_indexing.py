"""What the case table can't show of indexing: random keys, replay, shared memory and faults."""

import numpy as np
import pytest
import torch

import pyconv


def random_key(rng, shape):
    key, length = [], rng.integers(1, 4)
    for extent in shape[: rng.integers(1, len(shape) + 1)]:
        choices = (
            int(rng.integers(-extent, extent)),
            slice(int(rng.integers(-extent, extent)), None, int(rng.integers(1, 3))),
            rng.integers(-extent, extent, length),
            rng.integers(extent, size=(2, 1)),
        )
        key += [None] * (rng.random() < 0.1) + [choices[rng.integers(len(choices))]]
    return tuple(key)


def test_random_keys_on_random_layouts_match_pytorch(device):
    rng = np.random.default_rng(0)
    for _ in range(100):
        array = rng.integers(-9, 9, rng.integers(1, 12, rng.integers(1, 5))).astype(np.float32)
        array = array.transpose(rng.permutation(array.ndim))
        key, results = random_key(rng, array.shape), []
        for lib, place in ((torch, "cpu"), (pyconv, device)):
            x = lib.tensor(array, device=place, requires_grad=True)
            written = x * 2
            written[key] = x[key] + 1
            (x[key] * x[key]).sum().backward()
            results.append([each.tolist() for each in (x[key], written, x.grad)])
        assert results[0] == results[1], (array.shape, key)


def test_the_last_of_repeated_writes_wins(device):
    x = pyconv.zeros(3, device=device)
    x[pyconv.arange(9000, device=device) % 2] = pyconv.arange(9000.0, device=device)
    assert x.tolist() == [8998, 8999, 0]


def test_batches_of_a_permutation_share_one_plan(device):
    data, order = pyconv.arange(100, device=device) * 10, pyconv.randperm(100, device=device)
    expected = (order * 10).tolist()
    assert data[order[:25]].tolist() == expected[:25]
    plans = pyconv.engine.plans_made()
    for start in (25, 50, 75):
        assert data[order[start : start + 25]].tolist() == expected[start : start + 25]
    assert pyconv.engine.plans_made() == plans


def test_a_bad_index_loses_nothing(device):
    x = pyconv.ones(3, device=device)
    x.tolist()
    with pytest.raises(IndexError, match="7"):
        x[pyconv.tensor([0, 7])] = 5
        x.tolist()
    assert x.tolist() == [1, 1, 1]


def test_writes_show_in_views_and_shared_memory_but_not_in_earlier_results(device):
    array = np.zeros((2, 3), np.float32)
    for x in (pyconv.from_numpy(array), pyconv.zeros(2, 3, device=device)):
        row, copy, shifted, picked = x[1], x.clone(), x + 1, x[[1]]
        x[1, 0] = 4
        x.T[2:] = 5
        x[[1], [1]] = 6
        x.diagonal()[0] = 7
        assert (x.tolist(), row.tolist()) == ([[7, 0, 5], [4, 6, 5]], [4, 6, 5])
        assert (copy.sum().item(), shifted.sum().item(), picked.sum().item()) == (0, 6, 0)
    assert array.tolist() == [[7, 0, 5], [4, 6, 5]]
