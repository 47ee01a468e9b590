"""What `compile` sets: the losses of a model's outputs, and the metrics that follow them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

from pyconv import no_grad
from pyconv._tensor import Tensor
from pyconv.keras import losses, metrics
from pyconv.keras.metrics import Metric
from pyconv.keras.tensors import as_list
from pyconv.keras.variable import Variable


def _for_each(name: str, given: Any, outputs: Sequence[str], default: Any = None) -> list[Any]:
    """One item an output, from one for all, a list, or a dictionary by the outputs' names."""
    if isinstance(given, dict) and "class_name" not in given:
        if unknown := set(given) - set(outputs):
            raise ValueError(f"compile: {name} names {sorted(unknown)}, but the outputs are {list(outputs)}")
        return [given.get(output, default) for output in outputs]
    if not isinstance(given, list | tuple):
        return [default if given is None else given] * len(outputs)
    if len(given) != len(outputs):
        raise ValueError(f"compile: the model has {len(outputs)} outputs, but {name} has {len(given)} items")
    return list(given)


class Objective:
    share: float = 1  # of the whole batch, where ranks split it

    def __init__(self, outputs: Sequence[str], loss: Any, loss_weights: Any, measures: Any) -> None:
        self.arguments = {"loss": loss, "loss_weights": loss_weights, "metrics": measures}
        self.losses = [each and losses.get(each) for each in _for_each("loss", loss, outputs)]
        self.weights = list(map(float, _for_each("loss_weights", loss_weights, outputs, 1)))
        several = len(outputs) > 1
        if not several and isinstance(measures, list | tuple) and not any(isinstance(m, list) for m in measures):
            measures = [measures]
        self.measures = [list(map(metrics.get, as_list(each))) for each in _for_each("metrics", measures, outputs, [])]
        self.total = Metric("loss")
        self.parts = [
            Metric(f"{output}_loss") if several and own else None for output, own in zip(outputs, self.losses)
        ]
        for output, own in zip(outputs, self.measures if several else ()):
            for metric in own:
                metric.name = f"{output}_{metric.name}"
        self.metrics = [self.total, *filter(None, self.parts), *(metric for own in self.measures for metric in own)]

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Tensor | None, penalized: Sequence[Variable]) -> Tensor:
        """A batch's loss, which the metrics take in too. Nothing is read, so all of it joins the step's one plan."""
        truths, outputs = as_list(y_true), as_list(y_pred)
        if y_true is None or not any(self.losses):
            raise ValueError("there are no targets; pass y" if any(self.losses) else "compile was given no loss")
        if not len(truths) == len(outputs) == len(self.losses):
            raise ValueError(f"got {len(outputs)} outputs and {len(truths)} targets for {len(self.losses)} losses")
        samples, terms = outputs[0].shape[0], []
        for loss, weight, part, truth, output in zip(self.losses, self.weights, self.parts, truths, outputs):
            if loss:
                value = loss(truth, output, sample_weight)
                value = value.mean() if value.ndim else value
                if self.share != 1 and loss.reduction == "sum":
                    value = value / self.share
                terms.append(value if weight == 1 else value * weight)
                if part:
                    part.add(value.detach() * samples, samples)
        terms += [variable.regularizer(variable.tensor) for variable in penalized]
        total: Tensor = functools.reduce(operator.add, terms)
        with no_grad():
            self.total.add(total * float(samples), samples)
            for own, truth, output in zip(self.measures, truths, outputs):
                for metric in own:
                    metric.update_state(truth, output)
        return total
