"""Sums, extremes, moments and norms. `dim` is one dimension or several; None means all."""

from __future__ import annotations

import builtins
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from pyconv import dtypes
from pyconv.engine.layout import Ints
from pyconv.ops import terms
from pyconv.ops.arithmetic import isclose, maximum, minimum, where
from pyconv.ops.base import TensorBase, apply, as_shape, dimension
from pyconv.ops.composite import floating, widened
from pyconv.ops.curves import Curve
from pyconv.ops.elementwise import cast
from pyconv.ops.forms import flexible
from pyconv.ops.index_primitives import pick_along
from pyconv.ops.reduction_primitives import Reduce, Scan

if TYPE_CHECKING:
    from pyconv._tensor import Tensor

Dims = int | Sequence[int] | None


class Picked(NamedTuple):
    """Elements of a tensor, and where along a dimension they stood."""

    values: Tensor
    indices: Tensor


class Extremes(NamedTuple):
    min: Tensor
    max: Tensor


def as_dims(dim: Dims) -> Ints:
    return () if dim is None else (dim,) if type(dim) is int else as_shape((dim,))


def _reduce(function: str, x: Tensor, dim: Dims, keepdim: bool, dtype: dtypes.dtype | None = None) -> Tensor:
    op = Reduce(function, as_dims(dim), bool(keepdim))
    return apply(op, (x,)) if dtype is None else cast(apply(op, (cast(x, dtype),)), dtype)


def _count(x: Tensor, dim: Dims) -> int:
    return Reduce("sum", as_dims(dim), False).length(x.shape)


def _real(name: str, x: Tensor) -> Tensor:
    if not x._meta.dtype.is_floating_point:
        raise RuntimeError(f"{name} needs a floating-point tensor, got {x.dtype}; convert with .float()")
    return widened(x)


@flexible
def sum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The sum. Integers and bools add up as int64."""
    return _reduce("sum", input, dim, keepdim, dtype)


@flexible
def mean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The mean."""
    return _reduce("mean", input, dim, keepdim, dtype)


