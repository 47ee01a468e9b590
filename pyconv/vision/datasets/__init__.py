"""Image data sets with torchvision's names and folder layout."""

from pyconv.vision.datasets.base import ArrayDataset, VisionDataset
from pyconv.vision.datasets.cifar import CIFAR10, CIFAR100
from pyconv.vision.datasets.fake import FakeData
from pyconv.vision.datasets.folder import DatasetFolder, ImageFolder
from pyconv.vision.datasets.mnist import MNIST, FashionMNIST
from pyconv.vision.datasets.yolo import YOLOFolder, read_yolo_labels

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "MNIST",
    "ArrayDataset",
    "DatasetFolder",
    "FakeData",
    "FashionMNIST",
    "ImageFolder",
    "VisionDataset",
    "YOLOFolder",
    "read_yolo_labels",
]
