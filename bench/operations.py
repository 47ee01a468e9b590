"""Single calls: large ones with their results stored, and tiny ones read back at once.

Nothing can fuse across a lone call, so these rows show the kernels and the fixed cost alone.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import pyconv
from bench.modes import Mode, array_of
from bench.timing import Entry, Figures, Options, Rows, race

BATCHES = (1, 16, 160)
TOLERANCES = {"cpu": 1e-4, "cuda": 2e-3}  # PyTorch's own float32 sums are further from the truth than 1e-5

# The names that the calls may use, and their shapes. None is the batch, and a negative number is a multiple of it.
SHAPES: dict[str, tuple[int | None, ...]] = {
    "x": (None, 64, 28, 28),
    "y": (None, 64, 28, 28),
    "positive": (None, 64, 28, 28),
    "image": (None, 3, 128, 128),
    "masks": (None, 2, 128, 128),
    "logits": (-16, 1000),
    "gate": (None, 64, 1, 1),
    "weight": (None, 1, 1, 1),
    "mean": (3, 1, 1),
    "scale": (64,),
    "shift": (64,),
    "w1x1": (128, 64, 1, 1),
    "w3x3": (64, 64, 3, 3),
    "w4x4": (64, 32, 4, 4),
    "w7x7": (32, 3, 7, 7),
    "depthwise": (64, 1, 3, 3),
    "dense": (512, 1000),
    "small": (4, 10),
}
INTEGERS: dict[str, Callable[[np.random.Generator, int], np.ndarray]] = {
    "labels": lambda rng, batch: rng.integers(1000, size=16 * batch),
    "pixel_labels": lambda rng, batch: rng.integers(2, size=(batch, 128, 128)),
    "order": lambda rng, batch: rng.permutation(batch),
    "bins": lambda rng, batch: rng.integers(1000, size=(16 * batch, 1000)),
    "pixels": lambda rng, batch: rng.integers(256, size=(batch, 3, 128, 128), dtype=np.uint8),
    "four": lambda rng, batch: rng.integers(10, size=4),
}
# A map lies in memory as that library's convolutions leave it; `image` is row-major in both.
MAPS = ("x", "y", "positive", "masks")

DIFFERENTIABLE = """\
F.conv2d(x, w3x3, padding=1)
F.conv2d(x, w3x3, stride=2)
F.conv2d(x, w1x1)
F.conv2d(x, depthwise, padding=1, groups=64)
F.conv2d(image, w7x7, stride=2, padding=3)
F.conv_transpose2d(x, w4x4, stride=2, padding=1)
F.linear(logits, dense)
x.flatten(2) @ x.flatten(2).mT
F.max_pool2d(x, 2)
F.max_pool2d(x, 3, 2, 1)
F.avg_pool2d(x, 2)
F.adaptive_avg_pool2d(x, 1)
F.batch_norm(x, None, None, scale, shift, True)
F.group_norm(x, 8, scale, shift)
F.instance_norm(x)
F.layer_norm(logits, (1000,))
F.normalize(logits)
F.dropout(x)
F.relu(x)
F.leaky_relu(x, 0.2)
F.silu(x)
F.gelu(x)
F.hardswish(x)
F.hardsigmoid(x)
F.prelu(x, scale)
x.tanh()
x.exp()
x.atan()
positive ** 2.2
x + y
x * gate
image * weight
image - mean
torch.mul(*x.chunk(2, 1))
x.lerp(y, 0.3)
x.clamp(-1, 1)
logits.softmax(1)
masks.softmax(1)
F.cross_entropy(logits, labels)
F.cross_entropy(masks, pixel_labels)
F.mse_loss(x, y)
F.binary_cross_entropy_with_logits(x, positive)
x.sum()
x.var((0, 2, 3))
x.norm()
x.amax(1)
torch.cat([x, y], 1)
F.pad(x, (1, 1, 1, 1))
F.pad(x, (1, 1, 1, 1), 'reflect')
F.interpolate(x, scale_factor=2)
F.interpolate(x, scale_factor=2, mode='bilinear')
F.pixel_shuffle(x, 2)
image.flip(-1)
image[order]""".splitlines()
FORWARD_ONLY = """\
pixels / 255
logits.argmax(1)
logits.topk(5).values
logits.sort().values
logits.median(1).values
logits.cumsum(1)
x.prod(1)
logits.tril()
bins.flatten().bincount()
F.one_hot(labels, 1000)
F.nll_loss(logits, labels)
logits[logits > 0]
logits.scatter_add(1, bins, logits)
logits.double().exp()
x % 0.7
torch.zeros_like(x)
torch.randn_like(x)
torch.randint_like(bins, 10)
torch.randperm(bins.numel(), device=bins.device)""".splitlines()
RANDOM = ("dropout", "rand")  # of these, only the mean size of the values can be compared
LONG_SUMS = ("x.norm()",)  # PyTorch's float32 result drifts with the length, so its float64 one is the reference
TINY = """\
small.sum().item()
small[1, 2].item()
(small + 1).tolist()
(small * small).cpu().numpy()
(small @ small.T).tolist()
small.softmax(1).tolist()
F.cross_entropy(small, four).item()
(small.argmax(1) == four).sum().item()
torch.zeros(3).tolist()
torch.tensor([1.0, 2.0]).tolist()""".splitlines()


def draw(name: str, batch: int) -> np.ndarray:
    rng = np.random.default_rng(list(name.encode()))
    if name in INTEGERS:
        return INTEGERS[name](rng, batch)
    shape = [batch if size is None else -size * batch if size < 0 else size for size in SHAPES[name]]
    uniform = rng.random(shape, np.float32)
    return uniform if name == "positive" else 6 * uniform - 3


def operands(call: str, batch: int) -> dict[str, np.ndarray]:
    return {name: draw(name, batch) for name in compile(call, "", "eval").co_names if name in SHAPES | INTEGERS}


def place(mode: Mode, name: str, array: np.ndarray) -> Any:
    if mode.name == "pyconv" and name in MAPS:
        return mode.tensor(np.ascontiguousarray(array.transpose(0, 2, 3, 1))).permute(0, 3, 1, 2).clone()
    return mode.tensor(array)


def bind(mode: Mode, call: str, tensors: dict[str, Any]) -> Callable[[], Any]:
    mode.activate()
    return eval(f"lambda: {call}", {"torch": mode.lib, "F": mode.lib.nn.functional, **tensors})


def entry(mode: Mode, call: str, arrays: dict[str, np.ndarray], backward: bool) -> Entry:
    tensors = {name: place(mode, name, array) for name, array in arrays.items()}
    leaves = [tensors[name].requires_grad_() for name in arrays if backward and name in SHAPES]
    forward = bind(mode, call, tensors)
    finish = pyconv.engine.flush if mode.name == "pyconv" else lambda: None
    if backward:
        like = forward().detach()
        noise = np.random.default_rng(0).random(like.shape, np.float32)
        upstream = 0 * like + mode.tensor(noise)  # laid out as the result is

    def run() -> list[Any]:
        results = [forward()]
        if backward:
            results[0].backward(upstream)
            for leaf in leaves:
                results.append(leaf.grad)
                leaf.grad = None
        finish()  # while the results are held, or pyconv would skip the work
        return results

    if any(word in call for word in RANDOM):
        return mode.entry(run, [np.abs(array_of(run()[0])).mean(dtype=float)])
    return mode.entry(run, [array_of(each) for each in run()] if not mode.tuned else ())


def measure(call: str, batch: int, backward: bool, options: Options) -> Figures:
    arrays = operands(call, batch)
    names = ["pyconv", "default"] + ["tuned"] * any(array.ndim == 4 for array in arrays.values())
    entries = {name: entry(Mode(name, options.device), call, arrays, backward) for name in names}
    if call in LONG_SUMS:
        wide = {name: array.astype(np.float64) for name, array in arrays.items()}
        entries["default"].results = entry(Mode("default", options.device), call, wide, backward).results
    tolerance = 0.1 if any(word in call for word in RANDOM) else TOLERANCES[options.device]
    return race(entries, tolerance, 0.015 * options.effort)


def rows(options: Options) -> Rows:
    """A row's name is the call and its column in the table."""
    return {
        f"`{call}` | {'both' if backward else 'forward'}, {batch}": partial(measure, call, batch, backward, options)
        for call in DIFFERENTIABLE + FORWARD_ONLY
        for backward in (False, True)[: 1 + (call in DIFFERENTIABLE)]
        for batch in BATCHES
    }


def measure_tiny(call: str, options: Options) -> Figures:
    entries = {}
    for mode in (Mode("pyconv", options.device), Mode("default", options.device)):
        run = bind(mode, call, {name: mode.tensor(array) for name, array in operands(call, 1).items()})
        entries[mode.name] = mode.entry(run, [run()])
    return race(entries, TOLERANCES[options.device], 0.05 * options.effort)


def tiny_rows(options: Options) -> Rows:
    return {f"`{call}`": partial(measure_tiny, call, options) for call in TINY}
