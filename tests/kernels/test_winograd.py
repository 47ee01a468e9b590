"""Each Winograd algorithm, in all three passes, against float64 PyTorch."""

from dataclasses import replace

import _pyconv
import numpy as np
import pytest
import torch
from draws import picker
from kernels.test_conv import ACTIVATIONS, Layer, check, reference, run_passes

import pyconv
from pyconv.ops.conv_winograd import AVOIDED, LONG_TILES, SIDES

AXES = [(taps, stride, side) for (taps, stride), sides in SIDES.items() for side in sides]
# The error of two different axes lies between those of each with itself. Only a lone row of 7 has a scheme of its own.
ALGORITHMS = [tuple(zip(axis, axis)) for axis in AXES[1:]]
ALGORITHMS += [(taps, (1, 1), tile) for taps, tile in [*LONG_TILES.items(), ((1, 7), (2, 4))]]


@pytest.fixture(params=[name for name in _pyconv.instruction_sets() if name != "portable"])
def target(request):
    return request.param


def random_layers(taps, stride, tile, count):
    pick = picker(np.random.default_rng([*taps, *stride, *tile]))
    while count:
        dilation = pick((1, 1), (1, 1), (2, 3), (5, 1)) if stride == (1, 1) else (1, 1)
        groups = pick(1, 1, 1, 3)
        layer = Layer(
            groups=groups,
            batch=pick(1, 2, 5),
            image=(pick(1, 4, 7, 10), pick(2, 5, 8, 17)),
            inputs=groups * pick(1, 7, 16, 35, 70),
            outputs=groups * pick(2, 16, 21, 83),
            taps=taps,
            stride=stride,
            padding=tuple(pick(0, 1, 1, 2, 6) for _ in range(4)),
            dilation=dilation,
            pool=pick("none", "none", "max", "avg") if dilation == (1, 1) else "none",
            activation=pick(*ACTIVATIONS),
            extras=pick(True, False),
            threads=pick(1, 2, 5),
            tile=tile,
        )
        # A layer that sees only padding has no relative error.
        if min(layer.output) >= (1 if layer.pool == "none" else 2) and reference(layer)[1]["dw"].any():
            count -= 1
            yield layer


@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=str)
def test_random_geometries(target, algorithm):
    for layer in random_layers(*algorithm, count=4):
        check(target, layer)


def test_unlike_axes(target):
    for down, across in zip(AXES, AXES[7:] + AXES[:7]):
        for layer in random_layers(*zip(down, across), count=1):
            check(target, layer)


# Each crosses a block, band, chunk or round, under one way of sharing the work.
@pytest.mark.parametrize(
    "layer",
    [
        Layer(5, (30, 34), 20, 70, pool="max", activation="relu", tile=(4, 4)),
        Layer(3, (33, 33), 270, 9, threads=3, tile=(4, 4)),
        Layer(1, (7, 7), 300, 150, threads=16, tile=(4, 4)),
        Layer(9, (16, 16), 150, 140, tile=(4, 4), threads=64),
        Layer(70, (4, 4), 16, 150, tile=(2, 2), threads=16),
        Layer(17, (8, 8), 24, 280, tile=(2, 2), pool="avg"),
        Layer(9, (14, 14), 80, 24, (2, 2), padding=(0, 1, 0, 1), pool="max", tile=(7, 7)),
        Layer(6, (2, 2), 40, 70, pool="max", tile=(2, 2)),
        Layer(4, (30, 34), 40, 140, groups=2, tile=(4, 4)),
        Layer(6, (1, 2), 40, 70, tile=(2, 2)),
        Layer(2, (37, 45), 21, 19, padding=(4, 4, 3, 3), dilation=(4, 3), activation="leaky_relu", tile=(4, 4)),
    ],
)
def test_large_and_tiny_layers(target, layer):
    check(target, layer)


def one_layer(algorithm, batch, inputs, outputs, **options):
    taps, stride, tile = algorithm
    shape = (batch, (8, 8), inputs, outputs, taps, stride, (taps[0] // 2,) * 2 + (taps[1] // 2,) * 2)
    return Layer(*shape, extras=False, tile=tile, **options)


@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=str)
def test_long_sums_keep_the_promise(target, algorithm):
    check(target, one_layer(algorithm, 1, 1024, 4))
    check(target, one_layer(algorithm, 512, 4, 4, threads=1))


def only(array, *index):
    kept = np.zeros_like(array)
    kept[index] = array[index]
    return kept


@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=str)
def test_uneven_inputs_keep_the_promise(target, algorithm):
    """A large mean, and values only at those places of a tile or filter whose errors are amplified most."""
    layer = one_layer(algorithm, 2, 32, 16)
    given = reference(layer)[0]
    x, w, dy = given["x"], given["w"], given["dy"]
    for change in (
        {"x": x + 100, "dy": dy + 100},
        {"x": only(x, ..., 3, 4, slice(None))},
        {"dy": only(dy, ..., 0, 0, slice(None))},
        {"w": only(w, 0, 0), "dy": np.broadcast_to(dy[:, :1, :1], dy.shape).copy()},
    ):
        doubles = {name: array.astype(float) for name, array in (given | change).items()}
        exact = run_passes("portable", replace(layer, tile=None, dtype="float64"), doubles)
        got = run_passes(target, layer, given | change)
        for name, result in (("forward", "y"), ("input_grad", "dx"), ("weight_grad", "dw")):
            if (name, layer.tile) not in AVOIDED:
                assert np.linalg.norm(got[result] - exact[result]) <= 1e-5 * np.linalg.norm(exact[result]), name


