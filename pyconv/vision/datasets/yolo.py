"""Images with boxes, labelled in YOLO's text format."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pyconv._files import StrPath
from pyconv._optional import require
from pyconv._tensor import Tensor
from pyconv.vision.datasets.base import VisionDataset
from pyconv.vision.datasets.folder import images_below
from pyconv.vision.io import load_image
from pyconv.vision.transforms.base import AnyTransform
from pyconv.vision.transforms.functional import get_image_size

MAX_CLASSES = 100_000
_SLACK = 0.01  # labelling tools round, and let a box hang a little over the edge
_NAME_FILES = ("classes.txt", "obj.names", "data.yaml", "dataset.yaml")


def read_yolo_labels(path: StrPath, num_classes: int = MAX_CLASSES) -> tuple[np.ndarray, np.ndarray]:
    """The labels (K) and boxes (K, 4) of a file with a line `class x y width height` for each object.

    x and y are the box's centre, and all four are fractions of the image. An error gives the path and the line.
    """
    rows = []
    for number, line in enumerate(_text(path).split("\n"), 1):
        try:
            rows += [_object(fields, num_classes)] if (fields := line.split()) else []
        except ValueError as error:
            raise ValueError(f"{os.fspath(path)}, line {number}: {error}; got {line.strip()[:80]!r}") from None
    table = np.array(rows, np.float64).reshape(-1, 5)
    return table[:, 0].astype(np.int64), table[:, 1:]


def _text(path: StrPath) -> str:
    try:
        return Path(path).read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{os.fspath(path)}, line {line}: this is not UTF-8 text; save it as that") from None


def _object(fields: list[str], num_classes: int) -> list[float]:
    if len(fields) != 5:
        raise ValueError(f"expected 5 fields with spaces between them, `class x y width height`, not {len(fields)}")
    try:
        label, *box = map(float, fields)
    except ValueError:
        raise ValueError("expected five numbers, with a point before any decimals") from None
    if not (label.is_integer() and 0 <= label < num_classes):
        raise ValueError(f"the class must be a whole number from 0 to {num_classes - 1}")
    if not all(-_SLACK <= value <= 1 + _SLACK for value in box) or min(box[2:]) < 0:
        raise ValueError("x, y, width and height must be fractions of the image, from 0 to 1")
    return [label, *box]


class YOLOFolder(VisionDataset):
    """Pairs of an image and a dict of its `boxes` (x1, y1, x2, y2 in pixels) and `labels`.

    `images/a.jpg` has its objects in `labels/a.txt` or `images/a.txt`; without either, it has none. Class names come
    from `classes`, or from a classes.txt, obj.names or data.yaml. With `size` (height, width), images and boxes are
    scaled to fit, and padded below or to the right. `transform` must leave objects where they are; `transforms` gets
    the target too.
    """

    def __init__(
        self,
        root: StrPath,
        transform: AnyTransform | None = None,
        target_transform: AnyTransform | None = None,
        transforms: Callable[[Any, Any], tuple[Any, Any]] | None = None,
        *,
        size: int | Sequence[int] | None = None,
        classes: Sequence[str] | None = None,
    ) -> None:
        super().__init__(root, transforms, transform, target_transform)
        self.size = (size, size) if isinstance(size, int) else size
        if self.size is not None and (len(self.size) != 2 or min(self.size) < 1):
            raise ValueError(f"YOLOFolder: size is a positive side, or (height, width); got {size}")
        folder = Path(os.path.abspath(self.root))
        folder = folder / "images" if (folder / "images").is_dir() else folder
        self.paths = list(map(Path, images_below(folder)))
        if not self.paths:
            raise FileNotFoundError(f"found no image in {folder}")
        files = _label_files(self.paths, folder)
        first = next(filter(None, files))
        names = list(classes) if classes is not None else _class_names(first.parent, folder)
        nothing = np.zeros(0, np.int64), np.zeros((0, 4))
        self._objects = [read_yolo_labels(file, len(names) or MAX_CLASSES) if file else nothing for file in files]
        self.classes = names or list(map(str, range(1 + max(labels.max(initial=-1) for labels, _ in self._objects))))

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        image, (labels, boxes) = load_image(self.paths[index]), self._objects[index]
        if self.size is not None:
            scale = min(self.size[0] / image.height, self.size[1] / image.width)
            fitted = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
            image = image.resize(fitted, Image.Resampling.BILINEAR)
        corners = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2]).clip(0, 1)
        pixels = (corners * (image.size * 2)).astype(np.float32)
        if self.size is not None:
            image = image.crop((0, 0, self.size[1], self.size[0]))
        result, target = self.transforms(
            image, {"boxes": Tensor._adopt(pixels), "labels": Tensor._adopt(labels.copy())}
        )
        if self.transform is not None and isinstance(result, Tensor | Image.Image):
            if tuple(get_image_size(result)) != image.size:
                raise ValueError("YOLOFolder: transform resized the image but not its boxes; use size= or transforms=")
        return result, target


def _label_folder(folder: Path) -> Path:
    """The same place with `labels` for its last `images`."""
    images = next((place for place in (folder, *folder.parents) if place.name == "images"), None)
    return images.with_name("labels") / folder.relative_to(images) if images else folder


def _label_files(images: Sequence[Path], root: Path) -> list[Path | None]:
    """Each image's label file, if it has one."""
    folders = {folder: _label_folder(folder) for folder in {image.parent for image in images}}
    texts = {
        file.with_suffix(".txt"): file
        for folder in {*folders, *folders.values()}
        if folder.is_dir()
        for file in folder.iterdir()
        if file.suffix.lower() == ".txt" and not file.name.startswith(".")
    }
    names = [(folders[image.parent] / f"{image.stem}.txt", image.with_suffix(".txt")) for image in images]
    files = [texts.get(apart) or texts.get(beside) for apart, beside in names]
    if not any(files):
        raise FileNotFoundError(f"found no label file for the images in {root}; expected such as {names[0][0]}")
    strays = sorted(file for file in set(texts.values()) - set(files) if file.name.lower() not in _NAME_FILES)
    if strays and not all(files):
        warnings.warn(
            f"{files.count(None)} images have no label file, and count as empty; yet {len(strays)} text files belong "
            f"to no image, such as {strays[0]}",
            stacklevel=3,
        )
    return files


def _class_names(labels: Path, images: Path) -> list[str]:
    """From the nearest file of names. They lie among the labels, or up to two folders above the images."""
    places = [labels, _label_folder(images), images, *images.parents[: 2 if "images" in images.parts[-2:] else 1]]
    path = next((place / name for place in places for name in _NAME_FILES if (place / name).is_file()), None)
    if path is None:
        return []
    if path.suffix != ".yaml":
        names = [line.strip() for line in _text(path).rstrip().splitlines()]
        if "" in names:
            raise ValueError(f"{path}, line {names.index('') + 1}: a blank line leaves the classes' numbers in doubt")
        return names
    yaml = require("yaml", "yaml")
    try:
        settings = yaml.load(_text(path), yaml.BaseLoader)  # builds only text, lists and dicts: a class "no" stays so
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"cannot read {path}: {error}") from None
    listed = settings.get("names") if isinstance(settings, dict) else None
    if isinstance(listed, dict):
        listed = [listed.get(str(number)) for number in range(len(listed))]
    if not isinstance(listed, list) or not all(isinstance(name, str) for name in listed):
        raise ValueError(f"{path}: expected `names`, as a list or numbered from 0")
    return listed
