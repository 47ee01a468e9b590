"""What the shared kernel tests do not reach: each algorithm, each tile, split sums, and several blocks."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from kernels.raw_plan import run_kernel
from kernels.test_conv import SMALL, Layer, check, reference, run_passes

from pyconv.cuda import cublas
from pyconv.cuda.lowering import ALGORITHMS

pytestmark = pytest.mark.usefixtures("gpu")

# On the four multiprocessors of the emulation, these reach every tile in every pass, whole and split.
TILED = [
    Layer(2, (15, 16), 128, 120, (1, 1), padding=(0, 0, 0, 0), activation="relu"),
    Layer(2, (15, 17), 60, 56, (2, 1), pool="max"),
    Layer(3, (20, 19), 12, 116, (3, 3), extras=False),
    Layer(3, (20, 19), 28, 52, (2, 2), (1, 1), (0, 0, 0, 0), activation="silu"),
    Layer(1, (3, 4), 200, 36, pool="avg"),
    Layer(4, (23, 22), 4, 8, (3, 3), (2, 2), activation="tanh"),
    Layer(2, (9, 9), 24, 16, (3, 2), (2, 3), (2, 1, 0, 1), (2, 2), groups=2),
    Layer(2, (10, 11), 136, 136, groups=136, pool="max", activation="relu6"),
    Layer(2, (7, 7), 8, 32, stride=(2, 1), groups=8),
    Layer(3, (24, 24), 1, 8, (5, 5), padding=(2, 2, 2, 2), pool="max", activation="relu"),
]


def error(actual, exact):
    return np.linalg.norm(actual - exact) / np.linalg.norm(exact)


@pytest.fixture(params=ALGORITHMS)
def algorithm(request):
    if request.param == "im2col":
        cublas.load()
    return request.param


@pytest.mark.parametrize("tf32", [False, True])
def test_convolutions(algorithm, tf32):
    layers = TILED + SMALL[:30] if tf32 else TILED[4:] + SMALL[30:50]
    for layer in layers:
        if layer.dtype == "float32":
            check("cuda", replace(layer, algorithm=algorithm, tf32=tf32 and algorithm != "direct"))


def test_convolutions_on_a_second_gpu(second_gpu, algorithm):
    """The emulation's second GPU has no tensor cores."""
    for layer in TILED[4:7]:
        check(second_gpu, replace(layer, algorithm=algorithm, tf32=True))


@pytest.mark.parametrize("algorithm", ["direct", "implicit_gemm"])
def test_convolutions_of_16_bit_maps(algorithm):
    """Against the float32 kernels on the same values, which the tests above check."""
    eights = [Layer(2, (9, 10), 56, 40, stride=(2, 1), pool="avg"), Layer(5, (16, 15), 24, 64)]
    for layer in [TILED[0], *eights, *TILED[5:]]:
        given = {name: a.astype(np.float16) if a.dtype.kind == "f" else a for name, a in reference(layer)[0].items()}
        widened = {name: a.astype(np.float32) if a.dtype.kind == "f" else a for name, a in given.items()}
        exact = run_passes("cuda", replace(layer, algorithm="direct"), widened)
        got = run_passes("cuda", replace(layer, algorithm=algorithm, dtype="float16"), given)
        for name in got.keys() - {"winners"}:
            assert error(got[name], exact[name]) < 2**-11, f"{name} of {layer}"


@pytest.mark.parametrize("scale", [1e-15, 1e15])
def test_tf32_keeps_its_promise_at_any_scale(scale):
    layer = Layer(2, (6, 6), 16, 24, extras=False, tf32=True)
    given, exact = reference(layer)
    got = run_passes("cuda", layer, {name: array * np.float32(scale) for name, array in given.items()})
    for name, value in got.items():
        assert error(value.astype(np.float64) / scale**2, exact[name]) < 1e-3, name


