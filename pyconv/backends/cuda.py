"""Whether pyconv was built with CUDA, and the precision of matrix products."""

import _pyconv

from pyconv import engine


def is_built() -> bool:
    """Whether this installation has the CUDA kernels, whether or not there is a GPU."""
    return hasattr(_pyconv, "device_count")


class _Matmul:
    __slots__ = ()  # so that setting an unknown switch raises

    @property
    def allow_tf32(self) -> bool:
        """Whether `@` may round to TF32 on a GPU. Once it has been set, it also decides for linear layers."""
        return bool(engine.settings.matmul_tf32)

    @allow_tf32.setter
    def allow_tf32(self, allowed: bool) -> None:
        engine.configure(matmul_tf32=bool(allowed))


matmul = _Matmul()


def get_float32_matmul_precision() -> str:
    """Gives "high" if `@` may round to TF32 on a GPU, and otherwise "highest"."""
    return "high" if matmul.allow_tf32 else "highest"


def set_float32_matmul_precision(precision: str) -> None:
    """Set `backends.cuda.matmul.allow_tf32`: off for "highest", and on for "high" and "medium"."""
    if precision not in ("highest", "high", "medium"):
        raise ValueError(f"the precision must be 'highest', 'high' or 'medium', got {precision!r}")
    matmul.allow_tf32 = precision != "highest"
