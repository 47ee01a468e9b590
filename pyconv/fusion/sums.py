"""On the CPU, a sum computes the element-wise result that only it reads, which is then never stored."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from pyconv.engine.lowering import MAP_CODES, Block, Step
from pyconv.ops.formula import MAX_INSTRUCTIONS
from pyconv.ops.tuned import has_tuned_kernel

SHORTEST_SUM = 32


def merge_sums(steps: Sequence[Step], results: Sequence[Block]) -> list[Step]:
    uses = Counter(array.block.root for step in steps for array in (*step.reads.values(), *step.writes.values()))
    uses.update(results)
    maps = {step.writes["out0"]: index for index, step in enumerate(steps) if step.kernel == "map"}
    merged: list[Step | None] = list(steps)
    for index, step in enumerate(steps):
        if step.kernel == "reduce" and step.attributes["op"] == "sum" and (x := step.reads["x"]) in maps:
            if uses[x.block.root] == 2 and (both := _merged(steps[maps[x]], step)):
                merged[maps[x]], merged[index] = both, None
    return [step for step in merged if step]


def _merged(program: Step, total: Step) -> Step | None:
    x, y = total.reads["x"], total.writes["y"]
    code, results = list(program.attributes["code"]), program.attributes["results"]
    summed = [dim for dim in x.order if y.shape[dim] < x.shape[dim]]
    if not has_tuned_kernel(x.dtype) or program.attributes["compute"] != "float32" or "in0" not in program.reads:
        return None
    if len(results) > 1 or len(code) == 4 * MAX_INSTRUCTIONS or math.prod(x.shape[d] for d in summed) < SHORTEST_SUM:
        return None
    if total.attributes.get("squares"):
        code, results = [*code, MAP_CODES["mul"], results[0], results[0], 0], [len(code) // 4]
    last = x.order.index(summed[-1]) + 1
    order = [*(dim for dim in x.order[:last] if dim not in summed), *summed, *x.order[last:]]
    return program._replace(
        kernel="map_sum",
        reads={name: array.permute(order) for name, array in program.reads.items()},
        writes={"y": y.permute(order)},
        attributes=program.attributes | {"code": code, "results": results},
    )
