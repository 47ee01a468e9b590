"""Seeing inside a network: its filters, its feature maps, and where it looks.

The plots return a Matplotlib figure, and save it if given a `path`.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import pyconv
from pyconv import nn
from pyconv._files import StrPath
from pyconv._plots import literal, new_figure, saved
from pyconv._tensor import Tensor
from pyconv.nn import functional as F
from pyconv.nn.evaluation import evaluating
from pyconv.ops.host import on_host

__all__ = ["feature_maps", "grad_cam", "plot_feature_maps", "plot_filters", "plot_heatmaps"]

Layer = nn.Module | str


def feature_maps(model: nn.Module, images: Tensor, layer: Layer) -> Tensor:
    """What `layer`, a submodule or its name, gives when the model runs on `images` in evaluation mode."""
    with _tapped(model, layer, Tensor.clone) as taps, pyconv.no_grad():
        model(images)
    return taps[0]


def grad_cam(model: nn.Module, images: Tensor, layer: Layer, classes: Any = None) -> Tensor:
    """Where each image speaks for its class: Grad-CAM (Selvaraju and others, 2017), as (N, H, W) from 0 to 1.

    `layer` is usually the last with a map, such as a ResNet's "layer4". `classes` is a class, or one for each image;
    by default the predicted ones. The model's mode, statistics and gradients stay as they were.
    """
    with pyconv.enable_grad():
        with _tapped(model, layer, lambda output: output.detach().clone().requires_grad_()) as taps:
            scores = model(images)
        if taps[0].ndim != 4 or scores.ndim != 2:
            raise ValueError(
                f"grad_cam: expected maps (N, C, H, W) from the layer and scores (N, classes) from the model, got "
                f"{tuple(taps[0].shape)} and {tuple(scores.shape)}"
            )
        chosen = scores.argmax(1) if classes is None else pyconv.as_tensor(classes, device=scores.device)
        total = scores.gather(1, chosen.expand(len(scores))[:, None]).sum()
        (slopes,) = pyconv.autograd.grad(total, taps[0])
    heat = (taps[0].detach() * slopes.mean((2, 3), True)).sum(1, True).relu()
    heat = F.interpolate(heat, images.shape[-2:], mode="bilinear")[:, 0]
    peak = heat.amax((1, 2), True)
    return heat / peak.masked_fill(peak == 0, 1)


@contextlib.contextmanager
def _tapped(model: nn.Module, layer: Layer, keep: Callable[[Tensor], Tensor]) -> Iterator[list[Tensor]]:
    """Evaluation mode, in which `keep(output)` of the layer is collected. The model goes on with a copy of that."""
    taps: list[Tensor] = []

    def tap(_: nn.Module, args: Any, output: Tensor) -> Tensor:
        taps.append(keep(output))
        return taps[-1].clone()

    handle = (model.get_submodule(layer) if isinstance(layer, str) else layer).register_forward_hook(tap)
    with handle, evaluating(model):
        yield taps
    if len(taps) != 1:
        name = repr(layer) if isinstance(layer, str) else type(layer).__name__
        raise ValueError(f"the model calls the layer {name} {len(taps)} times; choose one that it calls once")


def plot_filters(filters: Any, path: StrPath | None = None, limit: int = 64) -> Any:
    """Draws the first `limit` filters of a convolution, or of a weight (K, C, R, S).

    Filters over three channels are drawn in colour. Of others, each channel is a tile: red above zero, blue below.
    """
    weights = on_host(getattr(filters, "weight", filters))
    if weights.ndim != 4:
        raise ValueError(f"plot_filters: expected a convolution, or a weight (K, C, R, S); got shape {weights.shape}")
    weights = weights[:limit]
    if weights.shape[1] == 3:
        return _plot_tiles(_scaled(weights).transpose(0, 2, 3, 1) / 2 + 0.5, path)
    channels = weights[:, :limit]
    tiles = _scaled(channels).reshape(-1, *channels.shape[2:])
    return _plot_tiles(tiles, path, channels.shape[1] if channels.shape[1] > 1 else None)


def plot_feature_maps(maps: Any, path: StrPath | None = None, limit: int = 64) -> Any:
    """Draws the first `limit` channels of one image's maps (C, H, W), each scaled to its own largest value."""
    values = on_host(maps)
    values = values[0] if values.ndim == 4 and len(values) == 1 else values
    if values.ndim != 3:
        raise ValueError(f"plot_feature_maps: expected the maps of one image, (C, H, W); got shape {values.shape}")
    return _plot_tiles(_scaled(values[:limit]), path)