@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=str)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_value_shows_and_stays_in_its_sample(target, algorithm, bad):
    layer = one_layer(algorithm, 3, 5, 19, pool="max", activation="relu")
    given = {name: array.copy() for name, array in reference(layer)[0].items()}
    clean = run_passes(target, layer, given)
    given["x"][1, 0, 0, -1] = given["dy"][1, -1, -1, -1] = bad
    got = run_passes(target, layer, given)
    for name in ("y", "dx"):
        assert not np.isfinite(got[name][1]).all()
        assert np.array_equal(got[name][::2], clean[name][::2])
    assert not np.isfinite(got["dw"]).all()


def test_ties_in_a_flat_image_leave_the_weight_gradient_right(target):
    layer = Layer(2, (10, 10), 8, 8, padding=(0, 0, 0, 0), pool="max", extras=False, tile=(4, 4))
    given = reference(layer)[0] | {"x": np.full((2, 10, 10, 8), 0.7, np.float32)}
    winners = run_passes(target, layer, given)["winners"]
    dw = run_passes(target, layer, given | {"winners": winners})["dw"]
    np.testing.assert_allclose(dw, np.broadcast_to(0.7 * given["dy"].sum((0, 1, 2)), dw.shape), rtol=1e-5)


def test_results_repeat(target):
    layer = Layer(5, (30, 34), 20, 70, pool="max", activation="relu", threads=5, tile=(4, 4))
    first, second = (run_passes(target, layer, reference(layer)[0]) for _ in range(2))
    assert all(np.array_equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize(
    "change, message",
    [
        ({"tile": (3, 9)}, "no Winograd algorithm"),
        ({"tile": (8, 8)}, "rounding errors"),
        ({"dilation": (2, 2), "stride": (2, 2)}, "no stride"),
        ({"dtype": "float64"}, "float32"),
    ],
)
def test_other_layers_are_refused(target, change, message):
    with pytest.raises(ValueError, match=message):
        check(target, replace(Layer(1, (6, 6), 2, 2, tile=(4, 4)), **change))


@pytest.mark.parametrize(
    "channels, options, algorithm, kernel",
    [
        (64, {}, "auto", "winograd_forward"),
        (64, {}, "direct", "conv_forward"),
        (64, {"dilation": 2}, "auto", "winograd_forward"),
        (64, {"dilation": 2, "stride": 2}, "winograd", "conv_forward"),
        (1, {}, "auto", "conv_forward"),
        (1, {}, "winograd", "winograd_forward"),
    ],
)
def test_the_planner_chooses(capsys, channels, options, algorithm, kernel):
    with pyconv.engine.configured(conv_algorithm=algorithm):
        pyconv.explain(lambda: pyconv.nn.Conv2d(channels, 64, 3, **options)(pyconv.ones(2, channels, 18, 18)))
    assert f" {kernel} " in capsys.readouterr().out


@pytest.mark.parametrize(
    "taps, stride, padding",
    [((7, 8), (2, 2), 3), ((11, 11), (4, 4), 2), ((9, 3), (3, 2), 0), ((3, 6), (1, 2), 4), ((2, 8), (2, 3), 1)],
)
def test_a_stride_is_folded_into_the_channels(capsys, taps, stride, padding):
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape) for shape in ((2, 3, 29, 38), (21, 3, *taps), (21,))]

    def passes(lib, dtype):
        x, w, bias = (lib.tensor(array, dtype=dtype, requires_grad=True) for array in arrays)
        y = lib.nn.functional.conv2d(x, w, bias, stride, padding)
        y.square().sum().backward()
        return y.detach(), x.grad, w.grad, bias.grad

    results = []
    with pyconv.engine.configured(conv_algorithm="winograd"):
        pyconv.explain(lambda: results.extend(passes(pyconv, pyconv.float32)))
    assert " fold_phases " in capsys.readouterr().out
    for got, exact in zip(results, passes(torch, torch.float64)):
        assert np.linalg.norm(got.numpy() - exact.numpy()) <= 1e-5 * np.linalg.norm(exact.numpy())
