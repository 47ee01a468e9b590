"""The image kernels on every back end, against NumPy, SciPy and PyTorch."""

import numpy as np
import pytest
import torch
from kernels.raw_plan import run_kernel
from scipy import ndimage
from torchvision.transforms import functional as reference

BORDERS = ("constant", "edge", "reflect", "symmetric", "wrap")


def pixels(shape, dtype):
    values = np.random.default_rng(0).random(shape)
    return (values * 256 if dtype == np.uint8 else values).astype(dtype)


def run(target, kernel, x, shape, table, fill=None, dtype=None, **attributes):
    y = np.zeros((len(x), *shape), dtype or x.dtype)
    inputs = {"x": x, "table": np.array(table, np.float64), "fill": fill}
    run_kernel(target, kernel, inputs, {"y": y}, attributes)
    return y


def assert_near(actual, exact):
    """Bytes are rounded; floats have float32's error over a few dozen terms."""
    if actual.dtype == np.uint8:
        np.testing.assert_allclose(actual, exact.clip(0, 255), rtol=0, atol=0.501)
    else:
        np.testing.assert_allclose(actual, exact, rtol=0, atol=3e-6)


@pytest.mark.parametrize(
    "dtype, channels", [(np.uint8, 1), (np.uint8, 3), (np.float32, 1), (np.float32, 3), (float, 2)]
)
def test_crop(target, dtype, channels):
    x = pixels((5, 5, 7, channels), dtype)
    windows = [(0, 0, 0, 0), (-3, -2, 0, 1), (2, 4, 1, 0), (-19, 11, 1, 1), (1, -20, 0, 1)]
    for border in BORDERS:
        y = run(target, "image_crop", x, (6, 9, channels), windows, np.full(channels, 7, dtype), border=border)
        padded = np.pad(
            x, [(0,), (20,), (20,), (0,)], border, **({"constant_values": 7} if border == "constant" else {})
        )
        for image, source, (top, left, up, across) in zip(y, padded, windows):
            expected = source[20 + top :][:6, 20 + left :][:, :9]
            np.testing.assert_array_equal(image, expected[:: 1 - 2 * up, :: 1 - 2 * across])


@pytest.mark.parametrize("dtype, channels", [(np.uint8, 1), (np.uint8, 3), (np.float32, 4), (float, 5)])
@pytest.mark.parametrize(
    "method, antialias", [("bilinear", 1), ("bilinear", 0), ("bicubic", 1), ("bicubic", 0), ("nearest", 0)]
)
def test_resample(target, dtype, channels, method, antialias):
    x = pixels((4, 23, 31, channels), dtype)
    boxes = [(0, 0, 23, 31), (3, 5, 4, 6), (22, 30, 1, 1), (1, 2, 18, 11)]
    y = run(target, "image_resample", x, (9, 11, channels), boxes, filter=method, antialias=antialias)
    for image, source, (top, left, height, width) in zip(y, x, boxes):
        part = torch.tensor(source[top : top + height, left : left + width]).double().permute(2, 0, 1)[None]
        exact = torch.nn.functional.interpolate(part, (9, 11), mode=method, antialias=bool(antialias))
        assert_near(image, exact[0].permute(1, 2, 0).numpy())


def test_tables_cannot_reach_outside_the_image(target):
    x, fill = np.full((4, 5, 6, 3), 0.5, np.float32), np.full(3, 0.5, np.float32)
    wild = np.array([np.nan, np.inf, -1e300, 1e18])[:, None].repeat(6, 1)
    assert_near(run(target, "image_resample", x, (3, 4, 3), wild[:, :4], filter="lanczos", antialias=1), x[:, :3, :4])
    for border in BORDERS:
        assert (run(target, "image_crop", x, (3, 4, 3), wild[:, :4], fill, border=border) == 0.5).all()
        assert (
            run(target, "image_warp", x, (3, 4, 3), wild, fill, border=border, filter="nearest", sharp=0) == 0.5
        ).all()


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("order", [0, 1])
def test_warp(target, dtype, order):
    x = pixels((3, 8, 11, 2), dtype)
    matrices = np.random.default_rng(1).normal(size=(3, 2, 3)) * (1, 1, 4)
    for border, mode in zip(BORDERS, ("grid-constant", "nearest", "mirror", "reflect", "grid-wrap")):
        options = {"border": border, "filter": ("nearest", "bilinear")[order], "sharp": 0}
        y = run(target, "image_warp", x, (9, 7, 2), matrices.reshape(3, 6), np.ones(2, dtype), **options)
        for image, source, matrix in zip(y, x.astype(float), matrices):
            how = matrix[::-1, 1::-1], matrix[::-1, 2], (9, 7)
            exact = ndimage.affine_transform(source[..., 1], *how, order=order, mode=mode, cval=1)
            assert_near(image[..., 1], exact)


def test_color(target):
    x = pixels((7, 6, 5, 3), np.float32)
    x[:, 0, 0] = 0.25  # a grey has no hue
    table = [(0, 0), (1, 1.4), (2, 0.3), (3, 1.7), (4, -0.4), (4, 0.5), (5, 0)]
    y = run(target, "image_color", x, x.shape[1:], table)
    rules = [lambda image, _: image, reference.adjust_brightness, reference.adjust_contrast]
    rules += [reference.adjust_saturation, reference.adjust_hue, lambda image, _: reference.rgb_to_grayscale(image, 3)]
    for image, source, (what, factor) in zip(y, x, table):
        assert_near(image, rules[what](torch.tensor(source).permute(2, 0, 1), factor).permute(1, 2, 0).numpy())


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5])
def test_scale_gives_the_very_bits(target, channels):
    x = pixels((2, 9, 7, channels), np.uint8)
    mean, std = np.float32(np.linspace(0.3, 0.5, channels)), np.float32(np.linspace(0.2, 0.3, channels))
    y = run(target, "image_scale", x, x.shape[1:], [(255, *mean, *std)], dtype=np.float32)
    np.testing.assert_array_equal(y, (x / np.float32(255) - mean) / std)


@pytest.mark.parametrize("fill_shape", [(3,), (1, 5, 6, 3), (2, 5, 6, 3)])
def test_erase(target, fill_shape):
    x, fill = pixels((2, 5, 6, 3), np.float32), -pixels(fill_shape, np.float32)
    y = run(target, "image_erase", x, x.shape[1:], [(0, 0, 0, 0), (1, 2, 3, 4)], fill)
    x[1, 1:4, 2:6] = np.broadcast_to(fill, x.shape)[1, 1:4, 2:6]
    np.testing.assert_array_equal(y, x)
