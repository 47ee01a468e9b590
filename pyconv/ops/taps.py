"""Which inputs each output of a resampled or padded dimension takes, and with what weights."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

COPYING_MODES = ("nearest", "nearest-exact", "reflect", "replicate", "circular")
Table = tuple[NDArray[Any], NDArray[Any]]


class Filter(NamedTuple):
    """A linear map along one dimension. `mode` is one of COPYING_MODES, linear, cubic or area."""

    mode: str
    inputs: int
    outputs: int
    scale: float = 1.0  # inputs for each output
    origin: float = 0.0  # where among the inputs the first output lies
    antialias: bool = False


def unchanged(length: int) -> Filter:
    return Filter("circular", length, length)


def _cubic(distance: NDArray[Any], a: float) -> NDArray[Any]:
    """Keys's cubic convolution kernel."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (distance - 1) * (distance - 2) ** 2
    return np.where(distance < 1, near, np.where(distance < 2, far, 0))


def _copied(rule: Filter) -> NDArray[Any]:
    index, last = np.arange(rule.outputs), rule.inputs - 1
    if rule.mode.startswith("nearest"):
        # In float32, as PyTorch does: its rounding decides which pixel is taken.
        centres = (index + 0.5 * (rule.mode == "nearest-exact")).astype(np.float32)
        return np.minimum(centres * np.float32(rule.scale), last).astype(np.int64)
    index = index + int(rule.origin)
    if rule.mode == "reflect":
        return last - np.abs(last - np.abs(index))
    return index % rule.inputs if rule.mode == "circular" else index.clip(0, last)


def _windows(rule: Filter) -> Table:
    """Sources and weights, a row for each output."""
    index = np.arange(rule.outputs)[:, None]
    if rule.mode in COPYING_MODES:
        return _copied(rule)[:, None], np.ones(index.shape)
    if rule.mode == "area":
        start, stop = index * rule.inputs // rule.outputs, -(-(index + 1) * rule.inputs // rule.outputs)
        sources = start + np.arange((stop - start).max())
        return sources, (sources < stop) / (stop - start)
    stretch = max(rule.scale, 1) if rule.antialias else 1
    reach = math.ceil(stretch * (2 if rule.mode == "cubic" else 1))
    centres = rule.origin + index * rule.scale
    sources = np.floor(centres).astype(np.int64) + np.arange(1 - reach, reach + 1)
    distance = np.abs(sources - centres) / stretch
    weights = _cubic(distance, -0.5 if rule.antialias else -0.75) if rule.mode == "cubic" else (1 - distance).clip(0)
    if rule.antialias:
        weights = weights * ((sources >= 0) & (sources < rule.inputs))
        weights /= weights.sum(1, keepdims=True)
    return sources.clip(0, rule.inputs - 1), weights


def table(rule: Filter, transposed: bool) -> Table:
    """The tables of the `resample` kernel, for the filter or for its gradient. A source of -1 ends a row."""
    sources, weights = _windows(rule)
    rows, taps = np.nonzero(weights)
    columns, weights, count = sources[rows, taps], weights[rows, taps], rule.outputs
    if transposed:
        order = np.argsort(columns, kind="stable")
        rows, columns, weights, count = columns[order], rows[order], weights[order], rule.inputs
    taps = np.arange(len(rows)) - np.searchsorted(rows, rows)
    shape = count, taps.max() + 1
    packed = np.full(shape, -1, np.int64), np.zeros(shape)
    packed[0][rows, taps], packed[1][rows, taps] = columns, weights
    return packed
