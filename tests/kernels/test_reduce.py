import itertools

import numpy as np
import pytest
from kernels.layouts import random_layout
from kernels.raw_plan import run_kernel


def reduce(target, op, x, axes, dtype=None):
    shape = [1 if d in axes else size for d, size in enumerate(x.shape)]
    y = np.empty(shape[::-1], "int64" if op.startswith("arg") else dtype or x.dtype).T
    run_kernel(target, "reduce", {"x": x}, {"y": y}, {"op": op})
    return y.squeeze(axes)


def oracle(op, x, axes):
    x = np.moveaxis(x, axes, range(-len(axes), 0))
    return getattr(np, op)(x.reshape(*x.shape[: x.ndim - len(axes)], -1), axis=-1)


@pytest.mark.parametrize("shape", [(1,), (70001,), (9000, 3), (3, 9000), (300, 70), (3, 5, 7), (2, 67, 4, 19)])
def test_any_axes_layouts_and_dtypes(target, shape):
    rng = np.random.default_rng(sum(shape))
    subsets = [axes for count in range(len(shape) + 1) for axes in itertools.combinations(range(len(shape)), count)]
    for axes, op in itertools.product(subsets, ["sum", "max", "argmin"]):
        x = random_layout(rng, shape, rng.choice(["float32"] * 3 + ["float64", "int64", "uint8", "float16"]), True)
        result = reduce(target, op, x, axes, "int64" if x.dtype.kind in "iu" else "float64")
        np.testing.assert_array_equal(result, oracle(op, x.astype("float64"), axes), f"{op} {axes} {x.strides}")


@pytest.mark.parametrize("shape", [(6, 10), (5, 9001), (9001, 5), (150, 90)])
@pytest.mark.parametrize("op", ["max", "min", "argmax", "argmin"])
def test_the_first_extreme_or_nan_wins(target, op, shape):
    rng = np.random.default_rng(1)
    x = rng.normal(size=shape).round(1).astype("float32")
    x[0] = x[:, 0] = np.inf if "min" in op else -np.inf
    x[1:, 1:].flat[rng.integers(x[1:, 1:].size, size=4)] = np.nan
    for axes in (0,), (1,), (0, 1):
        np.testing.assert_array_equal(reduce(target, op, x, axes), oracle(op, x, axes))


@pytest.mark.parametrize("shape, axes", [((1 << 19,), (0,)), ((1 << 17, 3), (0,)), ((5000, 100), (0,))])
def test_long_sums_stay_accurate(target, shape, axes):
    x = np.full(shape, 0.1, "float32")  # the worst case: every rounding goes the same way
    np.testing.assert_allclose(reduce(target, "sum", x, axes), oracle("sum", x.astype("float64"), axes), rtol=1e-6)


@pytest.mark.parametrize("shape", [(70001,), (900, 3), (3, 9000), (300, 70), (9, 2500), (2, 67, 4, 19)])
def test_sums_of_squares(target, shape):
    rng = np.random.default_rng(0)
    for x in rng.random(shape, "float32"), random_layout(rng, shape, "float64", True):
        for axis in range(len(shape)):
            expected = np.square(x, dtype="float64").sum(axis, keepdims=True)
            y = np.empty(expected.shape, x.dtype)
            run_kernel(target, "reduce", {"x": x}, {"y": y}, {"op": "sum", "squares": 1})
            np.testing.assert_allclose(y, expected, rtol=1e-6)


def test_products_and_large_integers(target):
    x = np.random.default_rng(2).integers(-(2**62), 2**62, (40, 50)) | 1
    for op, axes in itertools.product(["sum", "prod", "min", "argmax"], [(0,), (1,)]):
        np.testing.assert_array_equal(reduce(target, op, x, axes), oracle(op, x, axes))
    assert reduce(target, "prod", np.arange(1, 11, dtype="float32"), (0,)) == 3628800
    assert reduce(target, "sum", np.ones(1000, bool), (0,), "int64") == 1000
