"""Which kernels the CPU chooses for convolutions."""

import numpy as np
import torch

import pyconv
import pyconv.nn.functional as F


def test_inference_packs_a_filter_ahead_and_sees_it_change(capsys):
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((1, 700, 3, 4), np.float32), rng.standard_normal((96, 700, 1, 2), np.float32)
    exact = torch.conv2d(torch.tensor(x).double(), torch.tensor(w).double(), padding=1).numpy()
    image, weight = pyconv.tensor(x), pyconv.tensor(w)
    for factor in (1, 2, 4):
        for _ in range(2):
            y = F.conv2d(image, weight, padding=1).numpy()
            assert np.linalg.norm(y - factor * exact) <= 1e-5 * np.linalg.norm(factor * exact)
        pyconv.explain(lambda: F.conv2d(image, weight, padding=1))
        assert "conv_forward_strips" in capsys.readouterr().out
        weight.mul_(2)


def test_gradients_behind_a_max_pool_stay_direct(capsys):
    model = pyconv.nn.Sequential(pyconv.nn.Conv2d(32, 32, 3), pyconv.nn.ReLU(), pyconv.nn.MaxPool2d(2))
    x = pyconv.randn(16, 32, 14, 14, requires_grad=True)
    pyconv.explain(lambda: model(x).sum().backward())
    plan = capsys.readouterr().out
    assert "conv_weight_grad" in plan and "pool_grad" not in plan
