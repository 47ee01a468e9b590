"""MNIST and Fashion-MNIST, from their IDX files."""

from __future__ import annotations

import gzip
import math
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np

import pyconv
from pyconv._download import download as download_file
from pyconv._files import StrPath
from pyconv._tensor import Tensor
from pyconv.vision.datasets.base import ArrayDataset
from pyconv.vision.transforms.base import AnyTransform

_MAX_BYTES = 1 << 33


def read_idx(path: Path, rank: int) -> np.ndarray:
    """An IDX file of bytes with `rank` dimensions, gzipped or not, whatever its name says."""
    with open(path, "rb") as raw:
        file: Any = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
        try:
            return _parse_idx(file, rank)
        except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise RuntimeError(f"cannot read {path}: {error}. Delete it and download it again.") from None


def _parse_idx(file: Any, rank: int) -> np.ndarray:
    header = file.read(4 + 4 * rank)
    if len(header) < 4 + 4 * rank or header[:4] != bytes([0, 0, 8, rank]):
        raise ValueError(f"it is not an IDX file of {'labels' if rank == 1 else 'images'}: it starts with {header!r}")
    shape = struct.unpack(f">{rank}I", header[4:])
    size = math.prod(shape)
    if not 0 < size <= _MAX_BYTES:
        raise ValueError(f"its header gives the shape {shape}, which is empty or over {_MAX_BYTES >> 30} GiB")
    content = bytearray()  # grows with what the file holds, not with what it promises
    while len(content) <= size and (chunk := file.read(1 << 20)):
        content += chunk
    if len(content) != size:
        held = "more" if len(content) > size else len(content) * shape[0] // size
        raise ValueError(f"its header promises {shape[0]} {'labels' if rank == 1 else 'images'}, but it holds {held}")
    return np.frombuffer(content, np.uint8).reshape(shape)


class MNIST(ArrayDataset):
    """70,000 handwritten digits of 28x28 pixels (LeCun, Cortes and Burges), kept in `root/MNIST/raw`."""

    mirrors = ["https://ossci-datasets.s3.amazonaws.com/mnist/"]
    resources = [
        ("train-images-idx3-ubyte.gz", "f68b3c2dcbeaaa9fbdd348bbdeb94873"),
        ("train-labels-idx1-ubyte.gz", "d53e105ee54ea40749a09fcbcd1e9432"),
        ("t10k-images-idx3-ubyte.gz", "9fb629c4189551a2d022fa330f9573f3"),
        ("t10k-labels-idx1-ubyte.gz", "ec29112dd5afa0611ce80d1b7f02629c"),
    ]
    classes = [
        f"{digit} - {name}" for digit, name in enumerate("zero one two three four five six seven eight nine".split())
    ]

    def __init__(
        self,
        root: StrPath,
        train: bool = True,
        transform: AnyTransform | None = None,
        target_transform: AnyTransform | None = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.train = train
        if download:
            self.download()
        image_file, label_file = (
            self._require(name) for name, _ in (self.resources[:2] if train else self.resources[2:])
        )
        images, labels = read_idx(image_file, 3), read_idx(label_file, 1)
        if len(images) != len(labels):
            raise RuntimeError(f"{image_file} holds {len(images)} images, but {label_file} {len(labels)} labels")
        if labels.max() >= len(self.classes):
            raise RuntimeError(
                f"{label_file} holds the label {labels.max()}, but there are {len(self.classes)} classes"
            )
        self.data: Tensor = pyconv.from_numpy(images)
        self.targets: Tensor = pyconv.from_numpy(labels.astype(np.int64))

    @property
    def raw_folder(self) -> str:
        """Where the files are. A subclass shares the folder of the class whose files it uses."""
        publisher = next(cls for cls in type(self).__mro__ if "resources" in vars(cls))
        return str(Path(self.root, publisher.__name__, "raw"))

    def download(self) -> None:
        """Fetches the files that are missing."""
        for name, md5 in self.resources:
            if not self._find(name):
                download_file([mirror + name for mirror in self.mirrors], Path(self.raw_folder, name), "md5", md5)

    def _find(self, published: str) -> Path | None:
        stem = published.removesuffix(".gz")
        names = [name + suffix for suffix in ("", ".gz") for name in (stem, stem.replace("-idx", ".idx"))]
        return next(filter(Path.is_file, (Path(self.raw_folder, name) for name in names)), None)

    def _require(self, published: str) -> Path:
        if path := self._find(published):
            return path
        raise RuntimeError(f"Dataset not found: {self.raw_folder} has no {published}. Pass download=True to fetch it.")


class FashionMNIST(MNIST):
    """70,000 pictures of clothes in MNIST's format (Zalando Research), kept in `root/FashionMNIST/raw`."""

    mirrors = ["http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"]
    resources = [
        ("train-images-idx3-ubyte.gz", "8d4fb7e6c68d591d4c3dfef9ec88bf0d"),
        ("train-labels-idx1-ubyte.gz", "25c81989df183df01b3e8a0aad5dffbe"),
        ("t10k-images-idx3-ubyte.gz", "bef4ecab320f06d8554ea6380940ec79"),
        ("t10k-labels-idx1-ubyte.gz", "bb300cfdad3c16e7a12a480ee83cd310"),
    ]
    classes = ["T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"]
