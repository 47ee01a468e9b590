"""Losses and distances written in the general tensor functions, which the planner fuses."""

from __future__ import annotations

import warnings
from collections.abc import Callable

import pyconv
from pyconv._tensor import Tensor
from pyconv.nn.functional.normalization import normalize
from pyconv.nn.functional.precision import narrowed
from pyconv.ops.checks import require
from pyconv.ops.composite import widened, with_gradient
from pyconv.ops.curves import Curve
from pyconv.ops.terms import Term, exp, log1p, log_sigmoid, magnitude, maximum, minimum, sign, where


def reduced(name: str, losses: Tensor, reduction: str, *inputs: Tensor) -> Tensor:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"{name}: reduction must be 'mean', 'sum' or 'none', got {reduction!r}")
    return narrowed(losses.mean() if reduction == "mean" else losses.sum() if reduction == "sum" else losses, *inputs)


def _shapes(name: str, input: Tensor, target: Tensor) -> str:
    return f"{name}: the target size {tuple(target.shape)} differs from the input size {tuple(input.shape)}"


def _of_error(loss: Callable[..., Term], slope: Callable[..., Term]) -> Curve:
    """From functions of the error and a width."""
    return Curve(
        lambda x, target, width: loss(x - target, width),
        lambda g, x, target, width: g * slope(x - target, width),
        lambda g, x, target, width: -g * slope(x - target, width),
    )


def _parabola_then_line(error: Term, delta: Term) -> Term:
    inner = minimum(magnitude(error), delta)
    return inner * (magnitude(error) - 0.5 * inner)


_squared = _of_error(lambda error, _: error * error, lambda error, _: error * 2)
_absolute = _of_error(lambda error, _: magnitude(error), lambda error, _: sign(error))
_huber = _of_error(_parabola_then_line, lambda error, delta: maximum(minimum(error, delta), -delta))


def _errors(name: str, curve: Curve, input: Tensor, target: Tensor, width: float = 0.0) -> Tensor:
    if input.shape != target.shape:
        warnings.warn(f"{_shapes(name, input, target)}, so they are broadcast, which is rarely meant", stacklevel=3)
    return curve(widened(input), widened(target if target.shape else target.to(input.device)), width)


def mse_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """Squared error."""
    return reduced("mse_loss", _errors("mse_loss", _squared, input, target), reduction, input, target)


def l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """Absolute error."""
    return reduced("l1_loss", _errors("l1_loss", _absolute, input, target), reduction, input, target)


