"""Work is split for many threads. No such machine is needed: a late thread's share is run by another."""

import math

import pytest

import pyconv
from pyconv import nn, optim
from pyconv.engine import configured, recorder
from pyconv.nn import functional as F


def network():
    def unit(inputs, outputs, size, stride=1, groups=1):
        return nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups), nn.BatchNorm2d(outputs), nn.ReLU()

    pyconv.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(3, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), *unit(32, 64, 3), *unit(64, 64, 5, groups=64),
        nn.Conv2d(64, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), *unit(64, 128, 3, 2), *unit(128, 512, 1),
        nn.AvgPool2d(2), nn.Flatten(), nn.Linear(2048, 1024), nn.ReLU(), nn.Dropout(), nn.Linear(1024, 10),
    )  # fmt: skip


def train(steps=1, batch=64):
    model = network()
    optimizer, images = optim.Adam(model.parameters()), pyconv.randn(batch, 3, 32, 32)
    pyconv.engine.flush()
    for _ in range(steps):
        optimizer.zero_grad()
        F.cross_entropy(model(images), pyconv.arange(batch) % 10).backward()
        optimizer.step()
    return model


def infer():
    model, image = network().eval()[:-5], pyconv.randn(1, 3, 224, 224)
    pyconv.engine.flush()
    with pyconv.no_grad():
        model(image).sum().item()


def threads_worth(step):
    """One for each 10 us or so, counting multiply-adds and elements."""
    arrays = step.reads | step.writes
    products = 0
    if step.kernel == "matmul":
        products = arrays["a"].size * arrays["c"].shape[2]
    elif "output" in step.attributes:
        maps = arrays.get("y") or arrays["dy"]
        weight = arrays.get("w") or arrays.get("dw")
        products = maps.shape[0] * math.prod(step.attributes["output"]) * weight.size if weight else 0
    return max(products / 2e6, max(array.size for array in arrays.values()) / 5e4)


@pytest.mark.parametrize("threads", [16, 64])
@pytest.mark.parametrize("work", [train, infer])
def test_large_kernels_use_most_threads_and_little_scratch(work, threads):
    with configured(threads=threads, eager=False):
        work()
        program = recorder.cache.last
    worths = [threads_worth(step) for step in program.steps]
    assert sum(worth >= 16 for worth in worths) >= 3
    idle = [
        (step.kernel, step.node.op, used)
        for step, used, worth in zip(program.steps, program.plan.threads, worths, strict=True)
        if used < 0.75 * math.floor(min(threads, worth))
    ]
    assert not idle
    assert program.plan.scratch_bytes < (16 + 2.5 * threads) * 1e6


@pytest.mark.parametrize("threads", [2, 16])
def test_the_same_seed_and_threads_give_the_same_bits(threads):
    with configured(threads=threads):
        first, second = ([each.numpy().tobytes() for each in train(3, 9).state_dict().values()] for _ in range(2))
    assert first == second


@pytest.mark.parametrize("size", [9_001, 100_003, 600_001])
def test_an_update_does_not_depend_on_the_threads(size):
    def updated(threads):
        with configured(threads=threads):
            weight = pyconv.linspace(-1, 1, size).requires_grad_()
            optimizer = optim.Adam([weight], lr=0.1)
            for _ in range(2):
                weight.grad = weight.detach() * 3
                optimizer.step()
            return weight.detach().numpy().tobytes()

    assert updated(1) == updated(2) == updated(5)
