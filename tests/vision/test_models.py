"""The models against torchvision's, with its weights."""

import os

import numpy as np
import onnxruntime
import pytest
import torch
import torchvision
from PIL import Image
from safetensors.torch import load_file, save_file

import pyconv
from pyconv.vision import models
from pyconv.vision.models import vgg


def copy_weights(source, model):
    model.load_state_dict({key: pyconv.from_numpy(value.numpy()) for key, value in source.state_dict().items()})


def assert_close(actual, expected, tolerance):
    expected = expected.detach().numpy()
    assert np.linalg.norm(actual.detach().numpy() - expected) <= tolerance * np.linalg.norm(expected)


def compare(model, reference, side, training):
    """In float64, where no ReLU or pooling window near a tie can fall the other way."""
    copy_weights(reference.double().train(training), model.double().train(training))
    x = np.random.default_rng(0).normal(size=(2, 3, side, side))
    results = []
    for network, library in ((model, pyconv), (reference, torch)):
        outputs = network(library.tensor(x))
        results.append(library.cat(list(outputs)) if isinstance(outputs, tuple) else outputs)
        (results[-1] ** 2).sum().backward()
    assert_close(*results, 1e-9)
    expected = dict(reference.named_parameters())
    gradients = [(value.grad.flatten(), expected[key].grad.flatten()) for key, value in model.named_parameters()]
    assert_close(pyconv.cat([ours for ours, _ in gradients]), torch.cat([theirs for _, theirs in gradients]), 1e-7)


@pytest.mark.parametrize(
    "name, side, options",
    [
        ("resnet18", 33, {}),
        ("googlenet", 35, {"dropout": 0, "dropout_aux": 0, "transform_input": True, "init_weights": False}),
        ("mobilenet_v2", 33, {"dropout": 0, "width_mult": 0.35}),
    ],
)
def test_logits_and_gradients(name, side, options):
    torch.manual_seed(0)
    compare(*(getattr(zoo, name)(num_classes=5, **options) for zoo in (models, torchvision.models)), side, True)


def test_bottlenecks():
    options = {"groups": 2, "width_per_group": 4, "replace_stride_with_dilation": [False, True, True]}
    pair = (zoo.ResNet(zoo.resnet.Bottleneck, [1, 2, 1, 1], 5, **options) for zoo in (models, torchvision.models))
    compare(*pair, 17, False)


@pytest.fixture
def narrow_heads(monkeypatch):
    """Layers of 4096 units get 8, in both libraries: the real heads would take seconds to fill."""
    for linear in (pyconv.nn.Linear, torch.nn.Linear):

        def init(self, *sizes, original=linear.__init__):
            original(self, *(8 if size == 4096 else size for size in sizes))

        monkeypatch.setattr(linear, "__init__", init)


@pytest.mark.parametrize("name, side", [("alexnet", 63), ("vgg11_bn", 32)])
def test_plain_stacks(narrow_heads, name, side):
    torch.manual_seed(0)
    compare(*(getattr(zoo, name)(num_classes=5) for zoo in (models, torchvision.models)), side, False)


@pytest.mark.parametrize("name", ["vgg13", "vgg16", "vgg19_bn", "resnet34", "resnet50", "resnet101", "resnet152"])
def test_deeper_variants_have_the_same_keys(monkeypatch, name):
    for initializer in ("kaiming_normal_", "kaiming_uniform_", "normal_"):
        monkeypatch.setattr(pyconv.nn.init, initializer, lambda tensor, *_, **__: tensor)
    with torch.device("meta"):
        reference = getattr(torchvision.models, name)()
    pair = getattr(models, name)(), reference
    actual, expected = ([(key, tuple(value.shape)) for key, value in model.state_dict().items()] for model in pair)
    assert actual == expected


def test_lenet_and_local_response_norm(narrow_heads):
    assert models.lenet5()(pyconv.ones(2, 1, 28, 28)).shape == (2, 10)
    plain, normed = models.alexnet().eval(), models.alexnet(local_response_norm=True).eval()
    normed.load_state_dict(plain.state_dict())
    x = pyconv.randn(1, 3, 63, 63)
    expected = torch.nn.LocalResponseNorm(5, 5e-4, 0.75, 2)(torch.tensor(plain.features[:2](x).detach().numpy()))
    assert_close(normed.features[:2](x), expected, 1e-5)


@pytest.mark.parametrize("name", ["alexnet", "vgg11_bn"])
def test_onnx_export(narrow_heads, tmp_path, name):
    pyconv.manual_seed(0)
    model = getattr(models, name)(num_classes=5)
    x = pyconv.randn(2, 3, 63, 63)
    with pyconv.no_grad():
        for layer in model.modules():  # or the image's signal would fade on its way through an untrained network
            if isinstance(layer, pyconv.nn.BatchNorm2d):
                layer.momentum = 1
        model(x)
        pyconv.onnx.export(model.eval(), (x,), tmp_path / "model.onnx", input_names=["x"])
        (logits,) = onnxruntime.InferenceSession(str(tmp_path / "model.onnx")).run(None, {"x": x.numpy()})
        assert_close(model(x), torch.tensor(logits), 1e-4)


def test_weights_from_a_folder_in_the_hubs_layout(narrow_heads, tmp_path):
    reference = torchvision.models.vgg11()
    state = reference.state_dict()
    for name, position in (("pre_logits.fc1", 0), ("pre_logits.fc2", 3), ("head.fc", 6)):
        for field in ("weight", "bias"):
            state[f"{name}.{field}"] = state.pop(f"classifier.{position}.{field}")
    state["pre_logits.fc1.weight"] = state["pre_logits.fc1.weight"].view(8, 512, 7, 7)
    save_file(state, tmp_path / "model.safetensors")
    assert_close(models.vgg11(weights=tmp_path).classifier[0].weight, reference.classifier[0].weight, 0)
    with pytest.raises(ValueError, match="IMAGENET1K_V1"):
        vgg.vgg11(weights="BEST")


def test_class_names():
    expected = torchvision.models.ResNet18_Weights.DEFAULT.meta["categories"]
    assert models.ResNet18_Weights.DEFAULT.meta["categories"] == expected


@pytest.mark.skipif("PYCONV_TEST_HUB" not in os.environ, reason="set PYCONV_TEST_HUB=1 to download weights")
def test_pretrained_resnet_labels_photographs():
    from huggingface_hub import hf_hub_download
    from sklearn.datasets import load_sample_images

    weights, reference = models.ResNet18_Weights.DEFAULT, torchvision.models.resnet18().eval()
    reference.load_state_dict(load_file(hf_hub_download(weights.value.source, "model.safetensors")))
    photos = [Image.fromarray(photo) for photo in load_sample_images().images]
    with pyconv.no_grad():
        logits = models.resnet18(weights=weights).eval()(pyconv.stack(list(map(weights.transforms(), photos))))
    expected = reference(torch.stack(list(map(torchvision.models.ResNet18_Weights.DEFAULT.transforms(), photos))))
    assert_close(logits, expected, 0.02)  # resized pixels may differ by one level
    assert logits.argmax(1).tolist() == expected.argmax(1).tolist()
