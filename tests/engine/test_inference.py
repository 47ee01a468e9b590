"""Inference on few pixels, where the CPU keeps each filter packed or transformed from call to call."""

from functools import partial

import _pyconv
import numpy as np
import pytest
import torch
from draws import picker

import pyconv
import pyconv.nn.functional as F
from pyconv.ops import conv_winograd

DIRECT, WINOGRAD = "conv_forward_strips", "winograd_forward_strips"


@pytest.fixture(params=[name for name in _pyconv.instruction_sets() if name != "portable"], autouse=True)
def instruction_set(request):
    with pyconv.engine.configured(instruction_set=request.param, threads=2, conv_algorithm="auto"):
        yield


def assert_close(found, exact):
    assert np.linalg.norm(found.numpy() - exact.numpy()) <= 1e-5 * np.linalg.norm(exact.numpy())


def exactly(array):
    return torch.tensor(np.asarray(array), dtype=torch.float64)


def kernels_of(step, capsys):
    pyconv.explain(step)
    return capsys.readouterr().out.split()


def random_layer(rng, algorithm):
    """A function of a library's functional module and the layer's tensors, and those tensors."""
    pick = picker(rng)
    inputs, outputs = pick((64, 64), (128, 128), (64, 192), (70, 83), (17, 260), (600, 24))
    if algorithm == "direct":
        taps, stride = pick((1, 1), (1, 1), (3, 3), (1, 2), (4, 3)), (pick(1, 1, 2), pick(1, 1, 3))
        padding, dilation = pick(0, 0, 1, (4, 0)), pick(1, 1, 2)
        image = pick(7, 8, 13), pick(5, 9, 18)
    else:
        taps, stride, padding, dilation = pick((3, 3), (3, 3), (2, 2), (5, 5), (1, 7), (7, 7)), 1, pick(1, 2), 1
        image = pick(8, 14, 21), pick(7, 12)
    activation = pick("relu", "relu6", "silu", None)
    pool = pick(None, None, "max_pool2d", "avg_pool2d")
    normed, residual = pick(True, False), pick(True, False)

    def layer(nn, x, w, bias, variance, other):
        y = nn.conv2d(x, w, bias, stride, padding, dilation)
        y = nn.batch_norm(y, bias, variance) if normed else y
        y = y + other if residual else y
        y = getattr(nn, activation)(y) if activation else y
        return getattr(nn, pool)(y, 2) if pool and min(y.shape[2:]) > 1 else y

    x = rng.standard_normal((pick(1, 1, 2, 3), inputs, *image), np.float32)
    x = pick(x, x.clip(0), (x - 2).clip(0))  # zeros are skipped
    w = rng.standard_normal((outputs, inputs, *taps), np.float32) / np.float32(np.sqrt(inputs))
    shape = torch.conv2d(torch.tensor(x), torch.tensor(w), None, stride, padding, dilation).shape
    vectors = rng.random((2, outputs), np.float32) + 0.5
    return layer, (x, w, *vectors, rng.standard_normal(shape, np.float32))


@pytest.mark.parametrize(("algorithm", "kernel", "count"), [("direct", DIRECT, 28), ("winograd", WINOGRAD, 8)])
def test_random_layers(algorithm, kernel, count, capsys):
    rng = np.random.default_rng(0)
    pyconv.engine.configure(conv_algorithm=algorithm)
    taken = 0
    for case in range(count):
        pyconv.set_num_threads((1, 2, 5, 16)[case % 4])
        layer, arrays = random_layer(rng, algorithm)
        tensors = [pyconv.tensor(array) for array in arrays]
        assert_close(layer(F, *tensors), layer(torch.nn.functional, *map(exactly, arrays)))
        taken += kernel in kernels_of(partial(layer, F, *tensors), capsys)
    assert taken >= 0.75 * count


def test_every_winograd_tile(monkeypatch, capsys):
    rng = np.random.default_rng(0)
    axes = [(taps, side) for (taps, stride), sides in conv_winograd.SIDES.items() if stride == 1 for side in sides]
    algorithms = [tuple(zip(*pair)) for pair in zip(axes, axes[3:] + axes[:3])] + list(conv_winograd.LONG_TILES.items())
    for index, (taps, tile) in enumerate(algorithms):
        if ("forward", tile) not in conv_winograd.AVOIDED:
            monkeypatch.setattr(conv_winograd, "tiles_for", lambda *_, tile=tile: [tile])
            x, w = rng.standard_normal((2, 40, 15, 17), np.float32), rng.standard_normal((50, 40, *taps), np.float32)
            weight, options = pyconv.tensor(w), {"padding": 1, "dilation": (1, 1 + index % 2)}
            with pyconv.engine.configured(conv_algorithm="winograd"):
                layer = partial(F.conv2d, pyconv.tensor(x), weight, **options)
                assert_close(layer(), torch.conv2d(exactly(x), exactly(w), **options))
                assert WINOGRAD in kernels_of(layer, capsys)


