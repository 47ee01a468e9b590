"""Norms and decompositions of matrices, or of batches of them. Decompositions run on the host, in NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pyconv import dtypes
from pyconv.ops import reductions
from pyconv.ops.arithmetic import where
from pyconv.ops.base import dimension
from pyconv.ops.composite import with_gradient
from pyconv.ops.creation import eye
from pyconv.ops.forms import flexible
from pyconv.ops.host import beside, on_host
from pyconv.ops.reductions import Dims

if TYPE_CHECKING:
    from pyconv._tensor import Tensor


class LinAlgError(RuntimeError):
    """A matrix is singular, or otherwise unfit for what was asked."""


class Eigh(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class Svd(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


class Qr(NamedTuple):
    Q: Tensor
    R: Tensor


class Slogdet(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


def _through_numpy(name: str, inputs: Sequence[Tensor], gradient: Callable[..., Any], **options: Any) -> list[Tensor]:
    """NumPy's function of this name. `gradient` takes the results' gradients, the inputs and the results."""
    first = inputs[0]
    if not first.dtype.is_floating_point or first.ndim < 2:
        raise RuntimeError(f"linalg.{name} takes floating-point matrices, got {first._meta}")
    try:
        found = getattr(np.linalg, name)(*map(on_host, inputs), **options)
    except (np.linalg.LinAlgError, ValueError) as error:
        raise LinAlgError(f"linalg.{name} of {first._meta}: {error}") from None
    results = [beside(first, array, first.dtype) for array in (found if isinstance(found, tuple) else [found])]
    kept = [result.clone() for result in results]
    with_gradient(results, inputs, lambda *given: gradient(*given, *kept))
    return results


def _symmetric(a: Tensor) -> Tensor:
    return (a + a.mT) / 2


def _inverse_gaps(values: Tensor) -> Tensor:
    """`1 / (values[j] - values[i])` at (i, j), and 0 where those are equal."""
    gaps = values.unsqueeze(-2) - values.unsqueeze(-1)
    return where(gaps == 0, 0.0, 1 / gaps)


def inv(A: Tensor) -> Tensor:
    """The inverse."""
    return _through_numpy("inv", [A], lambda g, a, inverse: -inverse.mT @ g @ inverse.mT)[0]


def solve(A: Tensor, B: Tensor) -> Tensor:
    """The `X` with `A @ X == B`. `B` may be vectors."""

    def gradient(g: Tensor, a: Tensor, b: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        back = _through_numpy("solve", [a.mT, g], gradient)[0]
        return -back @ x.mT, back

    vectors = B.ndim == 1 or B.shape == A.shape[:-1]
    solution = _through_numpy("solve", [A, B.unsqueeze(-1) if vectors else B], gradient)[0]
    return solution.squeeze(-1) if vectors else solution


def det(A: Tensor) -> Tensor:
    """The determinant."""
    return _through_numpy("det", [A], lambda g, a, d: (g * d)[..., None, None] * inv(a).mT)[0]


def slogdet(A: Tensor) -> Slogdet:
    """The determinant's sign, and the logarithm of its size."""
    return Slogdet(*_through_numpy("slogdet", [A], lambda _, g, a, *results: g[..., None, None] * inv(a).mT))


def logdet(input: Tensor) -> Tensor:
    """The logarithm of the determinant."""
    sign, logarithm = slogdet(input)
    return logarithm.masked_fill(sign < 0, math.nan)


