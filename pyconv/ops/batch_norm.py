"""Batch norm: the batch's statistics, and the normalisation with the epilogue that fusion gives it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pyconv import dtypes
from pyconv.engine import layout
from pyconv.engine.lowering import Array, Builder
from pyconv.engine.op import Meta, Op
from pyconv.engine.recorder import record
from pyconv.ops.base import Node, apply, apply_many, meta_of, value_of, wrap
from pyconv.ops.formula import Formula, Pointwise, constant, load
from pyconv.ops.fusable_activation import NO_ACTIVATION, Activation
from pyconv.ops.writes import store_value

if TYPE_CHECKING:
    from pyconv._tensor import Tensor

_SMOOTH = ("tanh", "sigmoid", "silu", "gelu")


def _check(x: Meta, **vectors: Meta | None) -> None:
    if len(x.shape) < 2 or not x.dtype.is_floating_point:
        raise RuntimeError(f"batch_norm: expected a floating-point input of shape (N,C,...), got {x}")
    for name, vector in vectors.items():
        if vector and vector.shape != x.shape[1:2]:
            raise RuntimeError(
                f"batch_norm: {name} should contain {x.shape[1]} elements, one for each channel of the input "
                f"{list(x.shape)}, but has the shape {list(vector.shape)}"
            )
        if vector and vector.dtype not in (x.dtype, dtypes.arithmetic(x.dtype)):
            raise RuntimeError(f"batch_norm: the input is {x.dtype}, but {name} is {vector.dtype}; convert one of them")


def _channels_last(rank: int) -> tuple[int, ...]:
    return 0, *range(2, rank), 1


def as_map(b: Builder, array: Array | None, kind: dtypes.dtype | None = None) -> Array | None:
    """An (N,C,...) value as the kernels' dense (N,H,W,C)."""
    if array is None:
        return None
    n, c, *rest = array.shape
    shape = n, math.prod(rest[:-1]), math.prod(rest[-1:]), c
    return b.dense(array, _channels_last(len(array.shape)), kind).strided(shape, layout.dense_strides(shape))


def new_map(b: Builder, meta: Meta, kind: dtypes.dtype, old: Array | None = None) -> Array:
    """A channels-last result that may take the memory of `old`, an input of the same shape."""
    order = _channels_last(len(meta.shape))
    return b.empty(meta.shape, kind, order, reuses=[old and b.dense(old, order, kind)])


class BatchStatistics(Op):
    """Gives the mean, the inverse deviation and, if there are old ones, the new running mean and variance.

    Its scalars are eps and momentum. It has no gradient: that of `BatchNorm` accounts for it.
    """

    biased: bool = False  # the running variance lacks Bessel's correction

    def infer(self, x: Meta, running_mean: Meta | None, running_var: Meta | None) -> Sequence[Meta]:
        _check(x, running_mean=running_mean, running_var=running_var)
        if x.shape[0] * math.prod(x.shape[2:]) == 1 and not self.biased:
            raise ValueError(
                f"Expected more than 1 value per channel when training, got input size {list(x.shape)}; "
                "use a larger batch (drop_last=True drops a last batch of one) or call eval()"
            )
        vector = x.like(x.shape[1:2], dtypes.arithmetic(x.dtype))
        return vector, vector, *filter(None, (running_mean, running_var))

    def lower(self, b: Builder, x: Array, *running: Array | None) -> Sequence[Array]:
        shape, kind = b.result().shape, b.result().dtype
        old = [b.dense(array, dtype=kind) for array in running if array]
        if not x.size:
            return b.empty(shape, kind), b.empty(shape, kind), *old
        results = b.empty(shape, kind), b.empty(shape, kind), *(b.empty(shape, kind, reuses=[each]) for each in old)
        reads = {"x": as_map(b, x, kind)} | dict(zip(("old_mean", "old_var"), old, strict=False))
        writes = dict(zip(("mean", "invstd", "new_mean", "new_var"), results, strict=False))
        scalars = dict(zip(("eps", "momentum"), b.scalars, strict=True))
        b.emit("batch_norm_stats", reads, writes, {"biased": int(self.biased)}, scalars)
        return results


class InverseDeviation(Pointwise):
    """Of a running variance. `eps` is part of the plan, so that a convolution can absorb the layer."""

    eps: float

    def infer(self, variance: Meta) -> Meta:
        return variance.like(dtype=dtypes.arithmetic(variance.dtype))

    def formula(self) -> Formula:
        return "rsqrt", ("add", load(0), constant(self.eps))


class _Normalisation(Op):
    training: bool  # the statistics are those of x itself
    activation: Activation = NO_ACTIVATION
    pool: str = "none"

    @property
    def attributes(self) -> dict[str, Any]:
        return self.activation.attributes | {"pool": self.pool, "training": int(self.training)}


