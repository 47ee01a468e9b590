"""One optimizer step of one parameter, as a single pass over its memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pyconv import dtypes
from pyconv.engine.lowering import Array, Builder
from pyconv.engine.op import Meta, Op
from pyconv.ops.base import apply_to_targets
from pyconv.ops.writes import store

if TYPE_CHECKING:
    from pyconv._tensor import Tensor

RATES = "lr", "weight_decay", "beta1", "beta2", "eps"
TARGETS = "param", "step", "state0", "state1", "state2"


class Update(Op):
    """Takes the gradient, then `TARGETS`, and gives each present target's new value. Its scalars are `RATES`.

    docs/kernels.md defines the rules and the flags.
    """

    rule: str
    maximize: bool = False
    decoupled: bool = False
    nesterov: bool = False
    keras: bool = False

    def infer(self, grad: Meta, param: Meta, step: Meta | None, *states: Meta | None) -> Sequence[Meta]:
        if not param.dtype.is_floating_point or (step and step.nbytes != step.dtype.itemsize):
            raise RuntimeError(f"{self.rule}: can't update the parameter {param} with the step count {step}")
        for other in filter(None, (grad, *states)):
            if other.shape != param.shape:
                raise RuntimeError(f"{self.rule}: the parameter is {param}, but its gradient or state is {other}")
        return list(filter(None, (param, step, *states)))

    def lower(self, b: Builder, grad: Array, param: Array, *others: Array | None) -> Sequence[Array]:
        # The kernel that makes a weight's gradient writes it in the order that it likes to read the weight.
        order = grad.order if grad.is_dense(grad.order) else param.order
        kind = dtypes.arithmetic(param.dtype)
        reads = {"grad": b.dense(grad, order, kind).permute(order)}
        writes, results = {}, []
        for name, old in zip(TARGETS, (param, *others), strict=False):
            if old and name == "step":
                reads[name] = b.dense(old, dtype=dtypes.float32)
                writes["new_step"] = b.empty(old.shape, dtypes.float32)
                results.append(writes["new_step"])
            elif old:
                old = b.dense(old, order, kind)
                results.append(b.empty(old.shape, kind, order, reuses=[old]))
                reads[name], writes[f"new_{name}"] = old.permute(order), results[-1].permute(order)
        flags = {name: int(getattr(self, name)) for name in self._fields[1:]}
        b.emit("update", reads, writes, flags | {"rule": self.rule}, dict(zip(RATES, b.scalars, strict=True)))
        return results


def update(op: Update, grad: Tensor, targets: Sequence[Tensor | None], rates: Sequence[float]) -> None:
    """Record the step, which changes `targets` in place, unseen by autograd."""
    for target, result in apply_to_targets(op, grad, targets, rates):
        store(target, result)
