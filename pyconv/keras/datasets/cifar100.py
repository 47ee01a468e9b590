"""CIFAR-100."""

from pyconv._files import StrPath
from pyconv.keras.datasets.parts import Parts, load
from pyconv.vision.datasets import CIFAR100


def load_data(*, root: StrPath | None = None) -> Parts:
    """The training and the test part, each as bytes (N, 32, 32, 3), and labels (N, 1). `root` is as for `CIFAR100`."""
    return load(CIFAR100, root, (-1, 1))
