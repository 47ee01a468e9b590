"""Which kernels the CPU chooses for convolutions."""

import pyconv


def test_gradients_behind_a_max_pool_stay_direct(capsys):
    model = pyconv.nn.Sequential(pyconv.nn.Conv2d(32, 32, 3), pyconv.nn.ReLU(), pyconv.nn.MaxPool2d(2))
    x = pyconv.randn(16, 32, 14, 14, requires_grad=True)
    pyconv.explain(lambda: model(x).sum().backward())
    plan = capsys.readouterr().out
    assert "conv_weight_grad" in plan and "pool_grad" not in plan
