"""Whole training loops on the GPU, against PyTorch in float64."""

import _pyconv
import numpy as np
import pytest
import torch

import pyconv
from pyconv import engine
from pyconv.cuda.lowering import ALGORITHMS

pytestmark = pytest.mark.usefixtures("gpu")


def network(nn):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.Sequential(
                nn.Conv2d(8, 12, 3, 2, 1, bias=False),
                nn.BatchNorm2d(12),
                nn.ReLU(),
                nn.Conv2d(12, 12, 3, padding=1, groups=12, bias=False),
                nn.BatchNorm2d(12),
            )
            self.skip = nn.Conv2d(8, 12, 1, 2)

        def forward(self, x):
            return (self.body(x) + self.skip(x)).relu()

    stem = nn.Conv2d(3, 8, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 8, 3, padding=1), nn.Tanh(), nn.AvgPool2d(2)
    return nn.Sequential(*stem, Block(), nn.Flatten(), nn.Linear(48, 20), nn.ReLU(), nn.Linear(20, 5))


def train(lib, optimizer_name, options, steps, after_step=lambda: None):
    torch.manual_seed(0)
    start = network(torch.nn).state_dict()
    place, kind = ("cuda", lib.float32) if lib is pyconv else ("cpu", lib.float64)
    model = network(lib.nn).to(place, kind)
    model.load_state_dict({name: lib.tensor(value.numpy()) for name, value in start.items()})
    optimizer = getattr(lib.optim, optimizer_name)(model.parameters(), **options)
    rng, losses = np.random.default_rng(0), []
    for _ in range(steps):
        x = lib.tensor(rng.standard_normal((4, 3, 15, 15), np.float32)).to(place, kind)
        optimizer.zero_grad()
        loss = lib.nn.functional.cross_entropy(model(x), lib.tensor(rng.integers(5, size=4)).to(place))
        loss.backward()
        optimizer.step()
        optimizer.param_groups[0]["lr"] *= 0.9
        losses.append(loss.item())
        after_step()
    return losses, {name: value.cpu().numpy() for name, value in model.state_dict().items()}


@pytest.mark.parametrize("algorithm", ["auto", *ALGORITHMS])
@pytest.mark.parametrize(
    ("optimizer", "options"), [("SGD", {"lr": 0.02, "momentum": 0.9}), ("Adam", {"lr": 0.01, "eps": 0.01})]
)
def test_training_matches_pytorch(algorithm, optimizer, options):
    with engine.configured(conv_algorithm=algorithm, tf32=False):
        losses, state = train(pyconv, optimizer, options, 6)
    exact_losses, exact = train(torch, optimizer, options, 6)
    np.testing.assert_allclose(losses, exact_losses, rtol=1e-5)
    for name, value in state.items():
        assert np.linalg.norm(value - exact[name]) <= 1e-4 * np.linalg.norm(exact[name]), name  # six steps of 1e-5


def test_two_runs_give_the_same_bits():
    first, second = (train(pyconv, "Adam", {}, 4) for _ in range(2))
    assert first[0] == second[0] and all(np.array_equal(first[1][name], second[1][name]) for name in first[1])


def test_a_steady_step_is_one_graph_launch(capsys):
    counts = []

    def count():
        allocations = pyconv.cuda.memory_stats()["num_device_alloc"]
        counts.append(_pyconv.graph_counts(0) | {"plans": engine.plans_made(), "allocations": allocations})
        pyconv.explain()

    train(pyconv, "Adam", {}, 14, count)
    growth = {name: counts[-1][name] - counts[-5][name] for name in counts[0]}
    assert growth.pop("nodes_updated") <= 4 * 8
    assert growth == {"launched": 4, "built": 0, "plans": 0, "allocations": 0}
    plan = capsys.readouterr().out.split("Plan on")[-1]
    assert (plan.count("conv_forward_stats"), plan.count("update_many"), plan.count(" update ")) == (2, 1, 0)
    assert (plan.count("_update "), plan.count("linear_loss"), plan.count("gate[")) == (7, 1, 3)


def wide_network(nn):
    """Its channels come in eights, as the 16-bit tensor-core kernels need, except at both ends."""
    features = nn.Conv2d(3, 8, 3), nn.Tanh(), nn.Conv2d(8, 16, 3, 2), nn.Tanh(), nn.AvgPool2d(2)
    normalized = nn.Conv2d(16, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.SiLU()
    return nn.Sequential(*features, *normalized, nn.Flatten(), nn.Linear(72, 24), nn.Tanh(), nn.Linear(24, 5))


@pytest.mark.parametrize("algorithm", ["auto", "im2col"])
@pytest.mark.parametrize(("dtype", "rounding"), [("bfloat16", 2**-8), ("float16", 2**-11)])
def test_autocast_keeps_maps_in_16_bits(algorithm, dtype, rounding):
    torch.manual_seed(0)
    exact, model = wide_network(torch.nn), wide_network(pyconv.nn).cuda()
    model.load_state_dict({name: pyconv.tensor(value.numpy()) for name, value in exact.state_dict().items()})
    x = torch.randn(8, 3, 15, 15)
    exact.double()(x.double()).square().sum().backward()
    with engine.configured(conv_algorithm=algorithm):
        with pyconv.autocast("cuda", getattr(pyconv, dtype)):
            logits = model(pyconv.tensor(x.numpy()).cuda())
        logits.float().square().sum().backward()
        del logits
        engine.flush()
        steps = engine.recorder.cache.last.steps
    for ours, theirs in zip(model.parameters(), exact.parameters()):
        # Some 25 roundings lie between the input and a gradient, and their errors add as squares.
        assert np.linalg.norm(ours.grad.cpu().numpy() - theirs.grad.numpy()) < 5 * rounding * theirs.grad.norm()
    layers = [step for step in steps if step.kernel.startswith(("conv", "batch_norm"))]
    arrays = [array for step in layers for array in (step.reads | step.writes).values()]
    maps = {array.dtype.name for array in arrays if len(array.shape) == 4}
    assert maps == ({dtype} if algorithm == "auto" else {dtype, "float32"})


def test_a_float32_result_that_is_held_is_still_written():
    x, w = (pyconv.full(shape, 1 + 2.0**-9, device="cuda") for shape in ((1, 8, 2, 2), (8, 8, 1, 1)))
    y = pyconv.conv2d(x, w)
    rounded = y.bfloat16()
    assert (rounded.max().item(), y.max().item()) == (8.0625, 8 * (1 + 2.0**-9) ** 2)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_merged_step_never_overwrites_its_own_factor(dtype):
    """Its result may take the memory of a dead input only if an elementwise step writes it."""
    rng = np.random.default_rng(0)
    left, right = (rng.integers(-1, 2, (136, 136)).astype(np.float32) for _ in range(2))  # all sums are exact
    x = pyconv.tensor(left).to("cuda", getattr(pyconv, dtype)).requires_grad_()
    w = pyconv.tensor(right).to("cuda", x.dtype)
    y = x.relu()
    engine.flush()
    (y @ w).backward(y.detach())
    del y
    np.testing.assert_array_equal(x.grad.float().cpu().numpy(), (left > 0) * (left.clip(0) @ right.T))
