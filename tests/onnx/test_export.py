"""ONNX Runtime computes from an exported model what pyconv computes."""

import io

import numpy as np
import onnx
import onnxruntime
import pytest

import pyconv
from pyconv import nn
from pyconv.vision import models


class Code(nn.Module):
    """An expression in `x`, and perhaps in one layer, as a model."""

    def __init__(self, code):
        super().__init__()
        self.code, self.layer = ("layer(x)", eval(code)) if code.startswith("nn.") else (code, None)

    def forward(self, x):
        names = {"torch": pyconv, "F": nn.functional, "x": x, "layer": self.layer}
        statements, _, expression = self.code.rpartition("; ")
        exec(statements, names)
        return eval(f"({expression})", names)


def exported(model, *args, **options):
    file = io.BytesIO()
    pyconv.onnx.export(model, args, file, **options)
    return file.getvalue()


def assert_agrees(data, model, x):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    actual = onnxruntime.InferenceSession(data, options).run(None, {"input": x.numpy()})
    with pyconv.no_grad():
        expected = model.eval()(x)
    for theirs, ours in zip(actual, expected if isinstance(expected, tuple) else [expected], strict=True):
        assert (theirs.dtype, theirs.shape) == (ours.numpy().dtype, ours.shape)
        exact = ours.double().numpy()
        assert np.linalg.norm(theirs - exact) <= 2e-5 * np.linalg.norm(exact)  # each side may be off by 1e-5


