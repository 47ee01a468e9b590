"""Float32 convolutions on float16 operands, each under one power-of-two scale from this step's values.

Float16 has TF32's precision, at half the bytes and twice the rate, but values 1e12 times under a tensor's largest
vanish. So it serves only for batch-normalised activations, and for gradients that end up summed over the batch.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from pyconv import dtypes
from pyconv.cuda.steps import Flow, blocks_of, is_tuned, moved, rearranged
from pyconv.engine.lowering import Array, Block, Step
from pyconv.ops.fusable_activation import ActivationGrad

FACTORS = {
    **dict.fromkeys(("conv_forward", "conv_forward_stats"), ("x", "w")),
    **dict.fromkeys(("conv_weight_grad", "conv_weight_grad_update"), ("x", "dy")),
    **dict.fromkeys(("conv_input_grad", "conv_input_grad_norm"), ("dy", "w")),
}
BATCH_SUMS = "dw", "dbias", "dweight", "dweight.norm", "dbias.norm"


def scale_operands(steps: Sequence[Step], outputs: Collection[Block]) -> list[Step]:
    """Give scaled factors to each convolution that allows them, where what they lose cannot show."""
    if not any("fp16" in step.attributes for step in steps):
        return list(steps)
    flow = Flow(steps, outputs)
    able = [at for at, step in enumerate(steps) if _can_scale(flow, at)]
    chosen = [at for at in able if "x" in steps[at].reads and _is_normalised(flow, steps[at].reads["x"])]
    # An input gradient alone would not repay the scaling of its factors.
    gradients, shown = {steps[at].reads.get("dy") for at in chosen}, _shown_by_sample(steps, outputs)
    chosen += [
        at
        for at in able
        if "dx" in steps[at].writes and steps[at].reads["dy"] in gradients and shown.isdisjoint(_maps_made(steps[at]))
    ]
    scaler = _Scaler(flow)
    for at in chosen:
        scaler.scale_factors(at)
    return scaler.finish()


def _can_scale(flow: Flow, at: int) -> bool:
    step = flow.steps[at]
    if step.kernel not in FACTORS or "fp16" not in step.attributes or not is_tuned(step):
        return False
    factors = [step.reads[name] for name in FACTORS[step.kernel]]
    channels = (step.reads.get("w") or step.writes["dw"]).shape[2:]
    in_eights = channels[0] % 8 == 0 and channels[1] // step.attributes["groups"] % 8 == 0
    whole = all(each.dtype is dtypes.float32 and each.fills_block() and len(flow.writers(each)) < 2 for each in factors)
    return in_eights and whole and flow.is_settled(factors, at)


def _is_normalised(flow: Flow, array: Array | None) -> bool:
    """Whether it comes from batch norms that use this batch's own statistics, by way of residuals and pools."""
    while array:
        at = flow.maker(array)
        step = None if at is None else flow.steps[at]
        if step and step.kernel == "pool_forward":
            array = step.reads["x"]
        elif step and step.kernel == "batch_norm_apply" and step.attributes["training"]:
            array = step.reads.get("residual")
        else:
            return False
    return True


def _maps_made(step: Step) -> set[Block]:
    """The results that a step of the backward pass has for each sample."""
    if step.kernel.startswith("conv_weight_grad"):
        return set()
    return blocks_of(array for name, array in step.writes.items() if name not in BATCH_SUMS)


def _shown_by_sample(steps: Sequence[Step], outputs: Collection[Block]) -> set[Block]:
    """All blocks but the gradients that only flow on through the backward pass, into sums over the batch."""
    shown = set(outputs)
    for step in reversed(steps):
        hidden = _gradients_passed_on(step) if shown.isdisjoint(_maps_made(step)) else ()
        shown |= blocks_of(array for name, array in step.reads.items() if name not in hidden)
    return shown


def _gradients_passed_on(step: Step) -> Sequence[str]:
    if step.kernel.startswith(("conv_input_grad", "conv_weight_grad", "batch_norm_grad", "pool_grad")):
        return "dy", "addend"
    return ("in0",) if step.kernel == "map" and step.node and isinstance(step.node.op, ActivationGrad) else ()


