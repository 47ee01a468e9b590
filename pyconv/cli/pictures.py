"""A user's folder of pictures: its classes, its parts, and its pixels."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from pyconv import Generator
from pyconv.keras import ranks
from pyconv.keras.data import Arrays
from pyconv.keras.preprocessing.folders import ImageFiles
from pyconv.utils.data import DataLoader
from pyconv.vision.datasets import ImageFolder
from pyconv.vision.datasets.folder import IMG_EXTENSIONS, subfolders

_PART_NAMES = {"train": "train|training", "validation": "val|valid|validation|dev", "test": "test|testing|eval"}
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.2, 5000
_MEMORY = 1 << 30  # a part whose pixels take less is decoded only once

Files = list[tuple[str, int]]  # paths and class numbers


class Pictures(NamedTuple):
    classes: list[str]
    train: Files
    validation: Files
    test: Files

    def fingerprint(self, folder: Path) -> str:
        """Changes if a file is added, removed or replaced, but not if the whole folder is moved."""
        listing = [[(os.path.relpath(path, folder), os.path.getsize(path)) for path, _ in part] for part in self[1:]]
        return hashlib.sha256(ascii((self.classes, listing)).encode()).hexdigest()


def _parts(folder: Path) -> dict[str, Path]:
    """A folder called `train` may also be a class of vehicles: then it holds images, not classes."""
    names = subfolders(folder)
    parts: dict[str, Path] = {}
    for part, words in _PART_NAMES.items():
        matches = [name for name in names if re.search(f"(?<![a-z])({words})(?![a-z])", name.lower())]
        matches = [name for name in matches if subfolders(folder / name)]
        if len(matches) > 1 and (part == "train" or parts):
            raise ValueError(f"{' and '.join(matches)} in {folder} could each be the {part} part; keep one")
        if matches:
            parts[part] = folder / matches[0]
    if "train" not in parts or any(name.lower().endswith(IMG_EXTENSIONS) for name in os.listdir(parts["train"])):
        return {"train": folder}
    if unused := [name for name in names if folder / name not in parts.values()]:
        ranks.say(f"Not used, as they are no part with classes in it: {unused}")
    return parts


def find_pictures(folder: Path, seed: int, skip_broken: bool) -> Pictures:
    """Without a validation part, one is drawn from each class. The test part never steers training."""
    if not folder.is_dir():
        raise NotADirectoryError(f"{folder} is not a folder")
    places = _parts(folder)
    train = ImageFolder(places.pop("train"), skip_broken=skip_broken)
    classes, labels = train.classes, np.array(train.targets)
    if empty := [name for number, name in enumerate(classes) if number not in labels]:
        raise ValueError(f"the class {empty[0]!r} has no image in {train.root}; add some, or remove its folder")
    if len(classes) < 2:
        raise ValueError(
            f"{train.root} has the one class {classes[0]!r}; training needs a subfolder for each of several"
        )
    parts = {
        part: ImageFolder(place, classes=classes, skip_broken=skip_broken).samples for part, place in places.items()
    }
    held_out: set[int] = set()
    if "validation" not in parts:
        share, rng = min(_HELD_OUT_SHARE, _MOST_HELD_OUT / len(labels)), np.random.default_rng(seed % 2**64)
        for number in range(len(classes)):
            own = rng.permutation(np.flatnonzero(labels == number))
            held_out.update(own[: min(max(round(share * len(own)), 1), len(own) - 1)].tolist())
        if not held_out:
            raise ValueError(f"each class in {train.root} has one image, which leaves none to validate on")
        parts["validation"] = [train.samples[row] for row in sorted(held_out)]
    kept = [sample for row, sample in enumerate(train.samples) if row not in held_out]
    return Pictures(classes, kept, parts["validation"], parts.get("test", []))


def as_model_sees(paths: Sequence[str], labels: Any, shape: Sequence[int]) -> ImageFiles:
    """The middle of each image, resized to (height, width, channels). Training and prediction share this."""
    mode = {1: "grayscale", 4: "rgba"}.get(shape[2], "rgb")
    return ImageFiles(paths, labels, shape[:2], mode, crop=True, antialias=True)


def load(files: Files, size: int) -> Any:
    """A data set of bytes and labels: in memory if it fits, and else read from the files in each epoch."""
    labels = np.array([label for _, label in files])
    dataset = as_model_sees([path for path, _ in files], labels, (size, size, 3))
    if len(files) * size * size * 3 > _MEMORY:
        return dataset
    pixels, batch = np.empty((len(files), size, size, 3), np.uint8), 64
    loader: Any = DataLoader(dataset, batch, generator=Generator())  # which leaves training's random numbers alone
    for number, (rows, _) in enumerate(tqdm(loader, "Reading", leave=False, disable=None if ranks.leads() else True)):
        pixels[number * batch : (number + 1) * batch] = rows
    return Arrays(pixels, labels)
