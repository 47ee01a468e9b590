"""Passes over a GPU plan's steps. Each joins steps into one, to save launches or a trip through memory."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from pyconv import dtypes
from pyconv.cuda.steps import count_uses, is_tuned, laid_out_alike, moved
from pyconv.engine.lowering import MAP_CODES, Array, Block, Step

GATE_PROGRAM = [MAP_CODES[name] for name in ("load", "load", "gate")]
MOST_UPDATES = 32  # that one launch takes
LARGE_UPDATE = 1 << 18  # elements; from here on an update is better left early, beside the rest of the backward pass


def _blocks(arrays: Iterable[Array]) -> set[Block]:
    return {array.block.root for array in arrays}


def merge_statistics(steps: Sequence[Step], outputs: Collection[Block]) -> list[Step]:
    """Let a convolution's epilogue take the batch-norm statistics of its result."""
    merged: list[Step] = []
    last_write: dict[Block, int] = {}
    for step in steps:
        at = last_write.get(step.reads["x"].block.root) if step.kernel == "batch_norm_stats" else None
        if (
            at is not None
            and _can_measure(merged[at], step.reads["x"])
            and all(last_write.get(block, -1) <= at for block in _blocks(step.reads.values()))
        ):
            conv = merged[at]
            reads, writes = step.reads | conv.reads, step.writes | conv.writes
            merged[at] = Step(
                "conv_forward_stats", reads, writes, conv.attributes | step.attributes, step.scalars, conv.node
            )
        else:
            at = len(merged)
            merged.append(step)
        last_write.update(dict.fromkeys(_blocks(step.writes.values()), at))
    return merged


def _can_measure(conv: Step, x: Array) -> bool:
    if conv.kernel != "conv_forward" or conv.writes["y"] != x:
        return False
    fused = {conv.attributes.get(name, "none") for name in ("activation", "pool")}
    plain = conv.reads.keys() <= {"x", "w", "bias"} and fused == {"none"}
    return plain and is_tuned(conv)


def merge_gates(steps: Sequence[Step], outputs: Collection[Block]) -> list[Step]:
    """Let a product's epilogue apply the gradient of the ReLU that came before the layer."""
    uses = count_uses(steps, outputs)
    merged: list[Step] = []
    last_write: dict[Block, int] = {}
    for step in steps:
        grad, gate = _gate_operands(step)
        at = last_write.get(grad.block) if grad and uses[grad.block] == 2 else None
        fresh = last_write.keys().isdisjoint(_blocks(step.writes.values()))
        if at is not None and gate and fresh and last_write.get(gate.block, -1) < at and _can_gate(merged[at]):
            product, result = merged[at], step.writes["out0"]
            ((name, array),) = product.writes.items()
            result.block.reuses.clear()  # a map may overwrite its inputs, but a product may not
            merged[at] = product._replace(
                reads=product.reads | {"gate": moved(array, gate)}, writes={name: moved(array, result)}
            )
        else:
            at = len(merged)
            merged.append(step)
        last_write.update(dict.fromkeys(_blocks(step.writes.values()), at))
    return merged


def _gate_operands(step: Step) -> tuple[Array, Array] | tuple[None, None]:
    """The gradient and the ReLU's result, if the step is a map that only gates one by the other."""
    code = step.attributes["code"] if step.kernel == "map" and step.attributes["compute"] == "float32" else ()
    if list(code[::4]) != GATE_PROGRAM or list(step.attributes["results"]) != [2]:
        return None, None
    grad, gate = (step.reads[f"in{code[4 * register + 1]}"] for register in code[9:11])
    result = step.writes["out0"]
    alike = laid_out_alike(grad, gate) and laid_out_alike(grad, result) and grad.dtype is gate.dtype is result.dtype
    return (grad, gate) if alike else (None, None)


def _can_gate(step: Step) -> bool:
    gradient = step.kernel == "conv_input_grad" and step.attributes["algorithm"] == "implicit_gemm"
    plain = step.attributes.get("activation", "none") == "none" and "gate" not in step.reads
    return (gradient or step.kernel == "matmul") and plain and is_tuned(step)


def merge_updates(steps: Sequence[Step], outputs: Collection[Block]) -> list[Step]:
    """Hold small optimizer steps back, as long as nothing else needs their memory, and run them in few launches."""
    merged: list[Step] = []
    waiting: list[Step] = []
    written: set[Block] = set()
    read: set[Block] = set()

    def release() -> None:
        merged.extend(_join(waiting))
        for each in (waiting, written, read):
            each.clear()

    for step in steps:
        reads, writes = _blocks(step.reads.values()), _blocks(step.writes.values())
        waits = _is_small_update(step)
        # An update may overwrite what it reads, so two in one launch must share nothing but the step count.
        own = _blocks(array for name, array in step.reads.items() if name != "step") if waits else set()
        if not written.isdisjoint(reads | writes) or not read.isdisjoint(writes | own):
            release()
        if waits:
            waiting.append(step)
            written |= writes
            read |= reads
        else:
            merged.append(step)
    release()
    return merged


def _is_small_update(step: Step) -> bool:
    param = step.reads.get("param") if step.kernel == "update" and "grad" in step.reads else None
    return param is not None and param.dtype is dtypes.float32 and param.size < LARGE_UPDATE


def _join(updates: Sequence[Step]) -> list[Step]:
    kinds: dict[object, list[Step]] = {}
    for step in updates:
        kinds.setdefault((*step.attributes.items(), *step.reads), []).append(step)
    groups = [kind[at : at + MOST_UPDATES] for kind in kinds.values() for at in range(0, len(kind), MOST_UPDATES)]
    return [group[0] if len(group) == 1 else _update_many(group) for group in groups]


def _update_many(group: Sequence[Step]) -> Step:
    reads, writes, scalars = (
        {f"{name}.{index}": value for index, step in enumerate(group) for name, value in getattr(step, field).items()}
        for field in ("reads", "writes", "scalars")
    )
    return Step("update_many", reads, writes, group[0].attributes | {"count": len(group)}, scalars, group[0].node)
