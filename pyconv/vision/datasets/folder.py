"""Data sets of files, with a subfolder for each class."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import pyconv
from pyconv._files import StrPath
from pyconv.utils.data.reader import BatchReader
from pyconv.vision.datasets.base import VisionDataset
from pyconv.vision.datasets.readers import DecodingReader, integer_labels
from pyconv.vision.io import load_image
from pyconv.vision.transforms.base import AnyTransform

IMG_EXTENSIONS = (".jpg", ".jpeg", ".jfif", ".png", ".ppm", ".pgm", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif")
_HELD_OUT = ("validation", "valid", "val", "dev", "eval", "testing", "test")

default_loader = load_image


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in ("__MACOSX", "__pycache__")


def subfolders(folder: StrPath) -> list[str]:
    return sorted(entry.name for entry in os.scandir(folder) if entry.is_dir() and _is_visible(entry.name))


def files_below(folder: str) -> Iterator[str]:
    """All files below a folder, through links, but through each folder only once."""
    seen = set()
    found = []
    for place, inner, names in os.walk(folder, onerror=_raise, followlinks=True):
        if (real := os.path.realpath(place)) in seen:
            inner.clear()
            continue
        seen.add(real)
        inner[:] = sorted(filter(_is_visible, inner))
        found.append((place, sorted(filter(_is_visible, names))))
    return (os.path.join(place, name) for place, names in sorted(found) for name in names)


def images_below(folder: StrPath) -> list[str]:
    return [path for path in files_below(os.fspath(folder)) if path.lower().endswith(IMG_EXTENSIONS)]


def _raise(error: OSError) -> None:
    raise error


def _training_folder(folder: StrPath) -> Path | None:
    """For a held-out part such as `data/val` or `seg_test`, the `data/train` or `seg_train` beside it."""
    path = Path(os.path.abspath(folder))
    name = path.name.lower()
    wanted = {name.replace(part, train) for part in _HELD_OUT if part in name for train in ("train", "training")}
    try:
        return next((path.parent / other for other in subfolders(path.parent) if other.lower() in wanted), None)
    except PermissionError:
        return None


class DatasetFolder(VisionDataset):
    """The files under `root/CLASS/` that have one of `extensions`, in any case, or pass `is_valid_file`.

    Hidden files and folders do not count. Classes are numbered in sorted order, or as `classes` lists them. A folder
    such as `val` or `test` takes its numbering from the `train` beside it, if they have a class in common.
    `skip_broken` reads every file once, and leaves out those that fail; `skipped` then gives their errors.
    """

    def __init__(
        self,
        root: StrPath,
        loader: Callable[[str], Any],
        extensions: Sequence[str] | None = None,
        transform: AnyTransform | None = None,
        target_transform: AnyTransform | None = None,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
        *,
        classes: Sequence[str] | None = None,
        skip_broken: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.loader = loader
        self.extensions = extensions
        self._given_classes = classes
        self.classes, self.class_to_idx = self.find_classes(self.root)
        self.samples = self.make_dataset(self.root, self.class_to_idx, extensions, is_valid_file)
        self.skipped = self._broken_files() if skip_broken else {}
        if self.skipped:
            self.samples = [sample for sample in self.samples if sample[0] not in self.skipped]
            warnings.warn(
                "\n  ".join([f"skipped {len(self.skipped)} of the files:", *self.skipped.values()]), stacklevel=3
            )
        if not self.samples and not allow_empty:
            kinds = f" ({', '.join(extensions)})" if extensions else ""
            raise FileNotFoundError(f"found no usable file{kinds} in the class folders of {self.root}")
        self.targets = [label for _, label in self.samples]

    def find_classes(self, directory: StrPath) -> tuple[list[str], dict[str, int]]:
        """The class names, and each one's number."""
        present = subfolders(directory)
        if not present:
            raise FileNotFoundError(f"found no class folder in {directory}; the files belong in {directory}/CLASS/")
        names, source = present, "classes"
        if self._given_classes is not None:
            names = list(self._given_classes)
        elif (training := _training_folder(directory)) and set(present) & set(subfolders(training)):
            names, source = subfolders(training), f"{training} (pass classes= to number them otherwise)"
        if unknown := sorted(set(present) - set(names)):
            raise ValueError(f"{directory} has the class {', '.join(map(repr, unknown))}, which is not in {source}")
        return names, {name: index for index, name in enumerate(names)}

    @staticmethod
    def make_dataset(
        directory: StrPath,
        class_to_idx: dict[str, int],
        extensions: Sequence[str] | None = None,
        is_valid_file: Callable[[str], bool] | None = None,
    ) -> list[tuple[str, int]]:
        """Each file's path and class number."""
        if (extensions is None) == (is_valid_file is None):
            raise ValueError("give either extensions or is_valid_file")
        endings = tuple(map(str.lower, [extensions] if isinstance(extensions, str) else extensions or ()))
        wanted = is_valid_file or (lambda path: path.lower().endswith(endings))
        folders = [(os.path.join(directory, name), label) for name, label in sorted(class_to_idx.items())]
        return [
            (path, label)
            for place, label in folders
            if os.path.isdir(place)
            for path in filter(wanted, files_below(place))
        ]

    def _broken_files(self) -> dict[str, str]:
        def fault(path: str) -> str | None:
            try:
                self.loader(path)
            except OSError as error:
                return str(error)
            return None

        paths = [path for path, _ in self.samples]
        with ThreadPoolExecutor(pyconv.get_num_threads()) as pool:
            return {path: reason for path, reason in zip(paths, pool.map(fault, paths), strict=True) if reason}

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        path, label = self.samples[index]
        return self.transforms(self.loader(path), label)

    def _pixels(self, index: int) -> np.ndarray:
        return np.asarray(self.loader(self.samples[index][0]))

    def _batch_reader(self) -> BatchReader | None:
        labels = integer_labels([label for _, label in self.samples])
        if labels is None or self.loader is not load_image:
            return None
        reader = DecodingReader(self._pixels, labels, self)
        # If it is the user's code that shrinks them, batches of full-size photographs would wait for it.
        return reader if reader.fixes_size or not reader.theirs else None


class ImageFolder(DatasetFolder):
    """The images under `root/CLASS/`, as RGB and upright. See `DatasetFolder`."""

    def __init__(
        self,
        root: StrPath,
        transform: AnyTransform | None = None,
        target_transform: AnyTransform | None = None,
        loader: Callable[[str], Any] = default_loader,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
        *,
        classes: Sequence[str] | None = None,
        skip_broken: bool = False,
    ) -> None:
        super().__init__(
            root,
            loader,
            None if is_valid_file else IMG_EXTENSIONS,
            transform,
            target_transform,
            is_valid_file,
            allow_empty,
            classes=classes,
            skip_broken=skip_broken,
        )
        self.imgs = self.samples
