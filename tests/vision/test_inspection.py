"""Feature maps and Grad-CAM against PyTorch, and what the plots show."""

import numpy as np
import pytest
import torch

import pyconv
from pyconv.vision import inspection


def network(nn):
    return nn.Sequential(
        nn.Conv2d(3, 4, 3, stride=2), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(48, 5)
    ).double()


@pytest.mark.parametrize("classes", [None, 2, [4, 0]])
def test_grad_cam_and_feature_maps_match_pytorch(device, classes):
    torch.manual_seed(0)
    theirs, ours, images = network(torch.nn).eval(), network(pyconv.nn), torch.randn(2, 3, 7, 9).double()
    ours.load_state_dict({key: pyconv.tensor(value.numpy()) for key, value in theirs.state_dict().items()})
    maps = theirs[:2](images)
    scores = theirs[2:](maps.clone())
    (slopes,) = torch.autograd.grad(scores[range(2), scores.argmax(1) if classes is None else classes].sum(), maps)
    heat = torch.einsum("nchw,nc->nhw", maps, slopes.mean((2, 3))).relu()
    heat = torch.nn.functional.interpolate(heat[None], (7, 9), mode="bilinear")[0]

    given = pyconv.tensor(images.numpy(), device=device)
    ours.to(device)[0].requires_grad_(False).eval()
    with pyconv.no_grad():
        found = inspection.grad_cam(ours, given, "1", classes)
    np.testing.assert_allclose(found.tolist(), (heat / heat.amax((1, 2), True)).tolist(), atol=1e-12)
    np.testing.assert_allclose(inspection.feature_maps(ours, given, ours[1]).tolist(), maps.tolist(), atol=1e-12)
    assert [layer.training for layer in ours] == [False, True, True, True, True]
    assert ours[1].num_batches_tracked == 0 and all(weight.grad is None for weight in ours.parameters())


def test_a_layer_must_run_once_and_give_a_map():
    model, images = network(pyconv.nn), pyconv.zeros(1, 3, 7, 9).double()
    with pytest.raises(ValueError, match="ReLU 2 times"):
        inspection.feature_maps(pyconv.nn.Sequential(model, model[2]), images, model[2])
    with pytest.raises(ValueError, match="expected maps"):
        inspection.grad_cam(model, images, "3")


def test_tiles_are_scaled_and_set_apart(tmp_path):
    weight = pyconv.tensor([[[[2.0, -1]], [[0, 1]]], [[[0, 0]], [[0, 0]]]])
    gap = np.nan
    mosaic = inspection.plot_filters(weight, tmp_path / "filters.png").axes[0].images[0].get_array()
    np.testing.assert_array_equal(mosaic.filled(gap), [[1, -0.5, gap, 0, 0.5], [gap] * 5, [0, 0, gap, 0, 0]])
    mosaic = inspection.plot_feature_maps(weight[:1]).axes[0].images[0].get_array()
    np.testing.assert_array_equal(mosaic.filled(gap), [[1, -0.5, gap, 0, 1]])
    assert inspection.plot_filters(network(pyconv.nn)[0]).axes[0].images[0].get_array().shape == (3, 15, 3)
    assert (tmp_path / "filters.png").read_bytes().startswith(b"\x89PNG")


def test_a_heat_map_covers_its_image():
    (axes,) = inspection.plot_heatmaps(pyconv.randn(1, 3, 8, 6), pyconv.rand(1, 2, 2), ["cat"]).axes
    assert axes.get_title() == "cat" and axes.images[0].get_extent() == axes.images[1].get_extent()
