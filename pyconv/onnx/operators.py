"""Each recorded operation in ONNX's operators."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pyconv import dtypes
from pyconv.engine.graph import Node, Var
from pyconv.onnx import formulas
from pyconv.onnx.draft import Call, Draft, Port, unsupported
from pyconv.ops import taps
from pyconv.ops.batch_norm import BatchNorm, InverseDeviation
from pyconv.ops.capture import Captured
from pyconv.ops.conv import Conv, ConvInputGrad
from pyconv.ops.convert import RowMajor
from pyconv.ops.creation import Arange
from pyconv.ops.diagonals import Triangle
from pyconv.ops.elementwise import Cast, Fill
from pyconv.ops.formula import Pointwise, constant, load
from pyconv.ops.fusable_activation import Activation
from pyconv.ops.index_primitives import Gather
from pyconv.ops.joining import Flip, Join, Roll
from pyconv.ops.matmul import Matmul
from pyconv.ops.padding import ConstantPad
from pyconv.ops.pooling import Pool, Window
from pyconv.ops.reduction_primitives import Reduce
from pyconv.ops.resample import Resample
from pyconv.ops.softmax import Softmax
from pyconv.ops.taps import Filter
from pyconv.ops.unit_vectors import UnitVectors
from pyconv.ops.views import Expand, Permute, Reshape, Select, SetSlice, Slice
from pyconv.ops.writes import Clone


def translate(captured: Captured, draft: Draft, inputs: Sequence[str], outputs: Sequence[str]) -> Draft:
    names: dict[Var, str] = dict(zip(captured.inputs, inputs, strict=True))
    draft.inputs = {name: Port(var.meta.dtype, list(var.meta.shape)) for var, name in names.items()}
    for var, array in captured.constants.items():
        names[var] = captured.names.get(var, f"/tensor_{len(draft.constants)}")
        draft.constants[names[var]] = array, var.meta.dtype
    if clashes := [name for name in (*inputs, *outputs) if [*names.values(), *outputs].count(name) > 1]:
        raise ValueError(f"export: the name {clashes[0]!r} stands for two tensors")

    for node in captured.graph.schedule():
        if any(var.used for var in node.outputs[1:]):
            raise unsupported(f"the extra results of {type(node.op).__name__}")
        site = _Site(draft, node, names, [captured.scalars[position] for position in node.scalars])
        empty = 0 in site.shape
        names[node.outputs[0]] = draft.constant(np.empty(site.shape), site.dtype) if empty else _emit(node.op, site)
    for var, name in zip(captured.graph.outputs, outputs, strict=True):
        draft.calls.append(Call("Identity", (names[var],), name, {}))
        draft.outputs[name] = Port(var.meta.dtype, list(var.meta.shape))
    draft.prune()
    return draft


class _Site:
    """One recorded call: its inputs by their names in the draft, and its first result's shape and type."""

    def __init__(self, draft: Draft, node: Node[Any], names: dict[Var, str], scalars: list[float]) -> None:
        self.draft, self.add, self.constant = draft, draft.add, draft.constant
        self.node, self.names, self.scalars = node, names, scalars
        self.inputs = [names[var] for var in node.inputs if var]
        self.metas = [var.meta for var in node.inputs if var]
        self.shape, self.dtype, _ = node.outputs[0].meta

    def input_as_result_type(self, index: int = 0) -> str:
        name = self.inputs[index]
        return name if self.metas[index].dtype is self.dtype else self.draft.cast(name, self.dtype)

    def slice(self, x: str, dim: int, start: int, stop: int, step: int = 1) -> str:
        return self.add("Slice", x, *(self.constant([number]) for number in (start, stop, dim, step)))

    def reduce(self, operator: str, x: str, dims: Sequence[int], keepdim: bool) -> str:
        if self.draft.opset >= 18 or operator == "ReduceSum":
            return self.add(operator, x, self.constant(dims), keepdims=int(keepdim))
        return self.add(operator, x, axes=list(dims), keepdims=int(keepdim))

    def swap(self, x: str, dim: int, rank: int) -> str:
        """`x` with `dim` and the last dimension exchanged."""
        order = list(range(rank))
        order[dim], order[-1] = order[-1], order[dim]
        return x if order == sorted(order) else self.add("Transpose", x, perm=order)


