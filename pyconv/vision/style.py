"""Neural style transfer (Gatys, Ecker and Bethge, 2016): one image's content, painted in another's style."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import pyconv
from pyconv import nn, optim
from pyconv._arguments import positive_integer
from pyconv._tensor import Tensor
from pyconv.nn import functional as F
from pyconv.vision import models
from pyconv.vision.models.weights import IMAGENET_MEAN, IMAGENET_STD

__all__ = ["StyleCost", "gram_matrix", "stylize"]

CONTENT_LAYERS = (20,)  # relu4_2 in VGG-16's features
STYLE_LAYERS = (1, 6, 11, 18, 25)  # relu1_1 to relu5_1
_RANGE_WEIGHT = 1e3


class _Gram(pyconv.autograd.Function):
    """Both factors are the same, so the gradient is one product and not two; and it comes out channels-last."""

    @staticmethod
    def forward(ctx: Any, pixels: Tensor) -> Tensor:
        ctx.save_for_backward(pixels)
        return pixels.mT @ pixels

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return ctx.saved_tensors[0] @ (grad + grad.mT)


def gram_matrix(maps: Tensor) -> Tensor:
    """The mean over all places of each product of two channels: (N, C, C) for maps (N, C, H, W)."""
    if maps.ndim != 4:
        raise ValueError(f"gram_matrix: expected maps of shape (N, C, H, W), got {tuple(maps.shape)}")
    pixels = maps.flatten(2).mT
    return _Gram.apply(pixels) / pixels.shape[1]


class StyleCost(nn.Module):
    """How far an image is from one image's content and another's style. Images are RGB (N, 3, H, W), from 0 to 1.

    Each cost is a mean squared error, summed over its layers: of the maps for content, and of their Gram matrices
    for style. `smoothness` weighs the differences between neighbouring pixels. The layers are positions in
    `features`, by default those of the pretrained VGG-16, which are frozen and put in evaluation mode.
    """

    def __init__(
        self,
        content: Tensor,
        style: Tensor,
        features: nn.Sequential | None = None,
        *,
        style_weight: float = 30.0,
        smoothness: float = 10.0,
        content_layers: Sequence[int] = CONTENT_LAYERS,
        style_layers: Sequence[int] = STYLE_LAYERS,
    ) -> None:
        super().__init__()
        for name, image in (("content", content), ("style", style)):
            if image.ndim != 4 or image.shape[1] != 3 or not image.is_floating_point():
                raise ValueError(
                    f"StyleCost: {name} must be floats from 0 to 1 of shape (N, 3, H, W), got {image._meta}"
                )
        if features is None:
            features = models.vgg16(weights="DEFAULT").features.to(content.device, content.dtype)
        layers = [*content_layers, *style_layers]
        if not layers or not all(0 <= layer < len(features) for layer in layers):
            raise ValueError(f"StyleCost: the layers must be positions from 0 to {len(features) - 1}, got {layers}")
        self.features = features[: max(layers) + 1].requires_grad_(False).eval()
        self.content_layers, self.style_layers = tuple(content_layers), tuple(style_layers)
        self.style_weight, self.smoothness = style_weight, smoothness
        self.register_buffer("mean", content.new_tensor(IMAGENET_MEAN).reshape(3, 1, 1))
        self.register_buffer("std", content.new_tensor(IMAGENET_STD).reshape(3, 1, 1))
        with pyconv.no_grad():
            for layer, maps in self._maps(content, content_layers).items():
                self.register_buffer(f"content{layer}", maps)
            for layer, maps in self._maps(style, style_layers).items():
                self.register_buffer(f"style{layer}", gram_matrix(maps))

    def _maps(self, images: Tensor, layers: Sequence[int]) -> dict[int, Tensor]:
        maps, x = {}, (images - self.mean) / self.std
        for position, layer in enumerate(self.features):
            x = layer(x)
            if position in layers:
                maps[position] = x.clone()  # the next layer may work in place
        return maps

    def forward(self, images: Tensor) -> Tensor:
        maps = self._maps(images, self.content_layers + self.style_layers)
        content = sum(F.mse_loss(maps[layer], getattr(self, f"content{layer}")) for layer in self.content_layers)
        style = sum(
            (gram_matrix(maps[layer]) - getattr(self, f"style{layer}")).square().mean() for layer in self.style_layers
        )
        roughness = images.diff(dim=2).square().mean() + images.diff(dim=3).square().mean()
        return self.smoothness * roughness + content + self.style_weight * style


def stylize(
    start: Tensor,
    cost: Callable[[Tensor], Tensor],
    steps: int = 150,
    optimizer: str = "lbfgs",
    lr: float | None = None,
    callback: Callable[[float], Any] | None = None,
) -> Tensor:
    """Changes a copy of `start`, usually the content image, to lower `cost`. The result is clamped from 0 to 1.

    `optimizer` is "lbfgs" or "adam". Each of `steps` evaluates the cost once, and passes it to `callback`.
    """
    if optimizer not in ("lbfgs", "adam"):
        raise ValueError(f"stylize: optimizer must be 'lbfgs' or 'adam', got {optimizer!r}")
    steps = positive_integer("stylize", "steps", steps)
    image = start.detach().clone().requires_grad_()

    def evaluate() -> Tensor:
        image.grad = None
        with pyconv.enable_grad():
            # A penalty keeps pixels in range. Clamping them would spoil the curvature that L-BFGS has learnt.
            loss = cost(image) + _RANGE_WEIGHT * (image - image.detach().clamp(0, 1)).square().mean()
            loss.backward()
        if callback is not None:
            callback(loss.item())
        return loss

    if optimizer == "lbfgs":
        # The line search seldom needs a second try, and without it a run can blow up.
        options: dict[str, Any] = {"tolerance_grad": 0, "history_size": 20, "line_search_fn": "strong_wolfe"}
        optim.LBFGS([image], 1.0 if lr is None else lr, steps, steps, **options).step(evaluate)
    else:
        adam = optim.Adam([image], 0.03 if lr is None else lr)
        for _ in range(steps):
            adam.step(evaluate)
    return image.detach().clamp(0, 1)
