"""Convolutions on wgmma and TMA. The kernel tests require that path, so none can pass by falling back."""

from dataclasses import replace

import _pyconv
import numpy as np
import pytest
import torch
from draws import picker
from kernels.raw_plan import GPUS, build_plan
from kernels.test_conv import ACTIVATIONS, Layer, check, reference, run_passes

import pyconv
from pyconv import engine
from pyconv.cuda import lowering

NO_PADDING = 0, 0, 0, 0

# On four multiprocessors, these reach every tile, every panel width, split sums, and blocks that stay for many tiles.
TILED = [
    Layer(5, (15, 15), 16, 24, activation="relu"),
    Layer(7, (15, 14), 24, 40, (2, 2), padding=(1, 0, 0, 1), pool="max"),
    Layer(13, (15, 14), 8, 64, (1, 2), padding=NO_PADDING),
    Layer(4, (15, 15), 72, 88, (1, 1), padding=NO_PADDING, activation="silu"),
    Layer(2, (15, 15), 8, 264, (1, 3), padding=(0, 0, 0, 2), extras=False),
    Layer(1, (12, 12), 264, 264, (1, 1), padding=NO_PADDING, pool="avg"),
    Layer(2, (15, 15), 40, 72, (2, 3), padding=(1, 0, 1, 1), extras=False),
    Layer(1, (15, 15), 8, 256, (1, 1), padding=NO_PADDING),
    Layer(1, (3, 4), 136, 40),
    Layer(1, (2, 2), 232, 256, extras=False),
    Layer(3, (9, 13), 16, 8, (3, 5), padding=(0, 0, 2, 2)),
    Layer(3, (15, 14), 64, 48, stride=(2, 2)),
]


class RequiredLayer(Layer):
    def run(self, target, kernel, inputs, outputs):
        has_none = kernel == "conv_weight_grad" and self.dtype == "float32"
        Layer.run(replace(self, wgmma="allowed" if has_none else "required"), target, kernel, inputs, outputs)


def required(layer, dtype):
    """Float16 results and TF32 operands have the same precision, and so the same tolerance."""
    return RequiredLayer(**vars(layer) | {"dtype": dtype, "tf32": True})


def random_layers(count):
    pick = picker(np.random.default_rng(0))
    while count:
        layer = Layer(
            pick(1, 2, 3),
            pick(1, 2, 5, 8, 11, times=2),
            *pick(8, 16, 24, 40, times=2),
            taps=pick(1, 2, 3, 4, times=2),
            stride=pick(1, 1, 2, 3, 4, times=2),
            padding=pick(0, 1, 2, 4, times=4),
            dilation=pick(1, 1, 2, 3, times=2),
            pool=pick("none", "none", "none", "max", "avg"),
            activation=pick(*ACTIVATIONS),
            extras=pick(True, False),
        )
        if min(layer.output) >= (1 if layer.pool == "none" else 2):
            count -= 1
            yield layer


def error(actual, exact):
    return np.linalg.norm(actual - exact) / np.linalg.norm(exact)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_every_tile(hopper, dtype):
    copies = pyconv.cuda.get_device_properties(hopper).multi_processor_count // 4
    for layer in TILED:
        for batch in {layer.batch, layer.batch * copies}:
            check(hopper, required(replace(layer, batch=batch), dtype))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_random_geometries(hopper, dtype):
    for layer in random_layers(25):
        check(hopper, required(layer, dtype))


@pytest.mark.parametrize(
    "layer",
    [
        Layer(1, (4, 4), 16, 16, groups=2),
        Layer(1, (4, 4), 12, 8),
        Layer(1, (19, 4), 8, 8, stride=(9, 1)),
        Layer(1, (2, 2), 8, 8, (1, 1), padding=(129, 0, 0, 0)),
        Layer(1, (1, 140), 8, 8, (1, 2), padding=NO_PADDING, dilation=(1, 130)),
        Layer(1, (1, 4), 8, 8, (1, 2), padding=(0, 0, 128, 128), dilation=(1, 256)),
    ],
)
def test_what_tma_cannot_gather_goes_to_the_other_tiles(hopper, layer):
    check(hopper, replace(layer, dtype="float16", tf32=True, wgmma="allowed"))
    with pytest.raises(ValueError, match="wgmma does not suit"):
        check(hopper, required(layer, "float16"))


def test_true_float32_stays_true(hopper):
    check(hopper, replace(TILED[-2], wgmma="allowed"))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_nan_and_infinity_show_and_stay_in_their_samples(hopper, dtype):
    layer = required(Layer(4, (5, 5), 24, 24), dtype)
    given = {name: array.copy() for name, array in reference(layer)[0].items()}
    for name in "x", "dy":
        given[name][1, 0, 0, -1], given[name][3, -1, -1, 0] = np.nan, np.inf
    given["x"].view(np.uint8)[1, 0, 0, -4:] = 0xFF  # rounding must not carry out of a NaN
    got = run_passes(hopper, layer, given)
    for name in "y", "dx":
        assert np.isnan(got[name]).any((1, 2, 3)).tolist() == [False, True, False, False]
        assert np.isinf(got[name]).any((1, 2, 3)).tolist() == [False, False, False, True]
    assert np.isnan(got["dw"]).any() and np.isfinite(got["dbias"]).tolist() == [False, *[True] * 22, False]


