"""When the CPU takes Winograd's algorithms, and with which tile: a fixed estimate of each one's time."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from typing import TYPE_CHECKING, NamedTuple

import _pyconv

from pyconv import dtypes
from pyconv.engine.settings import settings

if TYPE_CHECKING:
    from pyconv.engine.lowering import Array, Builder
    from pyconv.ops.base import Pair
    from pyconv.ops.conv_kernels import ConvPass, Geometry

# The sides of tiles in csrc/cpu/winograd/algorithm.cpp, by an axis's taps and stride. Any two go together.
SIDES = {
    **{(1, 1): [2], (2, 1): [4], (3, 1): [2, 3, 4, 5], (4, 1): [4], (5, 1): [2, 4], (7, 1): [4]},
    **{(3, 2): [3, 4, 5, 6], (4, 2): [4, 6], (5, 2): [4], (7, 2): [4], (5, 3): [4], (7, 3): [4]},
}
# By the filter, at stride 1: tiles with a side that is accurate enough only beside this other one.
LONG_TILES = {(2, 2): (7, 7), (3, 3): (4, 8), (1, 3): (2, 8), (3, 1): (8, 2), (1, 5): (2, 6), (5, 1): (6, 2)}
# (4, 8) would triple the rounding error of what users see most, to save a twentieth of the time. (7, 7) can pass the
# promised error when dy is zero outside the tiles' corners.
AVOIDED = {("forward", (4, 8)), ("weight_grad", (7, 7))}

# Times are counted in multiply-adds at the peak rate.
MAP_TRANSFORM = 15  # for each number of a transformed tile
FILTER_TRANSFORM = 8  # for each number of the transformed filter
FILTER_PACKING = 12  # for each weight that is read
# Of the direct gradients' time behind a max pool, where a ReLU has left about 40% of the pooled gradient.
SPARSE_SHARE = {"input_grad": 0.4, "weight_grad": 0.25}
FOLDING = 40  # for each number of a map whose phases are folded into its channels
# What those counts leave out, fitted to random layers: a factor, and a time for each tile and number of a transformed
# filter that outgrows the L2 cache.
SLOWER = {"forward": 1.15, "input_grad": 1.15, "weight_grad": 1.25}
STREAMING, CACHED_FILTER = 0.3, 200_000
LANES = 16


class Choice(NamedTuple):
    time: float
    tile: Pair
    folds: bool  # the stride's phases become channels
    points: int  # of the transformed filter
    filter_time: int  # the part of the time that transforms the filter
    full_time: float  # to compare with other ways


class _Axis(NamedTuple):
    """The tiles along one axis, and for each tile the products and the planes of y and of the filter."""

    tiles: int
    points: int
    output_planes: int
    filter_planes: int


def _axis(call: ConvPass, geometry: Geometry, axis: int, side: int) -> _Axis:
    taps, stride = geometry.kernel[axis], geometry.stride[axis]
    parts = 2 if (taps, stride) == (7, 1) and geometry.kernel[1 - axis] > 1 else stride  # of the filter
    points, single_taps = parts * (side - 1) + taps, max(0, 2 * parts - taps)
    planes = side - 1 - (-taps // parts), points - single_taps * (side - 1)
    return _Axis(_tiles_along(call, geometry, axis, side), points, *planes)


def _estimate(call: ConvPass, geometry: Geometry, inputs: int, tile: Pair, axes: list[_Axis], copying: int) -> Choice:
    batch, _, outputs = call.dimensions
    inputs, outputs = inputs // geometry.groups, outputs // geometry.groups
    down, across = axes
    if call.name == "forward" and call.attributes["pool"] != "none" and (tile[0] | tile[1]) % 2:  # whole windows
        down, across = (each._replace(tiles=_round_up(each.tiles, 2)) for each in axes)
    tiles, points, output_planes, filter_planes = map(operator.mul, down, across)
    if tile == (2, 2) and _is_padded_pair(geometry):
        points = output_planes = filter_planes = 9
    depth, columns = (outputs, inputs) if call.name == "input_grad" else (inputs, outputs)
    weights = depth * _round_up(columns, LANES)
    transforms = MAP_TRANSFORM * (points * _round_up(inputs, LANES) + output_planes * _round_up(outputs, LANES))
    filter_time = (FILTER_TRANSFORM * filter_planes + FILTER_PACKING * math.prod(geometry.kernel)) * weights
    time = copying + geometry.groups * (batch * tiles * (points * weights + transforms) + filter_time)
    streamed = geometry.groups * filter_planes * weights if filter_planes * weights > CACHED_FILTER else 0
    full_time = SLOWER[call.name] * time + streamed * (
        STREAMING * batch * tiles + FILTER_TRANSFORM * (call.name == "weight_grad")
    )
    return Choice(time, tile, copying > 0, filter_planes, filter_time, full_time)


def _round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def _tiles_along(call: ConvPass, geometry: Geometry, axis: int, side: int) -> int:
    pooled, dilation = call.attributes["pool"] != "none", geometry.dilation[axis]
    pixels = geometry.output[axis] - geometry.output[axis] % 2 * pooled
    if call.name == "input_grad":
        stride = geometry.stride[axis]
        pixels = geometry.input[axis] + (geometry.padding[axis] - (geometry.kernel[axis] - 1) // 2) % stride
        side *= stride
    sets, rest = divmod(pixels, side * dilation)
    return sets * dilation + min(rest, dilation)


def _is_padded_pair(geometry: Geometry) -> bool:
    tiny = max(*geometry.input, *geometry.output) <= 2
    return tiny and geometry.kernel == (3, 3) and geometry.stride == geometry.padding == geometry.dilation == (1, 1)


def _direct_time(call: ConvPass) -> float:
    geometry, (batch, inputs, outputs) = call.geometry, call.dimensions
    if call.name == "input_grad":
        inputs, outputs = outputs, inputs
    products = batch * math.prod(taps_on_the_map(geometry, axis) for axis in range(2))
    packing = FILTER_PACKING * math.prod(geometry.kernel)
    if (
        call.name != "forward"
        and call.attributes["pool"] == "max"
        and geometry.groups == 1
        and geometry.kernel in ((2, 2), (3, 3), (5, 5))
    ):
        channels, filters = call.dimensions[1:]
        if channels >= 6:  # vectors run along the input's channels
            return (products * SPARSE_SHARE[call.name] + packing) * filters * _round_up(channels, LANES)
    if call.name == "weight_grad":  # it multiplies the padding too
        products = batch * math.prod(geometry.output) * math.prod(geometry.kernel)
    widened = 2 * outputs <= LANES and call.attributes["pool"] == "none"  # several pixels share a vector
    share = 0.7 if widened else 1.25 if outputs <= LANES else 1.1
    return (products * share + packing) * inputs * _round_up(outputs // geometry.groups, LANES)


def taps_on_the_map(geometry: Geometry, axis: int) -> int:
    """How many pairs of an output and a tap miss the padding."""
    size, outputs, stride = geometry.input[axis], geometry.output[axis], geometry.stride[axis]
    starts = (tap * geometry.dilation[axis] - geometry.padding[axis] for tap in range(geometry.kernel[axis]))
    return sum(max(0, min(outputs, -((start - size) // stride)) - max(0, -(start // stride))) for start in starts)


def _folded(geometry: Geometry) -> Geometry:
    """The same layer at stride 1, on a map that holds a block of stride × stride pixels in each pixel."""
    rows, columns = (-(-taps // stride) for taps, stride in zip(geometry.kernel, geometry.stride, strict=True))
    size = geometry.output[0] + rows - 1, geometry.output[1] + columns - 1
    return geometry._replace(input=size, kernel=(rows, columns), stride=(1, 1), padding=(0, 0))


def tiles_for(kernel: Pair, stride: Pair) -> list[Pair]:
    """The tiles that the kernels have for this filter."""
    rows, columns = (SIDES.get(key, []) for key in zip(kernel, stride, strict=True))
    long = [LONG_TILES[kernel]] if stride == (1, 1) and kernel in LONG_TILES else []
    return [*itertools.product(rows, columns), *long] if kernel != (1, 1) else []


def _choices(call: ConvPass, folds: bool) -> list[Choice]:
    batch, inputs, _ = call.dimensions
    geometry, copying = call.geometry, 0
    if folds:
        geometry, inputs = _folded(geometry), inputs * math.prod(geometry.stride)
        copying = FOLDING * batch * math.prod(geometry.input) * _round_up(inputs, LANES)
    along = functools.cache(functools.partial(_axis, call, geometry))
    usable = (tile for tile in tiles_for(geometry.kernel, geometry.stride) if (call.name, tile) not in AVOIDED)
    return [_estimate(call, geometry, inputs, tile, [along(0, tile[0]), along(1, tile[1])], copying) for tile in usable]


def candidates(call: ConvPass) -> list[Choice]:
    """The Winograd algorithms that this pass may take."""
    geometry = call.geometry
    strided, dilated = geometry.stride != (1, 1), geometry.dilation != (1, 1)
    if settings.conv_algorithm == "direct" or _pyconv.get_instruction_set() == "portable":
        return []
    narrow = geometry.groups > 1 and min(call.dimensions[1:]) < LANES * geometry.groups
    if narrow or call.dtype is not dtypes.float32:
        return []
    if dilated and (strided or call.attributes["pool"] != "none"):
        return []
    choices = _choices(call, folds=False)
    if strided and geometry.groups == 1 and call.name != "input_grad":
        choices += _choices(call, folds=True)
    return choices


def choose(call: ConvPass) -> Choice | None:
    """The fastest Winograd algorithm, or None where direct convolution is faster or the only way."""
    best = min(candidates(call), key=operator.attrgetter("full_time"), default=None)
    return best if best and (settings.conv_algorithm == "winograd" or best.full_time < _direct_time(call)) else None


def emit(b: Builder, call: ConvPass, choice: Choice) -> None:
    """Emit the pass as `choose` chose."""
    kernel, attributes = f"winograd_{call.name}", call.attributes | {"tile": list(choice.tile)}
    if not choice.folds:
        b.emit(kernel, call.reads, call.writes, attributes)
        return
    geometry, folded = call.geometry, _folded(call.geometry)
    (down, across), (rows, columns), (_, inputs, outputs) = geometry.stride, folded.kernel, call.dimensions
    attributes |= {"stride": [1, 1], "padding": [0, 0]}
    filter_shape = rows, columns, down * across * inputs, outputs

    def fold(x: Array, padding: Pair, size: Pair) -> Array:
        def make() -> Array:
            y = b.empty((x.shape[0], *size, down * across * x.shape[3]), x.dtype)
            b.emit("fold_phases", {"x": x}, {"y": y}, {"stride": [down, across], "padding": list(padding)})
            return y

        return b.once(("phases", x, down, across, padding, size), make)

    reads = call.reads | {"x": fold(call.reads["x"], geometry.padding, folded.input)}
    if call.name == "forward":
        w = fold(b.reshape(call.reads["w"], (1, *geometry.kernel, inputs * outputs)), (0, 0), folded.kernel)
        b.emit(kernel, reads | {"w": b.reshape(w, filter_shape)}, call.writes, attributes)
        return
    dw = b.empty(filter_shape, call.dtype)
    b.emit(kernel, reads, call.writes | {"dw": dw}, attributes)
    by_phase = b.reshape(dw, (rows, columns, down, across, inputs, outputs)).permute((0, 2, 1, 3, 4, 5))
    unfolded = b.reshape(by_phase, (rows * down, columns * across, inputs, outputs))
    b.copy(unfolded.narrow(0, 0, geometry.kernel[0]).narrow(1, 0, geometry.kernel[1]), call.writes["dw"])
