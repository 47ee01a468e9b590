"""The base of all layers, and the symbolic tensors from which functional models are made."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import pyconv
from pyconv import nn
from pyconv._arguments import positive_integer
from pyconv._tensor import Tensor
from pyconv.devices import resolve
from pyconv.keras import initializers, regularizers
from pyconv.keras.config import Config, Configurable, Family, refuse_others, snake_case
from pyconv.keras.tensors import as_list, as_tensor, default_device, is_list
from pyconv.keras.variable import Variable

Shape = tuple[Any, ...]  # None is a size that may vary

FAMILY = Family("layer")
name_counts: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)
_training: ContextVar[bool | None] = ContextVar("training", default=None)
_bytes_left: ContextVar[int | None] = ContextVar("bytes_left", default=None)

# Two sets of sizes that stand in for None: the batch's, and any other. A result that differs between them is None.
_STAND_INS = (2, 256), (3, 384)
_TRIAL_BYTES = 32  # of a file, for each such trial: models that call each other twice over cannot keep it busy for ever


@contextlib.contextmanager
def weights_from_file(size: int) -> Iterator[None]:
    """Within the block, new weights are left as zeros. They and the work on shapes are charged to the file's `size`."""
    token = _bytes_left.set(size + 2048 * _TRIAL_BYTES)
    try:
        yield
    finally:
        _bytes_left.reset(token)


def _charge(size: int, what: str) -> None:
    if (room := _bytes_left.get()) is not None:
        if size > room:
            raise ValueError(f"{what} is larger than the file")
        _bytes_left.set(room - size)


@dataclass(eq=False, repr=False)
class Node:
    """One call of a layer on symbolic tensors."""

    layer: Layer
    inputs: Any  # a KerasTensor or a list of them
    options: dict[str, Any]
    outputs: Any = field(init=False)


@dataclass(eq=False, repr=False)
class KerasTensor:
    """What `Input` gives, and what a layer makes of that: a shape, and where it comes from."""

    shape: Shape
    node: Node
    dtype: str = "float32"

    def __repr__(self) -> str:
        return f"<KerasTensor shape={self.shape}, from {self.node.layer.name}>"

    def __add__(self, other: Any) -> Any:
        return self._combine("Add", other, lambda: {"scale": 1.0, "offset": other})

    def __sub__(self, other: Any) -> Any:
        return self._combine("Subtract", other, lambda: {"scale": 1.0, "offset": -other})

    def __mul__(self, other: Any) -> Any:
        return self._combine("Multiply", other, lambda: {"scale": other})

    def __truediv__(self, number: float) -> Any:
        return self * (1 / number)

    __radd__, __rmul__ = __add__, __mul__

    def _combine(self, merge: str, other: Any, rescaling: Any) -> Any:
        if isinstance(other, KerasTensor):
            return FAMILY.get(merge)([self, other])
        return FAMILY.get({"class_name": "Rescaling", "config": rescaling()})(self)


def shapes_of(tensors: Any) -> Any:
    return [tuple(x.shape) for x in tensors] if isinstance(tensors, list | tuple) else tuple(tensors.shape)


