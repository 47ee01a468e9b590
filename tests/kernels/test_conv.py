"""The three convolution passes against float64 PyTorch, on random and on chosen geometries."""

from dataclasses import dataclass, replace
from functools import cache

import _pyconv
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from draws import picker
from kernels.raw_plan import run_kernel

import pyconv
from pyconv.ops import conv_skipping

ACTIVATIONS = {
    "none": lambda y: y,
    "relu": F.relu,
    "relu6": F.relu6,
    "leaky_relu": lambda y: F.leaky_relu(y, 0.2),
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "silu": F.silu,
    "hardswish": F.hardswish,
    "gelu": F.gelu,
}


@dataclass(frozen=True)
class Layer:
    batch: int
    image: tuple
    inputs: int
    outputs: int
    taps: tuple = (3, 3)
    stride: tuple = (1, 1)
    padding: tuple = (1, 1, 1, 1)  # top, bottom, left, right
    dilation: tuple = (1, 1)
    groups: int = 1
    pool: str = "none"
    activation: str = "none"
    extras: bool = True  # scale, bias, residual, addend and dbias
    residual: bool = True
    threads: int = 2
    dtype: str = "float32"
    tile: tuple | None = None  # runs the Winograd kernels instead
    algorithm: str = "implicit_gemm"  # on a GPU
    tf32: bool = False
    skip_zeros: bool = False  # and half of x is zeros
    wgmma: str = "never"

    @property
    def output(self):
        padded = self.image[0] + sum(self.padding[:2]), self.image[1] + sum(self.padding[2:])
        return [(n - (t - 1) * d - 1) // s + 1 for n, t, d, s in zip(padded, self.taps, self.dilation, self.stride)]

    def run(self, target, kernel, inputs, outputs):
        attributes = {name: getattr(self, name) for name in ("stride", "dilation", "output", "groups", "pool")}
        attributes |= {"padding": self.padding[::2], "activation": self.activation, "slope": 0.2}
        attributes |= {"algorithm": self.algorithm, "tf32": int(self.tf32), "wgmma": self.wgmma}
        attributes["skip_zeros"] = int(self.skip_zeros)
        if self.tile:
            kernel, attributes["tile"] = kernel.replace("conv", "winograd"), self.tile
        run_kernel(target, kernel, inputs, outputs, attributes, threads=self.threads)


def random_layers(count):
    pick = picker(np.random.default_rng(0))
    while count:
        groups, inputs, outputs = pick((1, 1, 6), (1, 3, 19), (1, 17, 2), (1, 16, 80), (3, 2, 5), (21, 1, 1), (4, 1, 2))
        layer = Layer(
            batch=pick(1, 2, 3),
            image=pick(1, 2, 5, 8, 9, times=2),
            inputs=groups * inputs,
            outputs=groups * outputs,
            taps=pick(1, 2, 3, 5, times=2),
            stride=pick(1, 1, 2, 3, times=2),
            padding=pick(0, 1, 2, 4, times=4),
            dilation=pick(1, 1, 2, 3, times=2),
            groups=groups,
            pool=pick("none", "none", "max", "avg"),
            activation=pick(*ACTIVATIONS),
            extras=pick(True, False),
            threads=pick(1, 2, 5),
            dtype=pick(*["float32"] * 7, "float64"),
        )
        if min(layer.output) >= (1 if layer.pool == "none" else 2):
            count -= 1
            yield layer


SMALL = list(random_layers(80))
# Each crosses a block, band or chunk of the tuned CPU kernels.
LARGE = [
    Layer(2, (4, 4), 300, 270, stride=(2, 2), threads=3),
    Layer(3, (37, 30), 3, 20, (7, 7), (2, 2), (3, 3, 3, 3), activation="relu", pool="max"),
    Layer(9, (27, 29), 1, 64, (2, 2), padding=(0, 1, 0, 1), activation="relu", pool="max", threads=16),
    Layer(9, (27, 29), 1, 70, (2, 2), padding=(0, 1, 0, 1), activation="relu", pool="max", residual=False),
    Layer(2, (38, 35), 3, 19, (5, 5), pool="max", residual=False),
    Layer(3, (7, 6), 2, 5, pool="max", activation="relu", extras=False),
    Layer(63, (9, 7), 6, 7, (5, 4), padding=(2, 0, 1, 3), activation="tanh", extras=False),
    Layer(30, (9, 11), 3, 10, pool="avg", residual=False, threads=1),
    Layer(3, (11, 13), 270, 80, (1, 1), padding=(0, 0, 0, 0)),
    Layer(2, (3, 1100), 2, 7, pool="avg", activation="tanh"),
    Layer(2, (23, 25), 88, 88, groups=88, activation="relu6"),
    Layer(2, (9, 9), 330, 330, stride=(2, 2), groups=330),
    Layer(2, (9, 9), 320, 320, groups=80, extras=False),
    Layer(2, (13, 29), 21, 21, (7, 7), padding=(3, 3, 3, 3), groups=21, activation="silu"),
    Layer(1, (30, 33), 5, 5, (27, 27), (1, 2), (13, 13, 13, 13), groups=5),
    Layer(3, (12, 43), 40, 15, (3, 9), (2, 4), (1, 1, 9, 7), (1, 6), groups=5, threads=5),
    Layer(2, (11, 17), 56, 56, stride=(2, 2), groups=7, pool="max", activation="relu"),
    Layer(2, (90, 70), 3, 6, groups=3, threads=1),
    Layer(2, (7, 9), 36, 60, groups=3),
    Layer(5, (14, 14), 130, 40, (1, 1), (2, 2), (0, 0, 0, 0)),
    Layer(5, (14, 14), 24, 37, (2, 2), padding=(0, 1, 0, 1), pool="max"),
    Layer(3, (13, 13), 48, 16, padding=(0, 0, 0, 0), pool="max", extras=False, threads=5),
    Layer(3, (14, 10), 17, 75, (5, 5), padding=(2, 2, 2, 2), pool="max"),
    Layer(1, (40, 45), 16, 9, pool="max"),
    Layer(2, (11, 11), 32, 8, stride=(2, 2), pool="max"),
    Layer(4, (14, 14), 6, 16, (5, 5), padding=(0, 0, 0, 0), activation="tanh"),
    Layer(4, (28, 28), 1, 6, (5, 5), padding=(2, 2, 2, 2), activation="tanh", extras=False),
]


def windows(y):
    """(N, P, Q, K) as (N, P / 2, Q / 2, K, 4)."""
    return y.unfold(1, 2, 2).unfold(2, 2, 2).flatten(-2)


@cache
def reference(layer):
    """The inputs of all three passes and their exact results, by the kernels' names."""
    rng = np.random.default_rng(1)
    given = {}

    def draw(name, *shape, scale=1.0):
        given[name] = (scale * rng.standard_normal(shape)).astype(layer.dtype)
        return torch.tensor(given[name], dtype=torch.float64, requires_grad=True)

    depth = layer.inputs // layer.groups
    x = draw("x", layer.batch, *layer.image, layer.inputs)
    if layer.skip_zeros:
        x, given["x"] = x.relu(), given["x"].clip(0)
    w = draw("w", *layer.taps, depth, layer.outputs, scale=2 / np.sqrt(depth * np.prod(layer.taps)))
    padded = F.pad(x.permute(0, 3, 1, 2), layer.padding[2:] + layer.padding[:2])
    conv = F.conv2d(padded, w.permute(3, 2, 0, 1), None, layer.stride, 0, layer.dilation, layer.groups)
    y = conv = conv.permute(0, 2, 3, 1)
    if layer.extras:
        y = y * draw("scale", layer.outputs) + draw("bias", layer.outputs)
        y = y + draw("residual", *y.shape) if layer.residual else y
    y = ACTIVATIONS[layer.activation](y)
    exact = {}
    if layer.pool == "max":
        exact["windows"] = windows(y)
        y = windows(y).amax(-1)
        given["winners"] = rng.integers(4, size=y.shape, dtype=np.uint8)
        conv = windows(conv).gather(-1, torch.tensor(given["winners"]).long()[..., None])[..., 0]
    elif layer.pool == "avg":
        y, conv = windows(y).mean(-1), windows(conv).mean(-1)
    dy = draw("dy", *y.shape).relu()  # zeros, as behind a ReLU
    given["dy"] = dy.detach().numpy().astype(layer.dtype)
    dx, dw = torch.autograd.grad(conv, (x, w), dy)
    if layer.extras:
        dx = dx + draw("addend", *x.shape)
        exact["dbias"] = dy.sum((0, 1, 2))
    exact |= {"y": y, "dx": dx, "dw": dw}
    return given, {name: value.detach().numpy() for name, value in exact.items()}


def run_passes(target, layer, given):
    exact = reference(layer)[1]
    got = {name: np.full(exact[name].shape, np.nan, layer.dtype) for name in exact.keys() - {"windows"}}
    if layer.pool == "max":
        got["winners"] = np.full(exact["y"].shape, 9, np.uint8)
    for kernel, inputs, outputs in (
        ("conv_forward", "x w scale bias residual", "y winners"),
        ("conv_input_grad", "dy winners w addend", "dx"),
        ("conv_weight_grad", "x dy winners", "dw dbias"),
    ):
        layer.run(target, kernel, {n: given.get(n) for n in inputs.split()}, {n: got.get(n) for n in outputs.split()})
    return got


def tolerance(layer):
    """The promises of float64, of TF32 and of float32."""
    return 1e-13 if layer.dtype == "float64" else 1e-3 if layer.tf32 else 1e-5


def check(target, layer):
    given, exact = reference(layer)
    got = run_passes(target, layer, given)
    if layer.pool == "max":
        got["chosen"] = np.take_along_axis(exact["windows"], got.pop("winners")[..., None], -1)[..., 0]
    for name, value in got.items():
        expected = exact.get(name, exact["y"])
        assert np.linalg.norm(value - expected) <= tolerance(layer) * np.linalg.norm(expected), f"{name} of {layer}"


def test_random_geometries(target):
    for layer in SMALL:
        check(target, layer)


def test_large_layers(target):
    if target == "cuda":
        pytest.skip("these shapes are aimed at the CPU's blocking")
    for layer in LARGE:
        check(target, layer)


def test_skipping_zeros(target):
    if target in ("cuda", "portable"):
        pytest.skip("only the CPU's tuned kernels skip zeros")
    pointwise = {"taps": (1, 1), "padding": (0, 0, 0, 0)}
    for layer in [
        *(replace(layer, pool="none") for layer in SMALL if layer.groups == 1),
        Layer(3, (15, 17), 130, 170, **pointwise, activation="relu6", threads=3),
        Layer(2, (9, 7), 150, 100, stride=(2, 2), **pointwise),
        Layer(2, (21, 18), 100, 145, stride=(2, 2), activation="gelu"),
    ]:
        check(target, replace(layer, skip_zeros=True))


def test_a_nan_that_meets_only_zeros_still_shows(target):
    layer = Layer(2, (4, 4), 20, 90, extras=False, skip_zeros=True)
    given = {name: array.copy() for name, array in reference(layer)[0].items()}
    given["x"][1] = given["x"][..., 3] = given["dy"][..., 5] = 0
    given["w"][1, 1, 3, 5] = given["dy"][1, 2, 2, 7] = np.nan
    got = run_passes(target, layer, given)
    assert np.isnan(got["y"][..., 5]).all() and np.isnan(got["dx"][..., 3]).all() and np.isnan(got["dw"][..., 7]).all()


@pytest.mark.parametrize(
    "layer",
    [
        Layer(3, (6, 6), 16, 5, skip_zeros=True),
        Layer(3, (6, 6), 16, 5),
        Layer(3, (6, 6), 19, 19, groups=19),
        Layer(3, (6, 8), 1, 6),
    ],
)
@pytest.mark.parametrize("pool", ["none", "max"])
def test_nan_shows_and_stays_in_its_sample(target, layer, pool):
    layer = replace(layer, pool=pool, activation="relu", residual=False)
    given = {name: array.copy() for name, array in reference(layer)[0].items()}
    given["x"][1, 0, 0, 0] = given["dy"][1, -1, -1, -1] = np.nan
    got = run_passes(target, layer, given)
    for name in ("y", "dx"):
        assert np.isnan(got[name]).any((1, 2, 3)).tolist() == [False, True, False]
    assert np.isnan(got["dw"]).any() and np.isnan(got["dbias"][-1])


@pytest.mark.parametrize(
    "layer",
    [
        Layer(1, (5, 5), 256, 16, (5, 5)),
        Layer(4, (70, 70), 2, 3, pool="max"),
        Layer(1, (5, 5), 256, 16, (5, 5), skip_zeros=True),
        Layer(4, (70, 70), 2, 3, skip_zeros=True),
        Layer(4, (70, 70), 2, 2, groups=2),
        Layer(1, (33, 33), 2, 2, (31, 31), groups=2),
    ],
)
def test_long_sums_of_equal_terms(target, layer):
    """Their rounding errors add up instead of cancelling."""
    layer = replace(layer, extras=False)
    given = {name: np.full_like(array, 0.1) for name, array in reference(layer)[0].items()}
    got = run_passes(target, layer, given)
    exact = run_passes(
        "portable",
        replace(layer, dtype="float64"),
        {n: a if n == "winners" else a.astype(float) for n, a in given.items()},
    )
    for name in ("y", "dx", "dw"):
        assert np.linalg.norm(got[name] - exact[name]) <= tolerance(layer) * np.linalg.norm(exact[name]), name


def test_first_of_equal_maxima_wins(target):
    layer = Layer(1, (2, 4), 1, 1, (1, 1), padding=(0, 0, 0, 0), pool="max")
    x = np.array([[3, 3, 1, 5], [3, 3, 5, 5]], np.float32).reshape(1, 2, 4, 1)
    y, winners = np.empty((1, 1, 2, 1), np.float32), np.empty((1, 1, 2, 1), np.uint8)
    layer.run(target, "conv_forward", {"x": x, "w": np.ones((1, 1, 1, 1), np.float32)}, {"y": y, "winners": winners})
    assert y.ravel().tolist() == [3, 5] and winners.ravel().tolist() == [0, 1]


def test_mismatched_shapes_are_refused(target):
    layer = Layer(1, (4, 4), 2, 3)
    given = reference(layer)[0]
    with pytest.raises(ValueError, match="does not match the geometry"):
        layer.run(target, "conv_forward", {"x": given["x"], "w": given["w"]}, {"y": np.empty((1, 4, 3, 3), np.float32)})


def test_the_planner_skips_zeros_only_behind_a_relu(capsys):
    if _pyconv.get_instruction_set() not in conv_skipping.LANES:
        pytest.skip("narrower vectors never skip zeros")

    def gradients(lib):
        nn, rng = lib.nn, np.random.default_rng(0)
        x, *weights = (
            lib.tensor(rng.standard_normal(shape, np.float32) / 8, requires_grad=True)
            for shape in ((2, 96, 9, 11), *[(96, 96, 1, 1)] * 3)
        )
        y = nn.functional.conv2d(nn.functional.conv2d(x, weights[0]).relu(), weights[1]).tanh()
        nn.functional.conv2d(y, weights[2]).square().sum().backward()
        return [each.grad for each in (x, *weights)]

    got = []
    pyconv.explain(lambda: got.extend(gradients(pyconv)))
    skipping = [line.split()[2] for line in capsys.readouterr().out.splitlines() if "skip_zeros" in line]
    assert skipping == ["conv_forward", "conv_weight_grad", "conv_input_grad"]
    for ours, theirs in zip(got, gradients(torch)):
        assert np.linalg.norm(ours.numpy() - theirs.numpy()) <= 1e-5 * np.linalg.norm(theirs.numpy())


@pytest.mark.parametrize(
    ("channels", "groups", "dtype"), [(5, 1, "float32"), (96, 1, "float32"), (8, 8, "float32"), (5, 1, "float64")]
)
def test_a_strided_shortcut_adds_its_gradient_in_place(channels, groups, dtype):
    def gradient(lib):
        rng, conv = np.random.default_rng(0), lib.nn.functional.conv2d
        shapes = (3, channels, 17, 14), *[(channels, channels // groups, 1, 1)] * 2
        x, first, second = (
            lib.tensor(rng.standard_normal(shape).astype(dtype), requires_grad=True) for shape in shapes
        )
        y = conv(x, first, stride=2, groups=groups).relu() * conv(x, second, stride=2, groups=groups).relu()
        (y.sum() + conv(x, first, groups=groups).square().sum()).backward()
        return x.grad.numpy()

    assert np.linalg.norm(gradient(pyconv) - gradient(torch)) <= 1e-5 * np.linalg.norm(gradient(torch))
