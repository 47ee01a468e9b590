"""Convolution: the forward pass with its epilogue, both gradients, and the transposed convolution."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pyconv import dtypes
from pyconv.engine.lowering import CHANNELS_FIRST, Array, Builder
from pyconv.engine.op import Meta, Op
from pyconv.ops import conv_kernels
from pyconv.ops.base import Node, Pair, apply, apply_many, as_pair
from pyconv.ops.conv_kernels import Geometry
from pyconv.ops.fusable_activation import NO_ACTIVATION, Activation
from pyconv.ops.matmul import layer_operands, require_one_float_type

if TYPE_CHECKING:
    from pyconv._tensor import Tensor


class Conv(Op):
    """`pool(activation(conv(x, w) * scale + bias + residual))`, and a max pool's winners. Only fusion sets the rest."""

    geometry: Geometry
    activation: Activation = NO_ACTIVATION
    pool: str = "none"

    def infer(self, x: Meta, w: Meta, bias: Meta | None, scale: Meta | None, residual: Meta | None) -> Sequence[Meta]:
        shrink = 1 if self.pool == "none" else 2
        y = x.like((x.shape[0], w.shape[0], *(extent // shrink for extent in self.geometry.output)))
        return (y, y.like(dtype=dtypes.uint8)) if self.pool == "max" else (y,)

    def keeps(self) -> tuple[Sequence[int], Sequence[int]]:
        return (0, 1), ()

    def gradient(self, call: Node, grad: Tensor) -> Sequence[Any]:
        dx = dw = dbias = None
        if call.needs(1):
            dw, dbias = apply_many(ConvWeightGrad(self.geometry, "none"), (call.input(0), grad, None))
        elif call.needs(2):
            dbias = grad.sum((0, 2, 3))
        if call.needs(0):
            dx = apply(ConvInputGrad(self.geometry, "none"), (grad, call.input(1), None, None))
        return dx, dw, dbias

    def lower(
        self, b: Builder, x: Array, w: Array, bias: Array | None, scale: Array | None, residual: Array | None
    ) -> Sequence[Array | None]:
        kind = dtypes.arithmetic(x.dtype)
        y = b.empty(_channels_last(b.result()), kind)
        winners = b.empty(y.shape, dtypes.uint8) if self.pool == "max" and b.wanted(1) else None
        reads = {"x": b.nhwc(x, kind), "w": w, "residual": residual and b.nhwc(residual, kind)}
        reads |= {"bias": bias and b.dense(bias, dtype=kind), "scale": scale and b.dense(scale, dtype=kind)}
        epilogue = self.activation.attributes | {"pool": self.pool}
        conv_kernels.emit(b, "forward", self.geometry, reads, {"y": y, "winners": winners}, epilogue)
        results = y.permute(CHANNELS_FIRST), winners and winners.permute(CHANNELS_FIRST)
        return results[: len(b.node.outputs)]


class ConvInputGrad(Op):
    """The input's gradient plus `addend`. On its own, it is the transposed convolution."""

    geometry: Geometry
    pool: str = "none"  # the gradient arrives through this pool

    def infer(self, dy: Meta, w: Meta, winners: Meta | None, addend: Meta | None) -> Meta:
        return dy.like((dy.shape[0], w.shape[1] * self.geometry.groups, *self.geometry.input))

    def keeps(self) -> tuple[Sequence[int], Sequence[int]]:
        return (0, 1), ()

    def gradient(self, call: Node, grad: Tensor) -> Sequence[Any]:
        return (
            apply(Conv(self.geometry), (grad, call.input(1), None, None, None)) if call.needs(0) else None,
            apply(ConvWeightGrad(self.geometry), (grad, call.input(0), None)) if call.needs(1) else None,
        )

    def lower(self, b: Builder, dy: Array, w: Array, winners: Array | None, addend: Array | None) -> Array:
        kind = dtypes.arithmetic(dy.dtype)
        reads = {"dy": b.nhwc(dy, kind), "w": w, "winners": winners and b.nhwc(winners)}
        reads["addend"] = addend and b.nhwc(addend, kind)
        # A strided 1×1 layer reaches few pixels, and the CPU leaves the others where they are.
        scattered = b.device.type == "cpu" and self.geometry.kernel == (1, 1) and self.geometry.stride != (1, 1)
        dx = b.empty(_channels_last(b.result()), kind, reuses=[reads["addend"]] if scattered else [])
        conv_kernels.emit(b, "input_grad", self.geometry, reads, {"dx": dx}, {"pool": self.pool})
        return dx.permute(CHANNELS_FIRST)


class ConvWeightGrad(Op):
    """The gradients of the weight and of the bias."""

    geometry: Geometry
    pool: str = "none"

    def infer(self, x: Meta, dy: Meta, winners: Meta | None) -> Sequence[Meta]:
        filters = dy.shape[1]
        return x.like((filters, x.shape[1] // self.geometry.groups, *self.geometry.kernel)), x.like((filters,))

    def lower(self, b: Builder, x: Array, dy: Array, winners: Array | None) -> Sequence[Array | None]:
        kind = dtypes.arithmetic(x.dtype)
        dw = b.empty(b.result().shape, kind, conv_kernels.WEIGHT_ORDER)
        dbias = b.empty(b.result(1).shape, kind) if b.wanted(1) else None
        reads = {"x": b.nhwc(x, kind), "dy": b.nhwc(dy, kind), "winners": winners and b.nhwc(winners)}
        writes = {"dw": dw.permute(conv_kernels.WEIGHT_ORDER), "dbias": dbias}
        conv_kernels.emit(b, "weight_grad", self.geometry, reads, writes, {"pool": self.pool})
        return dw, dbias


def _channels_last(meta: Meta) -> tuple[int, ...]:
    n, c, h, w = meta.shape
    return n, h, w, c


def _check(name: str, x: Meta, w: Meta, bias: Meta | None, groups: int, stride: Pair, dilation: Pair) -> None:
    if len(x.shape) != 4 or len(w.shape) != 4:
        raise RuntimeError(f"{name}: expected a 3-D or 4-D input and a 4-D weight, got {x} and {w}")
    if groups < 1 or w.shape[0] % groups or 0 in w.shape:
        raise RuntimeError(f"{name}: a weight of shape {list(w.shape)} does not split into {groups} groups")
    if min(*stride, *dilation) < 1:
        raise RuntimeError(f"{name}: stride and dilation must be positive, got {stride} and {dilation}")
    channels, filters = (w.shape[1] * groups, w.shape[0])[:: 1 if name == "conv2d" else -1]
    if x.shape[1] != channels:
        raise RuntimeError(
            f"{name}: given groups={groups} and a weight of size {list(w.shape)}, expected the input "
            f"{list(x.shape)} to have {channels} channels, but got {x.shape[1]} channels instead"
        )
    if bias and bias.shape != (filters,):
        raise RuntimeError(f"{name}: expected a bias of shape [{filters}], got {list(bias.shape)}")
    require_one_float_type(name, x, w, bias)


def same_padding(extent: int, window: int, stride: int) -> int:
    """The padding, of both sides together, that gives `ceil(extent / stride)` windows."""
    return max(window - 1 - (extent - 1) % stride, 0)


@functools.lru_cache(maxsize=1024)
def _conv_for(x: Meta, w: Meta, bias: Meta | None, stride: Pair, padding: Any, dilation: Pair, groups: int) -> Conv:
    _check("conv2d", x, w, bias, groups, stride, dilation)
    if padding == "same" and stride != (1, 1):
        raise RuntimeError("conv2d: padding='same' is not supported for strided convolutions")
    if isinstance(padding, str) and padding not in ("same", "same_upper", "valid"):
        raise RuntimeError(f"conv2d: padding must be 'same', 'valid' or a size, got {padding!r}")
    before, output = [], []
    for axis in range(2):
        reach = dilation[axis] * (w.shape[2 + axis] - 1)
        if padding in ("same", "same_upper"):
            total = same_padding(x.shape[2 + axis], reach + 1, stride[axis])
        else:
            total = 0 if padding == "valid" else 2 * padding[axis]
        if total < 0 or x.shape[2 + axis] + total <= reach or not x.shape[2 + axis]:
            raise RuntimeError(
                f"conv2d: a {list(w.shape[2:])} kernel with dilation {dilation} does not fit in the input "
                f"{list(x.shape)} with padding {padding}"
            )
        before.append(total // 2)
        output.append((x.shape[2 + axis] + total - reach - 1) // stride[axis] + 1)
    sizes = [as_pair("size", each) for each in (x.shape[2:], output, w.shape[2:], before)]
    return Conv(Geometry(sizes[0], sizes[1], sizes[2], stride, sizes[3], dilation, groups))


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | str = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
) -> Tensor:
    """Cross-correlate (N,C,H,W) or (C,H,W) images with (K,C/groups,R,S) filters.

    `padding` may be "valid", "same", or "same_upper", which is "same" at any stride, as in ONNX and Keras.
    """
    x, weight, bias = layer_operands("conv2d", input, weight, bias)
    if len(x._meta.shape) == 3:
        return conv2d(x.unsqueeze(0), weight, bias, stride, padding, dilation, groups).squeeze(0)
    op = _conv_for(
        x._meta,
        weight._meta,
        None if bias is None else bias._meta,
        as_pair("stride", stride),
        padding if isinstance(padding, str) else as_pair("padding", padding),
        as_pair("dilation", dilation),
        groups,
    )
    return apply(op, (x, weight, bias, None, None), fuses=True)


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    output_padding: int | Sequence[int] = 0,
    groups: int = 1,
    dilation: int | Sequence[int] = 1,
) -> Tensor:
    """The transposed convolution of (N,C,H,W) or (C,H,W) images with (C,K/groups,R,S) filters."""
    x, weight, bias = layer_operands("conv_transpose2d", input, weight, bias)
    if x.ndim == 3:
        return conv_transpose2d(x[None], weight, bias, stride, padding, output_padding, groups, dilation)[0]
    strides, pads, dilations = as_pair("stride", stride), as_pair("padding", padding), as_pair("dilation", dilation)
    extra = as_pair("output_padding", output_padding)
    _check("conv_transpose2d", x._meta, weight._meta, None if bias is None else bias._meta, groups, strides, dilations)
    size, kernel = as_pair("size", x.shape[2:]), as_pair("size", weight.shape[2:])
    height, width = (
        (size[i] - 1) * strides[i] - 2 * pads[i] + dilations[i] * (kernel[i] - 1) + extra[i] + 1 for i in range(2)
    )
    if min(*pads, *extra) < 0 or any(extra[i] >= max(strides[i], dilations[i]) for i in range(2)):
        raise RuntimeError(
            f"conv_transpose2d: padding {pads} can't be negative, and output_padding {extra} must be smaller "
            "than the stride or the dilation"
        )
    if min(height, width, *size) < 1:
        raise RuntimeError(f"conv_transpose2d: the input {list(x.shape)} gives an output of {height}x{width}")
    geometry = Geometry((height, width), size, kernel, strides, pads, dilations, groups)
    y = apply(ConvInputGrad(geometry, "none"), (x, weight, None, None), fuses=True)
    return y if bias is None else y + bias.reshape(-1, 1, 1)
