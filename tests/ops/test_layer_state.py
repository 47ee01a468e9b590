"""What the case table cannot say of the layers: their state, their randomness, their faults and their fusion."""

import numpy as np
import pytest
import torch

import pyconv
from pyconv.engine import recorder
from pyconv.nn import functional as F


@pytest.mark.parametrize(("values", "variance"), [([[1.0], [5.0]], 2.5), ([[3.0]], 0.5)])
def test_batch_norm_with_a_biased_running_variance(values, variance):
    mean, var = pyconv.zeros(1), pyconv.ones(1)
    assert F.batch_norm(pyconv.tensor(values), mean, var, training=True, momentum=0.5, biased=True).sum() == 0
    assert (mean.item(), var.item()) == (1.5, variance)


@pytest.mark.parametrize("label", [3, -1])
def test_a_bad_label_is_named_and_changes_no_weight(label):
    weight = pyconv.ones(2, 3, requires_grad=True)
    optimizer = pyconv.optim.Adam([weight], lr=0.1)

    def step(labels):
        optimizer.zero_grad()
        F.cross_entropy(weight, pyconv.tensor(labels)).backward()
        optimizer.step()

    step([0, 1])
    before = weight.tolist()
    with pytest.raises(IndexError, match=rf"{label}\b.*\b3\b"):
        step([0, label])
    assert weight.tolist() == before
    step([0, 1])
    assert optimizer.state[weight]["step"].item() == 2
    assert weight[0].tolist() == pytest.approx([1.2, 0.8, 0.8], abs=1e-3)


def test_dropout_draws_a_new_mask_on_every_replay_and_repeats_after_reseeding():
    def masks():
        pyconv.manual_seed(3)
        return [tuple(F.dropout(pyconv.ones(1000)).tolist()) for _ in range(10)]

    first = masks()
    assert len(set(first)) == 10
    assert all(set(mask) == {0, 2} and 400 < mask.count(0) < 600 for mask in first)
    assert masks() == first


@pytest.mark.parametrize("shape", [(50, 7), (3, 5, 4, 6)])
def test_dropout_masks_the_gradient_alike_in_any_layout(shape):
    x = pyconv.ones(shape[::-1], requires_grad=True)
    y = F.dropout(x.transpose(0, -1).reshape(shape), 0.3)
    grad = pyconv.rand(shape)
    y.backward(grad)
    assert x.grad.transpose(0, -1).reshape(shape).tolist() == (y * grad).tolist()


def test_dropout_at_its_limits():
    x = pyconv.ones(100)
    assert F.dropout(x, 0.9, training=False) is x
    assert F.dropout(x, 1.0, inplace=True) is x
    assert x.tolist() == [0] * 100


def results_of(library, code, read_first=False):
    """Run `code` forward and backward: as one plan, unless its result is read in between."""
    random = np.random.default_rng(0)
    shapes = {"x": (3, 6, 5, 4), "z": (3, 6, 5, 4), "w": (6,), "b": (6,), "logits": (7, 4)}
    leaves = {
        name: library.tensor(np.float32(random.normal(size=shape)), requires_grad=True)
        for name, shape in shapes.items()
    }
    functional, mean, var = library.nn.functional, library.tensor([0.1] * 6), library.tensor([2.0] * 6)
    names = leaves | {"F": functional, "labels": library.tensor([0, 3, 1, 1, 2, 0, 3])}
    names["norm"] = lambda x: functional.batch_norm(x, None, None, leaves["w"], leaves["b"], True)
    names["frozen"] = lambda x: functional.batch_norm(x, mean, var, leaves["w"], leaves["b"])
    y = eval(code, names)
    if read_first:
        y.tolist()
    y.backward(library.tensor(np.float32(random.normal(size=tuple(y.shape)))) if y.ndim else None)
    return [np.array(each.tolist()) for each in (y, *(x.grad for x in leaves.values() if x.grad is not None))]


ONE_LAYER = ["batch_norm_stats", "batch_norm_apply", "batch_norm_grad"]


@pytest.mark.parametrize(
    ("code", "kernels"),
    [
        ("norm(x).relu()", ONE_LAYER),
        ("F.max_pool2d(norm(x).relu(), 2)", ONE_LAYER),
        ("F.avg_pool2d(F.gelu(norm(x)), 2)", ONE_LAYER),
        ("F.max_pool2d(norm(x), 2)", ONE_LAYER),
        ("F.leaky_relu(z + norm(x), 0.2)", ONE_LAYER),
        ("F.max_pool2d((norm(x) + z).tanh(), 2)", ONE_LAYER),
        ("F.relu6(frozen(x) + z)", ["map", *ONE_LAYER[1:]]),
        ("(norm(x) + norm(z)).relu()", None),
        ("(y := norm(x)).relu() * y", None),
        ("(y := norm(x).relu()).mean() + F.max_pool2d(y, 2)", None),
        ("F.max_pool2d((norm(x) + z[0]).relu(), 2, ceil_mode=True)", None),
        ("(norm(x) + x).relu()", None),
        ("F.cross_entropy(logits, labels)", ["cross_entropy"]),
        ("F.nll_loss(F.log_softmax(logits, 1), labels)", ["cross_entropy"]),
        ("F.nll_loss(y := F.log_softmax(logits, 1), labels) * 3 + y.exp()[0, 0]", None),
        ("F.nll_loss(F.log_softmax(logits, 0), labels)", None),
    ],
)
def test_fusion(monkeypatch, code, kernels):
    expected, apart = results_of(torch, code), results_of(pyconv, code, read_first=True)
    monkeypatch.setattr(recorder.cache, "profiled", [])
    for ours, theirs in zip(apart + results_of(pyconv, code), expected * 2, strict=True):
        assert np.linalg.norm(ours - theirs) <= 1e-5 * np.linalg.norm(theirs)
    ran = [step.kernel for plan in recorder.cache.profiled for step in plan.steps if step.kernel != "copy"]
    assert kernels is None or ran == kernels
