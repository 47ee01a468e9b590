"""MNIST."""

from pyconv.keras.datasets.parts import Parts, Root, load
from pyconv.vision.datasets import MNIST


def load_data(*, root: Root = None) -> Parts:
    """The training and the test part, each as bytes (N, 28, 28), and labels (N). `root` is as for `MNIST`."""
    return load(MNIST, root, (-1,))
