"""The base of the transforms, and the ways to combine them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pyconv.nn import Module
from pyconv.random import numpy_generator
from pyconv.vision.transforms.images import Images, Kind

AnyTransform = Callable[[Any], Any]


class Transform(Module):
    """A transform that can work on a whole batch."""

    _kinds: tuple[Kind, ...] = ("pil", "tensor")  # what it takes
    _batched = True  # images of one size all come out in one size
    _fixes_size = False  # images of any size do
    _keeps_form = False  # the result has the input's size, type and kind

    def forward(self, img: Any) -> Any:
        return run([self], Images.of(img)).unwrap()

    def _run(self, images: Images) -> Images:
        raise NotImplementedError

    def extra_repr(self) -> str:
        hidden = ("_", "training")
        return ", ".join(f"{name}={value!r}" for name, value in vars(self).items() if not name.startswith(hidden))


def run(transforms: Sequence[Transform], images: Images) -> Images:
    for transform in transforms:
        images = transform._run(images.of_kind(type(transform).__name__, transform._kinds))
    return images


def is_batched(transform: object) -> bool:
    """A user's subclass is not: it may have changed anything."""
    return isinstance(transform, Transform) and type(transform).__module__.startswith("pyconv.") and transform._batched


def flattened(transform: AnyTransform | None) -> list[Any]:
    if isinstance(transform, Compose) and type(transform).__call__ is Compose.__call__:
        return [step for part in transform.transforms for step in flattened(part)]
    return [] if transform is None else [transform]


def probability(p: float) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"p must be from 0 to 1, got {p}")
    return p


class Compose:
    """Applies transforms in turn."""

    def __init__(self, transforms: Sequence[AnyTransform]) -> None:
        self.transforms = transforms

    def __call__(self, img: Any) -> Any:
        # Between transforms of our own, the image stays in their form.
        for transform in self.transforms:
            if isinstance(transform, Transform) and is_batched(transform):
                img = run([transform], img if isinstance(img, Images) else Images.of(img))
            else:
                img = transform(img.unwrap() if isinstance(img, Images) else img)
        return img.unwrap() if isinstance(img, Images) else img

    def __repr__(self) -> str:
        return "Compose(" + "".join(f"\n    {transform}" for transform in self.transforms) + "\n)"


class Lambda:
    """Applies a function of the user's to each image."""

    def __init__(self, lambd: AnyTransform) -> None:
        if not callable(lambd):
            raise TypeError(f"Lambda: expected a function, got {type(lambd).__name__}")
        self.lambd = lambd

    def __call__(self, img: Any) -> Any:
        return self.lambd(img)

    def __repr__(self) -> str:
        return "Lambda()"


class RandomApply(Transform):
    """Applies all of `transforms` with probability `p`."""

    _keeps_form = True

    def __init__(self, transforms: Sequence[AnyTransform], p: float = 0.5) -> None:
        super().__init__()
        self.transforms: Any = transforms
        self.p = probability(p)

    @property
    def _batched(self) -> bool:  # type: ignore[override]
        return all(is_batched(transform) and transform._keeps_form for transform in self.transforms)

    def forward(self, img: Any) -> Any:
        return Compose(self.transforms)(img) if numpy_generator().random() < self.p else img

    def _run(self, images: Images) -> Images:
        chosen = images.rng.random(images.draws) < self.p
        if chosen.all() or not chosen.any():
            return run(self.transforms, images) if chosen[0] else images
        pixels = np.array(images.pixels)
        pixels[chosen] = run(self.transforms, images.replaced(pixels[chosen])).pixels
        return images.replaced(pixels)


class RandomChoice:
    """Applies one of `transforms`, chosen with the weights `p`."""

    def __init__(self, transforms: Sequence[AnyTransform], p: Sequence[float] | None = None) -> None:
        if p is not None and len(p) != len(transforms):
            raise ValueError(f"RandomChoice: got {len(transforms)} transforms but {len(p)} weights")
        self.transforms = transforms
        self.p = p

    def __call__(self, *inputs: Any) -> Any:
        chances = None if self.p is None else np.divide(self.p, sum(self.p))
        return self.transforms[numpy_generator().choice(len(self.transforms), p=chances)](*inputs)


class RandomOrder:
    """Applies all of `transforms`, in a random order."""

    def __init__(self, transforms: Sequence[AnyTransform]) -> None:
        self.transforms = transforms

    def __call__(self, img: Any) -> Any:
        return Compose([self.transforms[i] for i in numpy_generator().permutation(len(self.transforms))])(img)
