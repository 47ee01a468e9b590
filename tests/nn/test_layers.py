"""Each layer, built by the same words in both libraries, prints, stores and computes the same."""

import numpy as np
import pytest
import torch

import pyconv
from pyconv import nn

IMAGES, SIGNALS, ROWS = [(3, 4, 6, 6)], [(3, 4, 8)], [(5, 4)]
LAYERS = {
    "Conv2d(4, 6, 3)": IMAGES,
    "Conv2d(4, 6, (3, 2), 2, (1, 0), 2, 2, False)": IMAGES,
    "Conv2d(4, 2, (2, 3), padding='same', padding_mode='reflect')": IMAGES,
    "Conv2d(4, 2, 3, padding=(1, 2), padding_mode='circular')": IMAGES,
    "Conv1d(4, 2, 3, 2, 1, padding_mode='replicate')": SIGNALS,
    "ConvTranspose2d(4, 6, 3, 2, 1, 1, 2)": IMAGES,
    "ConvTranspose1d(4, 2, 3, 2, dilation=2)": SIGNALS,
    "Linear(4, 3)": ROWS,
    "MaxPool2d(3, 2, 1, ceil_mode=True)": IMAGES,
    **dict.fromkeys(["MaxPool1d(2)", "ZeroPad1d(1)", "ConstantPad1d((1, 2), 0.5)", "ReflectionPad1d(2)"], SIGNALS),
    "Softmax2d()": IMAGES,
    "Softsign()": ROWS,
    "AvgPool2d(3, 2, 1, True, False)": IMAGES,
    "AvgPool2d(2, divisor_override=3)": IMAGES,
    "AvgPool1d((3,), (2,), (1,))": SIGNALS,
    "AdaptiveAvgPool2d((4, None))": IMAGES,
    "AdaptiveMaxPool2d(1)": IMAGES,
    "AdaptiveAvgPool1d(3)": SIGNALS,
    "AdaptiveMaxPool1d(3)": SIGNALS,
    "BatchNorm2d(4)": IMAGES,
    "BatchNorm2d(4, 1e-3, None, affine=False)": IMAGES,
    "BatchNorm1d(4, track_running_stats=False)": ROWS,
    "BatchNorm1d(4, momentum=0.5, bias=False)": SIGNALS,
    "InstanceNorm2d(4, affine=True, track_running_stats=True)": IMAGES,
    "InstanceNorm1d(5)": ROWS,
    "GroupNorm(2, 4)": IMAGES,
    "LayerNorm([6, 6])": IMAGES,
    "LocalResponseNorm(3, 0.5)": IMAGES,
    **dict.fromkeys(
        "ReLU() ReLU6() LeakyReLU(0.2,True) PReLU(4) ELU(0.5) SELU() GELU('tanh') SiLU() Mish() Hardtanh(0.1,0.5) "
        "Hardswish() Softplus(2.0) Sigmoid() LogSigmoid() Tanh() Softmax(0) LogSoftmax(1) GLU() "
        "Dropout(0.0) Dropout1d(0.0) Identity(3) Unflatten(1,(2,2))".split(),
        ROWS,
    ),
    **dict.fromkeys(
        "Flatten() Dropout2d(0.0) ZeroPad2d((1,2,0,1)) ConstantPad2d(1,0.5) ReflectionPad2d(2) ReplicationPad2d(1) "
        "CircularPad2d(1) Upsample(scale_factor=2.0) Upsample((4,9),mode='bilinear') UpsamplingNearest2d(7) "
        "UpsamplingBilinear2d(7) PixelShuffle(2) PixelUnshuffle(3) ChannelShuffle(2) Unfold(2,stride=2)".split(),
        IMAGES,
    ),
    **dict.fromkeys(
        "MSELoss() L1Loss(reduction='sum') SmoothL1Loss(beta=0.2) HuberLoss(delta=0.2) BCELoss(reduction='none') "
        "BCEWithLogitsLoss(pos_weight=lib.ones(4)*2) KLDivLoss(reduction='batchmean') PairwiseDistance(1.0) "
        "CrossEntropyLoss(lib.arange(4.0),label_smoothing=0.1) CosineSimilarity(0)".split(),
        ROWS * 2,
    ),
    "TripletMarginLoss(0.5, 1.0)": ROWS * 3,
    "MarginRankingLoss(0.5)": ROWS * 3,
}


def results(lib, layer, arrays):
    """Two training calls and one in evaluation, all the gradients, and the state that they leave."""
    inputs = [lib.tensor(array, requires_grad=True) for array in arrays]
    outputs = [layer.train(mode)(*(x * scale for x in inputs)) for mode, scale in ((True, 1), (True, 0.5), (False, 1))]
    sum((y**3).sum() for y in outputs).backward()
    tensors = [*outputs, *(x.grad for x in [*inputs, *layer.parameters()]), *layer.state_dict().values()]
    return [tensor.detach().numpy() for tensor in tensors]


