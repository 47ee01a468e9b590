"""The switches that programs set for cuDNN, which pyconv does not use.

`allow_tf32` decides whether convolutions and linear layers on a GPU may round to TF32. `enabled`, `benchmark` and
`deterministic` change nothing: a fixed rule picks the algorithms, and their results always repeat.
"""

import sys
from types import ModuleType

from pyconv import engine

allow_tf32: bool
enabled = True
benchmark = False
deterministic = False


def is_available() -> bool:
    """False: pyconv's own kernels do the work."""
    return False


def version() -> None:
    """None, as where PyTorch has no cuDNN."""


class _Switches(ModuleType):
    @property
    def allow_tf32(self) -> bool:
        return engine.settings.tf32

    @allow_tf32.setter
    def allow_tf32(self, allowed: bool) -> None:
        engine.configure(tf32=bool(allowed))


sys.modules[__name__].__class__ = _Switches
