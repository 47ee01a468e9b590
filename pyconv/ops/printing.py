"""Tensors as text."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pyconv import devices, dtypes
from pyconv.ops.convert import numbers_of

if TYPE_CHECKING:
    from pyconv._tensor import Tensor

_DEFAULT: dict[str, Any] = {"precision": 4, "threshold": 1000, "edgeitems": 3, "linewidth": 80, "sci_mode": None}
_PROFILES = {"default": {}, "short": {"precision": 2, "edgeitems": 2}, "full": {"threshold": float("inf")}}
_options = dict(_DEFAULT)


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Set how tensors print. `profile` is "default", "short" or "full", and the other arguments override it."""
    if profile is not None:
        if profile not in _PROFILES:
            raise ValueError(f"set_printoptions: profile must be one of {list(_PROFILES)}, got {profile!r}")
        _options.update(_DEFAULT, **_PROFILES[profile])  # type: ignore[arg-type]
    given = zip(_DEFAULT, (precision, threshold, edgeitems, linewidth), strict=False)
    _options.update({name: value for name, value in given if value is not None}, sci_mode=sci_mode)


def _float_format(array: NDArray[Any]) -> Any:
    """One notation and width for all the numbers that will be shown."""
    edge = _options["edgeitems"]
    if array.size > _options["threshold"]:
        array = array[np.ix_(*(np.r_[:edge, -edge:0] if n > 2 * edge else np.arange(n) for n in array.shape))]
    shown = array[np.isfinite(array) & (array != 0)].astype(np.float64)
    low, high = (np.abs(shown).min(), np.abs(shown).max()) if shown.size else (1, 1)
    wide = high > 1000 * low or high > 1e8 or low < 1e-4
    if wide if _options["sci_mode"] is None else _options["sci_mode"]:
        spec = f".{_options['precision']}e"
    else:
        spec = "#.0f" if np.all(shown == np.rint(shown)) else f".{_options['precision']}f"
    width = max((len(format(number, spec)) for number in shown), default=1)
    return lambda number: format(float(number), spec).rjust(width)


def to_text(self: Tensor) -> str:
    array = numbers_of(self)
    notes = [f"device='{self.device}'"] if self.device is not devices.CPU else []
    if array.size == 0 and array.ndim > 1:
        notes.append(f"size={array.shape}")
    if self.dtype is not dtypes.default() and (self.dtype not in (dtypes.int64, dtypes.bool) or not array.size):
        notes.append(f"dtype={self.dtype}")
    if self.requires_grad:
        notes.append(f"grad_fn={self._node}" if self._node else "requires_grad=True")
    body = np.array2string(
        array,
        max_line_width=_options["linewidth"] + 1,
        separator=", ",
        prefix="tensor(",
        formatter={"float_kind": _float_format(array)} if self.dtype.is_floating_point else None,
        threshold=_options["threshold"],
        edgeitems=_options["edgeitems"],
    )
    return f"tensor({', '.join([body, *notes])})"
