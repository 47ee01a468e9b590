"""Utilities around training, laid out as `torch.utils` is."""

from pyconv.utils import data

__all__ = ["data"]
