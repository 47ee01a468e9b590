"""Random programs give the same values fused, unfused and in PyTorch."""

import random

import numpy as np
import pytest
import torch

import pyconv
from pyconv.engine import configured

SHAPE = (2, 4, 4, 4)

# Each takes the library, two tensors of SHAPE and a number, and gives a tensor of SHAPE.
PURE = [
    lambda lib, a, b, n: a + b * n,
    lambda lib, a, b, n: (a - b).tanh(),
    lambda lib, a, b, n: (a * b).sigmoid() - n,
    lambda lib, a, b, n: lib.where(a > n, a, b / 2),
    lambda lib, a, b, n: a.relu() - b.mean(1, keepdim=True),
    lambda lib, a, b, n: (a @ b / 4).sin(),
    lambda lib, a, b, n: a.clone(),
    lambda lib, a, b, n: lib.cat([a[:, 1:], b[:, :1]], 1),
    lambda lib, a, b, n: a[:1].expand(SHAPE) * n,
    lambda lib, a, b, n: lib.conv2d(a, b.repeat(2, 1, 1, 1)[:, :, :3, :3] / 8, b[0, 0, 0], padding=1).relu(),
    lambda lib, a, b, n: lib.conv2d(a, b[0, :, :, :1, None], padding=0).tanh() + a,
    lambda lib, a, b, n: lib.nn.functional.linear(a, b[0, 0], b[1, 1, 1]).tanh(),
    lambda lib, a, b, n: lib.nn.functional.avg_pool2d(a.relu(), 2).repeat(1, 1, 2, 2),
    lambda lib, a, b, n: lib.ones_like(a) * n,
]
ALIASES = [
    lambda a: a.transpose(1, 3),
    lambda a: a.permute(0, 2, 3, 1),
    lambda a: a.unsqueeze(2).squeeze(2),
    lambda a: a[:],
]
WINDOWS = [
    lambda a, i: a,
    lambda a, i: a[i % 2],
    lambda a, i: a[:, i % 3 : i % 3 + 2],
    lambda a, i: a[..., i % 2 :: 2],
    lambda a, i: a.transpose(1, 2)[:, i % 4][..., 1:],
    lambda a, i: a[:, 1:][:, i % 2 :][:, :2],
]
WRITES = [
    lambda window, source, n: window.add_(source),
    lambda window, source, n: window.mul_(n),
    lambda window, source, n: window.copy_(source),
    lambda window, source, n: window.fill_(n),
    lambda window, source, n: window.sub_(source, alpha=n),
]


def run_program(lib, seed, data_seed, device, differentiate):
    """The program's structure comes from `seed`, and its numbers and offsets from `data_seed`."""
    choices, data = random.Random(seed), np.random.default_rng(data_seed)
    place = "cpu" if lib is torch else device
    leaves = [lib.tensor(data.normal(size=SHAPE), device=place, requires_grad=differentiate) for _ in range(3)]
    pool, held, seen, arrays = [leaf * 1 for leaf in leaves], [], [], []
    for _ in range(24):
        a, b, slot = choices.choice(pool), choices.choice(pool), choices.randrange(len(pool))
        number, offset, action = float(data.normal()), int(data.integers(12)), choices.random()
        if action < 0.4:
            # PyTorch refuses to differentiate through what is later changed in place.
            operands = (a.clone(), b.clone()) if differentiate else (a, b)
            result = choices.choice(PURE)(lib, *operands, number)
            pool[slot] = result.clone() if differentiate else result
        elif action < 0.5:
            pool[slot] = choices.choice(ALIASES)(a)
        elif action < 0.8:
            window = choices.choice(WINDOWS)
            choices.choice(WRITES)(window(a, offset), window(b, offset + 1).clone(), number)
        elif action < 0.9:
            held.append(choices.choice(WINDOWS)(a.detach() if choices.random() < 0.5 else a, offset))
        elif action < 0.96 or differentiate or device != "cpu":
            seen.append(a.sum().item())
        else:
            arrays.append(a.numpy())
            choices.choice(arrays)[0, 1] += number
    if differentiate:
        sum((each * each).sum() for each in pool + held + [leaf * 1 for leaf in leaves]).backward()
        held += [leaf.grad for leaf in leaves]
    return [np.array(each.detach().cpu().tolist()) for each in pool + held] + [np.array(seen), *arrays]


@pytest.mark.parametrize("differentiate", [False, True])
@pytest.mark.parametrize("seed", range(30))
def test_random_program(seed, differentiate, device):
    for data_seed in range(2):  # the second round replays the plans of the first
        expected = run_program(torch, seed, data_seed, device, differentiate)
        fused = run_program(pyconv, seed, data_seed, device, differentiate)
        for ours, theirs in zip(fused, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9)
    with configured(eager=True):
        unfused = run_program(pyconv, seed, data_seed, device, differentiate)
    for ours, theirs in zip(fused, unfused, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9)