def cholesky(A: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangle `L` with `L @ L.mT == A`, or its transpose."""

    def gradient(g: Tensor, a: Tensor, lower: Tensor) -> Tensor:
        inner, inverse = (lower.mT @ g).tril(), inv(lower)
        return _symmetric(inverse.mT @ (inner + inner.tril(-1)) @ inverse) / 2

    lower = _through_numpy("cholesky", [A.mT if upper else A], gradient)[0]
    return lower.mT if upper else lower


def eigh(A: Tensor, UPLO: str = "L") -> Eigh:
    """The ascending eigenvalues and the eigenvectors of a symmetric matrix, given by its "L" or "U" triangle."""

    def gradient(g_values: Tensor, g_vectors: Tensor, a: Tensor, values: Tensor, vectors: Tensor) -> Tensor:
        inner = g_values.diag_embed() + _inverse_gaps(values) * (vectors.mT @ g_vectors)
        return _symmetric(vectors @ inner @ vectors.mT)

    return Eigh(*_through_numpy("eigh", [A], gradient, UPLO=UPLO))


def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    """The eigenvalues of `eigh`."""
    return eigh(A, UPLO).eigenvalues


def _svd_gradient(gu: Tensor, gs: Tensor, gvh: Tensor, a: Tensor, u: Tensor, s: Tensor, vh: Tensor) -> Tensor:
    rank = s.shape[-1]
    gu, u, gvh, vh = gu[..., :rank], u[..., :rank], gvh[..., :rank, :], vh[..., :rank, :]
    left, right = u.mT @ gu, vh @ gvh.mT
    turns = (left - left.mT) * s.unsqueeze(-2) + s.unsqueeze(-1) * (right - right.mT)
    inverse = where(s == 0, 0.0, 1 / s)
    within = u @ (gs.diag_embed() + _inverse_gaps(s * s) * turns) @ vh
    return within + ((gu - u @ left) * inverse.unsqueeze(-2)) @ vh + u @ (inverse.unsqueeze(-1) * (gvh - right.mT @ vh))


def svd(A: Tensor, full_matrices: bool = True) -> Svd:
    """The singular value decomposition `U @ diag(S) @ Vh`, with `S` descending."""
    return Svd(*_through_numpy("svd", [A], _svd_gradient, full_matrices=full_matrices))


def svdvals(A: Tensor) -> Tensor:
    """The singular values, descending."""
    return svd(A, full_matrices=False).S


def _qr_gradient(gq: Tensor, gr: Tensor, a: Tensor, q: Tensor, r: Tensor) -> Tensor:
    if r.shape[-2] != r.shape[-1]:
        raise RuntimeError("linalg.qr has a gradient only in the reduced mode, with no more columns than rows")
    inner = r @ gr.mT - gq.mT @ q
    return (gq + q @ (inner.tril() + inner.tril(-1).mT)) @ inv(r).mT


def qr(A: Tensor, mode: str = "reduced") -> Qr:
    """An orthonormal `Q` and an upper triangle `R` with `Q @ R == A`. `mode` is reduced, complete or r."""
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f"linalg.qr: mode must be reduced, complete or r; got {mode!r}")
    q, r = _through_numpy("qr", [A], _qr_gradient, mode="reduced" if mode == "r" else mode)
    return Qr(A.new_empty(0) if mode == "r" else q, r)


def _relative_tolerance(A: Tensor, rtol: float | None) -> float:
    return dtypes.finfo(A.dtype).eps * max(A.shape[-2:]) if rtol is None else rtol


def pinv(A: Tensor, *, rtol: float | None = None) -> Tensor:
    """The pseudo-inverse. Singular values up to `rtol` times the largest count as zero."""

    def gradient(g: Tensor, a: Tensor, p: Tensor) -> Tensor:
        rows, columns = (eye(n, dtype=a.dtype, device=a.device) for n in a.shape[-2:])
        return -p.mT @ g @ p.mT + (rows - a @ p) @ g.mT @ p @ p.mT + p.mT @ p @ g.mT @ (columns - p @ a)

    return _through_numpy("pinv", [A], gradient, rcond=_relative_tolerance(A, rtol))[0]


def matrix_rank(A: Tensor, *, rtol: float | None = None) -> Tensor:
    """How many singular values exceed `rtol` times the largest."""
    values = svdvals(A.detach())
    return (values > values[..., :1] * _relative_tolerance(A, rtol)).sum(-1)


@flexible
def vector_norm(
    x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None
) -> Tensor:
    """The `ord`-norm of the elements."""
    return reductions.norm(x, ord, dim, keepdim, dtype=dtype)


@flexible
def matrix_norm(A: Tensor, ord: Any = "fro", dim: Sequence[int] = (-2, -1), keepdim: bool = False) -> Tensor:
    """The matrix norm "fro", "nuc", ±1, ±2 or ±inf."""
    if ord not in ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf):
        raise RuntimeError(f"linalg.matrix_norm: ord must be 'fro', 'nuc', ±1, ±2 or ±inf; got {ord!r}")
    if ord == "fro":
        return reductions.norm(A, 2, dim, keepdim)
    x = A.movedim(dim, (-2, -1))
    sizes = svdvals(x) if ord in ("nuc", 2, -2) else x.abs().sum(-2 if ord in (1, -1) else -1)
    result = sizes.sum(-1) if ord == "nuc" else sizes.amax(-1) if ord > 0 else sizes.amin(-1)
    dims = [dimension(each, A.ndim) for each in dim]
    return result.reshape([1 if each in dims else n for each, n in enumerate(A.shape)]) if keepdim else result


@flexible
def norm(A: Tensor, ord: Any = None, dim: Any = None, keepdim: bool = False) -> Tensor:
    """`matrix_norm` over two dimensions, else `vector_norm`. With no `ord` it is the 2-norm of the elements."""
    count = A.ndim if dim is None else len(dim) if isinstance(dim, (tuple, list)) else 1
    if ord is not None and count > 2:
        raise RuntimeError(f"linalg.norm: with ord, name one or two dimensions of {A._meta}")
    if ord is not None and count == 2:
        return matrix_norm(A, ord, dim or (0, 1), keepdim)
    return reductions.norm(A, ord, dim, keepdim)
