"""Rows long enough for selection by radix, against a stable sort."""

import numpy as np
import pytest

import pyconv


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64, np.uint8])
@pytest.mark.parametrize("spread", [1, 3, 100])
def test_kthvalue_is_that_place_of_the_stable_order(dtype, spread, device):
    rng = np.random.default_rng(spread)
    x = (rng.normal(size=(5, 301)) * spread).round(spread // 100).astype(np.float32)
    x = (np.abs(x) % 256 if dtype is np.uint8 else x).astype(dtype)
    if x.dtype.kind == "f":
        x[0, ::7], x[1, ::5], x[2, ::3] = np.nan, -np.inf, -0.0
    order = np.argsort(x, axis=1, kind="stable")
    for k in (1, 33, 151, 300, 301):
        for tensor, dim in ((pyconv.tensor(x, device=device), 1), (pyconv.tensor(x.T.copy(), device=device), 0)):
            assert tensor.kthvalue(k, dim).indices.tolist() == order[:, k - 1].tolist()