def _new_array(size: int, dtype: dtypes.dtype) -> Array:
    return Array(Block(size * dtype.itemsize), 0, (size,), (1,), dtype)


class _Scaler:
    """Gets each array's bound and scaled copy from the batch norm that makes it, or else from a step of their own."""

    def __init__(self, flow: Flow) -> None:
        self.flow, self.steps = flow, list(flow.steps)
        self.added: list[tuple[int, Step]] = []
        self.bounds: dict[Block, Array] = {}
        self.copies: dict[Block, Array] = {}

    def scale_factors(self, at: int) -> None:
        for name in FACTORS[self.steps[at].kernel]:
            array = self.steps[at].reads[name]
            bound = self._bound(array)
            if array.block not in self.copies:
                maker = self.flow.writers(array)[0]
                self.copies[array.block] = _new_array(array.size, dtypes.float16)
                self._add(maker, {}, {f"scaled{_norm_suffix(self.steps[maker])}": self.copies[array.block]})
            self._add(at, {name: moved(array, self.copies[array.block]), f"bound_{name}": bound}, {})
        step = self.steps[at]
        if "dbias" in step.writes and self._comes_centered(self.flow.steps[at].reads["dy"]):
            self.steps[at] = step._replace(attributes=step.attributes | {"centered_dy": 1})

    def _comes_centered(self, grad: Array) -> bool:
        at = self.flow.maker(grad)
        return at is not None and _normalised_result(self.steps[at], "dx") is grad.block

    def finish(self) -> list[Step]:
        """The steps, without the float32 maps that nothing needs any more."""
        steps = rearranged(self.steps, (), self.added)
        needed = self.flow.outputs.union(*(blocks_of(step.reads.values()) for step in steps))
        unread = self.copies.keys() - needed
        return [
            step._replace(writes={name: array for name, array in step.writes.items() if array.block not in unread})
            for step in steps
        ]

    def _add(self, at: int, reads: dict[str, Array], writes: dict[str, Array]) -> None:
        step = self.steps[at]
        self.steps[at] = step._replace(reads=step.reads | reads, writes=step.writes | writes)

    def _bound(self, array: Array) -> Array:
        if array.block in self.bounds:
            return self.bounds[array.block]
        bound = self.bounds[array.block] = _new_array(1, dtypes.float32)
        at = self.flow.maker(array)
        if at is None or not self._derive_bound(at, array.block, bound):
            self.copies[array.block] = _new_array(array.size, dtypes.float16)
            writes = {"scaled": self.copies[array.block], "bound": bound}
            after, node = (-1, None) if at is None else (at, self.steps[at].node)
            self.added.append((after, Step("scale_to_halves", {"x": array}, writes, {}, {}, node)))
        return bound

    def _derive_bound(self, at: int, block: Block, bound: Array) -> bool:
        """Let a batch norm work the bound out from its statistics, if the step is one that can."""
        step = self.steps[at]
        if block not in (_normalised_result(step, "y"), _normalised_result(step, "dx")) or not is_tuned(step):
            return False
        if step.kernel == "batch_norm_apply":
            # Other activations may give far less than any bound on their input suggests.
            statistics = self.flow.maker(step.reads["invstd"])
            if step.attributes["activation"] not in ("none", "relu") or statistics is None:
                return False
            measured = self.steps[statistics]
            if measured.kernel not in ("batch_norm_stats", "conv_forward_stats") or not is_tuned(measured):
                return False
            reach = measured.writes.get("reach") or _new_array(step.reads["invstd"].size, dtypes.float32)
            self._add(statistics, {}, {"reach": reach})
            residual = step.reads.get("residual")
            self._add(at, {"reach": reach} | ({"bound_residual": self._bound(residual)} if residual else {}), {})
        self._add(at, {}, {f"bound{_norm_suffix(step)}": bound})
        return True


def _norm_suffix(step: Step) -> str:
    return ".norm" if step.kernel == "conv_input_grad_norm" else ""


def _normalised_result(step: Step, name: str) -> Block | None:
    """Of a batch norm, or of its gradient, on the batch's own statistics."""
    suffix = _norm_suffix(step)
    result = step.writes.get(name + suffix)
    return result.block if result and step.attributes.get("training" + suffix) else None
