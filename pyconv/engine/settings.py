"""Switches that plans depend on. Change them with `pyconv.engine.configure`, which drops the cached plans."""

from __future__ import annotations

import os
from dataclasses import dataclass


@dataclass
class Settings:
    eager: bool = os.environ.get("PYCONV_EAGER", "0") != "0"  # run every call at once, unfused
    conv_algorithm: str = os.environ.get("PYCONV_CONV", "auto")
    tf32: bool = True  # on a GPU, convolutions and linear layers may round their operands to TF32
    matmul_tf32: bool | None = None  # once set, decides for `@` and for linear layers


settings = Settings()
