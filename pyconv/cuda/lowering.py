"""How a convolution runs on a GPU: a fixed rule of its shape, so that runs repeat."""

from __future__ import annotations

import _pyconv

from pyconv import dtypes
from pyconv.cuda import cublas, halves, loss, merging, scaling, updates
from pyconv.devices import device
from pyconv.engine import planner
from pyconv.engine.lowering import Array, Builder
from pyconv.engine.settings import settings
from pyconv.ops import conv_kernels
from pyconv.ops.conv_kernels import ConvPass
from pyconv.ops.pooling import Window

ALGORITHMS = "direct", "im2col", "implicit_gemm"
# Faster forms of the usual choice, with the major compute capabilities that have them. `wgmma` includes the other.
EXTRAS = {"scaled_fp16": (range(8, 100), "an Ampere or later GPU"), "wgmma": (range(9, 10), "a Hopper GPU")}
# Name an extra here once a real GPU has shown it right and faster. Until then, only `conv_algorithm` turns it on.
DEFAULT_EXTRAS: tuple[str, ...] = ()


def install() -> None:
    conv_kernels.rules["cuda"] = _emit_conv
    planner.step_passes["cuda"] = [
        loss.merge_loss,
        updates.share_rates,
        updates.merge_gradient_updates,
        halves.read_halves,
        halves.write_halves,
        halves.narrow_early,
        merging.merge_statistics,
        merging.merge_gates,
        merging.merge_norm_grads,
        updates.merge_updates,
        scaling.scale_operands,
    ]


def choose_algorithm(call: ConvPass) -> str:
    """Implicit GEMM, unless its tiles would be mostly padding: in thin groups, and on the images themselves."""
    if settings.conv_algorithm in ALGORITHMS:
        return settings.conv_algorithm
    _, inputs, outputs = call.dimensions
    groups, (rows, columns) = call.geometry.groups, call.geometry.kernel
    thin_groups = groups > 1 and inputs <= 4 * groups and outputs <= 8 * groups
    thin_input = inputs <= 3 * groups and (call.name == "input_grad" or rows * columns * inputs <= 32 * groups)
    return "direct" if thin_groups or thin_input else "implicit_gemm"


def choose_extras(place: device) -> list[str]:
    """Those of `EXTRAS` that the implicit GEMM may use, on the layers that suit them."""
    asked, gpu = settings.conv_algorithm, _pyconv.device_properties(place.native)
    if asked not in EXTRAS:
        return [name for name in DEFAULT_EXTRAS if gpu["major"] in EXTRAS[name][0] and asked not in ALGORITHMS]
    majors, needed = EXTRAS[asked]
    if gpu["major"] not in majors:
        raise RuntimeError(
            f"the convolution algorithm {asked!r} needs {needed}, but {place} is {gpu['name']}, of compute capability "
            f"{gpu['major']}.{gpu['minor']}; unset PYCONV_CONV, or choose 'auto'"
        )
    return [asked]


def _emit_conv(b: Builder, call: ConvPass) -> None:
    algorithm = choose_algorithm(call)
    reads, attributes = call.reads, call.attributes | {"algorithm": algorithm}
    extras = choose_extras(b.device)
    if algorithm == "implicit_gemm" and "wgmma" in extras:
        attributes["wgmma"] = "allowed"
    if algorithm == "implicit_gemm" and extras and attributes["tf32"]:
        attributes["fp16"] = "allowed"
    if algorithm == "im2col" and call.dtype is dtypes.float32:
        cublas.load()
    if algorithm != "direct" and call.name != "forward" and attributes["pool"] != "none":
        # A matrix product needs dy as a plain matrix. Both gradients share it.
        dy, winners = reads["dy"], reads.get("winners")
        unpooled = b.once(("unpooled", dy, winners, call.geometry.output), lambda: _unpool(b, call))
        reads = {name: array for name, array in reads.items() if name != "winners"} | {"dy": unpooled}
        attributes["pool"] = "none"
    b.emit(f"conv_{call.name}", reads, call.writes, attributes)


def _unpool(b: Builder, call: ConvPass) -> Array:
    dy = call.reads["dy"]
    batch, rows, columns, channels = dy.shape
    window = Window(call.attributes["pool"], call.geometry.output, (rows, columns), kernel=(2, 2), stride=(2, 2))
    unpooled = b.empty((batch, *call.geometry.output, channels), dy.dtype)
    b.emit("pool_grad", {"dy": dy, "winners": call.reads.get("winners")}, {"dx": unpooled}, window.attributes)
    return b.cast(b.cast(unpooled, b.result().dtype), dy.dtype)  # by way of 16 bits, if the layer has them
