"""`pyconv.autocast` and `pyconv.amp.GradScaler`, with the device already chosen."""

from __future__ import annotations

from typing import Any

from pyconv import dtypes
from pyconv.ops import modes


def autocast(enabled: bool = True, dtype: dtypes.dtype = dtypes.float16, cache_enabled: bool = True) -> modes.autocast:
    """`pyconv.autocast("cuda", ...)`."""
    return modes.autocast("cuda", dtype, enabled, cache_enabled)


def GradScaler(*args: Any, **kwargs: Any) -> Any:
    """`pyconv.amp.GradScaler("cuda", ...)`."""
    from pyconv import amp

    return amp.GradScaler("cuda", *args, **kwargs)
