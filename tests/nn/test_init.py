import numpy as np
import pytest
import torch

import pyconv


def draws(code):
    for lib in (pyconv, torch):
        lib.manual_seed(0)
        names = {"nn": lib.nn, "init": lib.nn.init, "w": lib.nn.Parameter(lib.empty(120, 30, 3, 3))}
        yield eval(code, names).detach().numpy()


@pytest.mark.parametrize(
    "code",
    [
        "nn.Conv2d(60, 120, 3, groups=2).weight",
        "nn.ConvTranspose2d(120, 30, 3).weight",
        "nn.Linear(2, 30000).bias",
        "nn.Embedding(300, 100).weight",
        "init.uniform_(w, 2, 5)",
        "init.normal_(w, 1, 3)",
        "init.trunc_normal_(w, 0.5, 2, -1, 4)",
        "init.xavier_uniform_(w, init.calculate_gain('tanh'))",
        "init.xavier_normal_(w)",
        "init.kaiming_uniform_(w, a=0.5)",
        "init.kaiming_normal_(w, mode='fan_out', nonlinearity='relu')",
    ],
)
def test_random_weights_have_pytorchs_distribution(code):
    ours, theirs = (np.sort(values, axis=None) for values in draws(code))
    # The Kolmogorov-Smirnov distance; two samples of 30,000 from one distribution pass 0.02 once in 80,000 tries.
    assert np.abs(np.searchsorted(theirs, ours) - np.arange(ours.size)).max() < 0.02 * ours.size


@pytest.mark.parametrize("code", ["init.dirac_(w, 2)", "init.dirac_(w.data[:20])", "init.eye_(w[:, :, 0, 0].data)"])
def test_fixed_weights_equal_pytorchs(code):
    np.testing.assert_array_equal(*draws(code))


@pytest.mark.parametrize("shape", [(4, 9), (9, 4)])
def test_orthogonal(shape):
    weight = pyconv.nn.init.orthogonal_(pyconv.empty(shape), gain=2).numpy()
    np.testing.assert_allclose(np.linalg.svd(weight, compute_uv=False), 2, rtol=1e-6)
