"""In inference on the CPU, a depthwise convolution takes in the 1x1 one before it, whose wide map is never stored."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from pyconv.engine.lowering import Block, Step

MOST_INPUTS = 256  # with more, computing the rows between two bands twice costs more than it saves
MOST_TAPS = 49


def merge_expansions(steps: Sequence[Step], results: Sequence[Block]) -> list[Step]:
    expansions = {step.writes["y"].block: index for index, step in enumerate(steps) if _is_pointwise(step)}
    if not expansions:
        return list(steps)
    uses = Counter(array.block.root for step in steps for array in (*step.reads.values(), *step.writes.values()))
    uses.update(results)
    merged: list[Step | None] = list(steps)
    for index, step in enumerate(steps):
        if _is_depthwise(step) and (wide := step.reads["x"]).block in expansions and uses[wide.block] == 2:
            first = expansions[wide.block]
            if wide.shape == steps[first].writes["y"].shape:
                merged[first], merged[index] = None, _merged(steps[first], step)
    return [step for step in merged if step]


def _is_plain(step: Step, kernel: str) -> bool:
    return step.kernel == kernel and step.attributes["pool"] == "none" and "residual" not in step.reads


def _is_pointwise(step: Step) -> bool:
    if not _is_plain(step, "conv_forward_strips"):
        return False
    x, y = step.reads["x"], step.writes["y"]
    dense = step.attributes["kernel"] == step.attributes["stride"] == [1, 1]
    return dense and x.shape[:3] == y.shape[:3] and x.shape[3] <= MOST_INPUTS


def _is_depthwise(step: Step) -> bool:
    if not _is_plain(step, "conv_forward"):
        return False
    (rows, columns, inputs, filters), attributes = step.reads["w"].shape, step.attributes
    top, left = attributes["padding"]
    near = attributes["dilation"] == [1, 1] and top < rows and left < columns and rows * columns <= MOST_TAPS
    return near and inputs == 1 and attributes["groups"] == filters


def _merged(first: Step, second: Step) -> Step:
    reads = second.reads | {"x": first.reads["x"], "strips": first.reads["strips"]}
    reads |= {f"first_{name}": first.reads[name] for name in ("scale", "bias") if name in first.reads}
    epilogue = {f"first_{name}": first.attributes[name] for name in ("activation", "slope")}
    return second._replace(kernel="expand_depthwise_strips", reads=reads, attributes=second.attributes | epilogue)
