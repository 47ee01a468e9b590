"""Batch norm takes in the residual sum, the activation and the pool after it, forward and backward.

The backward kernel computes the activation's input again, so only the layer's input and its final result are stored.
"""

from __future__ import annotations

from pyconv.engine.graph import Graph, Node
from pyconv.fusion.epilogue import added_to
from pyconv.ops.batch_norm import BatchNorm, BatchNormGrad
from pyconv.ops.fusable_activation import NO_ACTIVATION, Activation, ActivationGrad
from pyconv.ops.pooling import Pool, PoolGrad

_RESIDUAL = 5  # among the inputs of BatchNorm


def fuse_batch_norm(graph: Graph) -> None:
    for norm in graph.each(BatchNorm):
        norm = _take_residual(graph, norm)
        _take_activation_grad(graph, norm)  # first, since it frees the activation of its other user
        _take_pool(graph, _take_activation(graph, norm))
    for grad in graph.each(BatchNormGrad):
        _take_pool_grad(graph, grad)


def _take_residual(graph: Graph, norm: Node[BatchNorm]) -> Node[BatchNorm]:
    found = added_to(norm.outputs[0])
    return graph.substitute(found[0].outputs, norm.op, [*norm.inputs[:_RESIDUAL], found[1]]) if found else norm


def _take_activation(graph: Graph, norm: Node[BatchNorm]) -> Node[BatchNorm]:
    user = norm.outputs[0].only_user(Activation)
    return graph.substitute(user.outputs, norm.op.replace(activation=user.op), norm.inputs) if user else norm


def _take_pool(graph: Graph, norm: Node[BatchNorm]) -> None:
    pool = norm.outputs[0].only_user(Pool)
    if pool and pool.op.window.fusable and not pool.op.indices:
        graph.substitute(pool.outputs, norm.op.replace(pool=pool.op.window.mode), norm.inputs)


def _take_activation_grad(graph: Graph, norm: Node[BatchNorm]) -> None:
    y = norm.outputs[0]
    for activation in y.users_of(Activation):
        kept = activation.outputs[0] if activation.op.slope_from_result else y
        for slope in kept.users_of(ActivationGrad):
            if slope.op.activation != activation.op or slope.input(1) is not kept or slope.input(0).meta != y.meta:
                continue
            for grad in slope.outputs[0].users_of(BatchNormGrad):
                if grad.op.activation == NO_ACTIVATION and grad.inputs[2:6] == norm.inputs[:4]:
                    # The gradient before the activation is also the residual's.
                    old = *grad.outputs[:3], slope.outputs[0]
                    graph.substitute(
                        old, grad.op.replace(activation=activation.op), [slope.input(0), None, *norm.inputs]
                    )
                    break


def _take_pool_grad(graph: Graph, grad: Node[BatchNormGrad]) -> None:
    dy = grad.input(0)
    unpool = dy.made_by(PoolGrad)
    if unpool and unpool.op.window.fusable and dy.users == [grad] and not dy.kept:
        graph.substitute(grad.outputs, grad.op.replace(pool=unpool.op.window.mode), [*unpool.inputs, *grad.inputs[2:]])
