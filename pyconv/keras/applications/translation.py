"""From a network of `pyconv.vision.models` to Keras layers with the same weights."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pyconv import nn
from pyconv.keras import layers
from pyconv.keras.config import one_of
from pyconv.keras.models import Model, wiring
from pyconv.vision.models.weights import IMAGENET_STD, WeightsEnum


class Translator:
    """Applies to a symbolic tensor the Keras layer that does what a module does. `copies` takes its weights too."""

    def __init__(self, copies: bool) -> None:
        self.copies = copies

    def _with(self, layer: layers.Layer, x: Any, *tensors: Any) -> Any:
        y = layer(x)
        for variable, tensor in zip(layer.weights, tensors if self.copies else ()):
            variable.tensor.detach().copy_(tensor.detach())
        return y

    def conv(self, module: Any, x: Any, name: str, activation: str | None = None) -> Any:
        same = module.stride == (1, 1)
        if not same and any(module.padding):
            x = layers.ZeroPadding2D(module.padding, name=f"{name}_pad")(x)
        options: dict[str, Any] = {"activation": activation, "use_bias": module.bias is not None, "name": name}
        layer = layers.Conv2D(
            module.out_channels, module.kernel_size, module.stride, "same" if same else "valid", **options
        )
        return self._with(layer, x, module.weight, module.bias)

    def norm(self, module: Any, x: Any, name: str) -> Any:
        layer = layers.BatchNormalization(epsilon=module.eps, name=name)
        return self._with(layer, x, module.weight, module.bias, module.running_mean, module.running_var)

    def dense(self, module: Any, x: Any, name: str, activation: Any, units: int | None = None) -> Any:
        return self._with(
            layers.Dense(units or module.out_features, activation, name=name), x, module.weight, module.bias
        )


def application(
    name: str,
    summary: str,
    network: Callable[..., nn.Module],
    imagenet: WeightsEnum,
    body: Callable[[Translator, Any, Any], Any],
    top: Callable[[Translator, Any, Any, int, Any], Any],
) -> Callable[..., Model]:
    """A function such as `VGG16`, from what translates the network's body and its top."""

    def construct(
        include_top: bool = True,
        weights: Any = "imagenet",
        input_tensor: Any = None,
        input_shape: Sequence[int | None] | None = None,
        pooling: str | None = None,
        classes: int = 1000,
        classifier_activation: Any = "softmax",
        name: str = name.lower(),
    ) -> Model:
        one_of(name, "pooling", pooling, None, "avg", "max")
        is_file = isinstance(weights, str | os.PathLike) and os.path.isfile(weights)
        if weights not in (None, "imagenet") and not is_file and not isinstance(weights, type(imagenet)):
            raise ValueError(f"{name}: weights must be None, 'imagenet' or a Keras file that exists, got {weights!r}")
        published = None if is_file else imagenet if weights == "imagenet" else weights
        if input_tensor is None:
            input_tensor = layers.Input(input_shape or ((224, 224, 3) if include_top else (None, None, 3)))
        if published and (input_tensor.shape[-1] != 3 or (include_top and classes != 1000)):
            raise ValueError(f"{name}: ImageNet's weights need 3 channels, and with include_top 1000 classes")

        source: Any = network(published)
        first = next(module for module in source.modules() if isinstance(module, nn.Conv2d)).weight.detach()
        # The weights expect RGB over its deviation, where `preprocess_input` gives BGR. The means agree within 0.5.
        first.copy_((first / first.new_tensor(np.multiply(IMAGENET_STD, 255)).reshape(3, 1, 1)).flip(1))
        translator = Translator(copies=bool(published))
        x = body(translator, source, input_tensor)
        if include_top:
            x = top(translator, source, x, classes, classifier_activation)
        elif pooling:
            x = (layers.GlobalAveragePooling2D if pooling == "avg" else layers.GlobalMaxPooling2D)()(x)
        model = Model(wiring.sources(x), x, name=name)
        if is_file:
            model.load_weights(weights)
        return model

    construct.__name__ = construct.__qualname__ = name
    construct.__doc__ = f"{summary} `weights` is 'imagenet', None, a Keras file, or one of `{type(imagenet).__name__}`."
    return construct
