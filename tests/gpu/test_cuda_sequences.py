"""Cumulative sums and colliding scatters that are long enough for the parallel kernels."""

import numpy as np
import pytest
import torch

import pyconv
from pyconv import engine

pytestmark = pytest.mark.usefixtures("gpu")


def on_both(function, kernel, *arrays):
    """The GPU's result, which a tuned kernel gave, and PyTorch's."""
    inputs = [pyconv.tensor(array, device="cuda") for array in arrays]
    engine.recorder.cache.profiled = programs = []
    try:
        found = function(*inputs).cpu().numpy()
    finally:
        engine.recorder.cache.profiled = None
    targets = {
        target for each in programs for step, target in zip(each.steps, each.plan.targets) if step.kernel == kernel
    }
    assert targets and not any(target.endswith("portable") for target in targets)
    return found, function(*map(torch.tensor, arrays)).numpy()


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
@pytest.mark.parametrize("shape", [(1, 9000, 1), (20, 2100, 1), (2, 1100, 3), (1, 300, 37), (9, 257, 40)])
def test_cumulative_sums(shape, dtype):
    x = np.random.default_rng(0).integers(-99, 100, shape).astype(dtype)  # so that every order gives the same sum
    np.testing.assert_array_equal(*on_both(lambda x: x.cumsum(1), "scan", x))


def test_a_cumulative_sum_is_carried_in_double_precision_and_meets_infinity_where_it_lies():
    x = np.full(9000, 0.1, np.float32)
    x[8000], x[8500] = np.inf, -np.inf
    np.testing.assert_allclose(*on_both(lambda x: x.cumsum(0), "scan", x), rtol=2e-7)


def skewed(extent, shape):
    """Indices with runs of every length."""
    return np.minimum(np.random.default_rng(0).geometric(0.4, shape) - 1, extent - 1)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_colliding_sums(dtype):
    rng = np.random.default_rng(1)
    y, source = (rng.integers(-9, 10, shape).astype(dtype) for shape in ((3, 20, 5), (3, 700, 5)))
    for function, index in [
        (lambda y, index, source: y.index_add(1, index, source), skewed(20, 700)),
        (lambda y, index, source: y.scatter_add(1, index, source), skewed(20, (3, 700, 5))),
        (lambda y, index, source: y.scatter_add(1, index.expand(3, 700, 5), source), skewed(20, (3, 700, 1))),
        (lambda y, index, source: y.index_put((index[0], -index[1]), source[0], True), skewed(3, (2, 700))),
    ]:
        np.testing.assert_array_equal(*on_both(function, "scatter", y, index, source))


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64"])
def test_the_last_of_colliding_writes_wins(dtype):
    index, source = skewed(30, (2, 400)), np.random.default_rng(1).integers(1, 99, (2, 400)).astype(dtype)
    found, _ = on_both(lambda y, *rest: y.scatter(1, *rest), "scatter", np.zeros((2, 30), dtype), index, source)
    last = [dict(zip(places, values)) for places, values in zip(index, source)]
    assert found.tolist() == [[row.get(place, 0) for place in range(30)] for row in last]


@pytest.mark.parametrize("bad", [-1, 4, 2**40])
def test_a_bad_index_among_many_is_reported(bad):
    y, index = pyconv.ones(4, device="cuda"), skewed(4, 300)
    index[123] = bad
    with pytest.raises(IndexError, match=str(bad)):
        y.scatter_add_(0, pyconv.tensor(index, device="cuda"), pyconv.ones(300, device="cuda")).tolist()
    assert y.tolist() == [1] * 4
