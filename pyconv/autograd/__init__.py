"""Reverse-mode differentiation."""

from pyconv.autograd.backward_pass import backward, grad
from pyconv.autograd.function import Function
from pyconv.ops.modes import enable_grad, no_grad, set_grad_enabled

__all__ = ["Function", "backward", "enable_grad", "grad", "no_grad", "set_grad_enabled"]
