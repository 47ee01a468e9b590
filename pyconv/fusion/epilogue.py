"""Convolutions and linear layers take in what follows them, so that the large map in between is never stored."""

from __future__ import annotations

from pyconv import dtypes
from pyconv.engine.graph import Graph, Node, Var
from pyconv.ops.batch_norm import BatchNorm
from pyconv.ops.conv import Conv, ConvInputGrad, ConvWeightGrad
from pyconv.ops.elementwise import Cast, Elementwise
from pyconv.ops.fusable_activation import NO_ACTIVATION, Activation, ActivationGrad
from pyconv.ops.matmul import Matmul
from pyconv.ops.pooling import Pool, PoolGrad

_ADD, _SUB, _MUL = (Elementwise(function, (None, None)) for function in ("add", "sub", "mul"))


def fold_batch_norm(graph: Graph) -> None:
    """With fixed statistics, batch norm is a scale and a bias for the convolution before it."""
    for conv in graph.each(Conv):
        norm = conv.outputs[0].only_user(BatchNorm)
        if norm and not norm.op.training:
            _fold(graph, conv, norm)


def _fold(graph: Graph, conv: Node[Conv], norm: Node[BatchNorm]) -> None:
    def combine(op: Elementwise, a: Var, b: Var | None) -> Var:
        return graph.add(op, (a, b), position=norm.position)[0] if b else a

    mean = graph.add(Cast(dtypes.arithmetic(norm.input(0).meta.dtype)), norm.inputs[1:2], position=norm.position)[0]
    scale = combine(_MUL, norm.input(2), norm.inputs[3])
    (shift,) = graph.add(
        Elementwise("neg", (None,)), [combine(_MUL, combine(_SUB, mean, conv.inputs[2]), scale)], position=norm.position
    )
    graph.substitute(norm.outputs, conv.op, [*conv.inputs[:2], combine(_ADD, shift, norm.inputs[4]), scale, None])


def fuse_epilogues(graph: Graph) -> None:
    for pool in graph.each(Pool):
        _gate_after_pooling(graph, pool)
    for conv in graph.each(Conv):
        if found := added_to(conv.outputs[0]):
            conv = graph.substitute(found[0].outputs, conv.op, [*conv.inputs[:4], found[1]])
        if activation := conv.outputs[0].only_user(Activation):
            conv = graph.substitute(activation.outputs, conv.op.replace(activation=activation.op), conv.inputs)
        if (after := conv.outputs[0].only_user(Pool)) and after.op.window.fusable and not after.op.indices:
            graph.substitute(after.outputs, conv.op.replace(pool=after.op.window.mode), conv.inputs)
    for product in graph.each(Matmul):
        if (activation := product.outputs[0].only_user(Activation)) and product.op.activation == NO_ACTIVATION:
            graph.substitute(activation.outputs, product.op.replace(activation=activation.op), product.inputs)
    for unpool in graph.each(PoolGrad):
        _skip_unpooling(graph, unpool)
    for grad in graph.each(ConvInputGrad):
        if found := added_to(grad.outputs[0]):
            graph.substitute(found[0].outputs, grad.op, [*grad.inputs[:3], found[1]])


def added_to(var: Var) -> tuple[Node[Elementwise], Var] | None:
    """The sum that alone needs `var`, and its other term."""
    add = var.only_user(Elementwise)
    if add and add.op == _ADD and add.input(0).meta == add.input(1).meta:
        return add, add.input(add.input(0) is var)
    return None


def _gate_after_pooling(graph: Graph, pool: Node[Pool]) -> None:
    """Only winners get a gradient, and the pooled map holds their values. So the slope can be taken there."""
    if pool.op.window.mode != "max":
        return
    y, (pooled, winners) = pool.input(0), pool.outputs[:2]
    for slope in y.users_of(ActivationGrad):
        unpool = slope.input(0).made_by(PoolGrad)
        if unpool and unpool.inputs[1] is winners and slope.input(1) is y:
            (gated,) = graph.add(slope.op, (unpool.input(0), pooled), position=unpool.position)
            graph.substitute(slope.outputs, unpool.op, (gated, winners))


def _skip_unpooling(graph: Graph, unpool: Node[PoolGrad]) -> None:
    """The convolution's gradients read the pooled gradient, and skip the three quarters that would be zeros."""
    dy, pool = unpool.outputs[0], unpool.op.window.mode
    by_input = [user for user in dy.users_of(ConvInputGrad) if user.input(0) is dy and user.op.pool == "none"]
    by_weight = [user for user in dy.users_of(ConvWeightGrad) if user.input(1) is dy and user.op.pool == "none"]
    if not unpool.op.window.fusable or dy.kept or len(by_input) + len(by_weight) != len(dy.users):
        return
    pooled, winners = unpool.inputs
    for dx in by_input:
        graph.substitute(dx.outputs, dx.op.replace(pool=pool), (pooled, dx.input(1), winners, None))
    for dw in by_weight:
        graph.substitute(dw.outputs, dw.op.replace(pool=pool), (dw.input(0), pooled, winners))
