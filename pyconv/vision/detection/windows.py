"""Sliding a classifier over a large image in one pass, as in OverFeat (Sermanet and others, 2014)."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import pyconv
from pyconv import nn
from pyconv._tensor import Tensor
from pyconv.ops.base import as_pair
from pyconv.ops.host import beside

_IDLE = (nn.Flatten, nn.Identity, nn.Dropout, nn.Dropout1d, nn.Dropout2d)
_WINDOWED = (nn.Conv2d, nn.MaxPool2d, nn.AvgPool2d)
_BY_CHANNEL = (nn.BatchNorm1d, nn.BatchNorm2d, nn.PReLU, nn.LocalResponseNorm, nn.Softmax, nn.LogSoftmax)
_BY_ELEMENT = (
    nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.ELU, nn.SELU, nn.GELU, nn.SiLU, nn.Mish, nn.Softplus,
    nn.Sigmoid, nn.Tanh, nn.Hardtanh, nn.Hardsigmoid, nn.Hardswish,
)  # fmt: skip


class SlidingWindows(nn.Module):
    """Gives (N, classes, rows, columns): entry (i, j) is for the `window` whose corner is at (i, j) times `stride`."""

    def __init__(self, layers: nn.Sequential, window: tuple[int, int], stride: tuple[int, int]) -> None:
        super().__init__()
        self.layers, self.window, self.stride = layers, window, stride

    def forward(self, images: Tensor) -> Tensor:
        rows, columns = ((n - size) // step + 1 for n, size, step in zip(images.shape[-2:], self.window, self.stride))
        if min(rows, columns) < 1:
            raise ValueError(f"images of {tuple(images.shape[-2:])} are smaller than the window, {self.window}")
        return self.layers(images)[..., :rows, :columns]  # a classifier may ignore its window's last rows


class _Call(NamedTuple):
    name: str
    layer: Any
    input: Tensor
    output: Tensor


def dense_to_conv(model: nn.Module, input_shape: Sequence[int], exact: bool = True) -> SlidingWindows:
    """A copy of a classifier of (C, H, W) images, with convolutions for its linear layers, in evaluation mode.

    The model must be a chain of layers from `nn`. One that pads would see a window's neighbours in place of the
    padding, so it is refused, unless `exact` is False.
    """
    if len(input_shape) != 3:
        raise ValueError(f"dense_to_conv: input_shape is (channels, height, width), got {tuple(input_shape)}")
    layers, stride, extent = [], np.ones(2, int), tuple(input_shape[1:])
    for call in _chain(copy.deepcopy(model).eval(), input_shape):
        if type(call.layer) in _IDLE:
            continue
        layers.append(_spatial(call, extent))
        if type(call.layer) in _WINDOWED and exact and _pads(call):
            raise ValueError(
                f"dense_to_conv: {call.name} pads its input, so one pass would differ from window by window near "
                "each window's edge; train without padding, or accept that with exact=False"
            )
        if isinstance(layers[-1], _WINDOWED):
            stride *= as_pair("stride", layers[-1].stride)
            extent = tuple(call.output.shape[2:]) or (1, 1)
    if extent != (1, 1):
        raise ValueError(f"dense_to_conv: the model ends in a map of {extent}, so it is not a classifier")
    return SlidingWindows(
        nn.Sequential(*layers), as_pair("size", input_shape[1:]), as_pair("stride", stride.tolist())
    ).eval()


def _chain(model: nn.Module, input_shape: Sequence[int]) -> list[_Call]:
    """The layers in the order of their calls, each of which must take what the last one gave."""
    names = {layer: name for name, layer in model.named_modules() if not list(layer.children())}
    inputs: list[Tensor] = []
    calls: list[_Call] = []

    def after(layer: nn.Module, _: Any, output: Any) -> None:
        name = f"layer {names[layer]} ({type(layer).__name__})"
        if not isinstance(output, Tensor):
            raise ValueError(f"dense_to_conv: {name} does not give one tensor")
        calls.append(_Call(name, layer, inputs[-1], output.clone()))

    handles = [layer.register_forward_hook(after) for layer in names]
    handles += [layer.register_forward_pre_hook(lambda _, args: inputs.append(args[0].clone())) for layer in names]
    weight = next(model.parameters(), pyconv.zeros(0))
    # Faint and strong images, so that a function between the layers cannot pass for doing nothing.
    noise = np.random.default_rng(0).normal(size=(3, *input_shape)) * np.reshape([0.1, 1, 100], (3, 1, 1, 1))
    probe = beside(weight, noise, weight.dtype)
    with pyconv.no_grad():
        result = model(probe.clone())
    for handle in handles:
        handle.remove()
    taken = [*((call.name, call.input) for call in calls), ("its result", result)]
    for given, (name, got) in zip([probe, *(call.output for call in calls)], taken):
        if not (isinstance(got, Tensor) and got.shape in (given.shape, given.flatten(1).shape)) or not pyconv.equal(
            given.flatten(), got.flatten()
        ):
            raise ValueError(
                f"dense_to_conv: before {name}, the model does more than flatten. It must be one chain of layers: "
                "use nn.ReLU() for F.relu, and so on"
            )
    return calls


def _spatial(call: _Call, extent: tuple[int, ...]) -> Any:
    """The layer that does the same at every place of a map. One window's part of that map has the size `extent`."""
    layer, kind, flat = call.layer, type(call.layer), call.input.ndim == 2
    if kind is nn.Linear and flat:
        weight = layer.weight.reshape(layer.out_features, -1, *extent)
        conv = nn.Conv2d(weight.shape[1], layer.out_features, extent, bias=False)
        conv.weight, conv.bias = nn.Parameter(weight.detach(), layer.weight.requires_grad), layer.bias
        return conv
    if kind in (nn.AdaptiveAvgPool2d, nn.AdaptiveMaxPool2d):
        parts = call.output.shape[2:]
        if not any(size % count for size, count in zip(extent, parts)):
            kernel = [size // count for size, count in zip(extent, parts)]
            stride = [size if count > 1 else 1 for size, count in zip(kernel, parts)]
            return (nn.AvgPool2d if kind is nn.AdaptiveAvgPool2d else nn.MaxPool2d)(tuple(kernel), tuple(stride))
    if kind in _BY_CHANNEL and (not flat or extent == (1, 1)) and getattr(layer, "track_running_stats", True):
        if kind is nn.BatchNorm1d:
            norm = nn.BatchNorm2d(layer.num_features, layer.eps, layer.momentum, layer.affine)
            norm.to(call.input.device, call.input.dtype).load_state_dict(layer.state_dict())
            return norm
        if kind not in (nn.Softmax, nn.LogSoftmax):
            return layer
        if layer.dim in (None, 1, 1 - call.input.ndim):
            return kind(dim=1)
    if kind in _WINDOWED + _BY_ELEMENT:
        return layer
    raise ValueError(f"dense_to_conv: {call.name} cannot be shared between windows")


def _pads(call: _Call) -> bool:
    """Whether the layer reaches outside its input, by padding or by `ceil_mode`."""
    layer = call.layer
    kernel, stride, dilation = (
        np.array(as_pair(name, getattr(layer, name, 1))) for name in ("kernel_size", "stride", "dilation")
    )
    reach = (np.array(call.output.shape[2:]) - 1) * stride + (kernel - 1) * dilation + 1
    padded = not isinstance(layer.padding, str) and np.any(layer.padding)
    return bool(padded or (reach > call.input.shape[2:]).any())
