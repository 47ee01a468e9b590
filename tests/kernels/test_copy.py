import itertools

import _pyconv
import numpy as np
import pytest
import torch
from kernels.layouts import random_layout
from kernels.raw_plan import CPU, build_plan, run_kernel

DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]


def copy(target, x, y):
    run_kernel(target, "copy", {"x": x}, {"y": y})
    return y


def test_every_pair_of_dtypes(target):
    for source, result in itertools.product(DTYPES, DTYPES):
        x = torch.tensor([0, 1, -1, 2.75, -2.75, 0.5, 100, 300, -200] * 9).to(getattr(torch, source))
        expected = x.to(getattr(torch, result)).numpy()
        np.testing.assert_array_equal(copy(target, x.numpy(), np.empty_like(expected)), expected, source + result)


def test_large_integers_are_exact(target):
    x = (2**62 + np.arange(40)).reshape(5, 8).T
    np.testing.assert_array_equal(copy(target, x, np.empty(x.shape, "int64")), x)
    np.testing.assert_array_equal(copy(target, x, np.empty(x.shape, "int32")), x - 2**62)


def test_float16_rounds_to_nearest_even(target):
    halves = np.arange(1 << 16, dtype="uint16").view("float16")
    with np.errstate(all="ignore"):
        exact = halves.astype("float32")
        ties = np.append((exact[:-1] + exact[1:]) / 2, np.float32([65520, 1e30]))
        x = np.concatenate([exact, ties, np.nextafter(ties, np.float32(0))])
        expected = x.astype("float16")
    np.testing.assert_array_equal(copy(target, halves, np.empty_like(exact)), exact)
    np.testing.assert_array_equal(copy(target, x, np.empty_like(expected)), expected)


def test_bfloat16_rounds_as_pytorch_does(target):
    words = (np.arange(1 << 16, dtype="uint32")[:, None] << 16) + np.uint32([0, 0x7FFF, 0x8000, 0x8001])
    x = words.view("float32").ravel()
    whole, half, back = ((s, 0, dtype, [x.size], [1]) for s, dtype in enumerate(["float32", "bfloat16", "float32"]))
    steps = [("copy", {"x": whole, "y": half}, {}, {}), ("copy", {"x": half, "y": back}, {}, {})]
    plan = build_plan(target, [("input", x.nbytes), ("arena", x.nbytes // 2, 0), ("output", x.nbytes)], steps)
    y = np.empty_like(x)
    _pyconv.download(plan.run([_pyconv.upload(x, 0 if target == "cuda" else CPU)], [])[0], y)
    np.testing.assert_array_equal(y, torch.tensor(x).bfloat16().float())


@pytest.mark.parametrize("channels", [2, 3, 4, 7, 16, 70])
@pytest.mark.parametrize("source, result", [("float32",) * 2, ("uint8", "float32"), ("uint8",) * 2, ("int64",) * 2])
def test_channels_first_to_last_and_back(target, channels, source, result):
    for shape in (2, channels, 1501), (2, 1501, channels):
        x = np.random.default_rng(0).integers(256, size=shape).astype(source).transpose(0, 2, 1)
        np.testing.assert_array_equal(copy(target, x, np.empty(x.shape, result)), x)


@pytest.mark.parametrize("shape", [(), (1, 1), (40000,), (3, 20000), (130, 70), (3, 4, 5, 6, 7)])
def test_any_layouts(target, shape):
    rng = np.random.default_rng(len(shape))
    for source, result in rng.choice(["float32"] * 6 + DTYPES[1:], (6, 2)):
        x = random_layout(rng, shape, source, True) if shape else np.array(5, source)
        y = random_layout(rng, shape, result, False) if shape else np.array(0, result)
        np.testing.assert_array_equal(copy(target, x, y), x)


@pytest.mark.parametrize("shape", [(37,), (5, 1100), (70, 3), (3, 9, 11, 20), (2, 70, 130)])
def test_flips_of_any_layout(target, shape):
    rng = np.random.default_rng(len(shape))
    for dtype in ["float32"] * 6 + ["uint8", "float16", "int64"]:
        x, y = random_layout(rng, shape, dtype, True), random_layout(rng, shape, dtype, False)
        dims = [dim for dim in range(len(shape)) if rng.random() < 0.6]
        run_kernel(target, "flip", {"x": x}, {"y": y}, {"dims": dims})
        np.testing.assert_array_equal(y, np.flip(x, dims))
