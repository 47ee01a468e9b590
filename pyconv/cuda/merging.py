"""Passes over a GPU plan's steps. Each joins steps into one, to save launches or a trip through memory."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from pyconv.cuda.steps import Flow, blocks_of, is_tuned, joined, laid_out_alike, moved, rearranged
from pyconv.engine.lowering import Array, Block, Step
from pyconv.ops.formula import Pointwise
from pyconv.ops.fusable_activation import Activation, ActivationGrad

# The activations whose gradient a kernel can apply on the way out, by that gradient's formula.
GATES = {ActivationGrad(Activation(name)).formula(): name for name in ("relu", "tanh", "sigmoid")}


def merge_statistics(steps: Sequence[Step], outputs: Collection[Block]) -> list[Step]:
    """Let a convolution's epilogue take the batch-norm statistics of its result."""
    merged: list[Step] = []
    last_write: dict[Block, int] = {}
    for step in steps:
        at = last_write.get(step.reads["x"].block.root) if step.kernel == "batch_norm_stats" else None
        if (
            at is not None
            and _can_measure(merged[at], step.reads["x"])
            and all(last_write.get(block, -1) <= at for block in blocks_of(step.reads.values()))
        ):
            conv = merged[at]
            reads, writes = step.reads | conv.reads, step.writes | conv.writes
            merged[at] = Step(
                "conv_forward_stats", reads, writes, conv.attributes | step.attributes, step.scalars, conv.node
            )
        else:
            at = len(merged)
            merged.append(step)
        last_write.update(dict.fromkeys(blocks_of(step.writes.values()), at))
    return merged


def _can_measure(conv: Step, x: Array) -> bool:
    if conv.kernel != "conv_forward" or conv.writes["y"] != x:
        return False
    fused = {conv.attributes.get(name, "none") for name in ("activation", "pool")}
    plain = conv.reads.keys() <= {"x", "w", "bias"} and fused == {"none"}
    return plain and is_tuned(conv)


def merge_gates(steps: Sequence[Step], outputs: Collection[Block]) -> list[Step]:
    """Let the kernel that makes a layer's input gradient apply the gradient of the activation before the layer."""
    flow, merged, dropped = Flow(steps, outputs), list(steps), set()
    for at, step in enumerate(steps):
        if not (activation := _gate_of(step)):
            continue
        grad, gate, result = step.reads["in0"], step.reads["in1"], step.writes["out0"]
        last = flow.maker(grad)
        if last is None or not flow.is_private(grad, at) or flow.maker(result) != at:
            continue
        first: int | None = last
        if steps[last].kernel == "copy" and (flattened := _flattened(flow, steps[last], gate)):
            grad, gate = steps[last].reads["x"], flattened
            first = flow.maker(grad) if flow.is_private(grad, last) else None
        if first is None or not _can_gate(merged[first], grad) or not flow.is_settled([gate], first):
            continue
        result.block.reuses.clear()  # a map may overwrite its inputs, but a product may not
        maker = merged[first]
        made = next(array for array in maker.writes.values() if array.block is grad.block)
        merged[first] = maker._replace(
            reads=maker.reads | {"gate": moved(made, gate)}, attributes=maker.attributes | {"gate": activation}
        )
        writes = merged[last].writes.items()
        merged[last] = merged[last]._replace(
            writes={name: moved(y, result) if y.block is step.reads["in0"].block else y for name, y in writes}
        )
        dropped.add(at)
    return rearranged(merged, dropped, [])


def _gate_of(step: Step) -> str | None:
    """The activation, if the step is a map that only applies its gradient: to "in0", given its result "in1"."""
    op = step.node.op if step.node and step.kernel == "map" and step.attributes["compute"] == "float32" else None
    name = GATES.get(op.formula()) if isinstance(op, Pointwise) and step.reads.keys() == {"in0", "in1"} else None
    if name is None:
        return None
    grad, gate, result = step.reads["in0"], step.reads["in1"], step.writes["out0"]
    alike = laid_out_alike(grad, gate) and laid_out_alike(grad, result) and grad.dtype is gate.dtype is result.dtype
    return name if alike else None


def _flattened(flow: Flow, back: Step, gate: Array) -> Array | None:
    """The copy of `gate` that the forward pass made for a linear layer, if `back` takes a gradient the other way."""

    def moves(x: Array, y: Array) -> list[tuple[int, int, int]] | None:
        whole = x.fills_block() and y.fills_block() and x.dtype is y.dtype
        return sorted(move for move in zip(x.shape, x.strides, y.strides) if move[0] > 1) if whole else None

    wanted = moves(back.writes["y"], back.reads["x"])
    for at in flow.readers(gate) if wanted else ():
        copy = flow.steps[at]
        if copy.kernel == "copy" and moves(copy.reads["x"], copy.writes["y"]) == wanted:
            return copy.writes["y"] if flow.maker(copy.writes["y"]) == at and flow.is_settled([gate], at) else None
    return None


def _can_gate(step: Step, grad: Array) -> bool:
    result = step.writes.get("c") or step.writes.get("dx")
    takes = step.kernel in ("matmul", "linear_loss", "pool_grad") or _is_gemm_input_grad(step)
    plain = step.attributes.get("activation", "none") == "none" and "gate" not in step.reads
    return takes and plain and result is not None and result.block is grad.block and is_tuned(step)


def _is_gemm_input_grad(step: Step) -> bool:
    return step.kernel == "conv_input_grad" and step.attributes["algorithm"] == "implicit_gemm"


def merge_norm_grads(steps: Sequence[Step], outputs: Collection[Block]) -> list[Step]:
    """Let a convolution's input gradient take the sums for the gradient of the batch norm before the layer."""
    flow, merged, dropped = Flow(steps, outputs), list(steps), set()
    for at, norm in enumerate(steps):
        maker = flow.maker(norm.reads["dy"]) if norm.kernel == "batch_norm_grad" else None
        if maker is None or not _can_sum(merged[maker], norm):
            continue
        conv, others = steps[maker], {name: array for name, array in norm.reads.items() if name != "dy"}
        if flow.is_settled(others.values(), maker) and blocks_of(others.values()).isdisjoint(
            blocks_of(conv.reads.values())
        ):
            attributes = conv.attributes | {f"{name}.norm": value for name, value in norm.attributes.items()}
            step = conv._replace(kernel="conv_input_grad_norm", attributes=attributes)
            merged[maker] = joined(step, {"norm": norm._replace(reads=others)})
            dropped.add(at)
    return rearranged(merged, dropped, [])


def _can_sum(conv: Step, norm: Step) -> bool:
    """Behind a pool, each gradient would need four inputs, and a pass of its own is as quick."""
    if not _is_gemm_input_grad(conv) or "gate" in conv.reads or conv.writes["dx"] != norm.reads["dy"]:
        return False
    maps = filter(None, (conv.writes["dx"], conv.reads.get("addend"), norm.reads["x"], norm.reads.get("residual")))
    packed = conv.reads["w"].shape[2] % 4 == 0 and all(array.fills_block() for array in maps)
    sums = norm.attributes["training"] or not norm.writes.keys().isdisjoint({"dweight", "dbias"})
    return packed and sums and norm.attributes["pool"] == "none" and is_tuned(conv) and is_tuned(norm)
