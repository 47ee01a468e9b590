"""CIFAR-10 and CIFAR-100, from either of their published formats."""

from __future__ import annotations

import pickle
import shutil
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from pyconv import _unpickle
from pyconv._download import download as download_file
from pyconv._files import StrPath, atomic_write
from pyconv.vision.datasets.base import ArrayDataset
from pyconv.vision.transforms.base import AnyTransform

_PIXELS = 3 * 32 * 32


class CIFAR10(ArrayDataset):
    """60,000 colour pictures of 32x32 pixels in 10 classes (Krizhevsky, Nair and Hinton).

    They are kept in `root/cifar-10-batches-py`, or `root/cifar-10-batches-bin`. The pickles cannot run code.
    """

    url = "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz"
    filename = "cifar-10-python.tar.gz"
    tgz_md5 = "c58f30108f718f92721af3b95e74349a"
    base_folder = "cifar-10-batches-py"
    _binary_folder = "cifar-10-batches-bin"
    _train_files: tuple[str, ...] = tuple(f"data_batch_{number}" for number in range(1, 6))
    _test_file = "test_batch"
    _names_file, _binary_names_file = "batches.meta", "batches.meta.txt"
    _names_key, _labels_key = "label_names", "labels"
    _label_bytes = 1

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
        files = self._find()
        if files is None:
            missing = next(path for path in self._files(binary=False) if not path.is_file())
            raise RuntimeError(f"Dataset not found: there is no {missing}. Pass download=True to fetch it.")

        self.data: np.ndarray = np.empty((0, 32, 32, 3), np.uint8)
        self.targets: list[int] = []
        for position, path in enumerate(files):
            try:
                (self._read_batch if position else self._read_names)(path)
            except (ValueError, pickle.UnpicklingError) as error:
                raise RuntimeError(f"cannot read {path}: {error}. Delete it and download it again.") from None

    def download(self) -> None:
        """Fetches and unpacks the archive, unless the files are there."""
        import tarfile

        if self._find():
            return
        archive = Path(self.root, self.filename)
        if not archive.is_file():
            download_file([self.url], archive, "md5", self.tgz_md5)
        wanted = {f"{self.base_folder}/{name}" for name in (self._names_file, self._test_file, *self._train_files)}
        Path(self.root, self.base_folder).mkdir(exist_ok=True)
        try:
            with tarfile.open(archive) as members:
                for member in members:
                    if member.isfile() and member.name in wanted and (content := members.extractfile(member)):
                        with atomic_write(Path(self.root, member.name)) as file:
                            shutil.copyfileobj(content, file)
        except (tarfile.TarError, EOFError, zlib.error) as error:
            raise RuntimeError(f"cannot unpack {archive}: {error}. Delete it and download it again.") from None

    def _files(self, binary: bool) -> list[Path]:
        """The class names, then the batches."""
        batches = self._train_files if self.train else (self._test_file,)
        names = [self._binary_names_file if binary else self._names_file, *(name + ".bin" * binary for name in batches)]
        return [Path(self.root, self._binary_folder if binary else self.base_folder, name) for name in names]

    def _find(self) -> list[Path] | None:
        return next((files for files in map(self._files, (False, True)) if all(map(Path.is_file, files))), None)

    def _read_names(self, path: Path) -> None:
        if path.suffix == ".txt":
            names = path.read_text(encoding="utf-8-sig").split()
        else:
            (names,) = _unpickled(path, self._names_key)
        if not isinstance(names, list) or not names or not all(isinstance(name, str | bytes) for name in names):
            raise ValueError("it holds no list of class names")
        self.classes = list(map(_text, names))

    def _read_batch(self, path: Path) -> None:
        if path.suffix == ".bin":
            content, width = np.fromfile(path, np.uint8), self._label_bytes + _PIXELS
            if not len(content) or len(content) % width:
                raise ValueError(f"its {len(content)} bytes are no whole number of {width}-byte records")
            records = content.reshape(-1, width)
            pixels, labels = records[:, self._label_bytes :], records[:, self._label_bytes - 1].tolist()
        else:
            pixels, labels = _unpickled(path, "data", self._labels_key)
            labels = labels.tolist() if isinstance(labels, np.ndarray) and labels.ndim == 1 else labels
        if not isinstance(pixels, np.ndarray) or pixels.dtype != np.uint8 or pixels.shape[1:] != (_PIXELS,):
            raise ValueError(f"its data is not rows of {_PIXELS} bytes")
        if not isinstance(labels, list) or len(labels) != len(pixels):
            raise ValueError(f"it has no list of {len(pixels)} labels, one for each image")
        if not all(type(label) is int and 0 <= label < len(self.classes) for label in labels):
            raise ValueError(f"a label is not one of the {len(self.classes)} classes")

        start = len(self.data)
        self.data.resize((start + len(pixels), 32, 32, 3), refcheck=False)  # in place: the set is never held twice
        for channel, plane in enumerate(np.split(pixels, 3, axis=1)):
            self.data[start:, :, :, channel] = plane.reshape(-1, 32, 32)
        self.targets += labels


class CIFAR100(CIFAR10):
    """As `CIFAR10`, in 100 classes, kept in `root/cifar-100-python` or `root/cifar-100-binary`."""

    url = "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz"
    filename = "cifar-100-python.tar.gz"
    tgz_md5 = "eb9058c3a382ffc7106e4002c42a8d85"
    base_folder = "cifar-100-python"
    _binary_folder = "cifar-100-binary"
    _train_files = ("train",)
    _test_file = "test"
    _names_file, _binary_names_file = "meta", "fine_label_names.txt"
    _names_key, _labels_key = "fine_label_names", "fine_labels"
    _label_bytes = 2


def _text(name: Any) -> Any:
    return name.decode("latin-1") if isinstance(name, bytes) else name


def _unpickled(path: Path, *keys: str) -> list[Any]:
    content = _unpickle.loads(path.read_bytes())
    fields = {_text(key): value for key, value in content.items()} if isinstance(content, dict) else {}
    if missing := [key for key in keys if key not in fields]:
        raise ValueError(f"it has no entry {missing[0]!r}")
    return [fields[key] for key in keys]
