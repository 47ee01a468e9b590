"""The switches of `torch.backends`."""

from pyconv.backends import cuda, cudnn, mps

__all__ = ["cuda", "cudnn", "mps"]
