"""Inputs, dense layers, activations, dropout, changes of shape, and the user's own code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import pyconv
from pyconv import nn
from pyconv._arguments import positive_integer
from pyconv._tensor import Tensor
from pyconv.keras import activations, initializers, regularizers
from pyconv.keras.config import Config, Family
from pyconv.keras.layers.base import FAMILY, KerasTensor, Layer, Node
from pyconv.keras.tensors import channels_first, channels_last, default_device, elementwise
from pyconv.keras.variable import Variable
from pyconv.nn import functional as F


class InputLayer(Layer):
    """Where a model starts. `shape` leaves out the batch, and None in it is a size that may vary."""

    def __init__(
        self,
        shape: Sequence[int | None] | None = None,
        batch_size: int | None = None,
        dtype: str | None = None,
        *,
        batch_shape: Sequence[int | None] | None = None,
        **others: Any,
    ) -> None:
        super().__init__(**others)
        shape = self._declared_shape if shape is None else shape
        if not isinstance(batch_shape if shape is None else shape, list | tuple):
            raise ValueError(f"Input: expected a shape such as (28, 28, 1), got {shape!r}")
        sizes = batch_shape or (batch_size, *shape)  # type: ignore[misc]
        self.batch_shape = tuple(n if n is None else positive_integer("Input", "each size", n) for n in sizes)
        self.dtype, self.built = dtype or "float32", True
        node = Node(self, [], {})
        node.outputs = KerasTensor(self.batch_shape, node, self.dtype)
        self._nodes.append(node)

    def get_config(self) -> Config:
        return {"name": self.name, "batch_shape": list(self.batch_shape), "dtype": self.dtype}


def Input(shape: Sequence[int | None] | None = None, batch_size: int | None = None, **options: Any) -> KerasTensor:
    """A symbolic batch, for `Sequential` or `Model`. See `InputLayer`."""
    return InputLayer(shape, batch_size, **options).output  # type: ignore[no-any-return]


def _activation(identifier: Any) -> Any:
    """As `activations.get`, but a file may also describe a layer, such as `LeakyReLU`."""
    is_layer = isinstance(identifier, dict) and identifier["class_name"] != "function"
    return FAMILY.get(identifier) if is_layer else activations.get(identifier)


class Affine(Layer):
    """A layer that ends in a bias and an activation."""

    def __init__(
        self, activation: Any, use_bias: bool, bias_initializer: Any, bias_regularizer: Any, **others: Any
    ) -> None:
        super().__init__(**others)
        self.activation = _activation(activation)
        self.use_bias = use_bias
        self.bias_initializer = initializers.get(bias_initializer)
        self.bias_regularizer = regularizers.get(bias_regularizer)
        self.bias: Any = None

    def _add_bias(self, size: int) -> None:
        if self.use_bias:
            self.bias = self._weight("bias", (size,), self.bias_initializer, self.bias_regularizer)

    @property
    def kernel(self) -> Variable:
        """The kernel in Keras's layout. `weight` is the same in PyTorch's."""
        return self._variables[0]


class Dense(Affine):
    """`activation(x @ kernel + bias)`, over the last dimension."""

    def __init__(
        self,
        units: int,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        **others: Any,
    ) -> None:
        super().__init__(activation, use_bias, bias_initializer, bias_regularizer, **others)
        self.units = positive_integer("Dense", "units", units)
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.kernel_regularizer = regularizers.get(kernel_regularizer)

    def build(self, input_shape: Any) -> None:
        shape = input_shape[-1], self.units
        self.weight = self._weight("kernel", shape, self.kernel_initializer, self.kernel_regularizer, (1, 0))
        self._add_bias(self.units)

    def call(self, x: Tensor) -> Any:
        return self.activation(F.linear(x, self.weight, self.bias))


class Activation(Layer):
    """A function of `keras.activations`, or its name."""

    def __init__(self, activation: Any, **others: Any) -> None:
        super().__init__(**others)
        self.activation = _activation(activation)

    def call(self, x: Tensor) -> Any:
        return self.activation(x)


class ReLU(Layer):
    """See `activations.relu`."""

    def __init__(
        self, max_value: float | None = None, negative_slope: float = 0.0, threshold: float = 0.0, **others: Any
    ) -> None:
        super().__init__(**others)
        self.max_value, self.negative_slope, self.threshold = max_value, negative_slope, threshold

    def call(self, x: Tensor) -> Tensor:
        return activations.relu(x, self.negative_slope, self.max_value, self.threshold)


class LeakyReLU(Layer):
    """`x`, times `negative_slope` where it is negative."""

    def __init__(self, negative_slope: float = 0.3, **others: Any) -> None:
        self.negative_slope = others.pop("alpha", negative_slope)
        super().__init__(**others)

    def call(self, x: Tensor) -> Tensor:
        return activations.relu(x, self.negative_slope)


class Softmax(Layer):
    """Probabilities along `axis`."""

    def __init__(self, axis: int = -1, **others: Any) -> None:
        super().__init__(**others)
        self.axis = axis

    def call(self, x: Tensor) -> Tensor:
        return activations.softmax(x, self.axis)


class Seeded(Layer):
    """A random layer. With a `seed` it has a stream of its own, whose place is a buffer in `state_dict`."""

    stream: Tensor

    def __init__(self, seed: int | None, **others: Any) -> None:
        super().__init__(**others)
        self.seed = seed
        if seed is not None:
            self.register_buffer("stream", pyconv.Generator().manual_seed(seed).get_state())

    def _drawing(self, draw: Callable[[], Any]) -> Any:
        if self.seed is None:
            return draw()
        with pyconv.random.fork_rng():
            pyconv.set_rng_state(self.stream)
            result = draw()
            self.stream = pyconv.get_rng_state()
        return result


class Dropout(Seeded):
    """In training, zeroes the share `rate` of the values, and scales up the rest."""

    def __init__(self, rate: float, *, seed: int | None = None, **others: Any) -> None:
        super().__init__(seed, **others)
        if not 0 <= rate < 1:
            raise ValueError(f"{type(self).__name__}: rate must be at least 0 and under 1, got {rate}")
        self.rate = rate

    def call(self, x: Tensor, training: bool = False) -> Any:
        return self._drawing(lambda: self._drop(x)) if training else x

    def _drop(self, x: Tensor) -> Tensor:
        return elementwise(lambda x: F.dropout(x, self.rate), x)


class SpatialDropout2D(Dropout):
    """Dropout of whole channels."""

    def _drop(self, x: Tensor) -> Tensor:
        return channels_last(F.dropout2d(channels_first(x), self.rate))


class Flatten(Layer):
    """One row a sample, in the order height, width, channel."""

    def call(self, x: Tensor) -> Any:
        return x.flatten(1) if x.ndim > 1 else x.unsqueeze(1)


class Reshape(Layer):
    """Gives each sample another shape, in which one size may be -1."""

    def __init__(self, target_shape: Sequence[int], **others: Any) -> None:
        super().__init__(**others)
        self.target_shape = tuple(target_shape)

    def call(self, x: Tensor) -> Any:
        return x.reshape(len(x), *self.target_shape)


class Permute(Layer):
    """Reorders the dimensions after the batch, which count from 1. `(3, 1, 2)` puts channels first."""

    def __init__(self, dims: Sequence[int], **others: Any) -> None:
        super().__init__(**others)
        self.dims = tuple(dims)

    def call(self, x: Tensor) -> Any:
        return channels_first(x) if self.dims == (3, 1, 2) else x.permute(0, *self.dims)


class Lambda(Layer):
    """A function of tensors. A file holds its name alone, so loading needs it in `custom_objects`."""

    def __init__(self, function: Any, *, arguments: dict[str, Any] | None = None, **others: Any) -> None:
        others.pop("output_shape", None)  # only a hint for inference
        super().__init__(**others)
        if isinstance(function, list) or (isinstance(function, dict) and function["class_name"] != "function"):
            raise ValueError(f"the Lambda layer {self.name} holds code, and pyconv never runs code from a file")
        self.function = Family("function").get(function)
        self.arguments = arguments or {}

    def call(self, x: Any) -> Any:
        return self.function(x, **self.arguments)


class TorchModuleWrapper(Layer):
    """Any `nn.Module` as a layer. It gets its inputs as they are, so images for it have channels first."""

    _takes_integers = True

    def __init__(self, module: nn.Module, **others: Any) -> None:
        super().__init__(**others)
        if not isinstance(module, nn.Module):
            raise TypeError(f"expected a layer or an nn.Module, got {type(module).__name__}")
        self.add_module("module", module.to(default_device()))
        self.built = True
        tensors = [*module.named_parameters(), *module.named_buffers()]
        self._variables += [
            Variable(tensor, name, tuple(tensor.shape), learns=isinstance(tensor, nn.Parameter), path=name)
            for name, tensor in tensors
        ]

    def _flattened(self) -> list[Layer]:
        buffers = dict(self.module.named_buffers())  # unlike parameters, they are replaced when the module moves
        for variable in self._variables:
            variable.tensor = buffers.get(variable.name, variable.tensor)
        return [self]

    def call(self, inputs: Any, training: bool = False) -> Any:
        if self.module.training != (training := training and self.trainable):
            self.module.train(training)
        return self.module(*inputs) if isinstance(inputs, list | tuple) else self.module(inputs)

    def get_config(self) -> Config:
        raise TypeError(
            f"Keras's files cannot describe {type(self.module).__name__}, an nn.Module; "
            "use save_weights, or pyconv.save(module.state_dict(), path)"
        )
