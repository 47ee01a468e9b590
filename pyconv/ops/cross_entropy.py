"""Cross-entropy and the negative log likelihood. One kernel gives the loss and its gradient."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pyconv import dtypes
from pyconv.engine.lowering import Array, Builder
from pyconv.engine.op import Meta, Op
from pyconv.ops.base import Node, apply, meta_of
from pyconv.ops.elementwise import cast
from pyconv.ops.formula import Formula, Pointwise, load
from pyconv.ops.modes import modes
from pyconv.ops.softmax import as_rows, log_softmax

if TYPE_CHECKING:
    from pyconv._tensor import Tensor


def _class_dim(shape: Sequence[int]) -> int:
    return int(len(shape) > 1)


def _check(name: str, x: Meta, weight: Meta | None, reduction: str) -> None:
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"{name}: {reduction!r} is not a valid value for reduction; use 'none', 'mean' or 'sum'")
    if not x.shape or not x.dtype.is_floating_point or not x.shape[_class_dim(x.shape)]:
        raise RuntimeError(f"{name}: expected a floating-point input of shape (C), (N,C) or (N,C,...), got {x}")
    classes = x.shape[_class_dim(x.shape)]
    if weight and (weight.shape != (classes,) or not weight.dtype.is_floating_point):
        raise RuntimeError(f"{name}: expected a floating-point weight for each of the {classes} classes, got {weight}")


class CrossEntropy(Op):
    """Gives the loss, and the input's gradient for a loss gradient of 1. Its scalar is the label smoothing."""

    reduction: str
    ignore_index: int
    log_input: bool  # the input holds log-probabilities already

    def infer(self, x: Meta, labels: Meta, weight: Meta | None) -> Sequence[Meta]:
        name = "nll_loss" if self.log_input else "cross_entropy"
        _check(name, x, weight, self.reduction)
        expected = (x.shape[0], *x.shape[2:]) if len(x.shape) > 1 else ()
        if labels.shape != expected and (expected or labels.shape != (1,)):
            error = ValueError if expected and labels.shape[:1] != expected[:1] else RuntimeError
            raise error(
                f"{name}: an input of shape {list(x.shape)} needs a target of shape {list(expected)}, "
                f"got {list(labels.shape)}"
            )
        if labels.dtype not in (dtypes.int64, dtypes.uint8):
            raise RuntimeError(f"{name}: expected class labels of type int64, got {labels.dtype}; use target.long()")
        return x.like(expected if self.reduction == "none" else ()), x.like(dtype=dtypes.arithmetic(x.dtype))

    def keeps(self) -> tuple[Sequence[int], Sequence[int]]:
        return (), (1,)

    def gradient(self, call: Node, grad: Tensor, _: Any) -> Sequence[Tensor]:
        return (apply(LossGrad(), (call.output(1), grad.unsqueeze(1) if grad._meta.shape else grad)),)

    def lower(self, b: Builder, x: Array, labels: Array, weight: Array | None) -> Sequence[Array | None]:
        dim, kind = _class_dim(x.shape), dtypes.arithmetic(x.dtype)
        order, classes = (*(each for each in range(len(x.shape)) if each != dim), dim), x.shape[dim]
        loss = b.empty(b.result().shape, kind)
        grad = b.empty(x.shape, kind, order) if b.wanted(1) else None
        if not x.size and self.reduction == "mean":
            return b.fill(loss, b.constant(math.nan)), grad
        reads = {
            "logits": as_rows(b.dense(x, order, kind), classes),
            "labels": b.dense(labels, dtype=dtypes.int64),
            "weight": weight and b.dense(weight, dtype=kind),
        }
        attributes = {"reduction": self.reduction, "ignore_index": self.ignore_index, "log_input": int(self.log_input)}
        writes = {"loss": loss, "dlogits": grad and as_rows(grad, classes)}
        b.emit("cross_entropy", reads, writes, attributes, {"smoothing": b.scalars[0]})
        return loss, grad


class LossGrad(Pointwise):
    """The gradient that `CrossEntropy` gave, times that of the loss, which is one number a row or for all rows."""

    def infer(self, unit_grad: Meta, loss_grad: Meta) -> Meta:
        return unit_grad

    def formula(self) -> Formula:
        return "mul", load(0), load(1)


def _operand(name: str, x: Tensor, weight: Tensor | None, size_average: bool | None, reduce: bool | None) -> Tensor:
    _, kind, place = meta_of(name, x)
    if size_average is not None or reduce is not None:
        raise ValueError(f"{name}: size_average and reduce are not supported; use reduction='mean', 'sum' or 'none'")
    if weight is not None and modes.grad and weight.requires_grad:
        raise RuntimeError(f"{name} is not differentiable with respect to the class weights; detach() them")
    return cast(x, dtypes.arithmetic(kind)) if place.type in modes.autocast and kind.is_floating_point else x


def _soft_cross_entropy(x: Tensor, target: Tensor, weight: Tensor | None, reduction: str, smoothing: float) -> Tensor:
    _check("cross_entropy", x._meta, None if weight is None else weight._meta, reduction)
    dim = _class_dim(x.shape)
    if smoothing:
        target = target * (1 - smoothing) + smoothing / x.shape[dim]
    if weight is not None:
        target = target * weight.reshape(-1, *(1,) * (x.ndim - dim - 1))
    losses: Tensor = -(log_softmax(x, dim) * target).sum(dim)
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The cross-entropy of logits (N,C,...) against class labels (N,...) or probabilities (N,C,...)."""
    x = _operand("cross_entropy", input, weight, size_average, reduce)
    if not 0 <= label_smoothing <= 1:
        raise RuntimeError(f"cross_entropy: label_smoothing must be between 0 and 1, got {label_smoothing}")
    shape, kind, _ = meta_of("cross_entropy", target)
    if shape != x._meta.shape or not kind.is_floating_point:
        return apply(CrossEntropy(reduction, int(ignore_index), False), (x, target, weight), (label_smoothing,))
    if ignore_index >= 0:
        raise RuntimeError("cross_entropy: ignore_index needs class labels, but the target holds probabilities")
    return _soft_cross_entropy(x, target, weight, reduction, label_smoothing)


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-probabilities (N,C,...) of the class labels (N,...)."""
    x = _operand("nll_loss", input, weight, size_average, reduce)
    return apply(CrossEntropy(reduction, int(ignore_index), True), (x, target, weight), (0.0,))