def test_tensor_cores_keep_nan_and_infinity():
    a = np.ones((1, 4, 16), np.float32)
    a[0, 1, 3], a[0, 2, 5] = np.uint32(0x7FFFFFFF).view(np.float32), -np.inf
    c = np.empty((1, 4, 8), np.float32)
    run_kernel("cuda", "matmul", {"a": a, "b": np.ones((1, 16, 8), np.float32)}, {"c": c}, {"tf32": 1})
    np.testing.assert_array_equal(c[0, :, 0], [16, np.nan, -np.inf, 16])


@pytest.mark.parametrize("tf32", [0, 1])
@pytest.mark.parametrize("shape", [(1, 36, 1100, 44), (3, 130, 20, 68), (2, 7, 33, 5), (1, 1, 20000, 1)])
def test_products_of_every_layout(shape, tf32):
    batch, rows, depth, columns = shape
    rng = np.random.default_rng(0)
    a, b = rng.random((batch, rows, depth), np.float32), rng.random((batch, depth, columns), np.float32)
    bias, c = rng.random(columns, np.float32), np.empty((batch, rows, columns), np.float32)
    for left in a, a.swapaxes(1, 2).copy().swapaxes(1, 2):
        for right in b, b.swapaxes(1, 2).copy().swapaxes(1, 2):
            run_kernel("cuda", "matmul", {"a": left, "b": right, "bias": bias}, {"c": c}, {"tf32": tf32})
            assert error(c, a.astype(np.float64) @ b + bias) < (1e-3 if tf32 else 1e-5)


@pytest.mark.parametrize("layer", [TILED[3], replace(TILED[4], pool="none"), TILED[6]])
def test_statistics_in_the_epilogue_survive_a_large_mean(algorithm, layer):
    given = reference(layer)[0]
    y = np.empty((layer.batch, *layer.output, layer.outputs), np.float32)
    mean, invstd, variance = (np.ones(layer.outputs, np.float32) for _ in range(3))
    attributes = {name: getattr(layer, name) for name in ("stride", "dilation", "output", "groups")}
    run_kernel(
        "cuda",
        "conv_forward_stats",
        {"x": given["x"], "w": given["w"], "bias": given["bias"] + 10_000, "old_var": variance},
        {"y": y, "mean": mean, "invstd": invstd, "new_var": variance},
        attributes | {"padding": layer.padding[::2], "algorithm": algorithm, "tf32": 1},
        {"eps": 1e-5, "momentum": 0.1},
    )
    pixels = y.reshape(-1, layer.outputs).astype(np.float64)
    assert error(mean, pixels.mean(0)) < 1e-7
    assert error(invstd, (pixels.var(0) + 1e-5) ** -0.5) < 1e-6
    assert error(variance, 0.9 + 0.1 * pixels.var(0, ddof=1)) < 1e-6


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("shape", [(3000, 3), (41, 301)])
def test_cross_entropy_over_several_blocks(shape, reduction):
    rng = np.random.default_rng(0)
    logits, weight = rng.standard_normal(shape, np.float32), rng.random(shape[1], np.float32)
    labels = rng.integers(shape[1], size=shape[0])
    loss, dlogits = np.empty(shape[0] if reduction == "none" else 1, np.float32), np.empty_like(logits)
    run_kernel(
        "cuda",
        "cross_entropy",
        {"logits": logits, "labels": labels, "weight": weight},
        {"loss": loss, "dlogits": dlogits},
        {"reduction": reduction, "ignore_index": 1, "log_input": 0},
        {"smoothing": 0.1},
    )
    x = torch.tensor(logits).double().requires_grad_()
    options = {"ignore_index": 1, "reduction": reduction, "label_smoothing": 0.1}
    exact = F.cross_entropy(x, torch.tensor(labels), torch.tensor(weight).double(), **options)
    exact.sum().backward()
    assert error(loss, exact.detach().numpy()) < 1e-5 and error(dlogits, x.grad.numpy()) < 1e-5
