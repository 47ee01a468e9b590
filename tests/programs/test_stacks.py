"""Random networks, with branches and held maps, give the results and gradients of PyTorch and of unfused calls."""

import contextlib
import os
import random

import numpy as np
import pytest
import torch

import pyconv
from pyconv.engine import configured

SEEDS = range(int(os.environ.get("PYCONV_TEST_SEEDS", 24)))
ACTIVATIONS = ["relu", "relu", "relu6", "leaky_relu", "tanh", "sigmoid", "silu", "gelu", "elu", "hardswish"]


def run_stack(lib, seed, dtype, device="cpu", autocast=False):
    """Everything that a random network shows: its output, the maps that are held, statistics and gradients."""
    F, pick, rng = lib.nn.functional, random.Random(seed), np.random.default_rng(seed)
    train, leaves, shown = pick.random() < 0.8, [], []

    def new(*shape, scale=1.0, grad=0.85):
        values = rng.normal(0, scale, shape).astype(np.float32)
        wanted = pick.random() < grad and train
        leaves.append(lib.tensor(values, dtype=getattr(lib, dtype), device=device, requires_grad=wanted))
        return leaves[-1]

    def conv(x, same=False):
        channels, kernel = x.shape[1], pick.choice([(1, 1), (3, 3), (3, 3), (3, 3), (5, 5), (2, 2), (1, 3), (7, 7)])
        filters = channels if same else pick.choice([1, 3, 8, 16, 20, 32, 48])
        groups = pick.choice([1, 1, 1, channels, 2 - channels % 2])
        filters += -filters % groups
        weight = new(filters, channels // groups, *kernel, scale=(kernel[0] * kernel[1] * channels / groups) ** -0.5)
        bias = new(filters) if pick.random() < 0.6 else None
        if same:
            return F.conv2d(x, weight, bias, padding="same", dilation=pick.choice([1, 1, 2]), groups=groups)
        return F.conv2d(x, weight, bias, pick.choice([1, 1, 2]), (kernel[0] // 2, kernel[1] // 2), groups=groups)

    def norm(x):
        mean, var = new(x.shape[1], grad=0), new(x.shape[1], grad=0).abs() + 0.5
        shown.extend([mean, var])
        affine = [new(x.shape[1]), new(x.shape[1])] if pick.random() < 0.8 else []
        training = pick.random() < 0.7 and x.numel() >= 16 * x.shape[1]
        return F.batch_norm(x, mean, var, *affine, training=training, eps=0.1)

    def pool(x):
        options = pick.choice([(2,), (2,), (2,), (3, 2, 1), (2, 1)]) if min(x.shape[2:]) > 1 else (1,)
        return pick.choice([F.max_pool2d, F.max_pool2d, F.avg_pool2d])(x, *options, ceil_mode=pick.random() < 0.2)

    def maybe(chance, layer, x):
        y = layer(x) if pick.random() < chance else x
        if pick.random() < 0.06:
            shown.append(y)
        if pick.random() < 0.02:
            y.sum().item()
        return y

    def block(x):
        residual = pick.random() < 0.4
        y = maybe(0.5, norm, maybe(0.9, lambda x: conv(x, residual), x))
        if residual:
            y = y + maybe(0.3, norm, x) if pick.random() < 0.5 else x + y
        y = maybe(0.1, pool, y)
        y = maybe(0.8, getattr(F, pick.choice(ACTIVATIONS)), y)
        return maybe(0.25, pick.choice(odd_layers), maybe(0.5, pool, y))

    odd_layers = [
        lambda x: lib.cat([x, conv(x, True)], 1),
        lambda x: x[:, x.shape[1] // 2 :, :, x.shape[3] // 3 :],
        lambda x: x.transpose(2, 3),
        lambda x: x * F.adaptive_avg_pool2d(x, 1).sigmoid(),
        lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
        lambda x: F.conv_transpose2d(x, new(x.shape[1], 5, 4, 4, scale=0.1), new(5), 2, 1),
        lambda x: x + x,
        lambda x: F.pad(x, (1, 0, 0, 2)),
    ]
    with lib.autocast(device, lib.bfloat16) if autocast else contextlib.nullcontext():
        x = new(pick.choice([1, 2, 5]), pick.choice([1, 3, 16]), pick.randint(4, 14), pick.randint(4, 14), grad=0.3)
        for _ in range(pick.randint(1, 4)):
            x = block(x)
        features = x.flatten(1) if pick.random() < 0.6 else x.mean((2, 3))
        logits = F.linear(features, new(4, features.shape[1], scale=features.shape[1] ** -0.5, grad=1), new(4))
        loss = F.cross_entropy(logits, lib.tensor(rng.integers(4, size=len(logits)), device=device))
    del x, features
    if train:
        sum([each.mean() for each in shown if each.requires_grad and pick.random() < 0.5], loss).backward()
    results = [loss, logits, *shown], [leaf.grad for leaf in leaves if leaf.grad is not None]
    types = [str(each.dtype).rpartition(".")[2] for part in results for each in part]
    return types, [[np.array(each.tolist()) for each in part] for part in results]


def worst_error(found, expected):
    """Relative to the largest of its kind, since a bias before batch norm has a gradient of rounding alone."""
    errors = []
    for ours, theirs in zip(found, expected, strict=True):
        scale = max(map(np.linalg.norm, theirs), default=1)
        errors += [np.linalg.norm(a - b) / scale for a, b in zip(ours, theirs, strict=True)]
    return np.max(errors)


@pytest.mark.filterwarnings("ignore:Using padding")
@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_stack(seed, device):
    _, expected = run_stack(torch, seed, "float64")
    assert worst_error(run_stack(pyconv, seed, "float64", device)[1], expected) < 1e-11
    with configured(tf32=False):
        assert worst_error(run_stack(pyconv, seed, "float32", device)[1], expected) < 2e-5


@pytest.mark.filterwarnings("ignore:Using padding")
@pytest.mark.parametrize("seed", SEEDS[::6])
@pytest.mark.parametrize(("dtype", "autocast"), [("float16", False), ("bfloat16", False), ("float32", True)])
def test_a_random_stack_in_16_bits(seed, dtype, autocast):
    """Rounding flips winners and signs, so the measure is PyTorch's own error in the same type."""
    _, exact = run_stack(torch, seed, "float64")
    types, expected = run_stack(torch, seed, dtype, autocast=autocast)
    our_types, found = run_stack(pyconv, seed, dtype, autocast=autocast)
    assert our_types == types
    assert worst_error(found[:1], exact[:1]) < 4 * max(worst_error(expected[:1], exact[:1]), 2**-8)
    assert worst_error(found, exact) < max(4 * worst_error(expected, exact), 0.25)
