"""Logs for TensorBoard, with PyTorch's interface."""

from pyconv.utils.tensorboard.writer import SummaryWriter

__all__ = ["SummaryWriter"]