@functools.singledispatch
def _emit(op: Any, site: _Site) -> str:
    raise unsupported(type(op).__name__)


# Element by element


@_emit.register
def _pointwise(op: Pointwise, site: _Site) -> str:
    compute = op.compute_type(site.node.outputs[0].meta, *site.metas)
    inputs = [(name, meta.dtype) for name, meta in zip(site.inputs, site.metas, strict=True)]
    return formulas.evaluate(site.draft, op.formula(), inputs, site.scalars, compute, site.dtype)


@_emit.register
def _activation(op: Activation, site: _Site) -> str:
    # Engines fuse these into the convolution before them, but not their formulas.
    if op.function == "leaky_relu":
        return site.add("LeakyRelu", site.input_as_result_type(), alpha=float(op.slope))
    if op.function == "relu6":
        return site.add("Clip", site.inputs[0], site.constant(0, site.dtype), site.constant(6, site.dtype))
    return _pointwise(op, site)


@_emit.register(Cast)
@_emit.register(Clone)
@_emit.register(RowMajor)
def _copy(op: Any, site: _Site) -> str:
    return site.input_as_result_type()


@_emit.register
def _fill(op: Fill, site: _Site) -> str:
    return site.add("Expand", site.constant(site.scalars[0], site.dtype), site.constant(site.shape))


@_emit.register
def _arange(op: Arange, site: _Site) -> str:
    return site.add("Range", site.constant(0), site.constant(op.length), site.constant(1))


# Layers


def _overhang(input: int, output: int, kernel: int, stride: int, padding: int, dilation: int) -> int:
    """How far the last window reaches past the end of the input."""
    return (output - 1) * stride + dilation * (kernel - 1) + 1 - input - padding


def _overhangs(window: Any) -> list[int]:
    return list(
        map(_overhang, window.input, window.output, window.kernel, window.stride, window.padding, window.dilation)
    )


def _sliding(window: Any) -> dict[str, Any]:
    ends = map(max, window.padding, _overhangs(window))
    return {"kernel_shape": window.kernel, "strides": window.stride, "pads": (*window.padding, *ends)}


@_emit.register
def _conv(op: Conv, site: _Site) -> str:
    geometry = op.geometry
    return site.add("Conv", *site.inputs, dilations=geometry.dilation, group=geometry.groups, **_sliding(geometry))


@_emit.register
def _conv_transpose(op: ConvInputGrad, site: _Site) -> str:
    geometry = op.geometry
    extra = [padding - overhang for padding, overhang in zip(geometry.padding, _overhangs(geometry), strict=True)]
    settings = _sliding(geometry) | {"dilations": geometry.dilation, "group": geometry.groups, "output_padding": extra}
    return site.add("ConvTranspose", *site.inputs, **settings)


@_emit.register
def _matmul(op: Matmul, site: _Site) -> str:
    if len(site.shape) == 2:
        return site.add("Gemm", *site.inputs, transA=int(op.transpose_a), transB=int(op.transpose_b))
    return site.add("MatMul", *site.inputs)  # only gradients transpose a batch, or add a bias to one


@_emit.register
def _batch_norm(op: BatchNorm, site: _Site) -> str:
    inverse = site.node.input(2).made_by(InverseDeviation)
    assert inverse is not None  # the statistics of a batch were refused before
    weight, bias = (
        site.names[var] if var else site.constant(np.full(site.shape[1], absent), site.dtype)
        for var, absent in zip(site.node.inputs[3:5], (1, 0), strict=True)
    )
    x, mean, variance = *site.inputs[:2], site.names[inverse.input(0)]
    return site.add("BatchNormalization", x, weight, bias, mean, variance, epsilon=inverse.op.eps)


@_emit.register
def _softmax(op: Softmax, site: _Site) -> str:
    return site.add("LogSoftmax" if op.log else "Softmax", site.inputs[0], axis=op.dim)


