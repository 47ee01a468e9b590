"""What a tensor and its views share: the current value, or memory that NumPy can see."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import _pyconv
import numpy as np
from numpy.typing import NDArray

from pyconv import dtypes
from pyconv.devices import CPU, device
from pyconv.engine.value import Value, from_host


class Cell:
    """Holds a `value`, which a write in place replaces; or, while that is None, the shared memory `host`."""

    __slots__ = ("host", "value", "version")
    host: NDArray[Any]

    def __init__(self, value: Value | None) -> None:
        self.value = value
        self.version = 0  # counts the writes that autograd has seen

    def share(self, array: NDArray[Any]) -> None:
        self.host, self.value = array.view(), None

    def reclaim(self, dtype: dtypes.dtype) -> None:
        """Go back to a value if nobody else can see the memory any more, so that one `.numpy()` has no lasting cost."""
        owner = self.host.base
        if (
            isinstance(owner, np.ndarray)
            and (owner.flags.owndata or isinstance(owner.base, _pyconv.Buffer))
            and owner.size == self.host.size
            and sys.getrefcount(owner) == _ONE_OTHER_HOLDER
        ):
            self.value = from_host(self.host, dtype, copy=False)
            del self.host

    def holds_value_alone(self) -> bool:
        value = self.value
        return sys.getrefcount(value) == _ONE_OTHER_HOLDER


class DeferredCell(Cell):
    """A CPU tensor's elements that `make` can compute on any device. The CPU does so only if they are used there."""

    __slots__ = ("make",)

    def __init__(self, make: Callable[[device], Value]) -> None:
        super().__init__(None)
        self.make: Callable[[device], Value] | None = make

    def __getattr__(self, name: str) -> NDArray[Any]:
        make = self.make if name == "host" else None
        if make is None:
            raise AttributeError(name)
        self.share(make(CPU).host())
        self.make = None
        return self.host


def _count_with_one_other_holder() -> int:
    holder = [object()]
    local = holder[0]
    return sys.getrefcount(local)


_ONE_OTHER_HOLDER = _count_with_one_other_holder()  # measured, since Python versions count differently
