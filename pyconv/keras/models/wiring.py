"""The graph of a functional model: its order, how it runs, and its form in Keras's files."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from pyconv.keras.config import Config, serialize
from pyconv.keras.layers.base import FAMILY, KerasTensor, Layer, Node
from pyconv.keras.layers.core import InputLayer
from pyconv.keras.tensors import as_list


class Graph:
    """The calls that lead from `inputs` to `outputs`."""

    def __init__(self, inputs: list[KerasTensor], outputs: list[KerasTensor]) -> None:
        if len(set(inputs)) < len(inputs) or not all(isinstance(x.node.layer, InputLayer) for x in inputs):
            raise ValueError("Model: each input must come from keras.Input, and be listed once")
        found, finished = _search(outputs)
        starts = [x.node for x in inputs]
        if missing := [node.layer.name for node in found if isinstance(node.layer, InputLayer) and node not in starts]:
            raise ValueError(f"Model: the outputs depend on {missing}, which is not among the inputs")
        self.nodes = [node for node in finished if node not in starts]
        self.layers = _in_keras_order([*found, *starts], finished)
        self.inputs, self.outputs = inputs, outputs
        # After which call each tensor can be dropped: one that is still held would have to be stored.
        last_user = {x: node for node in self.nodes for x in as_list(node.inputs) if x not in outputs}
        self._spent: dict[Node, list[KerasTensor]] = {node: [] for node in self.nodes}
        for x, node in last_user.items():
            self._spent[node].append(x)

    def run(self, inputs: list[Any], apply: Callable[[Node, Any], Any]) -> list[Any]:
        values = dict(zip(self.inputs, inputs, strict=True))
        for node in self.nodes:
            taken, given = node.inputs, node.outputs
            result = apply(node, [values[x] for x in taken] if isinstance(taken, list) else values[taken])
            values.update(zip(given, result, strict=True) if isinstance(given, list) else [(given, result)])
            for x in self._spent[node]:
                del values[x]
        return [values[y] for y in self.outputs]

    def describe(self) -> Config:
        """Each tensor is named by its layer, which of that layer's calls made it, and which result it is."""
        calls: defaultdict[Layer, list[Node]] = defaultdict(list)
        for node in (*(x.node for x in self.inputs), *self.nodes):
            calls[node.layer].append(node)

        def address(x: KerasTensor, at_end: bool = False) -> list[Any]:
            call = calls[x.node.layer].index(x.node) + (at_end and _counts_from_one(x.node.layer))
            return [x.node.layer.name, call, as_list(x.node.outputs).index(x)]

        def argument(x: Any) -> Any:
            if isinstance(x, list):
                return list(map(argument, x))
            config = {"shape": list(x.shape), "dtype": x.dtype, "keras_history": address(x)}
            return {"class_name": "__keras_tensor__", "config": config}

        def entry(layer: Layer) -> Config:
            own = [node for node in calls[layer] if node.inputs]
            inbound = [{"args": [argument(node.inputs)], "kwargs": serialize(node.options)} for node in own]
            return {**serialize(layer), "name": layer.name, "inbound_nodes": inbound}

        def ends(tensors: list[KerasTensor]) -> Any:
            addresses = [address(x, at_end=True) for x in tensors]
            return addresses if len(addresses) > 1 else addresses[0]

        layers = list(map(entry, self.layers))
        return {"layers": layers, "input_layers": ends(self.inputs), "output_layers": ends(self.outputs)}


def _counts_from_one(layer: Layer) -> bool:
    """Keras numbers a nested functional model's calls so, but only in the list of outputs."""
    return isinstance(layer, FAMILY.members["functional"])


def _search(outputs: list[KerasTensor]) -> tuple[list[Node], list[Node]]:
    """The calls behind `outputs`, depth first: in the order of finding them, and of finishing them."""
    found: dict[Node, None] = {}
    finished = []
    stack = [(y.node, False) for y in reversed(outputs)]
    while stack:
        node, done = stack.pop()
        if done:
            finished.append(node)
        elif node not in found:
            found[node] = None
            stack += [(node, True), *((x.node, False) for x in reversed(as_list(node.inputs)))]
    return list(found), finished


def _in_keras_order(found: list[Node], finished: list[Node]) -> list[Layer]:
    """Farthest from the outputs first, and equals as they were found. Files list weights in this order."""
    of_node: defaultdict[Node, int] = defaultdict(int)
    of_layer: defaultdict[Layer, int] = defaultdict(int)
    for node in reversed(finished):
        depth = of_layer[node.layer] = max(of_node[node], of_layer[node.layer])
        for x in as_list(node.inputs):
            of_node[x.node] = max(of_node[x.node], depth + 1)
    return sorted(dict.fromkeys(node.layer for node in found), key=lambda layer: -of_layer[layer])


def layer_from(entry: Config) -> Layer:
    layer = FAMILY.get({"class_name": entry["class_name"], "config": entry["config"]})
    if not isinstance(layer, Layer):
        raise TypeError(f"{entry['class_name']} is not a layer")
    return layer


def rebuild(config: Config) -> tuple[list[KerasTensor], list[KerasTensor]]:
    """The inputs and outputs of the graph that `Graph.describe` gave."""
    entries = config["layers"]
    layers = {entry["name"]: layer_from(entry) for entry in entries}
    # For each call, the calls that need it.
    waiting: defaultdict[tuple[str, int], list[tuple[str, int]]] = defaultdict(list)
    calls = {(entry["name"], n): call for entry in entries for n, call in enumerate(entry["inbound_nodes"])}
    results = {(name, 0): layer.output for name, layer in layers.items() if isinstance(layer, InputLayer)}

    queue = list(reversed(calls))
    while queue:
        key = queue.pop()
        (taken,) = calls[key]["args"]
        sources = [x["config"]["keras_history"] for x in as_list(taken)]
        if needed := next(((name, n) for name, n, _ in sources if (name, n) not in results), None):
            waiting[needed].append(key)
            continue
        tensors = [as_list(results[name, n])[index] for name, n, index in sources]
        options = {name: value for name, value in calls[key]["kwargs"].items() if value is not None}
        results[key] = layers[key[0]](tensors if isinstance(taken, list) else tensors[0], **options)
        queue += waiting.pop(key, [])
    if waiting:
        raise ValueError(f"the graph has a loop, or lacks the layer {next(iter(waiting))[0]!r}")

    def ends(addresses: Any) -> list[KerasTensor]:
        if isinstance(addresses, dict):
            raise ValueError("inputs and outputs in a dictionary are not supported; use lists")
        addresses = [addresses] if isinstance(addresses[0], str) else addresses
        return [as_list(results[name, n - _counts_from_one(layers[name])])[index] for name, n, index in addresses]

    return ends(config["input_layers"]), ends(config["output_layers"])


def sources(output: KerasTensor) -> list[KerasTensor]:
    """The inputs that a symbolic tensor depends on."""
    return [node.outputs for node in _search([output])[0] if not node.inputs]
