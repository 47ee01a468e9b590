"""Penalties on weights, which are added to the loss."""

from __future__ import annotations

import math
from typing import Any

from pyconv._tensor import Tensor
from pyconv.keras.config import Configurable, Family


class Regularizer(Configurable):
    """Called with a weight, gives its penalty."""

    _module = "keras.regularizers"

    def __call__(self, x: Tensor) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __call__")


class L1L2(Regularizer):
    """`l1 * sum(|w|) + l2 * sum(w²)`."""

    def __init__(self, l1: float = 0.0, l2: float = 0.0) -> None:
        self.l1, self.l2 = float(l1 or 0), float(l2 or 0)
        if not (0 <= self.l1 < math.inf and 0 <= self.l2 < math.inf):
            raise ValueError(f"{type(self).__name__}: a factor must be finite and not negative, got {l1} and {l2}")

    def __call__(self, x: Tensor) -> Any:
        if self.l1 and self.l2:
            return x.abs().sum() * self.l1 + x.square().sum() * self.l2
        return x.abs().sum() * self.l1 if self.l1 else x.square().sum() * self.l2


class L1(L1L2):
    """`l1 * sum(|w|)`."""

    def __init__(self, l1: float = 0.01) -> None:
        super().__init__(l1=l1)


class L2(L1L2):
    """`l2 * sum(w²)`, whose gradient is `2 * l2 * w`."""

    def __init__(self, l2: float = 0.01) -> None:
        super().__init__(l2=l2)


l1, l2, l1_l2 = L1, L2, L1L2
get = Family("regularizer", L1, L2, L1L2).get
