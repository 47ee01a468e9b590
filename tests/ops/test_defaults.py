"""The default type and device, and how tensors print."""

import math

import numpy as np
import pytest
import torch

import pyconv


def types_under_float64(lib):
    whole = lib.arange(3)
    before = [whole / 2, whole * 0.5, whole.sigmoid()]
    lib.set_default_dtype(lib.float64)
    try:
        made = [whole / 2, whole * 0.5, whole.sigmoid(), whole.tanh(), lib.tensor(0.1), lib.Tensor(2), lib.zeros(2)]
        made += [lib.rand(2), lib.eye(2), lib.linspace(0, 1, 2), lib.arange(2.0), lib.nn.BatchNorm1d(2).running_var]
        made += [lib.nn.Linear(2, 2).weight, before[0] * 0.5]
        return [each.dtype.itemsize for each in before + made], lib.tensor(0.1).item(), repr(lib.ones(1))
    finally:
        lib.set_default_dtype(lib.float32)


def test_the_default_type():
    assert types_under_float64(pyconv) == types_under_float64(torch)
    with pytest.raises(TypeError, match="floating-point"):
        pyconv.set_default_dtype(pyconv.int64)


def test_the_default_device(device):
    pyconv.set_default_device(device)
    try:
        made = [pyconv.tensor(1), pyconv.ones(2), pyconv.rand(2), pyconv.arange(2), pyconv.nn.Linear(2, 2).weight]
        assert {each.device for each in made} == {pyconv.get_default_device()}
        assert (made[0].device.type, pyconv.ones(1, device="cpu").device.type) == (device, "cpu")
    finally:
        pyconv.set_default_device(None)


@pytest.mark.parametrize("options", [{}, {"precision": 2, "sci_mode": False}, {"sci_mode": True, "linewidth": 40}])
@pytest.mark.parametrize(
    "values",
    [
        [math.nan, 1.0, math.inf],
        [1e5, 1.0],
        [[0.5, -12.25], [0, 3]],
        1.234e-5,
        [1 / 7] * 30,
        [3, -40],
        [],
    ],
)
def test_printing(values, options):
    def text(lib):
        lib.set_printoptions(**options)
        try:
            return repr(lib.tensor(values)).split()
        finally:
            lib.set_printoptions(profile="default")

    assert text(pyconv) == text(torch)


def test_images_take_the_default_type():
    pyconv.set_default_dtype(pyconv.float64)
    try:
        image = pyconv.vision.transforms.ToTensor()(np.uint8([[51, 255]]))
    finally:
        pyconv.set_default_dtype(pyconv.float32)
    assert (image.dtype, image.flatten().tolist()) == (pyconv.float64, pytest.approx([0.2, 1], rel=1e-15))