@flexible
def prod(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The product."""
    return _reduce("prod", input, dim, keepdim, dtype)


@flexible
def nansum(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The sum, leaving NaN out."""
    return sum(input.masked_fill(input.isnan(), 0), dim, keepdim)


@flexible
def nanmean(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The mean, leaving NaN out."""
    return cast(nansum(_real("nanmean", input), dim, keepdim) / sum(~input.isnan(), dim, keepdim), input.dtype)


@flexible
def amax(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The largest element. Ties share the gradient."""
    return _reduce("max", input, dim, keepdim)


@flexible
def amin(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The smallest element. Ties share the gradient."""
    return _reduce("min", input, dim, keepdim)


@flexible
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> Extremes:
    """The smallest and the largest element."""
    return Extremes(amin(input, dim, keepdim), amax(input, dim, keepdim))


@flexible
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first largest element."""
    return _reduce("argmax", input, dim, keepdim)


@flexible
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first smallest element."""
    return _reduce("argmin", input, dim, keepdim)


def picked(x: Tensor, dim: int, indices: Tensor, keepdim: bool = True) -> Picked:
    values = pick_along(x, dim, indices, known=True)
    return Picked(values, indices) if keepdim else Picked(values.squeeze(dim), indices.squeeze(dim))


def _extreme(function: str, x: Tensor, dim: Any, keepdim: bool, other: Tensor | None) -> Any:
    if other is not None or isinstance(dim, TensorBase):
        return (maximum if function == "max" else minimum)(x, dim if other is None else other)
    if dim is None:
        return _reduce(function, x, None, keepdim)
    if isinstance(dim, (tuple, list)):
        raise TypeError(f"{function} takes one dimension, got {dim}; a{function} takes several")
    return picked(x, dim, _reduce(f"arg{function}", x, dim, True), keepdim)


@flexible
def max(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The largest element; along `dim`, (values, indices); with a second tensor, `maximum`."""
    return _extreme("max", input, dim, keepdim, other)


@flexible
def min(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The smallest element; along `dim`, (values, indices); with a second tensor, `minimum`."""
    return _extreme("min", input, dim, keepdim, other)


def _truth(function: str, x: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    result = _reduce(function, cast(x, dtypes.bool), dim, keepdim)
    return cast(result, x.dtype) if x.dtype is dtypes.uint8 else result


@flexible
def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether some element is nonzero."""
    return _truth("any", input, dim, keepdim)


@flexible
def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether every element is nonzero."""
    return _truth("all", input, dim, keepdim)


@flexible
def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    """How many elements are nonzero."""
    return sum(cast(input, dtypes.bool), dim)


def equal(input: Tensor, other: Tensor) -> bool:
    """Whether two tensors have the same shape and elements."""
    return input.shape == other.shape and bool(all(input == other))


def allclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(all(isclose(input, other, rtol, atol, equal_nan)))


# Their gradient at 0 is 0 rather than infinity.
square_root = Curve(lambda x: terms.sqrt(x), lambda g, x: terms.where(terms.equal(x, 0), 0, g * 0.5 / terms.sqrt(x)))
_root = Curve(
    lambda x, power: x**power, lambda g, x, power: terms.where(terms.equal(x, 0), 0, g * power * x ** (power - 1))
)


def _variance(x: Tensor, dim: Dims, unbiased: bool | None, keepdim: bool, correction: float | None) -> Tensor:
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    if correction is None:
        correction = 1 if unbiased is None else int(unbiased)
    x = _real("var or std", x)
    deviation = x - mean(x.detach(), dim, True)  # deviations sum to zero, and so would the mean's gradient
    return sum(deviation * deviation, dim, keepdim) / builtins.max(_count(x, dim) - correction, 0)


@flexible
def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The variance: squared deviations over their number less `correction`, which is 1 by default."""
    return cast(_variance(input, dim, unbiased, keepdim, correction), input.dtype)


@flexible
def std(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The square root of `var`."""
    return cast(square_root(_variance(input, dim, unbiased, keepdim, correction)), input.dtype)


@flexible
def var_mean(
    input: Tensor, dim: Dims = None, unbiased: bool | None = None, keepdim: bool = False, **options: Any
) -> tuple[Tensor, Tensor]:
    """`var` and `mean`."""
    return var(input, dim, unbiased, keepdim, **options), mean(input, None if isinstance(dim, bool) else dim, keepdim)


@flexible
def std_mean(
    input: Tensor, dim: Dims = None, unbiased: bool | None = None, keepdim: bool = False, **options: Any
) -> tuple[Tensor, Tensor]:
    """`std` and `mean`."""
    return std(input, dim, unbiased, keepdim, **options), mean(input, None if isinstance(dim, bool) else dim, keepdim)


@flexible
def norm(
    input: Tensor, p: Any = "fro", dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None
) -> Tensor:
    """The `p`-norm of the elements; "fro" is 2."""
    if p in ("fro", 2, None) and dtype is None and input._meta.dtype is dtypes.float32:
        return _reduce("norm", input, dim, keepdim)
    if isinstance(p, str) and p != "fro":
        raise RuntimeError(f"norm: p must be a number or 'fro', got {p!r}; see linalg.matrix_norm")
    typed = input if dtype is None else cast(input, dtype)
    x = _real("norm", typed)
    if p in ("fro", 2, None):
        result = _reduce("norm", x, dim, keepdim)
    elif math.isinf(p):
        result = (amax if p > 0 else amin)(x.abs(), dim, keepdim)
    elif p in (0, 1):
        result = sum(x.abs() if p else cast(x != 0, x.dtype), dim, keepdim)
    else:
        result = _root(sum(x.abs() ** p, dim, keepdim), 1 / p)
    return result if x is typed else cast(result, typed.dtype)


def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The `p`-norm of `input - other`."""
    return norm(input - other, p)


@flexible
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """`log(sum(exp(input)))`, without overflow."""
    real = floating(input)
    x = widened(real)
    peak = amax(x.detach(), dim, True) if x.numel() else sum(x.detach(), dim, True)
    peak = peak.masked_fill(peak.isinf(), 0)
    total = sum((x - peak).exp(), dim, keepdim)
    return cast(total.log() + peak.reshape(total.shape), real.dtype)


def _scan(function: str, x: Tensor, dim: int, dtype: dtypes.dtype | None) -> Tensor:
    result = apply(Scan(function, dimension(dim, x.ndim)), (cast(x, dtype or x.dtype),))
    return cast(result, dtype or result.dtype)


@flexible
def cumsum(input: Tensor, dim: int, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The running sum along `dim`."""
    return _scan("sum", input, dim, dtype)


@flexible
def cumprod(input: Tensor, dim: int, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """The running product along `dim`."""
    return _scan("prod", input, dim, dtype)


@flexible
def diff(input: Tensor, n: int = 1, dim: int = -1) -> Tensor:
    """The differences of neighbours along `dim`, taken `n` times."""
    x = input.clone()
    for _ in range(builtins.min(n, input.shape[dim])):
        later, earlier = x.narrow(dim, 1, x.shape[dim] - 1), x.narrow(dim, 0, x.shape[dim] - 1)
        x = later != earlier if x.dtype is dtypes.bool else later - earlier
    return x


def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """`input` with each entry along `dim` scaled down to a `p`-norm of at most `maxnorm`."""
    if input.ndim < 2:
        raise RuntimeError(f"renorm needs at least 2 dimensions, got {input._meta}")
    norms = norm(input, p, [each for each in range(input.ndim) if each != dimension(dim, input.ndim)], True)
    return input * where(norms > maxnorm, maxnorm / (norms + 1e-7), 1.0)
