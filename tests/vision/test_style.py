"""Style transfer against the same costs in PyTorch, on a narrow network of VGG-16's form."""

import numpy as np
import pytest
import torch

import pyconv
from bench.tasks import torch_style_cost, twin
from pyconv import nn
from pyconv.vision import style


@pytest.fixture
def features():
    pyconv.manual_seed(0)
    layers = []
    for depth in (2, 2, 3, 3, 1):
        for _ in range(depth):
            layers += [nn.Conv2d(6 if layers else 3, 6, 3, padding=1), nn.ReLU(inplace=True)]
            nn.init.kaiming_normal_(layers[-2].weight)
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers[:-1])


def test_gram_matrix_and_its_gradient(device):
    rng = np.random.default_rng(0)
    values, upstream = rng.normal(size=(2, 3, 4, 5)), rng.normal(size=(2, 3, 3))
    ours, theirs = pyconv.tensor(values, device=device, requires_grad=True), torch.tensor(values, requires_grad=True)
    gram, expected = style.gram_matrix(ours), torch.einsum("nchw,ndhw->ncd", theirs, theirs) / 20
    gram.backward(pyconv.tensor(upstream, device=device))
    expected.backward(torch.tensor(upstream))
    np.testing.assert_allclose(gram.tolist(), expected.tolist())
    np.testing.assert_allclose(ours.grad.tolist(), theirs.grad)


def test_cost_and_gradient_match_pytorch(device, features):
    rng = np.random.default_rng(0)
    arrays = [rng.random((1, 3, *size)) for size in ((18, 21), (16, 16), (18, 21))]
    ours, theirs = [pyconv.tensor(array, device=device) for array in arrays], list(map(torch.tensor, arrays))
    expected = torch_style_cost(*theirs[:2], twin(list(features)).double())(theirs[2].requires_grad_())
    cost = style.StyleCost(*ours[:2], features.to(device, pyconv.float64))(ours[2].requires_grad_())
    cost.backward()
    expected.backward()
    assert cost.item() == pytest.approx(expected.item(), rel=1e-10)
    np.testing.assert_allclose(ours[2].grad.tolist(), theirs[2].grad, atol=1e-10)


@pytest.mark.parametrize("optimizer", ["lbfgs", "adam"])
def test_stylize_lowers_the_cost_and_leaves_its_input(features, optimizer):
    content, costs = pyconv.rand(1, 3, 16, 16), []
    cost, before = style.StyleCost(content, pyconv.rand(1, 3, 20, 16) ** 3, features), content.tolist()
    result = style.stylize(content, cost, 25, optimizer, callback=costs.append)
    assert len(costs) == 25 and cost(result).item() < costs[0] / 4
    assert 0 <= result.min() < result.max() <= 1 and content.tolist() == before


def test_refusals(features):
    image = pyconv.rand(1, 3, 16, 16)
    with pytest.raises(ValueError, match="style must be floats"):
        style.StyleCost(image, image.byte(), features)
    with pytest.raises(ValueError, match="from 0 to 25"):
        style.StyleCost(image, image, features, style_layers=[26])
    with pytest.raises(ValueError, match="'lbfgs' or 'adam'"):
        style.stylize(image, pyconv.sum, optimizer="sgd")
