"""Networks trained on ImageNet, as Keras layers. The architectures and weights are those of `pyconv.vision.models`."""

from pyconv.keras.applications import imagenet_utils, resnet, vgg16
from pyconv.keras.applications.resnet import ResNet18, ResNet50
from pyconv.keras.applications.vgg16 import VGG16

resnet50 = resnet

__all__ = ["VGG16", "ResNet18", "ResNet50", "imagenet_utils", "resnet", "resnet50", "vgg16"]
