"""Fused plans give what unfused calls give, and the fusions that speed depends on do happen."""

import itertools

import numpy as np
import pytest

import pyconv
from pyconv.engine import configured, recorder
from pyconv.nn import functional as F

ACTIVATIONS = [F.relu, F.relu6, F.silu, F.tanh, lambda x: F.leaky_relu(x, 0.2), lambda x: x]
POOLS = [lambda x: F.max_pool2d(x, 2), lambda x: F.avg_pool2d(x, 2), lambda x: F.max_pool2d(x, 3, 2), lambda x: x]


def block(device, activation, pool, norm, residual, *, train=True, hold=False):
    """conv [+ norm] [+ residual] + activation + pool, twice over one input. Returns results, gradients and kernels."""
    rng = np.random.default_rng(0)
    shapes = (3, 5, 7, 9), (5, 5, 3, 3), (5,), (5,), (5,)
    leaves = [pyconv.tensor(rng.normal(size=s), pyconv.float32, device, requires_grad=train) for s in shapes]
    x, w, bias, gain, shift = leaves
    mean, var = pyconv.full((5,), 0.3, device=device), pyconv.full((5,), 2.0, device=device)
    pyconv.engine.flush()
    y = F.conv2d(x, w / 4, bias, padding=1)
    if norm != "none":
        y = F.batch_norm(y, mean, var, gain, shift, training=norm == "batch")
    y = activation(y + x if residual else y)
    held = [y] if hold else []
    y = pool(y)
    if train:
        (y * y).sum().backward()
    pyconv.engine.flush()
    kernels = [step.kernel for step in recorder.cache.last.steps]
    results = [y, mean, var, *held, *(leaf.grad for leaf in leaves if leaf.grad is not None)]
    return [np.array(each.tolist()) for each in results], kernels


COMBINATIONS = list(itertools.product(ACTIVATIONS, POOLS, ["none", "batch", "running"], [False, True]))


@pytest.mark.parametrize("index", range(0, len(COMBINATIONS), 5))
@pytest.mark.parametrize("options", [{}, {"train": False}, {"hold": True}])
def test_fused_equals_unfused(device, index, options):
    with configured(tf32=False):
        fused, _ = block(device, *COMBINATIONS[index], **options)
        with configured(eager=True):
            unfused, _ = block(device, *COMBINATIONS[index], **options)
    scale = max(np.abs(each).max() for each in unfused)  # a bias before batch norm has a gradient of rounding alone
    for ours, theirs in zip(fused, unfused, strict=True):
        assert np.linalg.norm(ours - theirs) <= 1e-5 * max(np.linalg.norm(theirs), scale)


def test_relu_and_pool_vanish_into_the_convolution():
    _, kernels = block("cpu", F.relu, POOLS[0], "none", False)
    assert not [name for name in kernels if name.startswith("pool")]


def test_fixed_batch_norm_folds_into_the_convolution():
    _, kernels = block("cpu", F.relu, POOLS[0], "running", True, train=False)
    assert not [name for name in kernels if name.startswith(("pool", "batch_norm"))]


def test_a_chain_of_arithmetic_is_one_kernel():
    x = pyconv.rand(100)
    x.tolist()
    recorder.cache.last = None
    y = pyconv.where(x > 0.5, x.exp() * 2, x - 1).sigmoid()
    y.tolist()
    assert [step.kernel for step in recorder.cache.last.steps] == ["map"]


def test_fusion_keeps_the_rounding_of_narrow_types(device):
    x = pyconv.tensor([200, 100], dtype=pyconv.uint8, device=device)
    assert ((x + x) // 2).tolist() == [72, 100]
    assert (pyconv.tensor([1.0001], device=device).half().float() * 1).tolist() == [1]
    assert (pyconv.tensor([2.7], device=device).long() * 1.0).tolist() == [2]
    assert (pyconv.tensor([2.7], device=device).bool() * 1.0).tolist() == [1]


def test_nan_survives_fused_relu_and_pool(device):
    x = pyconv.tensor([[[[1.0, -1, -1, -1], [float("nan"), 2, -1, -1]]]], device=device)
    y = F.max_pool2d(F.relu(F.conv2d(x, pyconv.ones(1, 1, 1, 1, device=device))), 2)
    np.testing.assert_array_equal(y.flatten().tolist(), [np.nan, 0])


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("dims", [(0, 1, 2, 3), (1,), (2, 3), (0, 2, 3), (0, 1), (1, 2)])
def test_a_sum_computes_what_only_it_reads(channels_last, dims):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape).astype("float32") for shape in [(3, 40, 30, 41)] * 2 + [(3, 40, 1, 1)]]
    x, y, gate = map(pyconv.tensor, arrays)
    if channels_last:
        x, y = (pyconv.tensor(each.transpose(0, 2, 3, 1).copy()).permute(0, 3, 1, 2) for each in arrays[:2])
    pyconv.engine.flush()
    plain, squares, sizes = (x * gate + y.floor()).sum(dims), ((x - y) ** 2).sum(dims), x.abs().sum(dims)
    pyconv.engine.flush()
    assert [step.kernel for step in recorder.cache.last.steps] == ["map_sum"] * 3
    x, y, gate = (each.astype("float64") for each in arrays)
    for found, terms in (plain, x * gate + np.floor(y)), (squares, (x - y) ** 2), (sizes, abs(x)):
        assert np.all(abs(np.array(found.tolist()) - terms.sum(dims)) <= 1e-6 * abs(terms).sum(dims))


def test_the_gradients_of_a_cat_are_copied_together():
    x, y = (pyconv.zeros(5, width, requires_grad=True) for width in (20, 37))
    upstream = np.arange(5 * 57, dtype="float32").reshape(5, 57)
    seed = pyconv.tensor(upstream)
    pyconv.engine.flush()
    held = pyconv.cat([x + 1, y + 2], 1)
    held.backward(seed)
    pyconv.engine.flush()
    assert [step.kernel for step in recorder.cache.last.steps if step.kernel != "map"] == ["copies"] * 2
    assert np.array_equal(np.hstack([x.grad.tolist(), y.grad.tolist()]), upstream)


def test_the_gradients_of_slices_are_added_in_place():
    x = pyconv.zeros(5, 12, requires_grad=True)
    for start in (0, 3):  # one plan serves every start
        x.grad = None
        pyconv.engine.flush()
        (x[:, :4] + 2 * x[:, start : start + 4] + 4 * x[:, 8:]).sum().backward()
        pyconv.engine.flush()
        steps = recorder.cache.last.steps
        assert [step.kernel for step in steps if step.kernel == "map" and step.writes["out0"].size == 60] == []
        assert x.grad.tolist() == [[(i < 4) + 2 * (start <= i < start + 4) + 4 * (i >= 8) for i in range(12)]] * 5