def with_real_statistics(model, x):
    """Fresh running statistics would hide mistakes, and let a deep network's signal vanish."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 0.5
    with pyconv.no_grad():
        model.train()(x)
    return model


@pytest.mark.parametrize("opset", [13, 18, 23])
@pytest.mark.parametrize(
    "code",
    [
        "nn.Sequential(nn.Conv2d(4, 6, (3, 2), 2, (1, 0), 2, 2), nn.BatchNorm2d(6, affine=False), nn.PReLU(6))",
        "nn.Sequential(nn.Conv2d(4, 6, 2, padding='same'), nn.GroupNorm(2, 6), nn.Dropout(), nn.Linear(9, 3))",
        "nn.Sequential(nn.ConvTranspose2d(4, 6, 3, 2, 1, (1, 0), 2), nn.InstanceNorm2d(6), nn.LocalResponseNorm(3))",
        "F.max_pool2d(x, 3, 2, 1, ceil_mode=True), F.max_pool2d(x, 2, dilation=2), F.adaptive_max_pool2d(x, (3, 4))",
        "F.avg_pool2d(x, 3, 2, 1, True), F.avg_pool2d(x, 3, 2, 1, True, False), F.avg_pool2d(x, 2, divisor_override=3)",
        "F.adaptive_avg_pool2d(x, 1), F.adaptive_avg_pool2d(x, (3, 11)), F.adaptive_avg_pool2d(x, (4, 3))",
        "tuple(F.interpolate(x, scale_factor=s, mode=m) for s in (2, 1.5) for m in ('nearest', 'bilinear', 'bicubic'))",
        "F.interpolate(x, (16, 27), mode='bilinear', align_corners=True), F.interpolate(x, 3, mode='area')",
        "F.interpolate(x[0], 20, mode='linear'), F.pad(x[0], (2, 1), 'reflect'), x.flip(2), x.flip(1, 2, 3)",
        "x.roll((1, 0, -2), (1, 2, 3)), x.norm(dim=1), F.normalize(x, dim=-1), x.lerp(x.flip(1), 0.7)",
        "x.tril(), x.triu(2), (x > 0).tril(-1), x.addcmul(x, x, value=2), F.hardsigmoid(x * 5), torch.zeros_like(x)",
        "F.pad(x, (1, -2, 0, 3), value=2), *(F.pad(x, (1, 2, 0, 3), m) for m in ('reflect', 'replicate', 'circular'))",
        "tuple(f(x * 5) for f in (F.relu6, F.leaky_relu, F.gelu, F.silu, F.mish, F.elu, F.hardswish, F.softplus))",
        "x.softmax(1), x.log_softmax(-1), F.normalize(x), x.std((2, 3)), *x.max(1, True), x.argmin(), x.sum()",
        "torch.where((x > 0) & (x != 1), x, 2.0), (x < 2).all(1), (x > 0).sum(), x.long(), x @ x.transpose(2, 3)",
        "x[:, 1::2, 0], x[:, [2, 0]], x.flip(3), torch.stack(x.chunk(2, 1), 2), F.pixel_shuffle(x, 2), x",
        "y = x.clone(); y[:, 1:3] *= 2; torch.cat([y, torch.ones_like(x), x[:1].expand_as(x)], 1) + torch.arange(9)",
    ],
)
def test_operations(code, opset):
    pyconv.manual_seed(0)
    x = pyconv.randn(2, 4, 8, 9)
    model = with_real_statistics(Code(code), x)
    data = exported(model, x, opset_version=opset)
    assert all(module.training for module in model.modules())
    onnx.checker.check_model(data, full_check=True)
    assert_agrees(data, model, x)


def without_large_layers(model, features):
    model.classifier = nn.Linear(features, 10)
    return model


SMALL_MODELS = {
    "lenet5": (models.lenet5, (1, 28, 28)),
    "resnet18": (models.resnet18, (3, 40, 33)),
    "alexnet": (lambda: without_large_layers(models.alexnet(), 256 * 6 * 6), (3, 95, 64)),
    "vgg11_bn": (lambda: without_large_layers(models.vgg11_bn(), 512 * 7 * 7), (3, 64, 33)),
    "mobilenet_v2": (lambda: models.mobilenet_v2(width_mult=0.25), (3, 40, 33)),
    "googlenet": (lambda: models.googlenet(aux_logits=False, transform_input=True, init_weights=False), (3, 40, 33)),
}


@pytest.mark.parametrize("name", SMALL_MODELS)
def test_models_at_another_batch_size(name):
    pyconv.manual_seed(0)
    build, image = SMALL_MODELS[name]
    x = pyconv.randn(3, *image)
    model = with_real_statistics(build(), x)
    assert_agrees(exported(model, x[:1], dynamic_axes={"input": {0: "batch"}, "output": [0]}), model, x)


def test_a_fully_convolutional_model_takes_any_image(tmp_path):
    model = nn.Sequential(nn.Conv2d(1, 2, 3, 2), nn.Upsample(scale_factor=2), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    axes = {"input": {0: "batch", 2: "height", 3: "width"}}
    proto = pyconv.onnx.export(model, pyconv.ones(1, 1, 8, 8), tmp_path / "m.onnx", dynamic_axes=axes)
    assert {"0.weight", "0.bias"} <= {tensor.name for tensor in proto.graph.initializer}
    assert_agrees((tmp_path / "m.onnx").read_bytes(), model, pyconv.randn(5, 1, 13, 7))


@pytest.mark.parametrize(
    ("code", "axes", "error", "message"),
    [
        ("x / len(x)", [0], ValueError, "input_0"),
        ("F.max_pool2d(x, 2, ceil_mode=True)", [2], ValueError, "input_2"),
        ("x.view(x.size(2) * x.size(3))[None]", [2, 3], ValueError, "input_2 and input_3"),
        ("x.cumsum(1)", [], NotImplementedError, "Scan"),
        ("x if x.sum() > 0 else -x", [], RuntimeError, "was read"),
    ],
)
def test_what_cannot_be_exported_is_refused(tmp_path, code, axes, error, message):
    with pytest.raises(error, match=message):
        pyconv.onnx.export(Code(code), pyconv.ones(1, 1, 4, 4), tmp_path / "m.onnx", dynamic_axes={"input": axes})
    assert not list(tmp_path.iterdir())
    assert (pyconv.ones(2) + 1).tolist() == [2, 2]
