"""The pass that makes one kernel of a classifier's last layer, its loss, and that layer's input gradient."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from pyconv import dtypes
from pyconv.cuda.steps import Flow, is_tuned, rearranged
from pyconv.engine.lowering import Array, Block, Step

# Each row reads all the weights and all the labels. Past these sizes, the tiles of a matrix product do better.
MOST_ROWS, MOST_CLASSES, MOST_WEIGHTS, MOST_PRODUCTS = 1024, 128, 1 << 17, 1 << 24


def merge_loss(steps: Sequence[Step], outputs: Collection[Block]) -> list[Step]:
    flow = Flow(steps, outputs)
    dropped: set[int] = set()
    added = []
    for at, loss in enumerate(steps):
        layer = _last_layer(flow, loss) if loss.kernel == "cross_entropy" else None
        if layer is None or layer in dropped:
            continue
        # The joined step goes after what makes the labels, and before what reads the logits.
        targets = {name: array for name, array in loss.reads.items() if name != "logits"}
        position = min(flow.readers(steps[layer].writes["c"])) - 1
        if not flow.is_settled(targets.values(), position + 1):
            continue
        product = steps[layer]
        x, w = _matrix(product.reads["a"]), _matrix(product.reads["b"]).permute((1, 0))
        reads = {"x": x, "w": w} | {name: array for name, array in product.reads.items() if name == "bias"}
        writes = {"logits": _matrix(product.writes["c"])} | loss.writes
        dropped |= {at, layer}
        if (back := _input_grad(flow, loss, w)) is not None:
            writes["dx"] = _matrix(steps[back].writes["c"])
            dropped.add(back)
        if loss.attributes["reduction"] != "none":
            rows = x.shape[0]
            writes["loss"] = Array(Block(4 * rows), 0, (rows,), (1,), dtypes.float32)
            total = loss.writes["loss"].strided((1,), (1,))
            # After the backward pass, or the next step to take the rows' memory would wait for the sum. But not last:
            # the host gets a result early only if some step follows it.
            ends = (later for later in range(at, len(steps)) if steps[later].kernel == "update")
            reader = min([*flow.readers(total), *flow.writers(total)[1:], next(ends, len(steps) - 1)])
            sum_rows = Step("reduce", {"x": writes["loss"]}, {"y": total}, {"op": "sum"}, {}, loss.node)
            added.append((max(reader - 1, at), sum_rows))
        attributes = loss.attributes | flow.rounding(loss.reads["logits"])
        added.append((position, Step("linear_loss", reads | targets, writes, attributes, loss.scalars, loss.node)))
    return rearranged(steps, dropped, added)


def _matrix(batch_of_one: Array) -> Array:
    return batch_of_one.strided(batch_of_one.shape[1:], batch_of_one.strides[1:])


def _is_plain_product(step: Step) -> bool:
    return step.kernel == "matmul" and step.attributes["activation"] == "none" and step.reads["a"].shape[0] == 1


def _last_layer(flow: Flow, loss: Step) -> int | None:
    """The position of the small linear layer that made the logits."""
    logits = flow.unrounded(loss.reads["logits"])[0]
    at = flow.maker(logits)
    if at is None or not _is_plain_product(layer := flow.steps[at]) or not is_tuned(layer):
        return None
    x, w = layer.reads["a"], layer.reads["b"].permute((0, 2, 1))
    rows, classes = logits.shape
    small = rows <= MOST_ROWS and classes <= MOST_CLASSES and w.size <= min(MOST_WEIGHTS, MOST_PRODUCTS // rows)
    whole = logits.shape == layer.writes["c"].shape[1:] and logits.is_dense() and x.is_dense() and w.is_dense()
    return at if small and whole and flow.is_settled(layer.reads.values(), at) else None


def _input_grad(flow: Flow, loss: Step, w: Array) -> int | None:
    """The position of the product of the logits' gradient and the same weights."""
    dlogits, rounding = loss.writes.get("dlogits"), flow.rounding(loss.reads["logits"])
    for at in flow.readers(w) if dlogits and flow.maker(dlogits) is not None else ():
        step = flow.steps[at]
        if not _is_plain_product(step) or "bias" in step.reads or _matrix(step.reads["b"]) != w:
            continue
        dy = _matrix(step.reads["a"])
        if flow.unrounded(dy)[0] == dlogits and flow.rounding(dy) == rounding:
            return at
    return None
