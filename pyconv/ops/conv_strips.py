"""Inference on few pixels: the filter is packed once, in the order in which the kernels stream it from memory."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING

import _pyconv

from pyconv import dtypes
from pyconv.engine.lowering import Array, Builder
from pyconv.engine.settings import settings
from pyconv.ops import conv_winograd

if TYPE_CHECKING:
    from pyconv.ops.base import Pair
    from pyconv.ops.conv_kernels import ConvPass

MOST_PIXELS = 1 << 15  # beyond these, packing on each run costs next to nothing
LEAST_WEIGHTS = 4096  # and likewise below these
MOST_TAPS, MOST_DEPTH = 49, 1 << 15  # of one filter; the depth keeps the kernels' sums short
MOST_TRANSFORMED = 1 << 22  # numbers that one layer may keep
SMALL_TRANSFORMED, LEAST_SAVING = 1 << 20, 0.08  # more numbers must save this share of the time

# Times are counted as in conv_winograd.py.
FETCH = 16  # for each number that comes from main memory
# What Winograd's estimates leave out on few pixels, with the filter transformed ahead and on each run.
TRANSFORMED, TRANSFORMING = 1.15, 1.4


def _strips(filters: int) -> Pair:
    """How many strips, and how wide. The widest is a tile of the micro-kernel."""
    lanes, most = {"avx512": (16, 4), "avx2": (8, 2)}.get(_pyconv.get_instruction_set(), (4, 2))
    count = math.ceil(filters / (lanes * most))
    return count, lanes * math.ceil(filters / (lanes * count))


def _shape(w: Array) -> tuple[int, int, int, int]:
    """Of the strips of a (K,C,R,S) weight: their count, taps, C and their width."""
    count, width = _strips(w.shape[0])
    return count, w.shape[2] * w.shape[3], w.shape[1], width


def _split(b: Builder, packed: Array, w: Array) -> tuple[Array, Array]:
    """The strips, and the sum of all weights, which tells whether they are finite."""
    return b.reshape(packed.narrow(0, 0, packed.size - 1), _shape(w)), packed.narrow(0, packed.size - 1, 1)


def _cut(b: Builder, w: Array, strips: Array) -> Array:
    """Copy `w` to `strips`, with zeros past the last filter."""
    count, _, channels, width = strips.shape
    target = b.reshape(strips, (count, *w.shape[2:], channels, width)).permute((0, 4, 3, 1, 2))
    whole, rest = divmod(w.shape[0], width)
    if whole:
        b.copy(b.reshape(w.narrow(0, 0, whole * width), (whole, width, *w.shape[1:])), target.narrow(0, 0, whole))
    if rest:
        last = target.narrow(0, whole, 1)
        b.fill(last.narrow(1, rest, width - rest), b.constant(0))
        b.copy(b.reshape(w.narrow(0, whole * width, rest), (1, rest, *w.shape[1:])), last.narrow(1, 0, rest))
    return strips


def _pack(b: Builder, w: Array) -> Array:
    packed = b.empty((math.prod(_shape(w)) + 1,), dtypes.float32)
    strips, total = _split(b, packed, w)
    b.emit("reduce", {"x": b.reshape(_cut(b, w, strips), (strips.size,))}, {"y": total}, {"op": "sum"})
    return packed


def _transform(choice: conv_winograd.Choice, b: Builder, w: Array) -> Array:
    strips = _cut(b, w, b.empty(_shape(w), dtypes.float32))
    points = b.empty((strips.shape[0], choice.points, *strips.shape[2:]), strips.dtype)
    scheme = {"kernel": list(w.shape[2:]), "tile": list(choice.tile)}
    b.emit("winograd_transform_strips", {"strips": strips}, {"points": points}, scheme)
    return points


def _direct_time(call: ConvPass) -> float:
    pairs = math.prod(conv_winograd.taps_on_the_map(call.geometry, axis) for axis in range(2))
    batch, inputs, outputs = call.dimensions
    return math.hypot(batch * pairs, FETCH * math.prod(call.geometry.kernel)) * inputs * outputs


def _transformed_time(call: ConvPass, choice: conv_winograd.Choice) -> float:
    numbers = choice.points * math.prod(call.dimensions[1:])
    if call.geometry.stride != (1, 1) or numbers > MOST_TRANSFORMED or max(call.geometry.input) <= 2:
        return math.inf
    if numbers > SMALL_TRANSFORMED and choice.filter_time < LEAST_SAVING * choice.time:
        return math.inf
    return math.hypot(TRANSFORMED * (choice.time - choice.filter_time), FETCH * numbers)


def _feeds_groups(b: Builder) -> bool:
    """Whether the result goes only to a convolution with a group for each of its channels."""
    y = b.node.outputs[0]
    geometry = getattr(y.users[0].op, "geometry", None) if len(y.users) == 1 and not y.kept else None
    return bool(geometry and geometry.groups == y.meta.shape[1])


def _suits(b: Builder, call: ConvPass, weight: Array) -> bool:
    geometry, (batch, inputs, outputs) = call.geometry, call.dimensions
    if weight.block not in b.lasting or call.name != "forward" or call.dtype is not dtypes.float32:
        return False
    # What a program keeps of its maps is for a backward pass, after which the weight will change.
    if b.node.input(0).kept or "winners" in call.writes or _pyconv.get_instruction_set() == "portable":
        return False
    taps = math.prod(geometry.kernel)
    fits = geometry.groups == 1 and taps <= MOST_TAPS and taps * inputs <= MOST_DEPTH
    if fits and taps == 1 and outputs > inputs >= 8 and _feeds_groups(b):
        return True  # see fusion/expansion.py
    large = min(inputs, outputs) >= 16 and weight.size >= LEAST_WEIGHTS
    return fits and large and batch * math.prod(geometry.output) <= MOST_PIXELS


def emit(b: Builder, call: ConvPass) -> bool:
    """Emit the pass with its filter in strips, if that is the fastest way."""
    if not call.weight or not _suits(b, call, call.weight):
        return False
    choices = conv_winograd.candidates(call)
    best = min(choices, key=partial(_transformed_time, call), default=None)
    transformed = _transformed_time(call, best) if best else math.inf
    direct = math.inf if best and settings.conv_algorithm == "winograd" else _direct_time(call)
    if any(TRANSFORMING * each.time + FETCH * call.weight.size < min(direct, transformed) for each in choices):
        return False
    reads = {name: array for name, array in call.reads.items() if name != "w"}
    attributes = call.attributes | {"kernel": list(call.geometry.kernel)}
    _, width = _strips(call.dimensions[2])
    if best and transformed < direct:
        reads["strips"] = b.cached(("strips", width, best.tile), call.weight, partial(_transform, best))
        b.emit("winograd_forward_strips", reads, call.writes, attributes | {"tile": list(best.tile)})
    else:
        reads["strips"], reads["total"] = _split(b, b.cached(("strips", width), call.weight, _pack), call.weight)
        b.emit("conv_forward_strips", reads, call.writes, attributes)
    return True
