"""The kernels that trust no table or index, and the sort, at sizes that span several pieces of work."""

import _pyconv
import numpy as np
import pytest
from kernels.raw_plan import run_kernel

ROWS = {"dims": (0,), "axes": (-1, 1), "wrap": 1, "trusted": 0}


@pytest.mark.parametrize("bad", [5, -6, 2**62, -(2**63)])
def test_bad_indices_fault(target, bad):
    index = np.broadcast_to(np.array([[1], [bad]]), (2, 20))
    whole, part = np.zeros((5, 20), np.float32), np.zeros((2, 20), np.float32)
    with pytest.raises(_pyconv.Fault) as fault:
        run_kernel(target, "gather", {"x": whole, "index0": index}, {"y": part}, ROWS)
    assert (fault.value.value, fault.value.limit) == (bad, 5)
    with pytest.raises(_pyconv.Fault):
        attributes = ROWS | {"accumulate": 1, "unique": 0}
        run_kernel(target, "scatter", {"source": part, "index0": index}, {"y": whole}, attributes)


@pytest.mark.parametrize("channels", [1, 3, 21])
def test_resample_stops_at_a_source_outside_the_input(target, channels):
    rng = np.random.default_rng(0)
    x, y = rng.random((2, 4, 40, channels), np.float32), np.empty((2, 6, 23, channels), np.float32)
    tables, matrices = {"x": x}, []
    for name, outputs, inputs in (("row", 6, 4), ("column", 23, 40)):
        sources, weights = rng.integers(-2, inputs + 2, (outputs, 3)), rng.random((outputs, 3), np.float32)
        tables |= {f"{name}_sources": sources, f"{name}_weights": weights}
        counted = np.cumprod((sources >= 0) & (sources < inputs), 1)
        matrices.append(((sources[..., None] == np.arange(inputs)) * (weights * counted)[..., None]).sum(1))
    run_kernel(target, "resample", tables, {"y": y})
    np.testing.assert_allclose(y, np.einsum("ph,qw,nhwc->npqc", *matrices, x, optimize=True), rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize("kept", [1, 32, 33, 17_001])
def test_argsort_is_stable(target, dtype, kept):
    x = np.random.default_rng(kept).integers(-900, 900, (1, 17_001)).astype(dtype)
    indices = np.empty((1, kept), np.int64)
    run_kernel(target, "argsort", {"x": x}, {"indices": indices}, {"descending": 1})
    np.testing.assert_array_equal(indices, np.argsort(-x, kind="stable")[:, :kept])


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
@pytest.mark.parametrize("kept", [1, 5, 32, 40, 301])
def test_argsort_puts_nan_last_and_the_zeros_together(target, dtype, kept):
    rng = np.random.default_rng(kept)
    x = rng.normal(size=(9, 301)).astype(dtype)
    for row, value in enumerate([np.nan, np.inf, -np.inf, 0.0, -0.0, np.finfo(dtype).smallest_subnormal]):
        x[row:, rng.integers(301, size=9)] = value
    x[0, :40], x[8] = np.nan, np.where(abs(x[8]) > 1e-4, 0, x[8])
    indices = np.empty((9, kept), np.int64)
    for descending in (0, 1):
        run_kernel(target, "argsort", {"x": x}, {"indices": indices}, {"descending": descending})
        expected = np.lexsort((-x, ~np.isnan(x))) if descending else np.argsort(x, kind="stable")
        np.testing.assert_array_equal(indices, expected[:, :kept])
