"""Whether the kernels that only csrc/cpu/ has can serve. Elsewhere their operations are composed of general ones."""

from __future__ import annotations

import _pyconv

from pyconv import dtypes
from pyconv.devices import CPU, device


def has_tuned_kernel(dtype: dtypes.dtype, place: device = CPU) -> bool:
    return place is CPU and dtype is dtypes.float32 and _pyconv.get_instruction_set() != "portable"
