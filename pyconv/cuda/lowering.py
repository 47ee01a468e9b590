"""How a convolution runs on a GPU: a fixed rule of its shape, so that runs repeat."""

from __future__ import annotations

import _pyconv

from pyconv import dtypes
from pyconv.cuda import cublas, halves, loss, merging, updates
from pyconv.devices import device
from pyconv.engine import planner
from pyconv.engine.lowering import Array, Builder
from pyconv.engine.settings import settings
from pyconv.ops import conv_kernels
from pyconv.ops.conv_kernels import ConvPass
from pyconv.ops.pooling import Window

ALGORITHMS = "direct", "im2col", "implicit_gemm"
# Until it has passed its tests on a real Hopper GPU, only `conv_algorithm="wgmma"` turns it on.
WGMMA_BY_DEFAULT = False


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


def uses_wgmma(place: device) -> bool:
    """Whether the implicit GEMM may use Hopper's instructions, on the layers that suit them."""
    gpu = _pyconv.device_properties(place.native)
    if settings.conv_algorithm == "wgmma" and gpu["major"] != 9:
        raise RuntimeError(
            f"the convolution algorithm 'wgmma' needs a Hopper GPU (compute capability 9.0), but {place} is "
            f"{gpu['name']} ({gpu['major']}.{gpu['minor']}); unset PYCONV_CONV, or choose 'auto'"
        )
    by_default = WGMMA_BY_DEFAULT and gpu["major"] == 9 and settings.conv_algorithm not in ALGORITHMS
    return by_default or settings.conv_algorithm == "wgmma"


def _emit_conv(b: Builder, call: ConvPass) -> None:
    algorithm = choose_algorithm(call)
    reads, attributes = call.reads, call.attributes | {"algorithm": algorithm}
    if uses_wgmma(b.device):
        attributes["wgmma"] = "allowed"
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
