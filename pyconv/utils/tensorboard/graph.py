"""A captured graph as the `GraphDef` that TensorBoard draws."""

from __future__ import annotations

from typing import Any

from pyconv._optional import require
from pyconv.engine.graph import Var
from pyconv.ops.capture import Captured


def graph_def(captured: Captured) -> Any:
    """A call with weights stands in the scope of their layer, which TensorBoard shows as one box."""
    graph = require("tensorboardX.proto.graph_pb2", "tensorboard").GraphDef()
    graph.versions.producer = 22
    names: dict[Var, str] = {}

    def add(name: str, op: str, inputs: list[Var], outputs: list[Var]) -> Any:
        node = graph.node.add(name=name, op=op, input=[names[var] for var in inputs])
        for index, var in enumerate(outputs):
            names.setdefault(var, f"{name}:{index}" if index else name)
            shape = node.attr["_output_shapes"].list.shape.add()
            for size in var.meta.shape:
                shape.dim.add(size=size)
        return node

    for index, var in enumerate(captured.inputs):
        add(f"input_{index}", "Input", [], [var])
    for index, var in enumerate(captured.constants):
        name = captured.names.get(var)
        add(name.replace(".", "/") if name else f"constant_{index}", "Variable" if name else "Const", [], [var])
    for index, call in enumerate(captured.graph.schedule()):
        inputs, kind = list(filter(None, call.inputs)), type(call.op).__name__
        scope = next((names[var].rpartition("/")[0] for var in inputs if var in captured.names), "")
        node = add(f"{scope}/{kind}_{index}".lstrip("/"), kind, inputs, call.outputs)
        node.attr["attributes"].s = repr(call.op).encode()
    for index, var in enumerate(captured.graph.outputs):
        add(f"output_{index}", "Output", [var], [var])
    return graph