def test_a_graph_follows_memory_that_moves(hopper):
    """Tensor maps hold addresses."""
    rng, shape, index = np.random.default_rng(0), (1, 3, 3, 8), GPUS[hopper]
    attributes = {"stride": (1, 1), "padding": (0, 0), "dilation": (1, 1), "output": (3, 3), "groups": 1}
    maps = [(slot, 0, "float32", shape, (72, 24, 8, 1)) for slot in (0, 2, 3, 4)]
    w = 1, 0, "float32", (1, 1, 8, 8), (64, 64, 8, 1)
    attributes |= {"tf32": 1, "wgmma": "required"}
    steps = [("conv_forward", {"x": x, "w": w, "y": y}, attributes, {}) for x, y in zip(maps, maps[1:])]
    plan = build_plan(hopper, [("input", 288), ("input", 256), *[("output", 288)] * 3], steps)
    before, kept = _pyconv.graph_counts(index), []
    for _ in range(5):
        x, w = (rng.integers(-2, 3, size).astype(np.float32) for size in (shape, (8, 8)))  # all sums are exact
        inputs = [_pyconv.upload(array, index) for array in (x, w)]
        kept += [*inputs, *plan.run(inputs, [])]
        y = np.empty_like(x)
        _pyconv.download(kept[-1], y)
        np.testing.assert_array_equal(y, x @ w @ w @ w)
    growth = {name: count - before[name] for name, count in _pyconv.graph_counts(index).items()}
    assert growth["launched"] == 4 and growth["nodes_updated"] > 0


def network(nn):
    stem = nn.Conv2d(3, 8, 3, padding=1), nn.Tanh(), nn.Conv2d(8, 16, 3, padding=1), nn.Tanh(), nn.AvgPool2d(2)
    normalized = nn.Conv2d(16, 24, 3, 2, 1, bias=False), nn.BatchNorm2d(24), nn.SiLU()
    return nn.Sequential(*stem, *normalized, nn.Conv2d(24, 8, 3), nn.Flatten(), nn.Linear(32, 5))


@pytest.mark.parametrize(("dtype", "rounding"), [("bfloat16", 2**-8), ("float16", 2**-11), ("float32", 2**-11)])
def test_gradients_of_a_network_over_several_steps(hopper, dtype, rounding):
    torch.manual_seed(0)
    exact, model = network(torch.nn), network(pyconv.nn).to(hopper)
    model.load_state_dict({name: pyconv.tensor(value.numpy()) for name, value in exact.state_dict().items()})
    with engine.configured(conv_algorithm="wgmma"):
        for x in torch.randn(3, 4, 3, 16, 16):
            exact.zero_grad(), model.zero_grad()
            exact.double()(x.double()).square().sum().backward()
            with pyconv.autocast("cuda", getattr(pyconv, dtype.replace("32", "16")), enabled=dtype != "float32"):
                loss = model(pyconv.tensor(x.numpy()).to(hopper)).float().square().sum()
            loss.backward()
            for ours, theirs in zip(model.parameters(), exact.parameters()):
                # Some 25 roundings lie between the input and a gradient, and their errors add as squares.
                assert error(ours.grad.cpu().numpy(), theirs.grad.numpy()) < 5 * rounding


def test_it_is_off_until_asked_for(hopper, monkeypatch):
    def is_used(algorithm):
        with engine.configured(conv_algorithm=algorithm):
            engine.recorder.clear_cache()
            x = pyconv.ones(8, 8, 1, 1, device=hopper)
            assert pyconv.conv2d(x + 1, x).sum().item() == 64 * 16
            return any("wgmma" in step.attributes for step in engine.recorder.cache.last.steps)

    assert [is_used(each) for each in ("auto", "implicit_gemm", "wgmma")] == [False, False, True]
    monkeypatch.setattr(lowering, "DEFAULT_EXTRAS", ("wgmma",))
    assert [is_used(each) for each in ("auto", "implicit_gemm", "wgmma")] == [True, False, True]


def test_a_misspelt_name_is_refused():
    with pytest.raises(ValueError, match="one of auto, .*wgmma, but got 'wgma'"):
        engine.configure(conv_algorithm="wgma")


def test_another_gpu_refuses_it(gpu):
    if pyconv.cuda.get_device_capability() == (9, 0):
        pytest.skip("needs a GPU other than Hopper")
    x = pyconv.ones(8, 8, 1, 1, device=gpu)
    with engine.configured(conv_algorithm="wgmma"), pytest.raises(RuntimeError, match=r"needs a Hopper GPU.*cuda:0 is"):
        pyconv.conv2d(x, x).sum().item()
    assert pyconv.conv2d(x, x).sum().item() == 64 * 8
    with pytest.raises(ValueError, match="needs a Hopper GPU"):
        check(gpu, required(TILED[-2], "float16"))
