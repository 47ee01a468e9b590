"""Max and average pooling, over fixed and adaptive windows."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from pyconv import dtypes
from pyconv.devices import CPU
from pyconv.engine.lowering import CHANNELS_FIRST, CHANNELS_LAST, Array, Builder
from pyconv.engine.op import Meta, Op
from pyconv.ops.base import Node, Pair, Sizes, apply, apply_many, as_pair, meta_of
from pyconv.ops.reduction_primitives import Reduce

if TYPE_CHECKING:
    from pyconv._tensor import Tensor


class Window(NamedTuple):
    mode: str
    input: Pair
    output: Pair
    kernel: Pair
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    dilation: Pair = (1, 1)
    count_padding: bool = False
    divisor: int = 0
    adaptive: bool = False

    @property
    def fusable(self) -> bool:
        """Whether this is the 2x2 pool that convolution and batch-norm kernels can end in."""
        halved = self.output == (self.input[0] // 2, self.input[1] // 2)
        plain = self.padding == (0, 0) and self.dilation == (1, 1) and not self.divisor
        return self.kernel == self.stride == (2, 2) and halved and plain

    @property
    def attributes(self) -> dict[str, Any]:
        return self._asdict() | {"count_padding": int(self.count_padding), "adaptive": int(self.adaptive)}


class Pool(Op):
    """Gives the pooled map; a max pool also its winners and, with `indices`, their places in the input."""

    window: Window
    indices: bool = False

    def infer(self, x: Meta) -> Sequence[Meta]:
        y = x.like((*x.shape[:2], *self.window.output))
        if self.window.mode == "avg":
            return (y,)
        rows, columns = self.window.kernel
        winners = y.like(dtype=dtypes.uint8 if rows * columns <= 256 else dtypes.int32)
        return (y, winners, y.like(dtype=dtypes.int64)) if self.indices else (y, winners)

    def keeps(self) -> tuple[Sequence[int], Sequence[int]]:
        return (), (1,) if self.window.mode == "max" else ()

    def gradient(self, call: Node, grad: Tensor, *_: Any) -> Sequence[Tensor]:
        return (apply(PoolGrad(self.window), (grad, call.output(1) if self.window.mode == "max" else None)),)

    def lower(self, b: Builder, x: Array) -> Sequence[Array | None]:
        shape, kind = b.result().shape, dtypes.arithmetic(x.dtype)
        size = self.window.input
        # A sum takes any layout as it is, and is the quicker one over a large map.
        whole = b.device is CPU and self.window == Window("avg", size, (1, 1), size, size)
        if whole and (math.prod(size) >= 256 or not x.is_dense(CHANNELS_LAST)):
            return [Reduce("mean", (2, 3), True).lower(b, x)]
        results: list[Array | None] = [b.empty(shape, kind, CHANNELS_LAST)]
        results += [b.empty(shape, var.meta.dtype, CHANNELS_LAST) if var.used else None for var in b.node.outputs[1:]]
        names = "y", "winners", "indices"
        writes = {name: array and array.permute(CHANNELS_LAST) for name, array in zip(names, results, strict=False)}
        b.emit("pool_forward", {"x": b.nhwc(x, kind)}, writes, self.window.attributes)
        return results


class PoolGrad(Op):
    window: Window

    def infer(self, dy: Meta, winners: Meta | None) -> Meta:
        return dy.like((*dy.shape[:2], *self.window.input))

    def lower(self, b: Builder, dy: Array, winners: Array | None) -> Array:
        kind = dtypes.arithmetic(dy.dtype)
        dx = b.empty((dy.shape[0], *self.window.input, dy.shape[1]), kind)
        reads = {"dy": b.nhwc(dy, kind), "winners": winners and b.nhwc(winners)}
        b.emit("pool_grad", reads, {"dx": dx}, self.window.attributes)
        return dx.permute(CHANNELS_FIRST)


def _map_size(name: str, x: Meta) -> Pair:
    if len(x.shape) not in (3, 4) or 0 in x.shape[-3:]:
        raise RuntimeError(f"{name}: expected a non-empty (N,C,H,W) or (C,H,W) input, got {list(x.shape)}")
    if not x.dtype.is_floating_point:
        raise RuntimeError(f"{name}: expected a floating-point input, got {x.dtype}; use .float()")
    return x.shape[-2], x.shape[-1]


@functools.lru_cache(maxsize=1024)
def _sliding(
    mode: str,
    x: Meta,
    kernel: Pair,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    ceil_mode: bool,
    count_padding: bool = False,
    divisor: int | None = None,
) -> Window:
    name = f"{mode}_pool2d"
    size = _map_size(name, x)
    if min(*kernel, *stride, *dilation) < 1:
        raise RuntimeError(f"{name}: kernel_size {kernel}, stride {stride} and dilation {dilation} must be positive")
    if any(not 0 <= pad <= extent // 2 for pad, extent in zip(padding, kernel, strict=True)):
        raise RuntimeError(f"{name}: padding {padding} must lie between zero and half of kernel_size {kernel}")
    if divisor == 0:
        raise RuntimeError(f"{name}: divisor_override must not be zero")

    def count(axis: int) -> int:
        room = size[axis] + 2 * padding[axis] - dilation[axis] * (kernel[axis] - 1) - 1
        last = -(-room // stride[axis]) if ceil_mode else room // stride[axis]
        return last if last * stride[axis] >= size[axis] + padding[axis] else last + 1  # none starts in the padding

    output = count(0), count(1)
    if min(output) < 1:
        raise RuntimeError(f"{name}: a {kernel} window does not fit in {list(x.shape)}; the output size is too small")
    return Window(mode, size, output, kernel, stride, padding, dilation, bool(count_padding), int(divisor or 0))


@functools.lru_cache(maxsize=1024)
def _adaptive(mode: str, x: Meta, wanted: tuple[int | None, ...]) -> Window:
    name = f"adaptive_{mode}_pool2d"
    size = _map_size(name, x)
    if len(wanted) != 2 or any(extent is not None and extent < 0 for extent in wanted):
        raise RuntimeError(f"{name}: output_size must be one size or two, none negative, got {wanted}")
    output = as_pair("output_size", [old if new is None else new for old, new in zip(size, wanted, strict=True)])

    def longest(extent: int, parts: int) -> int:
        # The worst window starts the largest fraction of a pixel in, which is 1 - gcd / parts.
        return -(-(parts - math.gcd(extent, parts) + extent) // parts) if parts else 1

    kernel = longest(size[0], output[0]), longest(size[1], output[1])
    if size == (kernel[0] * output[0], kernel[1] * output[1]):
        return Window(mode, size, output, kernel, kernel)
    return Window(mode, size, output, kernel, adaptive=True)


def _pool(x: Tensor, window: Window, indices: bool = False) -> Any:
    if len(x._meta.shape) == 4:
        results = apply_many(Pool(window, indices), (x,))
    else:
        results = [each.squeeze(0) for each in apply_many(Pool(window, indices), (x.unsqueeze(0),))]
    return (results[0], results[2]) if indices else results[0]


def _kernel_and_stride(kernel_size: Sizes, stride: Sizes | None) -> tuple[Pair, Pair]:
    kernel = as_pair("kernel_size", kernel_size)
    empty = isinstance(stride, (tuple, list)) and not stride
    return kernel, kernel if empty or stride is None else as_pair("stride", stride)


def _sizes(output_size: int | Sequence[int | None] | None) -> tuple[int | None, ...]:
    return tuple(output_size) if isinstance(output_size, Sequence) else (output_size, output_size)


def max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window of (N,C,H,W) or (C,H,W) images; with `return_indices`, also its `h * W + w`."""
    kernel, step = _kernel_and_stride(kernel_size, stride)
    pads, gaps = as_pair("padding", padding), as_pair("dilation", dilation)
    window = _sliding("max", meta_of("max_pool2d", input), kernel, step, pads, gaps, ceil_mode)
    return _pool(input, window, bool(return_indices))


def avg_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window of (N,C,H,W) or (C,H,W) images."""
    kernel, step = _kernel_and_stride(kernel_size, stride)
    x, pads = meta_of("avg_pool2d", input), as_pair("padding", padding)
    window = _sliding("avg", x, kernel, step, pads, (1, 1), ceil_mode, count_include_pad, divisor_override)
    return _pool(input, window)  # type: ignore[no-any-return]


def adaptive_max_pool2d(
    input: Tensor, output_size: int | Sequence[int | None] | None, return_indices: bool = False
) -> Any:
    """Max pooling to a given size, whatever the input's. None keeps that size."""
    window = _adaptive("max", meta_of("adaptive_max_pool2d", input), _sizes(output_size))
    return _pool(input, window, bool(return_indices))


def adaptive_avg_pool2d(input: Tensor, output_size: int | Sequence[int | None] | None) -> Tensor:
    """Average pooling to a given size, whatever the input's. None keeps that size."""
    window = _adaptive("avg", meta_of("adaptive_avg_pool2d", input), _sizes(output_size))
    return _pool(input, window)  # type: ignore[no-any-return]
