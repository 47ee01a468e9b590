"""The case table: lines of PyTorch code that pyconv must agree with. `tests/ops/test_cases.py` runs them.

    case("torch.add(x, y, alpha=2)", x=normal(3, 4), y=normal(4))

In the code, `torch`, `nn` and `F` name the library under test and `device` its device. Statements may come first,
separated by "; ". The last expression gives a tensor, a Python value or a sequence of them. Shapes, dtypes, values
and the gradients of all floating-point inputs are compared. Every module of this folder is part of the table.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Input:
    draw: Callable[[np.random.Generator], np.ndarray]
    dtype: str
    grad: bool

    def to(self, dtype):
        return replace(self, dtype=dtype, grad=self.grad and "float" in dtype)

    def constant(self):
        """The same input, without a gradient."""
        return replace(self, grad=False)


def normal(*shape, mean=0.0, std=1.0):
    return Input(lambda rng: rng.normal(mean, std, shape), "float32", True)


def uniform(*shape, low=0.1, high=0.9):
    return Input(lambda rng: rng.uniform(low, high, shape), "float32", True)


def integers(*shape, low=0, high=10):
    return Input(lambda rng: rng.integers(low, high, shape), "int64", False)


def mask(*shape):
    return Input(lambda rng: rng.random(shape) < 0.5, "bool", False)


def given(values):
    """Exactly these values, with the dtype that `torch.tensor` would infer."""
    array = np.array(values)
    dtype = {"f": "float32", "i": "int64", "b": "bool"}[array.dtype.kind]
    return Input(lambda rng: array, dtype, dtype == "float32")


@dataclass(frozen=True, eq=False)
class Case:
    code: str
    inputs: dict[str, Input]
    name: str
    grad: bool = True
    tags: tuple[str, ...] = ()
    message: str | None = None


CASES: list[Case] = []
REFUSALS: list[Case] = []


def case(*codes, grad=True, tags=(), name="", **inputs):
    """Add a case for each piece of code, all on the same inputs.

    The tag "tuned" runs a case under each CPU instruction set rather than only the best. "tf32" adds to that the
    looser promise of GPU convolutions and linear layers, and "conv" adds to both each convolution algorithm.
    With "own precision", PyTorch runs in the inputs' dtypes rather than in float64.
    """
    CASES.extend(Case(code, inputs, f"{name} {code}".strip(), grad, tags) for code in codes)


def refusal(code, message, **inputs):
    """Add code that PyTorch refuses: pyconv must raise the same class of error, matching `message`."""
    REFUSALS.append(Case(code, inputs, code, message=message))
