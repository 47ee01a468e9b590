"""A step of the grid detector and of style transfer, beside the same work as a PyTorch user would write it."""

import itertools
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

import pyconv
from bench.modes import Mode, array_of, modes
from bench.timing import Entry, Figures, Options, Rows, race
from bench.training import TOLERANCE
from pyconv.vision import detection, models, style

CLASSES = 10


def twin(layers: list[Any]) -> torch.nn.Sequential:
    """PyTorch's layers, with the same weights."""
    nn, made = torch.nn, []
    for layer in layers:
        match type(layer).__name__:
            case "Conv2d":
                shape = layer.in_channels, layer.out_channels, layer.kernel_size
                made.append(nn.Conv2d(*shape, padding=layer.padding, bias=layer.bias is not None))
            case "BatchNorm2d":
                made.append(nn.BatchNorm2d(layer.num_features))
            case "MaxPool2d":
                made.append(nn.MaxPool2d(layer.kernel_size))
            case "ReLU":
                made.append(nn.ReLU(inplace=True))
            case other:
                raise ValueError(f"no twin for {other}")
        made[-1].load_state_dict({key: torch.tensor(array_of(value)) for key, value in layer.state_dict().items()})
    return nn.Sequential(*made)


def torch_grid_loss(predictions: torch.Tensor, encoded: torch.Tensor) -> torch.Tensor:
    present = (encoded[:, :1] >= 0).to(predictions.dtype)
    confidence = F.binary_cross_entropy_with_logits(predictions[:, :1], present, reduction="sum")
    boxes = ((predictions[:, 1:5] - encoded[:, 1:]).abs() * present).sum()
    classes = F.cross_entropy(predictions[:, 5:], encoded[:, 0].long(), ignore_index=-1, reduction="sum")
    return (confidence + 2 * boxes + classes) / present.sum().clamp(min=1)


def torch_style_cost(content: torch.Tensor, painting: torch.Tensor, features: torch.nn.Sequential) -> Any:
    """`StyleCost` with its default weights and layers."""
    mean, std = content.new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    features.requires_grad_(False)

    def describe(image: torch.Tensor) -> tuple[torch.Tensor, list[torch.Tensor]]:
        maps = list(itertools.accumulate(features, lambda x, layer: layer(x), initial=(image - mean) / std))[1:]
        flat = [maps[layer].flatten(2) for layer in style.STYLE_LAYERS]
        return maps[style.CONTENT_LAYERS[0]], [each @ each.mT / each.shape[2] for each in flat]

    wanted_maps, wanted_grams = describe(content)[0], describe(painting)[1]

    def cost(image: torch.Tensor) -> torch.Tensor:
        maps, grams = describe(image)
        roughness = image.diff(dim=2).square().mean() + image.diff(dim=3).square().mean()
        return F.mse_loss(maps, wanted_maps) + 30 * sum(map(F.mse_loss, grams, wanted_grams)) + 10 * roughness

    return cost


def _entry(mode: Mode, loss_of: Any, parameters: list[Any]) -> Entry:
    mode.activate()
    options = {"fused": True, "capturable": mode.graphed} if mode.tuned else {}
    optimizer, forward = mode.lib.optim.Adam(parameters, 1e-3, **options), mode.compile(loss_of)

    def plain_step() -> Any:
        optimizer.zero_grad()
        loss = forward()
        loss.backward()
        optimizer.step()
        return loss

    step = mode.capture(plain_step)
    if mode.tuned:
        step()
        return mode.entry(step)
    with mode.exactly():
        loss = step().item()
        grads = np.concatenate([array_of(each.grad).ravel() for each in parameters])
        return mode.entry(step, [loss, grads, step().item()])


def _placed(mode: Mode, model: Any) -> Any:
    return model.to(mode.device, memory_format=torch.channels_last) if mode.tuned else model.to(mode.device)


def detector_entry(mode: Mode, batch: int, image: tuple[int, int, int], stride: int) -> Entry:
    pyconv.manual_seed(0)
    rng, model = np.random.default_rng(0), detection.GridDetector(CLASSES, image[0], stride)
    corners = np.sort(rng.random((batch, 4, 2, 2)) * image[:0:-1], 2).reshape(batch, 4, 4)
    targets = [{"boxes": boxes, "labels": rng.integers(CLASSES, size=4)} for boxes in corners]
    encoded = mode.tensor(array_of(detection.encode_targets(targets, image[1:], stride)))
    images, ours = mode.tensor(rng.random((batch, *image), np.float32)), mode.lib is pyconv
    network = _placed(mode, model if ours else twin([*model.features, model.head]))
    loss = detection.grid_loss if ours else torch_grid_loss
    return _entry(mode, lambda: loss(network(images), encoded), list(network.parameters()))


def style_entry(mode: Mode, size: tuple[int, int]) -> Entry:
    """Random weights, which need no download, and the same steps as trained ones."""
    pyconv.manual_seed(0)
    rng, features = np.random.default_rng(0), models.vgg16().features[: max(style.STYLE_LAYERS) + 1]
    content, painting, image = (mode.tensor(rng.random((1, 3, *size), np.float32) ** power) for power in (1, 2, 3))
    if mode.lib is pyconv:
        cost = style.StyleCost(content, painting, _placed(mode, features))
    else:
        cost = torch_style_cost(content, painting, _placed(mode, twin(list(features))))
    return _entry(mode, partial(cost, image.requires_grad_()), [image])


def measure(entry: Any, options: Options, *arguments: Any) -> Figures:
    return race({mode.name: entry(mode, *arguments) for mode in modes(options)}, TOLERANCE, 0.6 * options.effort)


def rows(options: Options) -> Rows:
    return {
        "detector, 32 of 1×96×96": partial(measure, detector_entry, options, 32, (1, 96, 96), 8),
        "detector, 8 of 3×192×256": partial(measure, detector_entry, options, 8, (3, 192, 256), 16),
        "style transfer, 128×128": partial(measure, style_entry, options, (128, 128)),
        "style transfer, 256×384": partial(measure, style_entry, options, (256, 384)),
    }
