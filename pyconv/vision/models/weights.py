"""Pretrained weights: where they are, how they load, and the preprocessing that they expect."""

from __future__ import annotations

import enum
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import pyconv
from pyconv import hub, nn
from pyconv._files import StrPath
from pyconv._optional import require
from pyconv.vision import transforms

Model = TypeVar("Model", bound=nn.Module)
Choice = Any  # a member of the model's enum or its name, a checkpoint or a folder holding model.safetensors, or None

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
PYTORCH_MODELS = "https://download.pytorch.org/models/"

_HUB_FILE = "model.safetensors"
_VGG_HEAD = {"pre_logits.fc1": "classifier.0", "pre_logits.fc2": "classifier.3", "head.fc": "classifier.6"}


@dataclass(frozen=True)
class Weights:
    source: str  # a repository on the Hugging Face hub, or a URL
    resize_size: int = 256
    interpolation: str = "bilinear"


class WeightsEnum(enum.Enum):
    """A model's sets of ImageNet weights."""

    @property
    def meta(self) -> dict[str, Any]:
        """`categories` names the 1,000 outputs."""
        return {"categories": Path(__file__).with_name("imagenet_classes.txt").read_text("utf-8").splitlines()}

    def transforms(self, antialias: bool | None = True) -> ImageClassification:
        """The preprocessing that these weights were evaluated with."""
        return ImageClassification(224, self.value.resize_size, self.value.interpolation, antialias)

    def get_state_dict(self, progress: bool = True, check_hash: bool = True) -> dict[str, Any]:
        """The weights under torchvision's keys, downloaded on first use."""
        source = self.value.source
        if source.startswith("https://"):
            return dict(hub.load_state_dict_from_url(source, progress=progress, check_hash=check_hash))
        client, tools = require("huggingface_hub", "pretrained"), require("huggingface_hub.utils", "pretrained")
        silence = not progress and not tools.are_progress_bars_disabled()
        if silence:
            tools.disable_progress_bars()
        try:
            return _read(client.hf_hub_download(source, _HUB_FILE))
        finally:
            if silence:
                tools.enable_progress_bars()


class ImageClassification(transforms.Compose):
    """Resizes, crops the middle, and normalises as for ImageNet. Takes a PIL image, or a tensor of bytes or floats."""

    def __init__(self, crop_size: int, resize_size: int, interpolation: str, antialias: bool | None) -> None:
        self.crop_size, self.resize_size = [crop_size], [resize_size]
        self.mean, self.std = list(IMAGENET_MEAN), list(IMAGENET_STD)
        self.interpolation = transforms.InterpolationMode(interpolation)
        super().__init__(
            [
                transforms.Resize(resize_size, interpolation, antialias=antialias),
                transforms.CenterCrop(crop_size),
                transforms.ToImage(),
                transforms.ToDtype(pyconv.float32, scale=True),
                transforms.Normalize(self.mean, self.std),
            ]
        )


def _read(path: StrPath) -> dict[str, Any]:
    """The hub's copies of VGG name their head otherwise, and store its first two layers as convolutions."""
    state = {}
    for key, tensor in pyconv.load(path, map_location="cpu").items():
        layer, _, field = key.rpartition(".")
        if layer in _VGG_HEAD:
            key, tensor = f"{_VGG_HEAD[layer]}.{field}", tensor.flatten(1) if tensor.ndim == 4 else tensor
        state[key] = tensor
    return state


def chosen_state(options: Any, weights: Choice, pretrained: bool, progress: bool) -> dict[str, Any] | None:
    """What a constructor's arguments ask to load. `options` is the model's `WeightsEnum`."""
    if pretrained and weights is not None:
        raise ValueError("give weights or pretrained, not both")
    if pretrained or weights is True:
        weights = options.IMAGENET1K_V1
    if weights is None or weights is False:
        return None
    if isinstance(weights, str):
        weights = options.__members__.get(weights.removeprefix(f"{options.__name__}."), weights)
    if isinstance(weights, options):
        return weights.get_state_dict(progress)  # type: ignore[no-any-return]
    if isinstance(weights, str | os.PathLike) and (path := Path(weights).expanduser()).exists():
        return _read(path / _HUB_FILE if path.is_dir() else path)
    names = ", ".join(options.__members__)
    raise ValueError(f"weights must be one of {options.__name__} ({names}), or an existing path; got {weights!r}")


def loaded(model: Model, state: dict[str, Any] | None) -> Model:
    if state is not None:
        model.load_state_dict(state)
    return model


def constructor(name: str, summary: str, options: Any, build: Callable[..., Model]) -> Callable[..., Model]:
    """A function such as `resnet18`, whose other arguments go to `build`."""

    def construct(weights: Choice = None, progress: bool = True, *, pretrained: bool = False, **kwargs: Any) -> Model:
        state = chosen_state(options, weights, pretrained, progress)
        if (
            state is not None
            and isinstance(weights, WeightsEnum | bool | None)
            and kwargs.get("num_classes", 1000) != 1000
        ):
            raise ValueError(f"{name}: ImageNet weights have 1000 classes; load them, then replace the last layer")
        return loaded(build(**kwargs), state)

    construct.__name__ = construct.__qualname__ = name
    construct.__module__ = options.__module__
    construct.__doc__ = f"{summary} `weights` is one of `{options.__name__}`, its name, or a checkpoint's path."
    return construct