@_emit.register
def _pool(op: Pool, site: _Site) -> str:
    window, x = op.window, site.inputs[0]
    if window.adaptive:
        return _adaptive_pool(window, site)
    if window.kernel == window.input and window.output == (1, 1) and not (any(window.padding) or window.divisor):
        return site.add("GlobalMaxPool" if window.mode == "max" else "GlobalAveragePool", x)
    settings = _sliding(window)
    if window.mode == "max":
        return site.add("MaxPool", x, dilations=window.dilation, **settings)
    if window.divisor:
        mean = site.add("AveragePool", x, count_include_pad=1, **settings)
        return site.add("Mul", mean, site.constant(math.prod(window.kernel) / window.divisor, site.dtype))
    if window.count_padding and any(window.padding):  # the padding counts, but what overhangs it does not
        x = site.add("Pad", x, site.constant((0, 0, *window.padding) * 2))
        settings["pads"] = 0, 0, *(end - start for start, end in zip(window.padding, settings["pads"][2:], strict=True))
    return site.add("AveragePool", x, **settings)


def _adaptive_pool(window: Window, site: _Site) -> str:
    x = site.inputs[0]
    for dim, size, parts in zip((2, 3), window.input, window.output, strict=True):
        rule = Filter("area", size, parts)
        if window.mode == "avg":
            x = _filter_by_matrix(site, x, dim, rule)
        else:
            sources = taps.table(rule, False)[0]
            windows = site.add("Gather", x, site.constant(np.where(sources < 0, sources[:, :1], sources)), axis=dim)
            x = site.reduce("ReduceMax", windows, [dim + 1], False)
    return x


def _filter_by_matrix(site: _Site, x: str, dim: int, rule: Filter) -> str:
    sources, weights = taps.table(rule, False)
    matrix = np.zeros((rule.inputs, rule.outputs))
    np.add.at(matrix, (sources, np.arange(rule.outputs)[:, None]), weights)
    rank = len(site.shape)
    return site.swap(site.add("MatMul", site.swap(x, dim, rank), site.constant(matrix, site.dtype)), dim, rank)


