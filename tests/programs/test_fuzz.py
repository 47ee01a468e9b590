"""No call crashes the interpreter, whatever its arguments. CI also runs this under the sanitizers."""

import ast
import contextlib
import math
import os
import random
import zlib

import numpy as np
import pytest
from cases.table import CASES

import pyconv
from pyconv.nn import functional as F
from pyconv.vision.transforms import functional as images

ROUNDS = int(os.environ.get("PYCONV_TEST_ROUNDS", 2))
NUMBERS = [0, 1, -1, 2, 3, -3, 7, 300, 2**40 + 1, -(2**40), 2**62, 2**63, 0.5, -0.0, 1e30, math.nan, math.inf, True]
STRANGERS = [None, "a", (), (0, 0), (2, 2), (1, -1), [3, 1], (2**40, 1), (2**62, 2**62), [[1]], ..., object()]
TYPES = [pyconv.bool, pyconv.uint8, pyconv.int32, pyconv.int64, pyconv.float16, pyconv.float32, pyconv.float64]
# They would change the process for the tests that follow, or wait for a device.
SETTERS = ("set_", "seed", "manual_seed", "explain", "cuda")

pytestmark = pytest.mark.filterwarnings("ignore")


def spoiled(x, pick):
    """A tensor like `x`, with another type, shape, layout or range of values."""
    changes = [
        lambda: x.to(pick.choice(TYPES)),
        lambda: x[..., :0],
        lambda: x[:0],
        lambda: x[..., 1:],
        lambda: x[:1],
        lambda: x[0],
        lambda: x[None],
        lambda: x.transpose(0, -1),
        lambda: x[..., :1].expand(x.shape),
        lambda: x * pick.choice([-1, 1000, 2**62, math.nan, math.inf]),
        lambda: pyconv.from_numpy(np.flip(x.detach().numpy())),
    ]
    with contextlib.suppress(IndexError, TypeError):
        return pick.choice(changes)()
    return x


def survive(call, *args):
    """Make the call, and compute what it gives and its gradients. Any ordinary error will do."""
    with contextlib.suppress(Exception):
        results = call(*args)
        for y in results if isinstance(results, tuple | list) else [results]:
            if y.numel() < 1e6:
                if y.requires_grad:
                    y.sum().backward(retain_graph=True)
                y.tolist()
        pyconv.engine.flush()
    with contextlib.suppress(Exception):
        pyconv.engine.flush()


def run_mutant(case, pick):
    """A line of the case table, with one of its constants or inputs spoiled."""
    rng = np.random.default_rng(0)
    names = {"torch": pyconv, "nn": pyconv.nn, "F": F, "device": "cpu", "odd": pick.choice(NUMBERS + STRANGERS[:9])}
    for name, spec in case.inputs.items():
        names[name] = pyconv.tensor(np.asarray(spec.draw(rng)), getattr(pyconv, spec.dtype), requires_grad=spec.grad)
    code = case.code
    constants = [node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Constant)]
    target = pick.choice([*constants, *case.inputs, None])
    if isinstance(target, str):
        names[target] = spoiled(names[target], pick)
    elif target and "**" not in code:  # Python itself would take for ever over 2 ** odd
        code = f"{code[: target.col_offset]}odd{code[target.end_col_offset :]}"
    statements, _, expression = code.rpartition("; ")
    survive(lambda: exec(statements, names) or eval(expression, names))


@pytest.mark.parametrize("part", range(8))
def test_spoiled_cases(part):
    for case in CASES[part::8]:
        for turn in range(ROUNDS):
            run_mutant(case, random.Random(zlib.crc32(case.name.encode()) + turn))
    assert (pyconv.ones(3) * 2).sum().item() == 6


def some_tensor(pick):
    shape = pick.choice([(), (3,), (3, 3), (3, 4, 4), (2, 3, 4, 4), (3, 3, 2, 2)])
    x = pyconv.tensor(np.arange(math.prod(shape)).reshape(shape) % 3)
    x = x if pick.random() < 0.25 else x.float().requires_grad_(pick.random() < 0.5)
    return spoiled(x, pick) if pick.random() < 0.3 else x


def call_at_random(function, pick):
    sources = [lambda: some_tensor(pick), lambda: pick.choice(NUMBERS), lambda: pick.choice(STRANGERS + TYPES)]
    rest = [source() for source in pick.choices(sources, [4, 4, 2], k=pick.randrange(4))]
    survive(function, (sources[0] if pick.random() < 0.85 else sources[1])(), *rest)


@pytest.mark.parametrize("space", [pyconv, pyconv.Tensor, pyconv.linalg, F, images], ids=lambda space: space.__name__)
def test_random_arguments(space):
    for name in getattr(space, "__all__", dir(space)):
        function = getattr(space, name)
        ours = callable(function) and str(getattr(function, "__module__", "")).startswith("pyconv")
        if ours and not name.startswith(("_", *SETTERS)):
            for turn in range(4 * ROUNDS):
                call_at_random(function, random.Random(f"{name} {turn}"))
    assert (pyconv.ones(3) * 2).sum().item() == 6
