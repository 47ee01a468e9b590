"""Chains of element-wise operations become one `map` program, and a sum takes in the squaring before it."""

from __future__ import annotations

from pyconv import dtypes
from pyconv.engine.graph import Graph, Node, Var
from pyconv.engine.op import Meta
from pyconv.ops import formula
from pyconv.ops.elementwise import Elementwise
from pyconv.ops.formula import Formula, Pointwise
from pyconv.ops.reduction_primitives import Reduce

MAX_DEPTH = 12  # a formula is a tree, so shared parts double the cost of hashing it at every level


class Fused(Pointwise):
    body: Formula
    compute: dtypes.dtype
    result: Meta

    def infer(self, *inputs: Meta) -> Meta:
        return self.result

    def formula(self) -> Formula:
        return self.body

    def compute_type(self, result: Meta, *inputs: Meta) -> dtypes.dtype:
        return self.compute


def fuse_squares(graph: Graph) -> None:
    for product in graph.each(Elementwise):
        x, total = product.input(0), product.outputs[0].only_user(Reduce)
        if product.op.function != "mul" or product.inputs != [x, x] or not total or total.op.squares:
            continue
        if total.op.function in ("sum", "mean") and x.meta.dtype in (dtypes.float32, dtypes.float64):
            graph.substitute(total.outputs, total.op.replace(squares=True), [x])


def fuse_pointwise(graph: Graph) -> None:
    for root in reversed(list(graph.each(Pointwise))):
        if root in graph.nodes:
            group = _grow(root)
            if len(group) > 1:
                body, inputs, scalars = _inline(root, group)
                fused = Fused(body, _compute_type(root), root.outputs[0].meta)
                graph.replace(root.outputs[0], graph.add(fused, inputs, scalars, position=root.position)[0])


def _compute_type(node: Node[Pointwise]) -> dtypes.dtype:
    return node.op.compute_type(node.outputs[0].meta, *(var.meta for var in node.inputs if var))


def _grow(root: Node[Pointwise]) -> list[Node[Pointwise]]:
    """`root` and the producers that nothing else needs, as far as one program can hold them."""
    group, compute, shape = [root], _compute_type(root), root.outputs[0].meta.shape
    for node in group:
        for var in filter(None, node.inputs):
            producer = var.made_by(Pointwise)
            if producer is None or producer in group or var.kept or any(user not in group for user in var.users):
                continue
            # A register does not round or wrap as a narrower tensor would.
            exact = var.meta.dtype is compute or (var.meta.dtype is dtypes.bool and _is_truth(producer))
            once = var.meta.shape == shape or not producer.inputs
            if exact and once and _compute_type(producer) is compute and _fits(root, [*group, producer]):
                group.append(producer)
    return group


def _is_truth(node: Node[Pointwise]) -> bool:
    return node.op.formula()[0] in formula.TRUTHS


def _fits(root: Node[Pointwise], group: list[Node[Pointwise]]) -> bool:
    if len(group) > MAX_DEPTH:
        return False
    body, inputs, _ = _inline(root, group)
    code, numbers = formula.compile_formula(body)
    fits = len(inputs) <= formula.MAX_INPUTS and len(numbers) <= formula.MAX_SCALARS
    return fits and len(code) <= 4 * formula.MAX_INSTRUCTIONS


def _inline(root: Node[Pointwise], group: list[Node[Pointwise]]) -> tuple[Formula, list[Var], list[int]]:
    inputs: dict[Var, int] = {}
    scalars: dict[int, int] = {}
    bodies: dict[Node[Pointwise], Formula] = {}

    def rewrite(node: Node[Pointwise], part: Formula) -> Formula:
        if part[0] == "scalar":
            return formula.scalar(scalars.setdefault(node.scalars[part[1]], len(scalars)))
        if part[0] == "constant":
            return part
        if part[0] != "load":
            return part[0], *(rewrite(node, operand) for operand in part[1:])
        var = node.input(part[1])
        producer = var.made_by(Pointwise)
        if producer is None or producer not in group:
            return formula.load(inputs.setdefault(var, len(inputs)))
        if producer not in bodies:
            bodies[producer] = rewrite(producer, producer.op.formula())
        return bodies[producer]

    return rewrite(root, root.op.formula()), list(inputs), list(scalars)