@_emit.register
def _resample(op: Resample, site: _Site) -> str:
    x, rules, mode = site.inputs[0], op.filters, op.filters[0].mode
    leading = len(site.shape) - len(rules)
    if mode in ("reflect", "replicate"):
        before = [-int(rule.origin) for rule in rules]
        after = [rule.outputs - rule.inputs - start for rule, start in zip(rules, before, strict=True)]
        if min(*before, *after) >= 0:
            pads = site.constant([0] * leading + before + [0] * leading + after)
            return site.add("Pad", x, pads, mode="reflect" if mode == "reflect" else "edge")
    if (settings := _as_resize(rules)) is not None:
        factors = [1] * leading + [rule.outputs // rule.inputs for rule in rules]
        return site.add("Resize", x, "", site.constant(factors, dtypes.float32), **settings)
    for dim, rule in enumerate(rules, leading):
        if rule == taps.unchanged(rule.inputs):
            continue
        if rule.mode in taps.COPYING_MODES:
            x = site.add("Gather", x, site.constant(taps.table(rule, False)[0][:, 0]), axis=dim)
        else:
            x = _filter_by_matrix(site, x, dim, rule)
    return x


def _as_resize(rules: Sequence[Filter]) -> dict[str, str] | None:
    """The settings of ONNX's Resize for an enlargement by whole factors, where all engines agree on its rounding."""
    if rules[0].mode != rules[1].mode or any(rule.outputs % rule.inputs or rule.antialias for rule in rules):
        return None
    by_edges = all(math.isclose(rule.scale * rule.outputs, rule.inputs) for rule in rules)
    by_centres = all(math.isclose(rule.scale * (rule.outputs - 1), rule.inputs - 1) for rule in rules)
    if rules[0].mode == "nearest" and by_edges:
        return {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    if rules[0].mode == "linear" and by_edges:
        return {"mode": "linear", "coordinate_transformation_mode": "half_pixel"}
    if rules[0].mode == "linear" and by_centres and not any(rule.origin for rule in rules):
        return {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    return None


# Shapes, indices and reductions


@_emit.register
def _reshape(op: Reshape, site: _Site) -> str:
    return site.add("Reshape", site.inputs[0], site.constant(op.shape))


@_emit.register
def _expand(op: Expand, site: _Site) -> str:
    return site.add("Expand", site.inputs[0], site.constant(op.shape))


@_emit.register
def _permute(op: Permute, site: _Site) -> str:
    return site.add("Transpose", site.inputs[0], perm=op.order) if op.order else site.inputs[0]


@_emit.register
def _slice(op: Slice, site: _Site) -> str:
    start = int(site.scalars[0])
    return site.slice(site.inputs[0], op.dim, start, start + op.length * op.step, op.step)


@_emit.register
def _select(op: Select, site: _Site) -> str:
    start = int(site.scalars[0])
    return site.add("Squeeze", site.slice(site.inputs[0], op.dim, start, start + 1), site.constant([op.dim]))


@_emit.register
def _set_slice(op: SetSlice, site: _Site) -> str:
    (whole, part), dim, start = site.inputs, op.where.dim, int(site.scalars[0])
    if op.where.step != 1:
        raise unsupported("assignment to a slice with a step")
    after = site.slice(whole, dim, start + op.where.length, site.shape[dim])
    return site.add("Concat", site.slice(whole, dim, 0, start), part, after, axis=dim)


@_emit.register
def _flip(op: Flip, site: _Site) -> str:
    x = site.inputs[0]
    for dim in op.reversed(len(site.shape)):
        x = site.slice(x, dim, -1, np.iinfo(np.int64).min, -1)
    return x


@_emit.register
def _roll(op: Roll, site: _Site) -> str:
    x, length = site.inputs[0], site.shape[op.dim]
    cut = length - int(site.scalars[0])
    return site.add("Concat", site.slice(x, op.dim, cut, length), site.slice(x, op.dim, 0, cut), axis=op.dim)


@_emit.register
def _triangle(op: Triangle, site: _Site) -> str:
    # Trilu needs opset 14.
    rows, columns = (site.add("Range", site.constant(0), site.constant(n), site.constant(1)) for n in site.shape[-2:])
    seams = site.add("Add", site.add("Unsqueeze", rows, site.constant([1])), site.constant(op.diagonal))
    inputs = [(site.add("Less" if op.upper else "Greater", columns, seams), dtypes.bool), (site.inputs[0], site.dtype)]
    formula = "where", load(0), constant(0), load(1)
    return formulas.evaluate(site.draft, formula, inputs, (), dtypes.arithmetic(site.dtype), site.dtype)


@_emit.register
def _join(op: Join, site: _Site) -> str:
    dim = op.dim % len(site.shape)
    parts = [site.input_as_result_type(index) for index in range(len(site.inputs))]
    if op.stacks:
        parts = [site.add("Unsqueeze", part, site.constant([dim])) for part in parts]
    return site.add("Concat", *parts, axis=dim)


@_emit.register
def _pad(op: ConstantPad, site: _Site) -> str:
    pads = [margin[side] for side in (0, 1) for margin in op.margins]
    return site.add("Pad", site.inputs[0], site.constant(pads), site.constant(site.scalars[0], site.dtype))


@_emit.register
def _gather(op: Gather, site: _Site) -> str:
    dims, first = op.picks.dims, op.picks.first
    if len(dims) > 1:
        raise unsupported("indexing by several tensors at once")
    return site.add("GatherElements" if first is None else "Gather", *site.inputs, axis=dims[0])


@_emit.register
def _reduce(op: Reduce, site: _Site) -> str:
    function, dims = op.function, op.reduced(site.metas[0].shape)
    if function.startswith("arg"):
        operator = f"Arg{function[3:].capitalize()}"
        if op.dims:
            return site.add(operator, site.inputs[0], axis=dims[0], keepdims=int(op.keepdim))
        flat = site.add("Reshape", site.inputs[0], site.constant([-1]))
        return site.add("Reshape", site.add(operator, flat, axis=0), site.constant(site.shape))
    if site.dtype is dtypes.bool:
        operator = "ReduceMax" if function in ("any", "max") else "ReduceMin"
        counts = site.draft.cast(site.inputs[0], dtypes.int32)
        return site.draft.cast(site.reduce(operator, counts, dims, op.keepdim), dtypes.bool)
    operator = "ReduceL2" if function == "norm" else f"Reduce{function.capitalize()}"
    return site.reduce(operator, site.input_as_result_type(), dims, op.keepdim)


@_emit.register
def _unit_vectors(op: UnitVectors, site: _Site) -> str:
    lengths = site.reduce("ReduceL2", site.inputs[0], Reduce("norm", op.dims, True).reduced(site.shape), True)
    return site.add("Div", site.inputs[0], site.add("Max", lengths, site.constant(site.scalars[0], site.dtype)))
