"""What is made of matrix products: einsum, tensordot, distances and covariances."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

from pyconv.engine import layout
from pyconv.ops.base import dimension
from pyconv.ops.forms import flexible
from pyconv.ops.joining import cat
from pyconv.ops.matmul import bmm, mm
from pyconv.ops.reductions import square_root

if TYPE_CHECKING:
    from pyconv._tensor import Tensor

    Term = tuple[Tensor, str]  # a tensor, and a label for each dimension

_UNNAMED = "01234567"  # the labels of what `...` covers
DIFFERENCES_AT_ONCE = 1 << 22


def _blend(input: Tensor, product: Tensor, beta: float, alpha: float) -> Tensor:
    return product * alpha + input * beta if beta else product * alpha


@flexible
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`beta * input + alpha * mm(mat1, mat2)`."""
    return _blend(input, mm(mat1, mat2), beta, alpha)


@flexible
def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`beta * input + alpha * bmm(batch1, batch2)`."""
    return _blend(input, bmm(batch1, batch2), beta, alpha)


def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The matrix of all products of two vectors' elements."""
    if input.ndim != 1 or vec2.ndim != 1:
        raise RuntimeError(f"outer takes two vectors, got {input._meta} and {vec2._meta}")
    return input.unsqueeze(1) * vec2


def _arranged(term: Term, wanted: Sequence[str]) -> Tensor:
    """The term with these labels in this order, summed over its others."""
    x, labels = term
    summed = [dim for dim, label in enumerate(labels) if label not in wanted]
    kept = [label for label in labels if label in wanted]
    return (x.sum(summed) if summed else x).permute([kept.index(label) for label in wanted])


def _contract(left: Term, right: Term, needed: Collection[str]) -> Term:
    shared = [label for label in left[1] if label in right[1]]
    batch, inner = ([label for label in shared if (label in needed) == keep] for keep in (True, False))
    rows, columns = ([label for label in term[1] if label in needed and label not in shared] for term in (left, right))
    a, b = _arranged(left, batch + rows + inner), _arranged(right, batch + inner + columns)
    sizes = dict(zip(batch + rows + inner, a.shape, strict=True)) | dict(zip(batch + inner + columns, b.shape))
    count, height, depth, width = (
        math.prod(sizes[label] for label in group) for group in (batch, rows, inner, columns)
    )
    a, b = a.reshape(count, height, depth), b.reshape(count, depth, width)
    if depth == 1:
        product = a * b
    else:
        product = (a * b.mT).sum(-1) if height == width == 1 else a @ b
    labels = "".join(batch + rows + columns)
    return product.reshape([sizes[label] for label in labels]), labels


def _labelled(x: Tensor, subscripts: str) -> Term:
    unnamed = x.ndim - len(subscripts.replace("...", ""))
    labels = subscripts.replace("...", _UNNAMED[len(_UNNAMED) - unnamed :])
    if len(labels) != x.ndim:
        raise RuntimeError(f"einsum: the subscripts {subscripts!r} don't fit {x._meta}")
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            first, last = labels.index(label), labels.rindex(label)
            if x.shape[first] != x.shape[last]:
                raise RuntimeError(f"einsum: {label!r} stands for different sizes in {x._meta}")
            x = x.diagonal(0, first, last)
            labels = labels[:first] + labels[first + 1 : last] + labels[last + 1 :] + label
    return x, labels


def einsum(equation: str, *operands: Any) -> Tensor:
    """Sums of products in Einstein's notation, such as "bij,bjk->bik". Operands contract from left to right."""
    tensors = operands[0] if len(operands) == 1 and isinstance(operands[0], (tuple, list)) else operands
    inputs, arrow, output = "".join(equation.split()).partition("->")
    subscripts = inputs.split(",")
    well_formed = all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", each) for each in (*subscripts, output))
    if not well_formed or len(subscripts) != len(tensors):
        raise RuntimeError(f"einsum: {equation!r} is no equation for {len(tensors)} operands")
    terms = [_labelled(x, each) for x, each in zip(tensors, subscripts, strict=True)]
    sizes: dict[str, int] = {}
    for x, labels in terms:
        for label, size in zip(labels, x.shape, strict=True):
            if size != 1 and sizes.get(label, 1) not in (1, size):
                raise RuntimeError(f"einsum: {label!r} stands for both {sizes[label]} and {size} in {equation!r}")
            sizes[label] = sizes.get(label, 1) if size == 1 else size
    if not arrow:
        output = "..." + "".join(sorted(label for label in sizes if inputs.count(label) == 1))
    output = output.replace("...", "".join(label for label in _UNNAMED if label in sizes))
    if len(set(output)) < len(output) or not set(output) <= sizes.keys():
        raise RuntimeError(f"einsum: the output of {equation!r} repeats a subscript, or has one that no input has")
    result, *rest = [(x.expand([sizes[label] for label in labels]), labels) for x, labels in terms]
    while rest:
        result = _contract(result, rest.pop(0), output + "".join(labels for _, labels in rest))
    return _arranged(result, output)


def tensordot(a: Tensor, b: Tensor, dims: Any = 2) -> Tensor:
    """The sum of products over the last `dims` of `a` and the first of `b`, or over two lists of dimensions."""
    of_a, of_b = (range(a.ndim - dims, a.ndim), range(dims)) if isinstance(dims, int) else dims
    left, right = "abcdefgh"[: a.ndim], list("ABCDEFGH"[: b.ndim])
    for i, j in zip(of_a, of_b, strict=True):
        right[dimension(j, b.ndim)] = left[dimension(i, a.ndim)]
    labels = left + "".join(right)
    return einsum(f"{left},{''.join(right)}->{''.join(x for x in labels if labels.count(x) == 1)}", a, b)


def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary") -> Tensor:
    """The `p`-norm distance between each row of `x1` and each of `x2`."""
    if min(x1.ndim, x2.ndim) < 2 or x1.shape[-1] != x2.shape[-1]:
        raise RuntimeError(f"cdist takes matrices with rows of one length, got {x1._meta} and {x2._meta}")
    for_each_row = math.prod(layout.broadcast_shapes(x1.shape[:-2], x2.shape[:-2]) + x2.shape[-2:])
    rows = max(DIFFERENCES_AT_ONCE // (for_each_row or 1), 1)
    if p != 2 or rows >= x1.shape[-2] or compute_mode == "donot_use_mm_for_euclid_dist":
        return cat([(part.unsqueeze(-2) - x2.unsqueeze(-3)).norm(p, -1) for part in x1.split(rows, -2)], -2)
    centre = x2.detach().mean(-2, True)  # so that the squares cancel less
    a, b = x1 - centre, x2 - centre
    return square_root(((a * a).sum(-1, True) + (b * b).sum(-1, True).mT - 2 * (a @ b.mT)).relu())


def cov(input: Tensor, *, correction: int = 1) -> Tensor:
    """The covariance matrix of variables in rows, observed in columns."""
    if input.ndim > 2:
        raise RuntimeError(f"cov takes at most 2 dimensions, got {input._meta}")
    x = input.reshape(-1, input.shape[-1]) * 1.0
    x = x - x.mean(1, True)
    return (x @ x.T / max(x.shape[1] - correction, 0)).squeeze()


def corrcoef(input: Tensor) -> Tensor:
    """The correlation matrix of variables in rows, observed in columns."""
    matrix = cov(input)
    scales = (matrix.diagonal() if matrix.ndim else matrix.reshape(1)).rsqrt()
    return (matrix * outer(scales, scales).reshape(matrix.shape)).clamp(-1, 1)