class Layer(nn.Module, Configurable):
    """A module that makes its weights once it sees its input. Subclasses define `call`, and `build` if needed.

    `call` gets pyconv tensors, with channels last. If it has a parameter `training`, that tells `fit` from `predict`.
    """

    _module = "keras.layers"
    _call_takes_training = False
    _takes_integers = False  # else inputs are made float32

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._call_takes_training = "training" in inspect.signature(cls.call).parameters

    def __init__(
        self,
        *,
        name: str | None = None,
        trainable: bool = True,
        input_shape: Sequence[int | None] | None = None,
        input_dim: int | None = None,
        **others: Any,
    ) -> None:
        super().__init__()
        refuse_others(self, others)
        if name is None:
            stem = snake_case(getattr(self, "_class_name", type(self).__name__))
            name = f"{stem}_{count}" if (count := next(name_counts[stem])) else stem
        if not isinstance(name, str) or name in ("", ".") or "/" in name:
            raise ValueError(f"a layer's name must be text without '/', got {name!r}")
        self.name = name
        self._home = resolve(default_device())  # an input from elsewhere is moved to the weights
        self.built = self.training = False
        self._trainable = bool(trainable)
        self._declared_shape = (input_dim,) if input_dim else input_shape  # for a first layer of Sequential
        self._variables: list[Variable] = []
        self._nodes: list[Node] = []

    def build(self, input_shape: Any) -> None:
        """Make the weights, with `add_weight`."""

    def call(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """Compute the result."""
        raise NotImplementedError(f"{type(self).__name__} must define call")

    # Calling

    def forward(self, inputs: Any, *args: Any, training: bool | None = None, **options: Any) -> Any:
        if (
            type(inputs) is not Tensor
            or inputs._meta.dtype is not pyconv.float32
            or inputs._meta.device is not self._home
        ):
            if any(isinstance(x, KerasTensor) for x in as_list(inputs)):
                return self._connect(inputs, args, options | ({} if training is None else {"training": training}))
            inputs = self._converted(inputs)
        if not self.built:
            self._build_for((None, *inputs.shape[1:]) if isinstance(inputs, Tensor) else shapes_of(inputs))
        if self._call_takes_training:
            inherited = _training.get()
            options["training"] = (
                training if training is not None else self.training if inherited is None else inherited
            )
        if training is None:
            return self.call(inputs, *args, **options) if args or options else self.call(inputs)
        token = _training.set(training)  # layers inside this one follow, even if `call` does not pass it on
        try:
            return self.call(inputs, *args, **options)
        finally:
            _training.reset(token)

    def _converted(self, inputs: Any) -> Any:
        if is_list(inputs):
            return [self._converted(x) for x in inputs]
        stays = isinstance(inputs, Tensor) and (inputs.device is self._home or (self.built and not self.weights))
        x = inputs if stays else as_tensor(inputs, self.device)
        return x if self._takes_integers or x.is_floating_point() else x.float()

    def _build_for(self, input_shape: Any) -> None:
        self.build(input_shape)
        self.built = True

    def _connect(self, inputs: Any, args: Sequence[Any], options: dict[str, Any]) -> Any:
        if args or not all(isinstance(x, KerasTensor) for x in as_list(inputs)):
            raise TypeError(f"{self.name}: in a functional model, a layer takes one symbolic tensor or a list of them")
        node = Node(self, list(inputs) if isinstance(inputs, tuple) else inputs, options)
        shapes = shapes_of(inputs)
        try:
            if not self.built:
                self._build_for(shapes)
            result = self.compute_output_shape(shapes)
        except (RuntimeError, ValueError, IndexError) as error:
            raise ValueError(f"{self.name} cannot take an input of shape {shapes}: {error}") from error
        several = isinstance(result, list)
        node.outputs = [KerasTensor(tuple(shape), node) for shape in result] if several else KerasTensor(result, node)
        self._nodes.append(node)
        return node.outputs

    def compute_output_shape(self, input_shape: Any) -> Any:
        """Found by recording a call and dropping it, which computes nothing."""
        first, second = (self._trial(input_shape, *sizes) for sizes in _STAND_INS)

        def agreed(a: Shape, b: Shape) -> Shape:
            return tuple(x if x == y else None for x, y in zip(a, b, strict=True))

        return list(map(agreed, first, second)) if isinstance(first, list) else agreed(first, second)

    def _trial(self, input_shape: Any, batch: int, extent: int) -> Any:
        def stand_in(shape: Shape) -> Tensor:
            sizes = [size or (extent if dim else batch) for dim, size in enumerate(shape)]
            return pyconv.zeros((), device=self.device).expand(sizes)

        _charge(_TRIAL_BYTES, "the graph of nested models")
        pyconv.engine.flush()  # so that no limit on pending work is met while the stand-ins are held
        with pyconv.no_grad():
            inputs = list(map(stand_in, input_shape)) if isinstance(input_shape, list) else stand_in(input_shape)
            return shapes_of(self.forward(inputs, training=False))

    @property
    def input(self) -> Any:
        """The symbolic input of the layer's first call."""
        return self._first_node().inputs

    @property
    def output(self) -> Any:
        """The symbolic result of the layer's first call. `Model(model.inputs, layer.output)` computes it."""
        return self._first_node().outputs

    def _first_node(self) -> Node:
        if not self._nodes:
            raise AttributeError(f"{self.name} is not part of a model with an Input yet")
        return self._nodes[0]

    # Weights

    def add_weight(
        self,
        shape: Sequence[int] = (),
        initializer: Any = "glorot_uniform",
        *,
        trainable: bool = True,
        regularizer: Any = None,
        name: str | None = None,
        **others: Any,
    ) -> nn.Parameter:
        """Make a weight of this layer."""
        refuse_others("add_weight", others)
        name = name or f"variable_{len(self._variables)}"
        parameter = self._weight(name, shape, initializer, regularizer, learns=trainable)
        self.register_parameter(f"_weight_{len(self._variables)}", parameter)
        return parameter

    def _weight(
        self,
        name: str,
        shape: Sequence[int],
        initializer: Any,
        regularizer: Any = None,
        order: Sequence[int] | None = None,
        stored_shape: Sequence[int] | None = None,
        learns: bool = True,
    ) -> nn.Parameter:
        """`shape` is Keras's. See `Variable` for the `order` in which it is stored."""
        shape = tuple(positive_integer(self.name, f"each size of its {name}", size) for size in shape)
        _charge(4 * math.prod(shape), f"{self.name}'s {name} of shape {shape}")
        stored_shape = stored_shape or [shape[dim] for dim in order or range(len(shape))]
        parameter = nn.Parameter(pyconv.zeros(stored_shape, device=default_device()), learns and self._trainable)
        variable = Variable(parameter, name, shape, order, regularizers.get(regularizer), learns, f"{self.name}/{name}")
        if _bytes_left.get() is None:
            variable.assign(initializers.get(initializer)(shape, dtype="float32"))
        self._variables = sorted([*self._variables, variable], key=lambda each: not each.learns)
        return parameter

    def _sublayers(self) -> list[Layer]:
        """The layers directly inside this one, also those in plain lists and in containers of `nn`."""

        def within(item: Any) -> Iterator[Layer]:
            if isinstance(item, Layer):
                yield item
            else:
                for each in item.values() if hasattr(item, "values") else item:
                    if isinstance(each, (Layer, list, tuple, dict, nn.ModuleList, nn.ModuleDict)):
                        yield from within(each)

        return list(dict.fromkeys(within(list(vars(self).values()))))

    def _flattened(self) -> list[Layer]:
        """This layer and all inside it, each once."""
        return list(dict.fromkeys([self, *(inner for layer in self._sublayers() for inner in layer._flattened())]))

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, nn.Module) and not isinstance(value, Layer | nn.ModuleList | nn.ModuleDict):
            value = FAMILY.get({"class_name": "TorchModuleWrapper", "config": {"module": value}})
        super().__setattr__(name, value)

    @property
    def weights(self) -> list[Variable]:
        """The layer's own weights, and then those of the layers inside it."""
        return [variable for layer in self._flattened() for variable in layer._variables]

    @property
    def trainable_weights(self) -> list[Variable]:
        """Those that `fit` changes by their gradients."""
        return [variable for variable in self.weights if variable.trainable]

    @property
    def non_trainable_weights(self) -> list[Variable]:
        """Running statistics, and the weights of frozen layers."""
        return [variable for variable in self.weights if not variable.trainable]

    variables, trainable_variables, non_trainable_variables = weights, trainable_weights, non_trainable_weights

    @property
    def trainable(self) -> bool:
        """False freezes the layer and all inside it. A frozen batch norm also keeps to its running statistics."""
        return self._trainable

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self._trainable = bool(trainable)
        parts: list[Variable | Layer] = [*self._variables, *self._sublayers()]
        for part in parts:
            part.trainable = self._trainable

    @property
    def device(self) -> pyconv.device:
        """Where the weights are, or would be."""
        return next((variable.tensor.device for variable in self.weights), None) or default_device()

    def get_weights(self) -> list[Any]:
        """Copies of all weights as NumPy arrays, in Keras's layouts."""
        return [variable.numpy() for variable in self.weights]

    def set_weights(self, arrays: Sequence[Any]) -> None:
        """The inverse of `get_weights`. On an error nothing is changed."""
        assign_all(self.name, self.weights, arrays)

    def count_params(self) -> int:
        """How many numbers the weights hold."""
        return sum(math.prod(variable.shape) for variable in self.weights)

    def get_config(self) -> Config:
        own = Configurable.get_config(self) if type(self).__init__ is not Layer.__init__ else {}
        return {"name": self.name, "trainable": self.trainable, "dtype": "float32"} | own

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"


def assign_all(owner: str, variables: Sequence[Variable], arrays: Sequence[Any]) -> None:
    if len(arrays) != len(variables):
        raise ValueError(f"{owner} has {len(variables)} weights, but got {len(arrays)}")
    values = [variable.from_keras(array) for variable, array in zip(variables, arrays, strict=True)]
    for variable, value in zip(variables, values, strict=True):
        variable.tensor.detach().copy_(value)
