"""The graph of a function, without running it: what exporters and graph viewers read."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.typing import NDArray

from pyconv.devices import CPU
from pyconv.engine import recorder
from pyconv.engine.graph import Graph, Var
from pyconv.engine.trie import build_graph
from pyconv.engine.value import Value
from pyconv.ops.base import TensorBase, value_of, wrap
from pyconv.ops.convert import RowMajor
from pyconv.ops.modes import no_grad

if TYPE_CHECKING:
    from pyconv._tensor import Tensor


class Captured(NamedTuple):
    graph: Graph  # unfused; `graph.schedule()` lists its calls and `graph.outputs` the function's results
    inputs: list[Var]
    constants: dict[Var, NDArray[Any]]  # every other input of the graph
    names: dict[Var, str]  # of the constants that were named
    scalars: list[float]  # `Node.scalars` are positions in this list


def capture(
    function: Callable[..., Any], inputs: Sequence[Tensor], named: Mapping[str, Tensor] | None = None
) -> Captured:
    """Record `function(*inputs)`, which returns a tensor or several. Reading a computed tensor inside it raises."""
    place = inputs[0].device if inputs else CPU
    with recorder.lock, no_grad():
        values = [recorder.record(RowMajor(), (value_of(x),), (), place)[0] for x in inputs]
        known = {name: value_of(x) for name, x in (named or {}).items()}
        recorder.flush()
        trace = recorder.trace_of(place)
        trace.capturing = True
        try:
            returned = function(*map(wrap, values))
            results = [value_of(y) for y in ([returned] if isinstance(returned, TensorBase) else returned)]
            for value in (*values, *results):
                recorder.record(RowMajor(), (value,), (), place)  # gives each a slot, even if nothing used it
            path = trace.entry.path()
            graph, slots = build_graph(path, ())
            for value in results:
                graph.keep(slots[value.slot])
            graph.prune()
            arguments = [slots[value.slot] for value in values]
            constants = {}
            for var, entry, buffer in zip(
                graph.inputs, (each for each in path if each.op is None), trace.inputs, strict=True
            ):
                if var.used and var not in arguments:
                    constants[var] = Value.on(buffer, var.meta, entry.strides).host().copy()
            names = {slots[value.slot]: name for name, value in known.items() if value.trace is trace}
            return Captured(graph, arguments, constants, names, list(trace.scalars))
        finally:
            trace.capturing = False
