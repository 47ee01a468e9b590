"""`matmul` against float64 NumPy, in every layout of its operands."""

import itertools

import numpy as np
import pytest
from kernels.raw_plan import run_kernel

# (B, M, K, N)
SMALL = [(1, 1, 1, 1), (3, 5, 7, 9), (1, 1, 70, 33), (1, 37, 65, 1), (2, 20, 3, 48), (1, 19, 40, 10), (1, 33, 17, 70)]
# Each crosses a block of the tuned CPU kernels.
LARGE = [
    (1, 3, 5000, 64),
    (1, 20, 2300, 90),
    (1, 70, 150, 700),
    (1, 210, 530, 140),
    (1, 9, 40, 1200),
    (17, 30, 30, 30),
    (1, 101, 3, 20_809),
    (1, 3, 410_001, 2),
]
LAYOUTS = {
    "rows": lambda m: m,
    "columns": lambda m: np.ascontiguousarray(m.swapaxes(1, 2)).swapaxes(1, 2),
    "gaps": lambda m: np.repeat(m, 2, axis=2)[..., ::2],
    "shared": lambda m: np.lib.stride_tricks.as_strided(m, strides=(0, *m.strides[1:])),
}


def check(target, shapes, layouts, dtype, tolerance):
    rng = np.random.default_rng(0)
    for (batch, rows, depth, columns), left, right in itertools.product(shapes, layouts, layouts):
        a = LAYOUTS[left](rng.random((batch, rows, depth), dtype) - 0.5)
        b = LAYOUTS[right](rng.random((batch, depth, columns), dtype) - 0.5)
        bias = rng.random(columns, dtype) if rng.integers(2) else None
        activation, threads = ("none", "relu", "tanh")[rng.integers(3)], (1, 2, 5)[rng.integers(3)]
        c = np.full((batch, rows, columns), np.nan, dtype)
        attributes = {"activation": activation, "tf32": 0}
        run_kernel(target, "matmul", {"a": a, "b": b, "bias": bias}, {"c": c}, attributes, threads=threads)
        exact = a.astype(np.float64) @ b.astype(np.float64) + (0 if bias is None else bias)
        exact = {"none": exact, "relu": exact.clip(0), "tanh": np.tanh(exact)}[activation]
        assert np.linalg.norm(c - exact) <= tolerance * np.linalg.norm(exact), (a.shape, b.shape, left, right)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-13)])
def test_small_products(target, dtype, tolerance):
    check(target, SMALL, LAYOUTS, dtype, tolerance)


def test_large_products(target):
    if target == "cuda":
        pytest.skip("these shapes are aimed at the CPU's blocking")
    check(target, LARGE, ("rows", "columns"), np.float32, 1e-5)
    check(target, [(2, 401, 530, 37)], ("rows", "columns"), np.float64, 1e-13)


@pytest.mark.parametrize("layout", ["rows", "columns"])
@pytest.mark.parametrize("rows", [3, 21])
def test_nan_stays_in_its_row(target, layout, rows):
    a, b = np.ones((1, rows, 37), np.float32), LAYOUTS[layout](np.ones((1, 37, 50), np.float32))
    a[0, 1, 0] = np.nan
    c = np.zeros((1, rows, 50), np.float32)
    run_kernel(target, "matmul", {"a": a, "b": b}, {"c": c}, {"activation": "relu", "tf32": 0})
    assert np.isnan(c[0, 1]).all() and (np.delete(c[0], 1, axis=0) == 37).all()


@pytest.mark.parametrize("layout", ["rows", "columns"])
@pytest.mark.parametrize("rows", [1, 16])
def test_long_sums_of_equal_terms(target, layout, rows):
    """Their rounding errors add up instead of cancelling."""
    if target == "cuda":
        pytest.skip("the GPU's order of summation is cuBLAS's")
    a, b = np.full((1, rows, 30_000), 0.1, np.float32), LAYOUTS[layout](np.full((1, 30_000, 32), 0.1, np.float32))
    c = np.zeros((1, rows, 32), np.float32)
    run_kernel(target, "matmul", {"a": a, "b": b}, {"c": c}, {"tf32": 0})
    np.testing.assert_allclose(c, 300, rtol=1e-5)
