"""Joined steps: against the same calls unfused, and against PyTorch in float64."""

from collections import Counter

import _pyconv
import numpy as np
import pytest
import torch

import pyconv
from pyconv import engine
from pyconv.cuda import updates

pytestmark = pytest.mark.usefixtures("gpu")


def error(actual, exact):
    return np.linalg.norm(actual - exact) / np.linalg.norm(exact)


def numbers(tensor):
    return tensor.detach().cpu().double().numpy().copy()


def last_kernels():
    return Counter(step.kernel for step in engine.recorder.cache.last.steps)


def sgd(lib, model):
    return lib.optim.SGD(model.parameters(), 0.05, momentum=0.9, weight_decay=0.01)


def adam(lib, model):
    return lib.optim.Adam(model.parameters(), 0.01, eps=0.01, amsgrad=True)


def entropy(lib, logits, labels):
    return lib.nn.functional.cross_entropy(logits, labels)


def entropy_of_one_class(lib, logits, labels):
    """For 16 bits, where the terms of a bias's gradient must not cancel."""
    return entropy(lib, logits, lib.tensor([1] * len(labels), device=logits.device))


def train(lib, build, shape, optimizer_of=sgd, loss_of=entropy, place="cuda", half=None, steps=3):
    """The losses, the last gradients as they read after the step, and the weights. The last step runs as a graph."""
    torch.manual_seed(0)
    start = build(torch.nn).state_dict()
    place, kind = (place, lib.float32) if lib is pyconv else ("cpu", lib.float64)
    model = build(lib.nn).to(place, kind)
    model.load_state_dict({name: lib.tensor(value.numpy()) for name, value in start.items()})
    optimizer, rng, losses = optimizer_of(lib, model), np.random.default_rng(0), []
    for _ in range(steps):
        x = lib.tensor(rng.standard_normal(shape, np.float32)).to(place, kind)
        labels = lib.tensor(rng.integers(3, size=shape[0])).to(place)
        optimizer.zero_grad()
        with pyconv.autocast("cuda", half, enabled=half is not None):
            loss = loss_of(lib, model(x), labels)
        (loss.sum() if loss.ndim else loss).backward()
        optimizer.step()
        kernels = last_kernels() if lib is pyconv else None
        losses.append(numbers(loss))
    found = {"losses": np.array(losses)} | {name: numbers(p) for name, p in model.named_parameters()}
    return found | {f"{name}.grad": numbers(p.grad) for name, p in model.named_parameters()}, kernels


def check(*arguments, **options):
    """Returns the fused plan's kernels."""
    with engine.configured(tf32=False):
        fused, kernels = train(pyconv, *arguments, **options)
        with engine.configured(eager=True):
            unfused = train(pyconv, *arguments, **options)[0]
    exact = train(torch, *arguments, **options)[0]
    for name, value in fused.items():
        assert max(error(value, exact[name]), error(value, unfused[name])) < 1e-5, name
    return kernels


def dense(*widths, activation="Tanh", bias=True):
    def build(nn):
        layers = [(nn.Linear(a, b, bias), getattr(nn, activation)()) for a, b in zip(widths, widths[1:])]
        return nn.Sequential(*[layer for pair in layers for layer in pair][:-1])

    return build


@pytest.mark.parametrize(
    ("build", "shape", "optimizer_of"),
    [
        (dense(70, 132, 20, 3), (37, 70), adam),
        (dense(9, 67, 21, 35, activation="Sigmoid"), (5, 9), sgd),
        (dense(1, 8, 1, 3, bias=False), (1, 1), lambda lib, model: lib.optim.SGD(model.parameters(), 0.1)),
        (
            dense(8, 8, 12, 4, activation="ReLU"),
            (6, 8),
            lambda lib, model: lib.optim.Adagrad(model.parameters(), eps=1),
        ),
    ],
)
def test_a_linear_layer_is_stepped_by_its_weight_gradient(build, shape, optimizer_of):
    kernels = check(build, shape, optimizer_of)
    assert (kernels["matmul_update"], kernels["linear_loss"]) == (3, 1)
    assert not {"update", "update_many", "map", "cross_entropy"} & kernels.keys()


def test_a_gpu_without_tensor_cores_joins_them_too(second_gpu):
    assert check(dense(6, 140, 3), (5, 6), adam, place=second_gpu)["matmul_update"] == 2