def assert_same(ours, theirs, shapes):
    assert list(ours.state_dict()) == list(theirs.state_dict())
    with torch.no_grad():
        for parameter in theirs.parameters():
            parameter.normal_()
    ours.load_state_dict({key: pyconv.tensor(value.numpy()) for key, value in theirs.state_dict().items()})
    rng = np.random.default_rng(0)
    arrays = [rng.uniform(-1 if len(shapes) == 1 else 0.1, 1, shape) for shape in shapes]
    for actual, expected in zip(results(pyconv, ours, arrays), results(torch, theirs, arrays), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-9, strict=True)


@pytest.mark.parametrize("code", LAYERS)
def test_layer_matches_pytorch(code):
    ours, theirs = (eval(f"lib.nn.{code}", {"lib": lib}).double() for lib in (pyconv, torch))
    assert repr(ours) == repr(theirs)
    assert_same(ours, theirs, LAYERS[code])


@pytest.mark.parametrize("code", ["Conv2d(4, 6, 3)", "ConvTranspose2d(4, 6, 3)"])
def test_spectral_norm_matches_pytorch(code):
    ours, theirs = (
        lib.nn.utils.spectral_norm(eval(f"lib.nn.{code}", {"lib": lib}).double()) for lib in (pyconv, torch)
    )
    assert_same(ours, theirs, IMAGES)


def test_hardsigmoid():  # PyTorch is no oracle here: in float64 its slope is still float32's sixth
    assert nn.Hardsigmoid()(pyconv.tensor([-4.0, 0, 1.5, 4])).tolist() == [0, 0.5, 0.75, 1]


def test_transposed_convolution_reaches_a_requested_size():
    layer, x = nn.ConvTranspose2d(1, 1, 3, 2, 1), pyconv.ones(1, 1, 6, 6)
    assert layer(x, output_size=(1, 1, 12, 11)).shape == (1, 1, 12, 11)
    with pytest.raises(ValueError, match="output_size"):
        layer(x, output_size=(13, 13))


def test_embedding_keeps_its_padding_row_at_zero():
    layer = nn.Embedding(3, 2, padding_idx=-1)
    layer(pyconv.tensor([[0, 2], [2, 0]])).sum().backward()
    assert layer.weight[2].tolist() == [0, 0]
    assert layer.weight.grad.tolist() == [[2, 2], [0, 0], [0, 0]]


def test_dropout2d_drops_whole_channels():
    pyconv.manual_seed(0)
    channels = nn.Dropout2d(0.25)(pyconv.ones(20, 50, 2, 3)).numpy().reshape(1000, 6)
    assert (channels == channels[:, :1]).all()
    np.testing.assert_allclose(np.unique(channels), [0, 4 / 3], rtol=1e-6)
    assert 200 < (channels[:, 0] == 0).sum() < 300


def test_a_refused_batch_leaves_batch_norm_untouched():
    layer = nn.BatchNorm2d(2)
    with pytest.raises(ValueError, match="more than 1 value"):
        layer(pyconv.ones(1, 2, 1, 1))
    with pytest.raises(ValueError, match="4D"):
        layer(pyconv.ones(2, 2))
    assert [buffer.tolist() for buffer in layer.buffers()] == [[0, 0], [1, 1], 0]


def test_logits_given_to_bce_are_refused_and_train_nothing():
    weight = nn.Parameter(pyconv.tensor([0.5, 1.5]))
    with pytest.raises(RuntimeError, match="between 0 and 1"):
        loss = nn.BCELoss()(weight, pyconv.ones(2))
        loss.backward()
        pyconv.optim.SGD([weight], lr=1).step()
        loss.item()
    assert weight.tolist() == [0.5, 1.5]


def test_lazy_layers_take_their_size_from_a_call_or_a_checkpoint():
    def build():
        layers = nn.LazyConv2d(6, 3, groups=2), nn.LazyBatchNorm2d(), nn.LazyConvTranspose2d(2, 2), nn.Flatten()
        return nn.Sequential(*layers, nn.LazyLinear(5), nn.LazyBatchNorm1d()).double()

    model, loaded, x = build(), build(), pyconv.rand(3, 4, 6, 6).double()
    optimizer = pyconv.optim.SGD(model.parameters(), lr=0.1)
    (model(x) ** 3).sum().backward()
    before = model[4].weight.clone()
    optimizer.step()
    assert repr(model[4]) == "Linear(in_features=50, out_features=5, bias=True)"
    assert not pyconv.equal(before, model[4].weight)
    loaded.load_state_dict(model.state_dict())
    assert pyconv.equal(loaded(x), model(x))


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("Conv2d(3, 4, 3, groups=2)", "groups"),
        ("Conv2d(3, 4, 3, 2, 'same')", "stride"),
        ("Conv2d(3, 4, (3, 3, 3))", "kernel_size"),
        ("Conv2d(3, 4, 3, padding_mode='mirror')", "padding_mode"),
        ("GroupNorm(3, 4)", "groups"),
        ("Dropout(1.5)", "between 0 and 1"),
    ],
)
def test_bad_settings_are_refused(code, message):
    with pytest.raises(ValueError, match=message):
        eval(f"nn.{code}")
