"""MNIST, Fashion-MNIST and CIFAR as NumPy arrays: `(x_train, y_train), (x_test, y_test) = mnist.load_data()`."""

from pyconv.keras.datasets import cifar10, cifar100, fashion_mnist, mnist

__all__ = ["cifar10", "cifar100", "fashion_mnist", "mnist"]
