"""Models whose layers are known in advance: a stack, or any graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from pyconv import nn
from pyconv._tensor import Tensor
from pyconv.keras.config import Config, serialize
from pyconv.keras.layers.base import FAMILY, KerasTensor, Layer, Node, shapes_of
from pyconv.keras.layers.core import InputLayer, TorchModuleWrapper
from pyconv.keras.models import wiring
from pyconv.keras.models.model import Model
from pyconv.keras.tensors import as_list


class _Graph(Model):
    _takes_integers = True  # the first layer decides
    _input: Any = None  # symbolic tensors, one or a list, once they are known
    _output: Any = None

    @property
    def input(self) -> Any:
        """The symbolic input, or a list of them."""
        if self._input is None:
            raise AttributeError(f"{self.name} does not know its input yet; start it with keras.Input(shape)")
        return self._input

    @property
    def output(self) -> Any:
        """The symbolic output, or a list of them."""
        return self.input and self._output

    inputs = property(lambda self: as_list(self.input), doc="The symbolic inputs, as a list.")
    outputs = property(lambda self: as_list(self.output), doc="The symbolic outputs, as a list.")
    input_shape = property(lambda self: shapes_of(self.input), doc="The shape of `input`.")
    output_shape = property(lambda self: shapes_of(self.output), doc="The shape of `output`.")

    @property
    def output_names(self) -> list[str]:
        return [] if self._input is None else [y.node.layer.name for y in self.outputs]

    def _checked(self, x: Any, declared: KerasTensor) -> Any:
        """As in Keras, a last dimension of 1 may be missing or spare."""
        if isinstance(x, list) and len(x) == 1:
            (x,) = x
        if not isinstance(x, Tensor):
            raise ValueError(f"{self.name} takes one array here, but got a list of {len(x)}; join them with np.stack")
        if x.shape[1:] == declared.shape[1:]:
            return x
        given, shape = tuple(x.shape), declared.shape
        if x.ndim == len(shape) - 1 and shape[-1] == 1:
            x = x.unsqueeze(-1)
        elif x.ndim == len(shape) + 1 and given[-1] == 1:
            x = x.squeeze(-1)
        if x.ndim != len(shape) or any(want not in (None, have) for have, want in zip(x.shape[1:], shape[1:])):
            raise ValueError(f"{self.name} expects a batch of shape {(None, *shape[1:])}, but got {given}")
        return x

    def _require_unique_names(self, layers: Iterable[Layer]) -> None:
        if repeated := [name for name, count in Counter(layer.name for layer in set(layers)).items() if count > 1]:
            raise ValueError(
                f"the layers of a model need different names, but {self.name} has two called {repeated[0]!r}"
            )


class Sequential(_Graph):
    """A stack of layers. Without an `Input` or `input_shape` at its start, it makes its weights on the first batch."""

    _inferred = False  # the input's shape is only that of the first batch, and binds no other

    def __init__(self, layers: Any = None, trainable: bool = True, name: str | None = None) -> None:
        super().__init__(name=name)
        self._layers = nn.ModuleList()
        self._chain: list[Node] = []
        self._names: set[str] = set()
        for layer in [layers] if isinstance(layers, nn.Module) else layers or ():
            self.add(layer)
        if not trainable:
            self.trainable = False

    def add(self, layer: Any) -> None:
        """Put a layer, or any `nn.Module`, on top."""
        if isinstance(layer, KerasTensor | InputLayer):
            if self._layers or self._input is not None:
                raise ValueError("Sequential: the Input must come first, and only once")
            self._start(layer if isinstance(layer, KerasTensor) else layer.output)
            return
        layer = layer if isinstance(layer, Layer) else TorchModuleWrapper(layer)
        if layer.name in self._names:
            self._require_unique_names([*self._layers, layer])
        if self._input is None and not self._layers:
            first = layer._input.shape[1:] if isinstance(getattr(layer, "_input", None), KerasTensor) else None
            if first := first or layer._declared_shape:
                self._start(InputLayer(first).output)
        if self._input is not None:
            self._extend(layer)
        self._layers.append(layer)
        self._names.add(layer.name)

    def pop(self) -> Layer:
        """Take off the last layer."""
        layer: Layer = self._layers[-1]
        del self._layers[-1]
        if self._chain:
            self._output = self._chain.pop().inputs
        return layer

    def _start(self, x: KerasTensor) -> None:
        self._input, self._output, self._chain, self.built = x, x, [], True

    def _extend(self, layer: Layer) -> None:
        self._output = layer(self._output)
        self._chain.append(layer._nodes[-1])

    def build(self, input_shape: Any) -> None:
        """Make the weights for batches of this shape."""
        if isinstance(input_shape, list) and not isinstance(input_shape[-1], int):
            return
        self._start(InputLayer(batch_shape=input_shape).output)
        try:
            for layer in self._layers:
                self._extend(layer)
        except BaseException:
            self._input, self._chain, self.built = None, [], False
            raise
        self._inferred = True

    def _build_for(self, input_shape: Any) -> None:
        # A module's `forward` may do anything, so it is never tried on stand-ins unasked.
        if all(isinstance(layer, TorchModuleWrapper) for layer in self._layers):
            self.built = True
        else:
            super()._build_for(input_shape)

    def call(self, x: Any) -> Any:
        if self._input is not None and not self._inferred:
            x = self._checked(x, self._input)
        for layer in self._layers:
            x = layer.forward(x) if layer._call_is_forward else layer(x)
        return x

    def compute_output_shape(self, input_shape: Any) -> Any:
        for layer in self._layers:
            input_shape = layer.compute_output_shape(input_shape)
        return input_shape

    def _calls(self) -> list[Node]:
        return self._chain

    def get_config(self) -> Config:
        config: Config = {"name": self.name, "trainable": self.trainable, "layers": serialize(list(self._layers))}
        if self._input is not None:  # an entry that names no module makes Keras build the stack as it loads
            start = {"name": f"{self.name}_input", "batch_shape": list(self._input.shape), "dtype": self._input.dtype}
            config["layers"].insert(0, {"class_name": "InputLayer", "config": start})
        return config

    @classmethod
    def from_config(cls, config: Config) -> Sequential:
        model = cls(list(map(wiring.layer_from, config["layers"])), name=config["name"])
        if not model.built and config.get("build_input_shape"):
            model.build(tuple(config["build_input_shape"]))
        model._trainable = bool(config.get("trainable", True))
        return model


class Functional(_Graph):
    """What `Model(inputs, outputs)` gives: the layers between symbolic tensors."""

    _module = "keras.src.models.functional"

    def __init__(self, inputs: Any, outputs: Any, name: str | None = None, trainable: bool = True) -> None:
        super().__init__(name=name)
        if not all(isinstance(x, KerasTensor) for x in (*as_list(inputs), *as_list(outputs))):
            raise TypeError("Model: inputs and outputs must be symbolic tensors, or lists of them; see keras.Input")
        self._graph = wiring.Graph(as_list(inputs), as_list(outputs))
        self._layers = nn.ModuleList(self._graph.layers)
        self._require_unique_names(self._graph.layers)
        self._input, self._output = (x[0] if len(x) == 1 else x for x in (self._graph.inputs, self._graph.outputs))
        self.built = True
        if not trainable:
            self.trainable = False

    def call(self, x: Any) -> Any:
        given, declared = as_list(x), self._graph.inputs
        if len(given) != len(declared):
            raise ValueError(f"{self.name} has {len(declared)} inputs, but got {len(given)} arrays")
        return self._run(list(map(self._checked, given, declared)), lambda node, x: node.layer(x, **node.options))

    def compute_output_shape(self, input_shape: Any) -> Any:
        shapes = input_shape if isinstance(input_shape, list) else [input_shape]
        return self._run(shapes, lambda node, shape: node.layer.compute_output_shape(shape))

    def _run(self, inputs: list[Any], apply: Callable[[Node, Any], Any]) -> Any:
        results = self._graph.run(inputs, apply)
        return results if isinstance(self._output, list) else results[0]

    def _calls(self) -> list[Node]:
        return [*(x.node for x in self._graph.inputs), *self._graph.nodes]

    def get_config(self) -> Config:
        return {"name": self.name, "trainable": self.trainable} | self._graph.describe()

    @classmethod
    def from_config(cls, config: Config) -> Functional:
        model = cls(*wiring.rebuild(config), name=config["name"])
        model._trainable = bool(config.get("trainable", True))
        return model


FAMILY.add(Sequential, Functional)
