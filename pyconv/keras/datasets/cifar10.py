"""CIFAR-10."""

from pyconv._files import StrPath
from pyconv.keras.datasets.parts import Parts, load
from pyconv.vision.datasets import CIFAR10


def load_data(*, root: StrPath | None = None) -> Parts:
    """The training and the test part, each as bytes (N, 32, 32, 3), and labels (N, 1). `root` is as for `CIFAR10`."""
    return load(CIFAR10, root, (-1, 1))
