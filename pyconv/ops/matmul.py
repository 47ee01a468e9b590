"""Matrix products and the linear layer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pyconv import dtypes
from pyconv.engine import layout, recorder
from pyconv.engine.lowering import Array, Builder
from pyconv.engine.op import Meta, Op
from pyconv.engine.settings import settings
from pyconv.ops.base import Node, TensorBase, apply
from pyconv.ops.elementwise import cast
from pyconv.ops.forms import flexible
from pyconv.ops.fusable_activation import NO_ACTIVATION, Activation
from pyconv.ops.modes import modes
from pyconv.ops.views import expand, reshape

if TYPE_CHECKING:
    from pyconv._tensor import Tensor


class Matmul(Op):
    """(M,K) by (K,N), or batches of them, each operand perhaps stored transposed; then bias and activation."""

    transpose_a: bool = False
    transpose_b: bool = False
    layer: bool = False  # a pass of a linear layer, which may run in TF32
    activation: Activation = NO_ACTIVATION

    def infer(self, a: Meta, b: Meta, bias: Meta | None) -> Meta:
        name = "linear" if self.layer else "matmul"
        rows, depth = a.shape[-2:][:: -1 if self.transpose_a else 1]
        other_depth, columns = b.shape[-2:][:: -1 if self.transpose_b else 1]
        if depth != other_depth:
            raise RuntimeError(f"{name}: shapes cannot be multiplied ({rows}x{depth} and {other_depth}x{columns})")
        if bias and bias.shape != (columns,):
            raise RuntimeError(f"{name}: expected a bias of shape [{columns}], got {list(bias.shape)}")
        require_one_float_type(name, a, b, bias)
        return a.like((*a.shape[:-2], rows, columns))

    def keeps(self) -> tuple[Sequence[int], Sequence[int]]:
        return (0, 1), ()

    def gradient(self, call: Node, grad: Tensor) -> Sequence[Any]:
        def product(x: Tensor, flip_x: bool, y: Tensor, flip_y: bool, flip_result: bool) -> Tensor:
            if flip_result:
                x, flip_x, y, flip_y = y, not flip_y, x, not flip_x
            return apply(Matmul(flip_x, flip_y, self.layer, NO_ACTIVATION), (x, y, None))

        flip_a, flip_b = self.transpose_a, self.transpose_b
        return (
            product(grad, False, call.input(1), not flip_b, flip_a) if call.needs(0) else None,
            product(call.input(0), not flip_a, grad, False, flip_b) if call.needs(1) else None,
            grad,
        )

    def lower(self, b: Builder, left: Array, right: Array, bias: Array | None) -> Array:
        result = b.result()
        kind = dtypes.arithmetic(result.dtype)

        def batched(x: Array, transposed: bool) -> Array:
            x = b.reshape(b.cast(x, kind), (math.prod(x.shape[:-2]), *x.shape[-2:]))
            return x.permute((0, 2, 1)) if transposed else x

        left, right = batched(left, self.transpose_a), batched(right, self.transpose_b)
        out = b.empty((*left.shape[:2], right.shape[2]), kind)
        tf32 = self.layer and settings.tf32 if settings.matmul_tf32 is None else settings.matmul_tf32
        reads = {"a": left, "b": right, "bias": bias and b.dense(bias, dtype=kind)}
        b.emit("matmul", reads, {"c": out}, self.activation.attributes | {"tf32": int(tf32)})
        return b.reshape(out, result.shape)


def require_one_float_type(name: str, first: Meta, *others: Meta | None) -> None:
    kinds = [first.dtype, *(x.dtype for x in others if x)]
    if not first.dtype.is_floating_point or len(set(kinds)) > 1:
        listed = " and ".join(map(str, dict.fromkeys(kinds)))
        raise RuntimeError(f"{name}: expected tensors of one floating-point type, got {listed}; convert with .float()")


def layer_operands(name: str, x: Tensor, weight: Tensor, bias: Tensor | None) -> Sequence[Any]:
    """The operands of a layer with weights, in the type that `autocast` asks for."""
    if not isinstance(x, TensorBase) or not isinstance(weight, TensorBase):
        raise TypeError(f"{name} expected tensors, got {type(x).__name__} and {type(weight).__name__}")
    if weight._cell.value is not None:
        recorder.begin_layer(weight._cell.value, modes.grad and (weight._requires_grad or x._requires_grad))
    return _autocast(x, weight, bias) if modes.autocast else (x, weight, bias)


def _autocast(*operands: Any) -> Sequence[Any]:
    kind = modes.autocast.get(operands[0].device.type)
    eligible = dtypes.float32, dtypes.float16, dtypes.bfloat16
    return [cast(x, kind) if kind and x is not None and x.dtype in eligible else x for x in operands]


_PRODUCT, _LINEAR = Matmul(), Matmul(transpose_b=True, layer=True)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`, over the last dimension of `input`."""
    x, weight, bias = layer_operands("linear", input, weight, bias)
    rank = len(x._meta.shape)
    if len(weight._meta.shape) != 2 or not rank:
        raise RuntimeError(f"linear: expected a 2-D weight and an input, got {list(weight.shape)} and {list(x.shape)}")
    if bias is not None and 0 in weight._meta.shape:  # the kernel, which adds the bias, would not run
        return linear(x, weight) + bias
    if rank == 2:
        return apply(_LINEAR, (x, weight, bias), fuses=True)
    rows = reshape(x, math.prod(x.shape[:-1]), x.shape[-1])
    return reshape(apply(_LINEAR, (rows, weight, bias), fuses=True), *x.shape[:-1], weight.shape[0])


