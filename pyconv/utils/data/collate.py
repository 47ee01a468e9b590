"""Turning samples into tensors."""

from __future__ import annotations

import copy
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

import pyconv
from pyconv._tensor import Tensor
from pyconv.devices import CPU


def default_collate(batch: Sequence[Any]) -> Any:
    """Stacks samples along a new first dimension, field by field through tuples, lists and dictionaries."""
    first = batch[0]
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, Tensor | np.ndarray):
        _require_same([tuple(np.shape(sample)) for sample in batch], "shape")
    if isinstance(first, Tensor):
        if (
            all(isinstance(x, Tensor) and x._meta == first._meta and not x.requires_grad for x in batch)
            and first.device is CPU
        ):
            # Recorded, the copies would become part of the training step's plan.
            return Tensor._adopt(np.stack([sample._read() for sample in batch]), first.dtype)
        return pyconv.stack(list(batch))
    if isinstance(first, np.ndarray | np.generic | int | float):
        values = np.array(batch)
        if values.dtype.kind not in "biuf":
            raise TypeError(f"default_collate: expected numbers, got values of type {values.dtype}")
        return Tensor._adopt(values)
    if isinstance(first, Mapping):
        return _like(first, {key: default_collate([sample[key] for sample in batch]) for key in first})
    if isinstance(first, Sequence):
        _require_same([len(sample) for sample in batch], "length")
        return _like(first, [default_collate(field) for field in zip(*batch, strict=True)])
    remedy = "add ToTensor() to the transforms" if type(first).__module__.startswith("PIL") else "pass a collate_fn"
    raise TypeError(
        f"default_collate: expected tensors, arrays, numbers, strings, or lists and dictionaries of them, "
        f"got {type(first).__name__}; {remedy}"
    )


def default_convert(data: Any) -> Any:
    """Turns the NumPy values in one sample into tensors. A loader with `batch_size=None` uses it."""
    if isinstance(data, np.ndarray | np.generic) and data.dtype.kind in "biuf":
        return Tensor._adopt(np.array(data))
    if isinstance(data, Mapping):
        return _like(data, {key: default_convert(value) for key, value in data.items()})
    if isinstance(data, list | tuple):
        return _like(data, [default_convert(value) for value in data])
    return data


def _like(model: Any, fields: Any) -> Any:
    """Keeps the type of named tuples and dictionaries; as in PyTorch, plain tuples become lists."""
    if isinstance(model, MutableMapping):
        result = copy.copy(model)
        result.update(fields)
        return result
    return type(model)(*fields) if hasattr(model, "_fields") else fields


def _require_same(values: list[Any], what: str) -> None:
    for position, value in enumerate(values):
        if value != values[0]:
            raise RuntimeError(
                f"default_collate: the samples of a batch must have one {what}, got {values[0]} at entry 0 and "
                f"{value} at entry {position}; resize them, or pass a collate_fn"
            )
