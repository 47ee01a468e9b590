"""Small inputs on which other libraries have gone wrong, against values worked out by hand."""

import contextlib
import math

import numpy as np
import pytest

import pyconv
from pyconv.engine import configured
from pyconv.nn import functional as F


@pytest.fixture(params=["eager", "fused", "replayed"])
def tensor(request, device):
    """Makes float32 tensors. The last run of a test finds the plans of the one before."""
    with configured(eager=True) if request.param == "eager" else contextlib.nullcontext():
        yield lambda values, *shape: pyconv.tensor(np.float32(values).reshape(shape or -1), device=device)


def flat(x):
    return x.flatten().tolist()


def test_no_window_lies_wholly_in_the_padding(tensor):
    x = tensor([1, 2, 3, 4, 5], 1, 1, 1, 5)
    assert flat(F.max_pool2d(x, (1, 2), (1, 2), (0, 1), ceil_mode=True)) == [1, 3, 5]


def test_an_overhang_beyond_the_padding_never_counts(tensor):
    x = tensor([2, 4, 6, 8], 1, 1, 1, 4)
    means = [flat(F.avg_pool2d(x, (1, 3), (1, 2), (0, 1), True, counts)) for counts in (True, False)]
    assert means == [pytest.approx([2, 6, 4]), pytest.approx([3, 6, 8])]


def test_relu_keeps_nan(tensor):
    x, one = tensor([math.nan, -1, 2], 3, 1, 1, 1), tensor([1], 1, 1, 1, 1)
    for y in x.relu(), F.conv2d(x, one).relu(), F.linear(x.view(3, 1), one.view(1, 1)).relu():
        np.testing.assert_array_equal(flat(y), [math.nan, 0, 2])


def test_a_max_pool_keeps_nan_wherever_it_sits(tensor):
    x = tensor(np.where(np.eye(4), math.nan, [2, -1, 3, 0]), 4, 1, 2, 2)
    assert np.isnan(flat(F.max_pool2d(x, 2))).all()
    assert np.isnan(flat(F.max_pool2d(F.conv2d(x, tensor([1], 1, 1, 1, 1)).relu(), 2))).all()
    assert np.isnan(flat(F.max_pool2d(F.batch_norm(x, tensor([0]), tensor([1])).relu(), 2))).all()


def test_the_first_of_equal_maxima_takes_the_gradient(tensor):
    for layer in lambda x: x, lambda x: F.conv2d(x, tensor([1], 1, 1, 1, 1)).relu():
        x = tensor([3, 3, 3, 3], 1, 1, 2, 2).requires_grad_()
        F.max_pool2d(layer(x), 2).sum().backward()
        assert flat(x.grad) == [1, 0, 0, 0]


def test_batch_norm_survives_a_large_mean(tensor):
    x = tensor([9999, 10001, 9999, 10001], 4, 1, 1, 1)
    for layer in lambda x: x, lambda x: F.conv2d(x, tensor([1], 1, 1, 1, 1)):
        mean, var = tensor([0]), tensor([1])
        y = F.batch_norm(layer(x), mean, var, training=True)
        assert flat(y) == pytest.approx([-0.999995, 0.999995] * 2, abs=2e-7)
        assert (mean.item(), var.item()) == pytest.approx((1000, 1.033333))
    assert flat(F.batch_norm(x, None, None, training=True).relu()) == pytest.approx([0, 0.999995] * 2)


def test_batch_norm_refuses_to_train_on_one_value(tensor):
    x, mean, var = tensor([1] * 3, 1, 3, 1, 1), tensor([0] * 3), tensor([1] * 3)
    with pytest.raises(ValueError, match="more than 1 value per channel"):
        F.batch_norm(x, mean, var, training=True)
    assert (flat(mean), flat(var)) == ([0] * 3, [1] * 3)
    assert flat(F.batch_norm(x, mean, var, eps=0)) == [1] * 3
    assert flat(F.batch_norm(x.expand(1, 3, 2, 2), mean, var, training=True)) == [0] * 12


def test_a_filter_may_be_a_transposed_view(tensor):
    x, w = tensor(range(1, 10), 1, 1, 3, 3).requires_grad_(), tensor([1, 2, 3, 4], 1, 1, 2, 2).requires_grad_()
    y = F.conv2d(x, w.transpose(2, 3))
    y.sum().backward()
    assert (flat(y), flat(w.grad), flat(x.grad)) == ([35, 45, 65, 75], [12, 24, 16, 28], [1, 4, 3, 3, 10, 7, 2, 6, 4])
