"""A weight as Keras shows it, over a tensor in the layout that `pyconv.nn` uses."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pyconv._tensor import Tensor
from pyconv.keras.tensors import as_array


@dataclass(eq=False, repr=False)
class Variable:
    """`tensor` holds the dimensions of `shape` in the `order` given, perhaps with some of them merged."""

    tensor: Tensor
    name: str
    shape: tuple[int, ...]
    order: Sequence[int] | None = None
    regularizer: Any = None
    learns: bool = True  # unless its layer is frozen
    path: str = ""

    @property
    def trainable(self) -> bool:
        """Whether `fit` changes it by its gradient."""
        return self.tensor.requires_grad

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self.tensor.requires_grad_(trainable and self.learns)

    @property
    def value(self) -> Tensor:
        """A view of the tensor in Keras's layout."""
        return self._in_keras_order(self.tensor)

    def numpy(self) -> np.ndarray:
        """A copy of the values."""
        return self.to_keras(self.tensor)

    def assign(self, values: Any) -> None:
        """Overwrite the values."""
        self.tensor.detach().copy_(self.from_keras(values))

    def to_keras(self, stored: Tensor) -> np.ndarray:
        return as_array(self._in_keras_order(stored.detach()))

    def from_keras(self, values: Any) -> Tensor:
        array = as_array(values)
        if array.shape != self.shape:
            raise ValueError(f"{self.path} has the shape {self.shape}, but the values for it have {array.shape}")
        stored = np.array(array.transpose(self.order) if self.order else array, self.tensor.dtype.storage, order="C")
        return Tensor._adopt(stored.reshape(self.tensor.shape)).to(self.tensor.device)

    def _in_keras_order(self, stored: Tensor) -> Tensor:
        if not self.order:
            return stored
        return stored.reshape([self.shape[dim] for dim in self.order]).permute(np.argsort(self.order).tolist())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.numpy().astype(dtype or self.tensor.dtype.storage, copy=False)

    def __repr__(self) -> str:
        return f"<Variable {self.path} shape={self.shape}>"
