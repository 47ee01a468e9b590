"""Float32 convolutions on scaled float16 operands, on both kinds of tensor core, against PyTorch in float64."""

import numpy as np
import pytest
import torch

import pyconv
from pyconv import engine

SHAPE = 4, 8, 6, 6
PASSES = "conv_forward", "conv_weight_grad", "conv_input_grad"


@pytest.fixture(params=["scaled_fp16", "wgmma"], ids=["mma", "hopper"])
def place(request, gpu):
    if pyconv.cuda.get_device_capability() < (8, 0):
        pytest.skip("needs an Ampere or later GPU")
    device = request.getfixturevalue("hopper") if request.param == "wgmma" else gpu
    with engine.configured(conv_algorithm=request.param):
        yield device


def error(actual, exact):
    return np.linalg.norm(actual - exact) / np.linalg.norm(exact)


def draw(**scales):
    rng = np.random.default_rng(0)
    shapes = {"x": SHAPE, "gain": (8,), "shift": (8,), "w": (8, 8, 3, 3), "bias": (8,), "dy": SHAPE}
    return {name: scales.get(name, 1) * rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def norm(lib, t, x, training=True):
    running = (None, None) if training else (t["gain"].detach() * 0, t["gain"].detach() * 0 + 1)
    return lib.nn.functional.batch_norm(x, *running, t["gain"], t["shift"], training)


def conv(lib, t, x):
    return lib.nn.functional.conv2d(x, t["w"], t["bias"], padding=1)


def norm_then_conv(lib, t):
    return conv(lib, t, norm(lib, t, t["x"]).relu())


def run(layers, given, place, wanted=("gain", "shift", "w", "bias")):
    """Our results, the exact ones, and the passes that took scaled factors."""
    results = []
    for lib, device, kind in (pyconv, place, np.float32), (torch, "cpu", np.float64):
        t = {name: lib.tensor(array.astype(kind)).to(device) for name, array in given.items()}
        engine.flush()
        for name in wanted:
            t[name].requires_grad_()
        y = layers(lib, t)
        y.backward(t["dy"])
        tensors = {"y": y.detach()} | {name: each.grad for name, each in t.items() if each.requires_grad}
        results.append({name: each.cpu().numpy() for name, each in tensors.items()})
        if lib is pyconv:
            steps = engine.recorder.cache.last.steps
    scaled = [step.kernel for step in steps if {"bound_x", "bound_dy"} & step.reads.keys()]
    return *results, [sum(kernel.startswith(name) for kernel in scaled) for name in PASSES]


def assert_close(got, exact, tolerance=1e-3):
    for name in exact:
        assert error(got[name], exact[name]) < tolerance, name


def test_each_step_finds_its_own_scales(place):
    """One plan, and from the second run on one graph, while each operand jumps between the extremes."""
    plans = []
    for activations, w, dy in (
        (1, 1, 1),
        (1e-15, 1e-15, 1e15),
        (1e15, 1e15, 1e-15),
        (1e15, 1e-15, 1e15),
        (1e-15, 1e15, 1e-15),
    ):
        given = draw(gain=activations, shift=activations, w=w, bias=0, dy=dy)
        got, exact, scaled = run(norm_then_conv, given, place)
        assert_close(got, exact)
        assert scaled == [1, 1, 1]
        plans.append(engine.recorder.cache.last)
    assert all(plan is plans[0] for plan in plans)


@pytest.mark.parametrize("scale", [1e-15, 1e15])
def test_the_bound_follows_the_variance(place, scale):
    """Far below eps, batch norm leaves its input tiny."""
    got, exact, _ = run(norm_then_conv, draw(x=scale, shift=0, bias=0), place)
    assert_close(got, exact)


def between_norms(lib, t):
    return norm(lib, t, lib.nn.functional.conv2d(norm(lib, t, t["x"]), t["w"], padding=1))


@pytest.mark.parametrize("scale", [1e-15, 1, 1e15])
def test_batch_norms_write_the_scaled_maps_themselves(place, scale):
    got, exact, scaled = run(between_norms, draw(dy=scale), place, ("gain", "w"))
    assert_close(got, exact)
    steps = engine.recorder.cache.last.steps
    assert scaled == [1, 1, 1] and [step.kernel for step in steps].count("scale_to_halves") == 1  # the filter
    assert [step.writes.keys() & {"y", "dx"} for step in steps if "scaled" in step.writes] == [set()] * 3


@pytest.mark.parametrize("name", ["x", "dy"])
@pytest.mark.parametrize("sign", [1, -1])
def test_one_spike_reaches_the_bound_and_stays_finite(place, name, sign):
    given = draw(shift=0)
    given[name][1, :, 2, 3] = sign * 1e4
    got, exact, _ = run(between_norms, given, place, ("gain", "w"))
    assert_close(got, exact)


@pytest.mark.parametrize("activation", ["relu", "silu", "sigmoid"])
def test_residuals_pools_and_other_activations(place, activation):
    """The residual is far larger than the layer that it joins, and the sigmoid far smaller than its input."""

    def layers(lib, t):
        F = lib.nn.functional
        large = F.batch_norm(t["x"], None, None, t["gain"] * 1e6, None, True)
        first = getattr(F, activation)(
            norm(lib, t, t["x"]) if activation == "sigmoid" else norm(lib, t, t["x"]) + large
        )
        return conv(lib, t, first) + conv(lib, t, F.max_pool2d(first, 3, 1, 1))

    given = draw(bias=0)
    given["shift"] -= 40 * (activation == "sigmoid")
    got, exact, scaled = run(layers, given, place, ("w",))
    assert_close(got, exact)
    assert scaled == [2, 2, 0]


def test_a_gradient_that_the_user_sees_keeps_every_sample(place):
    def layers(lib, t):
        t["inner"] = norm(lib, t, t["x"])
        t["inner"].retain_grad()
        return conv(lib, t, t["inner"])

    given = draw()
    given["dy"] *= np.float32([1e15, 1, 1e-15, 1]).reshape(-1, 1, 1, 1)
    got, exact, scaled = run(layers, given, place)
    assert scaled == [1, 1, 0] and max(map(error, got["inner"], exact["inner"])) < 1e-3
    assert run(norm_then_conv, given, place, ("x", "w"))[2] == [1, 1, 0]


@pytest.mark.parametrize(
    "before",
    [
        lambda lib, t: t["x"],
        lambda lib, t: norm(lib, t, t["x"], training=False),
        lambda lib, t: (norm(lib, t, t["x"]) * 0 + t["x"]).relu(),
        lambda lib, t: (lib.nn.functional.batch_norm(t["x"], None, None, t["gain"] * 0, None, True) + t["x"]).relu(),
    ],
)
def test_activations_that_are_not_normalised_keep_every_sample(place, before):
    given = draw(shift=0, bias=0)
    given["x"] *= np.float32([1e15, 1, 1e-15, 1]).reshape(-1, 1, 1, 1)
    got, exact, scaled = run(lambda lib, t: conv(lib, t, before(lib, t)), given, place, ("w",))
    assert scaled == [0, 0, 0] and max(map(error, got["y"], exact["y"])) < 1e-3


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["x", "w", "dy"])
@pytest.mark.parametrize("layers", [norm_then_conv, between_norms])
def test_what_is_not_finite_shows_and_spoils_nothing_else(place, layers, name, value):
    given = draw()
    given[name][1, 2, 1, 1] = value
    got, exact, _ = run(layers, given, place, ("w",))
    for each in exact:
        finite = np.isfinite(exact[each])
        assert np.array_equal(np.isfinite(got[each]), finite), each
        assert not finite.any() or error(got[each][finite], exact[each][finite]) < 1e-3, each


