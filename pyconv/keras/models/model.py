"""The base of all models."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pyconv import nn
from pyconv._files import StrPath
from pyconv.keras.layers.base import FAMILY, Layer, Node, shapes_of
from pyconv.keras.models.trainer import Trainer
from pyconv.keras.saving import formats
from pyconv.keras.tensors import as_list


class Model(Trainer):
    """Layers that can be trained and saved.

    `Model(inputs, outputs)` is the graph between symbolic tensors, and `Model(module)` trains any `nn.Module`.
    A subclass makes its layers in `__init__`, and uses them in `call`.
    """

    _module = "keras"
    class_names: list[str] | None = None  # of the outputs; `save` keeps them

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        if cls is Model:
            cls = FAMILY.members["sequential" if args and isinstance(args[0], nn.Module) else "functional"]
        return super().__new__(cls)

    @property
    def layers(self) -> list[Layer]:
        """The layers directly inside the model."""
        return self._sublayers()

    def get_layer(self, name: str | None = None, index: int | None = None) -> Layer:
        """A layer, by its name or its place in `layers`."""
        if index is not None and name is None:
            return self.layers[index]
        by_name = {layer.name: layer for layer in self.layers}
        if name not in by_name or index is not None:
            raise ValueError(f"get_layer: give an index, or one of the names {list(by_name)}; got {name!r}")
        return by_name[name]

    def _calls(self) -> list[Node]:
        """The symbolic calls that make up the model, in an order in which they can run."""
        return []

    def summary(self, *, print_fn: Callable[[str], Any] = print, show_trainable: bool = False) -> None:
        """Print each layer with the shape of its output and its number of weights."""
        calls = self._calls()
        branches = any(as_list(node.inputs) != as_list(last.outputs) for last, node in zip(calls, calls[1:]))
        rows = [["Layer (type)", "Output shape", "Params", "Trainable", "Inputs"]]
        for layer in self.layers:
            own = [node for node in calls if node.layer is layer]
            shapes = ", ".join(dict.fromkeys(str(shapes_of(node.outputs)) for node in own)) or "?"
            sources = ", ".join(x.node.layer.name for node in own for x in as_list(node.inputs))
            count = f"{layer.count_params():,}" if layer.built else "?"
            rows.append([f"{layer.name} ({type(layer).__name__})", shapes, count, "YN"[not layer.trainable], sources])
        columns = [0, 1, 2, *[3] * show_trainable, *[4] * branches]
        widths = [max(len(row[column]) for row in rows) for column in range(5)]
        lines = ["   ".join(f"{row[c]:{'>' if c == 2 else '<'}{widths[c]}}" for c in columns).rstrip() for row in rows]
        rule = "-" * max(map(len, lines))
        total, trainable = self.count_params(), sum(variable.tensor.numel() for variable in self.trainable_weights)
        totals = f"Total params: {total:,}", f"Trainable params: {trainable:,}"
        for line in (f'Model: "{self.name}"', lines[0], rule, *lines[1:], rule, *totals):
            print_fn(line)
        print_fn(f"Non-trainable params: {total - trainable:,}")

    def save(self, filepath: StrPath, overwrite: bool = True, include_optimizer: bool = True) -> None:
        """Write the layers, the weights and the optimizer to a `.h5` or `.keras` file that Keras can open."""
        formats.save_model(self, filepath, overwrite, include_optimizer)

    def save_weights(self, filepath: StrPath, overwrite: bool = True) -> None:
        """Write the weights to a `.weights.h5` file. This works for every model."""
        formats.save_weights(self, filepath, overwrite)

    def load_weights(self, filepath: StrPath) -> None:
        """Take the weights of a `.weights.h5`, `.h5` or `.keras` file. On an error nothing is changed."""
        formats.load_weights(self, filepath)