@flexible
def matmul(input: Tensor, other: Tensor) -> Tensor:
    """The matrix product, with NumPy's rules for vectors and for broadcasting batches."""
    if not isinstance(input, TensorBase) or not isinstance(other, TensorBase):
        raise TypeError(f"matmul expected tensors, got {type(input).__name__} and {type(other).__name__}")
    if len(input._meta.shape) == len(other._meta.shape) == 2 and input._meta.dtype.is_floating_point:
        a, b = _autocast(input, other) if modes.autocast else (input, other)
        return apply(_PRODUCT, (a, b, None))
    if not input.ndim or not other.ndim:
        raise RuntimeError("matmul: both tensors need at least one dimension; use `*` for a number")
    if input.dtype is other.dtype and input.dtype.category == dtypes.INTEGER:
        return _integer_matmul(input, other)
    a, b = _autocast(input, other) if modes.autocast else (input, other)
    a, b = reshape(a, 1, *a.shape) if a.ndim == 1 else a, reshape(b, *b.shape, 1) if b.ndim == 1 else b
    batch = layout.broadcast_shapes(a.shape[:-2], b.shape[:-2]) if a.ndim + b.ndim > 4 else ()
    shape = batch + a.shape[-2:-1] * (input.ndim > 1) + b.shape[-1:] * (other.ndim > 1)
    if batch and b.ndim == 2:
        a = reshape(a, math.prod(a.shape[:-1]), a.shape[-1])
    elif batch:
        a, b = expand(a, batch + a.shape[-2:]), expand(b, batch + b.shape[-2:])
    product = apply(_PRODUCT, (a, b, None))
    return product if product.shape == shape else reshape(product, shape)


def _integer_matmul(a: Tensor, b: Tensor) -> Tensor:
    """Rare, and exact only in integers, so NumPy does it."""
    try:
        return TensorBase._adopt(np.array(np.matmul(a._read(), b._read()))).to(a.device)
    except ValueError:
        raise RuntimeError(f"matmul: shapes cannot be multiplied ({list(a.shape)} and {list(b.shape)})") from None


def _of_ranks(name: str, a: Tensor, b: Tensor, ranks: tuple[int, int]) -> Tensor:
    if (a.ndim, b.ndim) != ranks or (name == "bmm" and a.shape[0] != b.shape[0]):
        raise RuntimeError(
            f"{name}: expected {ranks[0]}-D and {ranks[1]}-D tensors that match, got {a._meta}, {b._meta}"
        )
    return matmul(a, b)


@flexible
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The product of two matrices."""
    return _of_ranks("mm", input, mat2, (2, 2))


@flexible
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """The products of two batches of matrices."""
    return _of_ranks("bmm", input, mat2, (3, 3))


def mv(input: Tensor, vec: Tensor) -> Tensor:
    """The product of a matrix and a vector."""
    return _of_ranks("mv", input, vec, (2, 1))


def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """The dot product of two vectors."""
    return _of_ranks("dot", input, tensor, (1, 1))
