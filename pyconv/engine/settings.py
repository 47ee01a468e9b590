"""Switches that plans depend on. Change them with `pyconv.engine.configure`, which drops the cached plans."""

from __future__ import annotations

import os
from dataclasses import dataclass

# A device chooses for itself under the name of another's algorithm.
CONV_ALGORITHMS = "auto", "direct", "winograd", "im2col", "implicit_gemm", "scaled_fp16", "wgmma"


@dataclass
class Settings:
    eager: bool = os.environ.get("PYCONV_EAGER", "0") != "0"  # run every call at once, unfused
    conv_algorithm: str = os.environ.get("PYCONV_CONV") or "auto"
    tf32: bool = True  # on a GPU, convolutions and linear layers may round their operands to TF32
    matmul_tf32: bool | None = None  # once set, decides for `@` and for linear layers

    def __post_init__(self) -> None:
        if self.conv_algorithm not in CONV_ALGORITHMS:
            names = ", ".join(CONV_ALGORITHMS)
            raise ValueError(f"PYCONV_CONV and conv_algorithm take one of {names}, but got {self.conv_algorithm!r}")


settings = Settings()