def _reads(b: Builder, x: Array, *others: Array | None) -> dict[str, Array | None]:
    *vectors, residual = others
    kind = dtypes.arithmetic(x.dtype)
    named = zip(("mean", "invstd", "weight", "bias"), vectors, strict=True)
    maps = {"x": as_map(b, x, kind), "residual": as_map(b, residual, kind)}
    return maps | {name: vector and b.dense(vector, dtype=kind) for name, vector in named}


class BatchNorm(_Normalisation):
    """`pool(activation((x - mean) * invstd * weight + bias + residual))`, and a max pool's winners."""

    def infer(
        self, x: Meta, mean: Meta, invstd: Meta, weight: Meta | None, bias: Meta | None, residual: Meta | None
    ) -> Sequence[Meta]:
        _check(x, running_mean=mean, running_var=invstd, weight=weight, bias=bias)
        y = x if self.pool == "none" else x.like((*x.shape[:2], x.shape[2] // 2, x.shape[3] // 2))
        return (y, y.like(dtype=dtypes.uint8)) if self.pool == "max" else (y,)

    def keeps(self) -> tuple[Sequence[int], Sequence[int]]:
        return (0, 1, 2, 3), ()

    def gradient(self, call: Node, grad: Tensor) -> Sequence[Tensor | None]:
        inputs = grad, None, *map(call.input, range(4)), None, None
        dx, dweight, dbias, _ = apply_many(BatchNormGrad(self.training, NO_ACTIVATION, "none"), inputs)
        return dx, None, None, dweight, dbias

    def lower(self, b: Builder, x: Array, *others: Array | None) -> Sequence[Array | None]:
        y = new_map(b, b.result(), dtypes.arithmetic(x.dtype), x)
        winners = new_map(b, b.result(1), dtypes.uint8) if self.pool == "max" and b.wanted(1) else None
        writes = {"y": as_map(b, y), "winners": as_map(b, winners)}
        b.emit("batch_norm_apply", _reads(b, x, *others), writes, self.attributes)
        return (y, winners)[: len(b.node.outputs)]


class BatchNormGrad(_Normalisation):
    """Takes dy, winners and the inputs of `BatchNorm`. Gives the gradients of x, weight, bias and residual."""

    def infer(self, dy: Meta, winners: Meta | None, x: Meta, mean: Meta, invstd: Meta, *_: Meta) -> Sequence[Meta]:
        return x, invstd, invstd, x

    def lower(
        self, b: Builder, dy: Array, winners: Array | None, x: Array, *others: Array | None
    ) -> Sequence[Array | None]:
        kind = dtypes.arithmetic(x.dtype)
        dx = new_map(b, b.result(0), kind, x) if b.wanted(0) else None
        dweight, dbias = (b.empty(x.shape[1:2], kind) if b.wanted(index) else None for index in (1, 2))
        # The CPU's second pass reads this instead of working out a costly slope again.
        costly = b.device.type == "cpu" and self.pool == "none" and self.activation.function in _SMOOTH
        dresidual = new_map(b, b.result(3), kind, dy) if b.wanted(3) or (costly and dx) else None
        reads = _reads(b, x, *others) | {"dy": as_map(b, dy, kind), "winners": as_map(b, winners)}
        writes = {"dx": as_map(b, dx), "dweight": dweight, "dbias": dbias, "dresidual": as_map(b, dresidual)}
        b.emit("batch_norm_grad", reads, writes, self.attributes)
        return dx, dweight, dbias, dresidual


_TRAINING, _EVALUATION = BatchNorm(True), BatchNorm(False)


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    biased: bool = False,
) -> Tensor:
    """Normalise each channel of (N,C,...) by the running statistics or, in `training`, by the batch's own.

    Training updates the running statistics. With `biased` it does so as Keras does: the variance has no Bessel's
    correction, so one value a channel is enough.
    """
    place = meta_of("batch_norm", input).device
    if not eps >= 0:
        raise ValueError(f"batch_norm: eps must not be negative, got {eps}")
    if running_mean is None or running_var is None:
        if not training or running_mean is not running_var:
            raise ValueError("batch_norm: running_mean and running_var must both be given, or in training neither")
        mean, invstd = record(BatchStatistics(biased), (value_of(input), None, None), (eps, 0.0), place)
        return apply(_TRAINING, (input, wrap(mean), wrap(invstd), weight, bias, None))
    if running_mean._requires_grad or running_var._requires_grad:
        raise RuntimeError("batch_norm is not differentiable with respect to its running statistics; detach() them")
    if not training:
        inverse = apply(InverseDeviation(float(eps)), (running_var,))
        return apply(_EVALUATION, (input, running_mean, inverse, weight, bias, None))
    inputs = value_of(input), value_of(running_mean), value_of(running_var)
    mean, invstd, new_mean, new_var = record(BatchStatistics(biased), inputs, (eps, float(momentum)), place)
    result = apply(_TRAINING, (input, wrap(mean), wrap(invstd), weight, bias, None))
    store_value(running_mean, new_mean)
    store_value(running_var, new_var)
    return result