def plot_heatmaps(
    images: Any, heatmaps: Any, titles: Sequence[str] | None = None, path: StrPath | None = None, columns: int = 4
) -> Any:
    """Draws heat maps from 0 to 1, such as `grad_cam`'s, over their images (C, H, W)."""
    if len(heatmaps) != len(images) or (titles is not None and len(titles) != len(images)):
        raise ValueError(f"plot_heatmaps: expected a heat map, and any title, for each of the {len(images)} images")
    figure, panels = image_panels(images, columns, 2.6)
    for number, axes in enumerate(panels):
        extent = axes.images[0].get_extent()
        axes.imshow(on_host(heatmaps[number]), cmap="turbo", alpha=0.5, vmin=0, vmax=1, extent=extent)
        axes.set_title(literal(titles[number]) if titles else "", size=10)
    return saved(figure, path)


def image_panels(images: Any, columns: int, inches: float) -> tuple[Any, list[Any]]:
    """A figure, and its panel for each (C, H, W) image. Floats outside 0 to 1 are stretched to that range."""
    if not len(images) or columns < 1:
        raise ValueError(f"expected at least one image and one column, got {len(images)} and {columns}")
    columns = min(columns, len(images))
    rows = -(-len(images) // columns)
    figure, panels = new_figure(inches * columns, inches * rows + 0.2), []
    for number in range(len(images)):
        pixels = on_host(images[number])
        if pixels.ndim != 3 or len(pixels) not in (1, 3):
            raise ValueError(f"expected images of shape (1, H, W) or (3, H, W), got {pixels.shape}")
        pixels = pixels / 255 if pixels.dtype == np.uint8 else pixels
        if pixels.min() < 0 or pixels.max() > 1:
            pixels = (pixels - pixels.min()) / (np.ptp(pixels) or 1)
        panels.append(figure.add_subplot(rows, columns, number + 1))
        panels[-1].imshow(np.broadcast_to(pixels, (3, *pixels.shape[1:])).transpose(1, 2, 0))
        panels[-1].set(autoscale_on=False)
        panels[-1].set_axis_off()
    return figure, panels


def _scaled(items: np.ndarray) -> np.ndarray:
    """Each item over its largest magnitude."""
    peaks = np.abs(items).max(tuple(range(1, items.ndim)), keepdims=True)
    return items / np.where(peaks > 0, peaks, 1)


def _plot_tiles(tiles: np.ndarray, path: StrPath | None, columns: int | None = None) -> Any:
    """One mosaic, which draws far faster than a panel for each tile. The gaps are NaN, which is left blank."""
    count, height, width = tiles.shape[:3]
    columns = columns or min(count, max(8, int(np.ceil(np.sqrt(count)))))
    rows, gap = -(-count // columns), 1 + height // 24
    mosaic = np.full((rows * columns, height + gap, width + gap, *tiles.shape[3:]), np.nan)
    mosaic[:count, :height, :width] = tiles
    mosaic = mosaic.reshape(rows, columns, *mosaic.shape[1:]).swapaxes(1, 2)
    mosaic = mosaic.reshape(rows * (height + gap), columns * (width + gap), *tiles.shape[3:])[:-gap, :-gap]
    figure = new_figure(*(7 * side / max(mosaic.shape[:2]) + 0.2 for side in mosaic.shape[1::-1]))
    axes = figure.subplots()
    if tiles.ndim == 4:
        axes.imshow(np.nan_to_num(mosaic, nan=1), interpolation="nearest")
    else:
        signed = tiles.min() < 0
        axes.imshow(mosaic, "coolwarm" if signed else "magma", vmin=-int(signed), vmax=1, interpolation="nearest")
    axes.set_axis_off()
    return saved(figure, path)