def huber_loss(input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    """Half the squared error up to `delta`, and linear beyond."""
    if delta <= 0:
        raise RuntimeError(f"huber_loss: delta must be positive, got {delta}")
    return reduced("huber_loss", _errors("huber_loss", _huber, input, target, delta), reduction, input, target)


def smooth_l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean", beta: float = 1.0) -> Tensor:
    """Absolute error, rounded to a parabola within `beta` of zero."""
    if beta < 0:
        raise RuntimeError(f"smooth_l1_loss: beta must not be negative, got {beta}")
    losses = _errors("smooth_l1_loss", _huber if beta else _absolute, input, target, beta)
    return reduced("smooth_l1_loss", losses / beta if beta else losses, reduction, input, target)


_NOT_PROBABILITIES = (
    "binary_cross_entropy: all elements of input should be between 0 and 1; "
    "apply a sigmoid first, or use BCEWithLogitsLoss"
)


def _bce_input_gradient(grad: Tensor, p: Tensor, truth: Tensor) -> Tensor:
    # The chain rule would give 0 · ∞ at a saturated sigmoid.
    return grad * (p - truth) / (p * (1 - p)).clamp(min=1e-12)


def _bce_gradient(grad: Tensor, p: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    return _bce_input_gradient(grad, p, truth), grad * ((-p).log1p() - p.log())


def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """Binary cross-entropy of probabilities. Logarithms are cut off at -100, so that 0 and 1 give finite losses."""
    name = "binary_cross_entropy"
    if input.shape != target.shape:
        raise ValueError(_shapes(name, input, target))
    p, truth = widened(input.detach()), widened(target.detach())
    losses = (truth - 1) * (-p).log1p().clamp(min=-100) - truth * p.log().clamp(min=-100)
    with_gradient((losses,), (input, target), _bce_gradient if target.requires_grad else _bce_input_gradient)
    losses = require((p >= 0) & (p <= 1), _NOT_PROBABILITIES, losses)
    return reduced(name, losses if weight is None else losses * weight, reduction, input, target)


def _logit_loss(x: Term, yes: Term, no: Term) -> Term:
    return (yes + no) * log1p(exp(-magnitude(x))) + x * where(x > 0, no, -yes)


def _logit_slope(grad: Term, x: Term, yes: Term, no: Term) -> Term:
    """`no * sigmoid(x) - yes * sigmoid(-x)`, with one exponential."""
    odds = exp(-magnitude(x))
    return grad * where(x > 0, no - yes * odds, no * odds - yes) / (1 + odds)


_logit_entropy = Curve(
    lambda x, truth: _logit_loss(x, truth, 1 - truth),
    lambda g, x, truth: _logit_slope(g, x, truth, 1 - truth),
    lambda g, x, truth: -g * x,
)
_weighted_logit_entropy = Curve(
    _logit_loss, _logit_slope, lambda g, x, yes, no: -g * log_sigmoid(x), lambda g, x, yes, no: -g * log_sigmoid(-x)
)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """Sigmoid and binary cross-entropy in one, without overflow. `pos_weight` scales the positive examples."""
    name = "binary_cross_entropy_with_logits"
    if input.shape != target.shape:
        raise ValueError(_shapes(name, input, target))
    logits, truth = widened(input), widened(target)
    if pos_weight is None:
        losses = _logit_entropy(logits, truth)
    else:
        losses = _weighted_logit_entropy(logits, truth * pos_weight, 1 - truth)
    return reduced(name, losses if weight is None else losses * weight, reduction, input, target)


def kl_div(input: Tensor, target: Tensor, *, reduction: str = "mean", log_target: bool = False) -> Tensor:
    """Kullback-Leibler divergence of log-probabilities from a target; "batchmean" gives its mean over samples."""
    guess, truth = widened(input), widened(target)
    if log_target:
        losses = truth.exp() * (truth - guess)
    else:
        losses = truth * (pyconv.where(truth == 0, 1.0, truth).log() - guess)
    if reduction == "batchmean":
        return narrowed(losses.sum() / (input.shape[0] if input.ndim else 1), input, target)
    return reduced("kl_div", losses, reduction, input, target)


def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    """The p-norm of `x1 - x2 + eps` over the last dimension."""
    return narrowed((widened(x1) - widened(x2) + eps).norm(p, -1, keepdim=keepdim), x1, x2)


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors that lie along `dim`."""
    first, second = pyconv.broadcast_tensors(widened(x1), widened(x2))
    return narrowed((normalize(first, 2, dim, eps) * normalize(second, 2, dim, eps)).sum(dim), x1, x2)


def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, *, reduction: str = "mean"
) -> Tensor:
    """max(0, margin - target · (input1 - input2)), for targets of 1 and -1."""
    if not input1.ndim == input2.ndim == target.ndim:
        shapes = ", ".join(str(tuple(tensor.shape)) for tensor in (input1, input2, target))
        raise RuntimeError(f"margin_ranking_loss: expected as many dimensions in all three, got {shapes}")
    losses = (margin - target * (widened(input1) - widened(input2))).clamp(min=0)
    return reduced("margin_ranking_loss", losses, reduction, input1, input2)


def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, *, reduction: str = "mean"
) -> Tensor:
    """1 - cosine for pairs with target 1, and max(0, cosine - margin) for those with -1."""
    if target.ndim > 1 or not input1.ndim == input2.ndim == target.ndim + 1:
        shapes = ", ".join(str(tuple(tensor.shape)) for tensor in (input1, input2, target))
        raise RuntimeError(f"cosine_embedding_loss: expected shapes (N, D), (N, D) and (N,), got {shapes}")
    cosine = cosine_similarity(widened(input1), widened(input2), -1)
    losses = (target == 1) * (1 - cosine) + (target == -1) * (cosine - margin).clamp(min=0)
    return reduced("cosine_embedding_loss", losses, reduction, input1, input2)


def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    *,
    reduction: str = "mean",
) -> Tensor:
    """max(0, margin + d(anchor, positive) - d(anchor, negative)); `swap` also tries d(positive, negative)."""
    if margin <= 0:
        raise ValueError(f"triplet_margin_loss: margin must be positive, got {margin}")
    centre, same, other = widened(anchor), widened(positive), widened(negative)
    far = pairwise_distance(centre, other, p, eps)
    if swap:
        far = pyconv.minimum(far, pairwise_distance(same, other, p, eps))
    losses = (margin + pairwise_distance(centre, same, p, eps) - far).clamp(min=0)
    return reduced("triplet_margin_loss", losses, reduction, anchor, positive, negative)
