"""When the CPU skips the zeros that a ReLU has left in an operand of a convolution."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import _pyconv

from pyconv import dtypes
from pyconv.engine.settings import settings
from pyconv.ops.batch_norm import BatchNormGrad
from pyconv.ops.fusable_activation import Activation
from pyconv.ops.joining import Join

if TYPE_CHECKING:
    from pyconv.engine.graph import Var
    from pyconv.engine.lowering import Builder
    from pyconv.ops.conv_kernels import ConvPass

LANES = {"avx2": 8, "avx512": 16}  # narrower vectors gain nothing
# By the vectors in a row of the result, of which fewer would leave the processor waiting: the time as a share of the
# dense products, as conv_winograd.py would count it.
SHARES = {8: 0.82, 5: 0.92}
# Below these, packing the dense operand costs more than is saved.
LEAST_DEPTH, LEAST_FILTER_ROWS, LEAST_PIXELS = 32, 80, 160


def _is_rectified(var: Var) -> bool:
    """Whether a value is a ReLU's result or gradient, which no pool has filled in."""
    if var.node is None or var is not var.node.outputs[0] or isinstance(var.node.op, BatchNormGrad):
        return False
    op = var.node.op
    activation = op if isinstance(op, Activation) else getattr(op, "activation", None)
    return bool(activation and activation.function in ("relu", "relu6") and getattr(op, "pool", "none") == "none")


def _is_half_zeros(var: Var) -> bool:
    """Not so behind an identity shortcut: the earlier ReLU's result makes most sums positive."""
    join = var.made_by(Join)
    for part in filter(None, join.inputs) if join else [var]:
        if not part.node or not _is_rectified(part):
            return False
        residual = part.node.inputs[-1] if hasattr(part.node.op, "pool") else None  # of a convolution or a batch norm
        if residual and _is_rectified(residual):
            return False
    return True


def estimate(b: Builder, call: ConvPass) -> float | None:
    """The pass's time in multiply-adds if it skips zeros, or None where that is no faster than multiplying them."""
    geometry, (batch, reads, writes) = call.geometry, call.dimensions
    lanes = LANES.get(_pyconv.get_instruction_set())
    if not lanes or call.dtype is not dtypes.float32 or geometry.groups > 1 or call.attributes["pool"] != "none":
        return None
    if settings.conv_algorithm == "winograd" or not _is_half_zeros(b.node.input(0)):
        return None
    if call.name == "input_grad":
        reads, writes = writes, reads
    pixels, taps, vectors = batch * math.prod(geometry.output), math.prod(geometry.kernel), -(-writes // lanes)
    deep = taps * reads >= LEAST_FILTER_ROWS and reads >= lanes if call.name == "weight_grad" else reads >= LEAST_DEPTH
    share = next((share for least, share in SHARES.items() if vectors >= least), None)
    return share * pixels * taps * reads * vectors * lanes if share and deep and pixels >= LEAST_PIXELS else None
