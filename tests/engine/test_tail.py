"""The workers finish a training step while Python goes on, and no program can tell."""

import gc
import os

import numpy as np
import pytest

import pyconv
from pyconv import nn, optim
from pyconv.engine import configured, recorder
from pyconv.nn import functional as F


class Training:
    def __init__(self):
        pyconv.manual_seed(0)
        layers = nn.Conv2d(1, 32, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(32 * 49, 64), nn.ReLU()
        self.model = nn.Sequential(*layers, nn.Linear(64, 3))
        self.optimizer = optim.Adam(self.model.parameters())
        self.first, self.images, self.labels = self.model[0].weight, pyconv.randn(16, 1, 16, 16), pyconv.arange(16) % 3

    def step(self, labels=None):
        self.optimizer.zero_grad()
        loss = F.cross_entropy(self.model(self.images), self.labels if labels is None else labels)
        loss.backward()
        self.optimizer.step()
        return loss


def write_through_numpy(training):
    training.images.numpy()[...] *= 0.9


def bad_label(training):
    with pytest.raises(IndexError):
        training.step(training.labels + 1)


def in_a_child(training):
    reader, writer = os.pipe()
    if os.fork() == 0:
        try:
            os.write(writer, training.first.detach().numpy().tobytes())
        finally:
            os._exit(0)
    os.close(writer)
    os.wait()
    with open(reader, "rb") as pipe:
        return pipe.read() or pytest.fail("the child failed")


def drop_and_reuse_memory(training):
    training.images = pyconv.tensor(np.full((16, 1, 16, 16), 0.5, np.float32))
    training.optimizer.zero_grad()
    return [pyconv.tensor(np.zeros((16, 1, 16, 16), np.float32)) for _ in range(3)][0].sum().item()


def drop_the_plan(training):
    if not recorder.cache.last or recorder.cache.last.runs > 2:
        recorder.clear_cache()
        recorder.cache.last = None
        gc.collect(0)


MEDDLERS = {
    "nothing": lambda training: None,
    "read a weight": lambda training: training.first.tolist(),
    "read a gradient": lambda training: training.first.grad.tolist(),
    "compute with a weight": lambda training: training.first.sum().item(),
    "write through NumPy": write_through_numpy,
    "bad label": bad_label,
    "fork": in_a_child,
    "reuse memory": drop_and_reuse_memory,
    "drop the plan": drop_the_plan,
}


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("threads", [2, 5])
@pytest.mark.parametrize("meddle", MEDDLERS.values(), ids=MEDDLERS)
def test_a_step_gives_the_same_bits_whether_or_not_it_is_waited_for(meddle, threads):
    def train(wait):
        training, seen, tails = Training(), [], 0
        for _ in range(8):
            loss = training.step()
            tails += recorder.cache.last.plan.tail < len(recorder.cache.last.steps)
            wait()
            seen += [meddle(training), loss.item()]
        assert tails
        return seen, [each.tolist() for each in training.model.parameters()]

    with configured(threads=threads, eager=False):
        assert train(lambda: None) == train(pyconv.engine.flush)


def test_no_kernel_that_may_fault_is_left_behind():
    with configured(threads=2, eager=False):
        training = Training()
        for _ in range(4):
            training.step()
        assert recorder.cache.last.plan.tail > max(recorder.cache.last.plan.may_fault)
