"""The loss and its gradient become one kernel, also when they are written as `log_softmax` and `nll_loss`."""

from __future__ import annotations

from pyconv.engine.graph import Graph, Node
from pyconv.ops.cross_entropy import CrossEntropy, LossGrad
from pyconv.ops.elementwise import Seed
from pyconv.ops.softmax import Softmax, SoftmaxGrad


def fuse_loss(graph: Graph) -> None:
    for loss in graph.each(CrossEntropy):
        softmax = loss.input(0).made_by(Softmax)
        if loss.op.log_input and softmax and softmax.op == Softmax(1, True):
            _take_log_softmax(graph, loss, softmax)
    for scaled in graph.each(LossGrad):
        if scaled.input(1).made_by(Seed):
            graph.replace(scaled.outputs[0], scaled.input(0))


def _take_log_softmax(graph: Graph, loss: Node[CrossEntropy], softmax: Node[Softmax]) -> None:
    # The gradient of the log-probabilities must serve that of the logits alone.
    scaled = loss.outputs[1].only_user(LossGrad)
    backward = scaled.outputs[0].only_user(SoftmaxGrad) if scaled else None
    if backward and backward.input(1) is not softmax.outputs[0]:
        return
    if loss.outputs[1].used and not backward:
        return
    fused = loss.op.replace(log_input=False)
    value, unit_grad = graph.add(fused, [softmax.input(0), *loss.inputs[1:]], loss.scalars, position=loss.position)
    if scaled and backward:
        graph.replace(
            backward.outputs[0], *graph.add(scaled.op, [unit_grad, scaled.input(1)], position=scaled.position)
        )
    graph.replace(loss.outputs[0], value)