def test_a_bias_with_another_rule_is_stepped_apart():
    def optimizer_of(lib, model):
        weights, biases = ([p for p in model.parameters() if p.ndim == rank] for rank in (2, 1))
        return lib.optim.SGD([{"params": weights, "momentum": 0.9}, {"params": biases, "lr": 0.2}], 0.1)

    kernels = check(dense(8, 12, 3), (6, 8), optimizer_of)
    assert (kernels["matmul_update"], kernels["update_many"]) == (2, 1)


def convolutional(nn):
    features = nn.Conv2d(1, 8, 3), nn.Tanh(), nn.AvgPool2d(2), nn.Conv2d(8, 16, 2), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*features, nn.Conv2d(16, 8, 2, groups=2), nn.ReLU(), nn.Flatten(), nn.Linear(16, 3))


@pytest.mark.parametrize("small", [0, 1 << 20])
def test_a_convolution_is_stepped_by_the_sum_of_its_parts(small, monkeypatch):
    """The last convolution's sum is too short to split."""
    monkeypatch.setattr(updates, "SMALL_PLAN", small)
    monkeypatch.setattr(updates, "SMALL_LAYER", small)
    engine.recorder.clear_cache()
    kernels = check(convolutional, (9, 1, 12, 16), adam)
    assert kernels["conv_weight_grad_update"] == 3 and kernels["map"] == 1  # which also transposes
    assert not {"update", "update_many"} & kernels.keys()


def test_the_host_gets_the_loss_before_the_weights_are_stepped():
    if not _pyconv.is_emulated():
        pytest.skip("a real GPU does not wait to be asked")
    model, x, labels = dense(4, 8, 3)(pyconv.nn).cuda(), pyconv.ones(2, 4).cuda(), pyconv.tensor([0, 1]).cuda()
    optimizer, end = pyconv.optim.SGD(model.parameters(), 0.1), _pyconv.Event(0)
    engine.recorder.clear_cache()
    loss = entropy(pyconv, model(x), labels)
    loss.backward()
    optimizer.step()
    end.record()
    assert loss.item() > 0 and not end.reached() and last_kernels()["linear_loss"] == 1


def test_hoppers_tiles_end_in_the_same_fusions(hopper):
    def build(nn):
        features = nn.Conv2d(8, 24, 1, bias=False), nn.BatchNorm2d(24), nn.SiLU(), nn.Conv2d(24, 8, 2), nn.Tanh()
        return nn.Sequential(*features, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3))

    arguments = build, (3, 8, 18, 17), sgd, entropy_of_one_class
    with engine.configured(conv_algorithm="wgmma"):
        fused, kernels = train(pyconv, *arguments, place=hopper, half=pyconv.bfloat16)
    assert (kernels["conv_weight_grad_update"], kernels["conv_input_grad_norm"]) == (2, 1)
    for name, exact in train(torch, *arguments)[0].items():
        assert error(fused[name], exact) < 5 * 2**-8, name


