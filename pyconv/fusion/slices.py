"""The gradient of a slice is added where the slice lies, not first spread over a tensor of zeros."""

from __future__ import annotations

from pyconv import dtypes
from pyconv.engine.graph import Graph
from pyconv.engine.lowering import Array, Builder
from pyconv.engine.op import Meta, Op
from pyconv.ops.elementwise import Elementwise
from pyconv.ops.formula import compile_formula, load
from pyconv.ops.views import Slice, SliceGrad


class AddToSlice(Op):
    where: Slice

    def infer(self, whole: Meta, part: Meta) -> Meta:
        return whole

    def lower(self, b: Builder, whole: Array, part: Array) -> Array:
        result = b.writable(whole, whole.order if any(whole.strides) else part.order)
        window, code = self.where.lower(b, result), compile_formula(("add", load(0), load(1))).code
        program = {"compute": dtypes.arithmetic(whole.dtype).name, "code": code, "results": [len(code) // 4 - 1]}
        b.emit("map", {"in0": window, "in1": part}, {"out0": window}, program)
        return result


def fuse_slice_gradients(graph: Graph) -> None:
    for total in graph.each(Elementwise):
        if total.op != Elementwise("add", (None, None)) or total.input(0).meta != total.input(1).meta:
            continue
        for whole, spread in ((total.input(0), total.input(1)), (total.input(1), total.input(0))):
            source = spread.made_by(SliceGrad)
            if source is not None and spread.only_user(Elementwise) is total:
                inputs = [whole, source.input(0)]
                (fused,) = graph.add(AddToSlice(source.op.where), inputs, source.scalars, position=total.position)
                graph.replace(total.outputs[0], fused)
                break
