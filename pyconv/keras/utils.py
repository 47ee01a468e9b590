"""Small helpers that Keras scripts call."""

from __future__ import annotations

import hashlib
import os
import random
import shutil
import tarfile
import tempfile
import zipfile
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import numpy as np

import pyconv
from pyconv import hub
from pyconv._download import download
from pyconv._files import StrPath
from pyconv.keras.config import custom_object_scope
from pyconv.keras.data import PyDataset
from pyconv.keras.models.diagram import plot_model
from pyconv.keras.preprocessing.folders import image_dataset_from_directory, one_hot
from pyconv.keras.preprocessing.image import array_to_img, img_to_array, load_img, save_img
from pyconv.keras.tensors import as_array

__all__ = [
    "PyDataset",
    "Sequence",
    "array_to_img",
    "custom_object_scope",
    "get_file",
    "image_dataset_from_directory",
    "img_to_array",
    "load_img",
    "plot_model",
    "save_img",
    "set_random_seed",
    "to_categorical",
]

Sequence = PyDataset


def set_random_seed(seed: int) -> None:
    """Seed pyconv, NumPy and Python."""
    random.seed(seed)
    np.random.seed(seed)
    pyconv.manual_seed(seed)


def to_categorical(x: Any, num_classes: int | None = None) -> np.ndarray:
    """Class numbers as one-hot rows."""
    given = as_array(x)
    labels = (given[..., 0] if given.ndim > 1 and given.shape[-1] == 1 else given).astype(np.int64)
    classes = num_classes or labels.max() + 1
    if labels.size and not 0 <= labels.min() <= labels.max() < classes:
        raise ValueError(f"to_categorical: the labels run from {labels.min()} to {labels.max()}, not within {classes}")
    return one_hot(labels, classes)


def get_file(
    fname: str | None = None,
    origin: str = "",
    *,
    file_hash: str | None = None,
    cache_subdir: str = "datasets",
    extract: bool = False,
    cache_dir: StrPath | None = None,
) -> str:
    """Download `origin` unless it is there already, and return its path; with `extract`, that of its contents.

    `file_hash` is its SHA-256 or MD5.
    """
    name = fname or os.path.basename(urlparse(origin).path)
    if not origin or name in ("", ".", "..") or name != os.path.basename(name):
        raise ValueError(f"get_file needs an origin and a plain file name, got {origin!r} and {name!r}")
    path = Path(cache_dir or Path(hub.get_dir()).parent, cache_subdir, name).expanduser()
    algorithm, digest = "md5" if len(file_hash or "") == 32 else "sha256", (file_hash or "").lower()
    fetch = not path.exists() or (digest and _digest(path, algorithm) != digest)
    if fetch:
        download([origin], path, algorithm, digest)
    if not extract:
        return str(path)
    contents = path.with_name(f"{name.removesuffix(''.join(path.suffixes))}_extracted")
    if fetch or not contents.exists():
        with tempfile.TemporaryDirectory(dir=path.parent) as draft:
            if zipfile.is_zipfile(path):
                shutil.unpack_archive(path, Path(draft, "new"), "zip")
            else:
                with tarfile.open(path) as archive:
                    archive.extractall(Path(draft, "new"), filter="data")
            if contents.exists():
                contents.rename(Path(draft, "old"))
            Path(draft, "new").rename(contents)
    return str(contents)


def _digest(path: Path, algorithm: str) -> str:
    checksum = hashlib.new(algorithm, usedforsecurity=False)
    with open(path, "rb") as file:
        while chunk := file.read(1 << 20):
            checksum.update(chunk)
    return checksum.hexdigest()
