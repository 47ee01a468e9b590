"""Distinct values, counts and searches. They run on the host, and have no gradient."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import _pyconv
import numpy as np
from numpy.typing import NDArray

from pyconv import dtypes
from pyconv.ops.base import TensorBase, dimension, tracks
from pyconv.ops.host import beside, on_host

if TYPE_CHECKING:
    from pyconv._tensor import Tensor

_USUAL_BINS = 1 << 10  # a table this small costs less than a pass to find the largest value


def _unique_by_counting(array: NDArray[Any], inverse: bool, counts: bool) -> Any:
    """As `np.unique` for integers whose range is no longer than the array, such as a mask's classes; else None."""
    if array.dtype.kind not in "iu" or array.size < _USUAL_BINS:
        return None
    low, high = int(array.min()), int(array.max())
    if high - low >= array.size:
        return None
    offsets = np.subtract(array, low, dtype=np.int64) if low else array
    bins = np.zeros(high - low + 1, np.int64)
    _pyconv.tally(offsets.ravel("K"), bins)
    present = np.flatnonzero(bins)
    extras = [((bins > 0).cumsum() - 1)[offsets]] if inverse else []
    return (present + low).astype(array.dtype), *extras, *([bins[present]] if counts else [])


def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements, or entries along `dim`, sorted; also each input's place among them, and their counts."""
    array = on_host(input)
    axis = None if dim is None else dimension(dim, input.ndim)
    found = _unique_by_counting(array, return_inverse, return_counts) if dim is None else None
    found = found or np.unique(array, False, return_inverse, return_counts, axis, equal_nan=False)  # type: ignore[call-overload]
    values, *extras = found if isinstance(found, tuple) else (found,)
    if not extras:
        return beside(input, values, input.dtype)
    if return_inverse:
        extras[0] = extras[0].reshape(array.shape if axis is None else -1)
    return beside(input, values, input.dtype), *(beside(input, extra, dtypes.int64) for extra in extras)


def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each integer from 0 on occurs, or the sum of its weights."""
    if minlength < 0:
        raise RuntimeError(f"bincount: minlength can't be negative, got {minlength}")
    array, counts = on_host(input), np.zeros(max(minlength, _USUAL_BINS), np.int64)
    if input.ndim != 1 or input.dtype.category != dtypes.INTEGER or (largest := _pyconv.tally(array, counts)) >> 63:
        raise RuntimeError(f"bincount takes a vector of integers that are not negative, got {input._meta}")
    if weights is None:
        if largest >= len(counts):
            _pyconv.tally(array, counts := np.zeros(largest + 1, np.int64))
        return TensorBase._adopt(counts[: max(minlength, largest + 1 if array.size else 0)]).to(input.device)
    if weights.shape != input.shape or tracks(weights):
        raise RuntimeError(f"bincount: the weights need the shape {list(input.shape)}, and can't require grad")
    totals = np.bincount(array, on_host(weights), minlength)
    return beside(input, totals, dtypes.float32 if weights.dtype is dtypes.float32 else dtypes.float64)


def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """The counts in equal bins from `min` to `max`; if those are equal, over the data's range."""
    array = on_host(input)
    if min == max and array.size:
        min, max = array.min(), array.max()
    return beside(input, np.histogram(array, bins, (min - 1, max + 1) if min == max else (min, max))[0], input.dtype)


def isin(elements: Any, test_elements: Any, *, assume_unique: bool = False, invert: bool = False) -> Tensor:
    """Whether each of `elements` is among `test_elements`."""
    model = elements if isinstance(elements, TensorBase._concrete) else test_elements
    return beside(model, np.isin(on_host(elements), on_host(test_elements), invert=invert), dtypes.bool)


def searchsorted(
    sorted_sequence: Tensor, input: Any, *, out_int32: bool = False, right: bool = False, side: Any = None
) -> Tensor:
    """Where each of `input` would go in a sorted vector, or in the matching row of several."""
    rows, wanted = on_host(sorted_sequence), on_host(input)
    side = side or ("right" if right else "left")
    if not rows.ndim or (rows.ndim > 1 and rows.shape[:-1] != wanted.shape[:-1]):
        raise RuntimeError(
            f"searchsorted: {list(rows.shape)} must be a vector, or have the rows of {list(wanted.shape)}"
        )
    places = np.empty(wanted.shape, np.int64)
    for row in np.ndindex(rows.shape[:-1]):
        places[row] = np.searchsorted(rows[row], wanted[row], side)
    return beside(sorted_sequence, places, dtypes.int32 if out_int32 else dtypes.int64)


def bucketize(input: Any, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    """For each element, the number of its bucket between sorted boundaries."""
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)