def test_a_gate_crosses_the_flattening():
    def build(nn):
        return nn.Sequential(nn.Conv2d(1, 12, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(12 * 30, 3))

    assert "map" not in check(build, (6, 1, 12, 14))


@pytest.mark.parametrize(("dtype", "rounding"), [("bfloat16", 2**-8), ("float16", 2**-11)])
def test_joined_steps_round_as_autocast_does(dtype, rounding):
    def build(nn):
        features = nn.Conv2d(8, 8, 3), nn.Tanh(), nn.Conv2d(8, 8, 5, 3), nn.Tanh(), nn.Flatten()
        return nn.Sequential(*features, nn.Linear(32, 16), nn.Tanh(), nn.Linear(16, 3))

    half, arguments = getattr(pyconv, dtype), (build, (8, 8, 10, 10), sgd, entropy_of_one_class)
    fused, kernels = train(pyconv, *arguments, half=half)
    assert [kernels[name] for name in ("conv_weight_grad_update", "matmul_update", "linear_loss")] == [2, 2, 1]
    exact = train(torch, *arguments)[0]
    for name, value in fused.items():
        assert error(value, exact[name]) < 5 * rounding, name  # some 25 roundings, whose errors add as squares
        if name.endswith("grad"):
            np.testing.assert_array_equal(numbers(pyconv.tensor(value).to(half)), value)


def test_a_bad_label_leaves_the_weights_and_the_optimizer_whole():
    model, x = convolutional(pyconv.nn).cuda(), pyconv.randn(6, 1, 12, 16, device="cuda")
    optimizer = adam(pyconv, model)

    def step(label):
        optimizer.zero_grad()
        loss = entropy(pyconv, model(x), pyconv.tensor([0, 1, 2, 0, 1, label], device="cuda"))
        loss.backward()
        optimizer.step()
        return loss.item()

    def state():
        return [numbers(each) for p in model.parameters() for each in (p, *optimizer.state[p].values())]

    for steps in 2, 1:  # before and after the plan has a graph
        for _ in range(steps):
            step(2)
        assert last_kernels()["linear_loss"] == last_kernels()["matmul_update"] == 1
        before = state()
        with pytest.raises(IndexError, match="3"):
            step(3)
        assert all(map(np.array_equal, before, state()))


def test_a_weight_that_is_a_factor_of_its_own_gradient_is_not_overwritten_early():
    start = np.random.default_rng(0).standard_normal((2, 136, 136), np.float32)
    w, left = (pyconv.tensor(each, device="cuda") for each in start)
    w.grad = left @ w
    pyconv.optim.SGD([w], 0.5).step()
    assert error(numbers(w), start[0] - 0.5 * start[1].astype(np.float64) @ start[0]) < 1e-5


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_the_last_layer_takes_every_option_of_the_loss(reduction):
    def loss_of(lib, logits, labels):
        weight = lib.linspace(0.5, 2, 40, dtype=logits.dtype, device=logits.device)
        return lib.nn.functional.cross_entropy(
            logits, labels, weight, ignore_index=1, reduction=reduction, label_smoothing=0.1
        )

    assert check(dense(5, 150, 40), (7, 5), loss_of=loss_of)["linear_loss"] == 1


def test_the_last_layer_still_gives_its_logits_and_a_mean_of_nothing():
    layer, x = pyconv.nn.Linear(2100, 3).cuda(), pyconv.randn(4, 2100, device="cuda")
    labels = pyconv.tensor([-100] * 4, device="cuda")
    engine.flush()
    logits = layer(x)
    best = logits.argmax(1)
    assert np.isnan(entropy(pyconv, logits, labels).item()) and last_kernels()["linear_loss"] == 1
    exact = numbers(x) @ numbers(layer.weight).T + numbers(layer.bias)
    assert error(numbers(logits), exact) < 1e-5 and best.tolist() == exact.argmax(1).tolist()


def normalized(nn):
    """Its input gradients are whole, split, strided, grouped, and added to a skip's."""

    def unit(inputs, outputs, size, **options):
        return nn.Conv2d(inputs, outputs, size, bias=False, **options), nn.BatchNorm2d(outputs)

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.Sequential(*unit(12, 12, 1), nn.SiLU(), *unit(12, 12, 3, padding=1))

        def forward(self, x):
            return (self.body(x) + x).relu()

    tail = *unit(12, 40, 3, stride=2), nn.ReLU(), *unit(40, 96, 3, groups=2, padding=1), nn.Flatten()
    return nn.Sequential(*unit(3, 12, 1), nn.ReLU(), Block(), *tail, nn.Linear(96 * 3 * 4, 3))


def test_batch_norms_sums_come_from_the_next_layers_input_gradient():
    kernels = check(normalized, (5, 3, 8, 9), lambda lib, model: lib.optim.SGD(model.parameters(), 1e-3))
    assert (kernels["conv_input_grad_norm"], kernels["batch_norm_grad"]) == (4, 1)


@pytest.mark.parametrize(("channels", "half", "bound"), [(24, None, 1e-3), (56, None, 1e-3), (120, "bfloat16", 2**-7)])
def test_each_tensor_core_tile_takes_batch_norms_sums(channels, half, bound):
    rng, results = np.random.default_rng(0), []
    arrays = [
        rng.standard_normal(shape) for shape in ((2, channels, 15, 17), (channels,), (channels,), (8, channels, 1, 1))
    ]
    dy = rng.standard_normal((2, 8, 15, 17))
    for lib, place, kind in (pyconv, "cuda", getattr(pyconv, half or "float32")), (torch, "cpu", torch.float64):
        x, weight, bias, w = (lib.tensor(array).to(place, kind).requires_grad_() for array in arrays)
        y = lib.nn.functional.silu(lib.nn.functional.batch_norm(x, None, None, weight, bias, training=True))
        z = lib.conv2d(y, w)
        del y
        z.backward(lib.tensor(dy).to(place, kind))
        engine.flush()
        assert lib is torch or last_kernels()["conv_input_grad_norm"] == 1
        results.append([numbers(each.grad) for each in (x, weight, bias)])
    assert max(map(error, *results)) < bound
