"""Switches that only tune PyTorch. They are accepted, and change nothing."""

from __future__ import annotations

from typing import Any


def compile(model: Any = None, **options: Any) -> Any:
    """Return `model` as it is, since every step is planned and fused anyway. Also works as a decorator."""
    return compile if model is None else model


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Do nothing, since all algorithms are deterministic."""
