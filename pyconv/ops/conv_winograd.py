"""When the CPU takes Winograd's algorithms, and with which tile: a fixed estimate of each one's time."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import _pyconv

from pyconv import dtypes
from pyconv.engine.settings import settings

if TYPE_CHECKING:
    from pyconv.ops.base import Pair
    from pyconv.ops.conv_kernels import ConvPass, Geometry

# The tiles in csrc/cpu/winograd/algorithm.cpp, by the filter's side and the stride.
TILES = {
    (2, 1): [(4, 4), (7, 7)],
    (3, 1): [(2, 2), (4, 4), (5, 5), (4, 8)],
    (5, 1): [(2, 2), (4, 4)],
    (7, 1): [(4, 4)],
    **{(taps, 2): [(4, 4)] for taps in (3, 4, 5, 7)},
}
# (4, 8) would triple the rounding error of what users see most, to save a twentieth of the time. (7, 7) can pass the
# promised error when dy is zero outside the tiles' corners.
AVOIDED = {("forward", (4, 8)), ("weight_grad", (7, 7))}

# Times are counted in multiply-adds at the peak rate.
MAP_TRANSFORM = 15  # for each number of a transformed tile
FILTER_TRANSFORM = 8  # for each number of the transformed filter
FILTER_PACKING = 12  # for each weight that is read
# Of the direct gradients' time behind a max pool, where a ReLU has left about 40% of the pooled gradient.
SPARSE_SHARE = {"input_grad": 0.4, "weight_grad": 0.25}
LANES = 16


def _winograd_time(call: ConvPass, tile: Pair) -> float:
    geometry, (batch, inputs, outputs) = call.geometry, call.dimensions
    taps, stride = geometry.kernel[0], geometry.stride[0]
    tiles = batch * math.prod(_tiles_along(call, axis, tile[axis]) for axis in range(2))
    parts = 2 if stride == 2 or taps == 7 else 1  # of the filter
    points = 9 if tile == (2, 2) and _is_padded_pair(geometry) else math.prod(parts * (n - 1) + taps for n in tile)
    depth, columns = (outputs, inputs) if call.name == "input_grad" else (inputs, outputs)
    weights = depth * _round_up(columns, LANES)
    transforms = MAP_TRANSFORM * (_round_up(inputs, LANES) + _round_up(outputs, LANES))
    return points * tiles * (weights + transforms) + (FILTER_TRANSFORM * points + FILTER_PACKING * taps**2) * weights


def _round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def _tiles_along(call: ConvPass, axis: int, side: int) -> int:
    geometry, pooled = call.geometry, call.attributes["pool"] != "none"
    if call.name == "input_grad":
        stride = geometry.stride[axis]
        shift = (geometry.padding[axis] - (geometry.kernel[axis] - 1) // 2) % stride
        return -(-(geometry.input[axis] + shift) // (side * stride))
    tiles = -(-(geometry.output[axis] - geometry.output[axis] % 2 * pooled) // side)
    return _round_up(tiles, 2) if pooled and side % 2 and call.name == "forward" else tiles  # whole windows


def _is_padded_pair(geometry: Geometry) -> bool:
    tiny = max(*geometry.input, *geometry.output) <= 2
    return tiny and geometry.kernel == (3, 3) and geometry.stride == geometry.padding == (1, 1)


def _direct_time(call: ConvPass) -> float:
    geometry, (batch, inputs, outputs) = call.geometry, call.dimensions
    if call.name == "input_grad":
        inputs, outputs = outputs, inputs
    products = batch * math.prod(_taps_on_the_map(geometry, axis) for axis in range(2))
    packing = FILTER_PACKING * math.prod(geometry.kernel)
    if call.name != "forward" and call.attributes["pool"] == "max" and geometry.kernel[0] in (2, 3, 5):
        channels, filters = call.dimensions[1:]
        if channels >= 6:  # vectors run along the input's channels
            return (products * SPARSE_SHARE[call.name] + packing) * filters * _round_up(channels, LANES)
    if call.name == "weight_grad":  # it multiplies the padding too
        products = batch * math.prod(geometry.output) * math.prod(geometry.kernel)
    widened = 2 * outputs <= LANES and call.attributes["pool"] == "none"  # several pixels share a vector
    share = 0.7 if widened else 1.25 if outputs <= LANES else 1.1
    return (products * share + packing) * inputs * _round_up(outputs, LANES)


def _taps_on_the_map(geometry: Geometry, axis: int) -> int:
    """How many pairs of an output and a tap miss the padding."""
    size, outputs, stride = geometry.input[axis], geometry.output[axis], geometry.stride[axis]
    starts = range(-geometry.padding[axis], geometry.kernel[axis] - geometry.padding[axis])
    return sum(max(0, min(outputs, -((start - size) // stride)) - max(0, -(start // stride))) for start in starts)


def choose_tile(call: ConvPass) -> Pair | None:
    """The tile of the fastest Winograd algorithm, or None where direct convolution is faster or the only way."""
    geometry = call.geometry
    square = geometry.kernel[0] == geometry.kernel[1] and geometry.stride[0] == geometry.stride[1]
    plain = square and geometry.groups == 1 and geometry.dilation == (1, 1) and call.dtype is dtypes.float32
    tiles = TILES.get((geometry.kernel[0], geometry.stride[0]))
    if not plain or not tiles or settings.conv_algorithm == "direct" or _pyconv.get_instruction_set() == "portable":
        return None
    time, tile = min((_winograd_time(call, tile), tile) for tile in tiles if (call.name, tile) not in AVOIDED)
    return tile if settings.conv_algorithm == "winograd" or time < _direct_time(call) else None