@pytest.mark.parametrize(
    ("shape", "wide", "taps", "stride", "padding", "activations", "threads"),
    [
        ((1, 16, 70, 90), 96, (3, 3), 2, 1, ("relu6", "relu6"), 2),
        ((3, 9, 7, 5), 83, (5, 5), 1, 2, ("sigmoid", "hardswish"), 5),
        ((1, 40, 14, 14), 240, (3, 3), 1, 1, ("silu", "relu"), 16),
        ((2, 8, 12, 11), 13, (1, 4), (3, 2), (0, 3), ("leaky_relu", "tanh"), 1),
        ((2, 24, 1, 1), 144, (7, 7), 2, 3, ("relu", "leaky_relu"), 2),
        ((1, 24, 10, 12), 32, (3, 3), 2, 0, ("relu", "relu"), 2),
    ],
)
def test_depthwise_takes_in_the_expansion(shape, wide, taps, stride, padding, activations, threads, capsys):
    def block(nn, x, expand, depthwise, bias, variance):
        y = getattr(nn, activations[0])(nn.batch_norm(nn.conv2d(x, expand), bias, variance))
        y = nn.conv2d(y, depthwise, bias, stride, padding, groups=wide)
        return getattr(nn, activations[1])(nn.batch_norm(y, bias, variance) if threads > 1 else y)

    pyconv.set_num_threads(threads)
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(size, np.float32) for size in (shape, (wide, shape[1], 1, 1), (wide, 1, *taps))]
    arrays += list(rng.random((2, wide), np.float32) + 0.5)
    step = partial(block, F, *map(pyconv.tensor, arrays))
    assert_close(step(), block(torch.nn.functional, *map(exactly, arrays)))
    assert "expand_depthwise_strips" in kernels_of(step, capsys)


def test_an_expansion_that_is_needed_again_is_stored():
    x, expand, depthwise = pyconv.randn(1, 64, 6, 6), pyconv.randn(128, 64, 1, 1), pyconv.randn(128, 1, 3, 3)
    wide = F.conv2d(x, expand)
    y = F.conv2d(wide, depthwise, padding=1, groups=128)
    pyconv.engine.flush()
    exact = torch.conv2d(exactly(x.tolist()), exactly(expand.tolist()))
    assert_close(wide, exact)
    assert_close(y, torch.conv2d(exact, exactly(depthwise.tolist()), padding=1, groups=128))


@pytest.mark.parametrize(("side", "kernel"), [(1, DIRECT), (3, DIRECT), (16, WINOGRAD)])
def test_every_change_of_a_weight_is_seen(side, kernel, capsys):
    pyconv.manual_seed(0)
    layer, x = pyconv.nn.Conv2d(64, 64, 3, padding=1, bias=False), pyconv.randn(1, 64, side, side)

    def check():
        exact = torch.conv2d(exactly(x.numpy()), exactly(layer.weight.tolist()), padding=1)
        with pyconv.no_grad():
            assert_close(layer(x), exact)
            assert_close(layer(x), exact)

    check()
    assert kernel in kernels_of(lambda: layer(x).detach(), capsys)
    layer(x).square().mean().backward()
    pyconv.optim.SGD(layer.parameters(), lr=1).step()
    check()
    layer.load_state_dict({"weight": pyconv.randn(64, 64, 3, 3)})
    check()
    layer.weight.data[5, :, 1] = 9
    check()
    shared = layer.weight.detach().numpy()
    for _ in range(2):
        shared *= -2
        check()
    shared[7] = 50
    del shared
    check()


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_skipped_zeros_hide_no_bad_weight(bad):
    x, w = np.zeros((1, 64, 8, 8), np.float32), np.ones((128, 64, 1, 1), np.float32)
    w[70, 9] = bad
    weight = pyconv.tensor(w)
    y = F.conv2d(pyconv.tensor(x), weight).numpy()
    assert np.isnan(y[0, 70]).all() and not np.delete(y, 70, axis=1).any()


@pytest.mark.parametrize("taps", [1, 3])
def test_nan_shows_and_stays_in_its_sample(taps):
    x, weight = np.zeros((3, 64, 8, 8), np.float32), pyconv.ones(128, 64, taps, taps)
    x[1, 63, 7, 7] = np.nan
    y = F.conv2d(pyconv.tensor(x), weight, padding=taps // 2).relu().numpy()
    assert np.isnan(y).any((1, 2, 3)).tolist() == [False, True, False]


@pytest.mark.parametrize("every", [1, 2])
def test_long_sums_of_equal_terms(every, capsys):
    x, weight = pyconv.zeros(32, 2048, 4, 4), pyconv.full((64, 2048, 4, 4), 0.1)
    x[:, ::every] = 0.1
    pyconv.engine.configure(conv_algorithm="direct")
    assert_close(F.conv2d(x, weight), torch.full((32, 64, 1, 1), 327.68 / every))
    assert DIRECT in kernels_of(lambda: F.conv2d(x, weight), capsys)


def test_training_packs_nothing_ahead(capsys):
    model = pyconv.nn.Sequential(pyconv.nn.Conv2d(3, 64, 3), pyconv.nn.ReLU(), pyconv.nn.Conv2d(64, 64, 3))
    plan = kernels_of(lambda: model(pyconv.randn(1, 3, 12, 12)).sum(), capsys)  # the loss is read before `backward`
    assert "conv_forward" in plan and DIRECT not in plan and WINOGRAD not in plan