def test_a_bias_before_a_batch_norm_has_no_gradient(place):
    """The rounding errors of float16 would add up to one that Adam follows."""
    given = draw()
    given["dy"][0, 3, 0, 0] = np.nan
    got, _, scaled = run(lambda lib, t: norm(lib, t, norm_then_conv(lib, t)), given, place, ("w", "bias"))
    assert scaled == [1, 1, 0]
    np.testing.assert_array_equal(got["bias"], [0, 0, 0, np.nan, 0, 0, 0, 0])


def test_zeros_stay_zeros(place):
    got, _, scaled = run(norm_then_conv, draw(gain=0, shift=0, w=0, bias=0, dy=0), place)
    assert scaled == [1, 1, 1] and not any(array.any() for array in got.values())


def test_true_float32_stays_true(place):
    with engine.configured(tf32=False):
        got, exact, scaled = run(norm_then_conv, draw(), place)
    assert scaled == [0, 0, 0]
    assert_close(got, exact, 1e-5)


def test_it_is_off_until_asked_for(gpu):
    with engine.configured(conv_algorithm="auto"):
        assert run(norm_then_conv, draw(), gpu)[2] == [0, 0, 0]


def test_a_gpu_without_tensor_cores_refuses_it(second_gpu):
    if pyconv.cuda.get_device_capability(second_gpu) >= (8, 0):
        pytest.skip("needs a Turing GPU")
    with engine.configured(conv_algorithm="scaled_fp16"), pytest.raises(RuntimeError, match="needs an Ampere or later"):
        run(norm_then_conv, draw(), second_gpu)


def network(nn):
    def layer(inputs, outputs, stride=1):
        return nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.Sequential(*layer(16, 16), nn.SiLU(), *layer(16, 16))

        def forward(self, x):
            return self.body(x) + x

    stem = *layer(3, 8), nn.ReLU(), nn.AvgPool2d(2), *layer(8, 16, 2)
    return nn.Sequential(*stem, Block(), Block(), nn.Flatten(), nn.Linear(144, 5))


def test_training_matches_pytorch(place):
    torch.manual_seed(0)
    start, batches = network(torch.nn).state_dict(), torch.randn(3, 4, 3, 12, 12).numpy()
    changes = []
    for lib, device, kind in (torch, "cpu", torch.float64), (pyconv, place, pyconv.float32):
        model = network(lib.nn).to(device, kind)
        model.load_state_dict({name: lib.tensor(value.numpy()) for name, value in start.items()})
        optimizer = lib.optim.SGD(model.parameters(), 1e-3, momentum=0.9)
        for x in batches:
            optimizer.zero_grad()
            model(lib.tensor(x).to(device, kind)).square().mean().backward()
            optimizer.step()
        changes.append({name: optimizer.state[each]["momentum_buffer"] for name, each in model.named_parameters()})
    steps = engine.recorder.cache.last.steps
    assert sum("bound_x" in step.reads or "bound_dy" in step.reads for step in steps) == 15
    exact, got = ({name: each.cpu().numpy() for name, each in side.items()} for side in changes)
    assert_close(got, exact, 5 * 2**-11)  # some 25 roundings lie before a gradient, and their errors add as squares
