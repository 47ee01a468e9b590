"""Box operations against torchvision."""

import itertools

import numpy as np
import pytest
import torch
from torchvision import ops as theirs

import pyconv
from pyconv.vision import ops

FORMATS = ["xyxy", "xywh", "cxcywh"]


def boxes_of(count, dtype="float32", seed=0):
    """Whole numbers on a small canvas: many boxes are equal, touch, or have no area."""
    rng = np.random.default_rng(seed)
    corners = rng.integers(0, 12, (count, 2))
    return np.hstack([corners, corners + rng.integers(0, 7, (count, 2))]).astype(dtype)


def agree(name, arrays, *arguments, device="cpu"):
    ours = getattr(ops, name)(*(pyconv.tensor(array, device=device) for array in arrays), *arguments)
    expected = getattr(theirs, name)(*map(torch.tensor, arrays), *arguments).numpy()
    np.testing.assert_allclose(ours.cpu().numpy(), expected, rtol=1e-6, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int64", "int16"])
@pytest.mark.parametrize("counts", [(30, 41), (0, 3), (3, 0), (0, 0)])
def test_iou_and_area(device, dtype, counts):
    first, second = boxes_of(counts[0], dtype) * 60, boxes_of(counts[1], dtype, 1) * 60
    agree("box_iou", [first, second], device=device)
    agree("box_area", [first], device=device)


@pytest.mark.parametrize("fmt", FORMATS)
def test_iou_of_batches_in_each_format(fmt):
    agree("box_iou", [boxes_of(12).reshape(2, 6, 4), boxes_of(5, seed=1)[None]], fmt)
    agree("box_area", [boxes_of(12)], fmt)


def test_iou_has_torchvisions_gradient(device):
    arrays = [boxes_of(9, "float64", seed) + [0, 0, 1, 1] for seed in (0, 1)]
    ours = [pyconv.tensor(array, device=device, requires_grad=True) for array in arrays]
    expected = [torch.tensor(array, requires_grad=True) for array in arrays]
    ops.box_iou(*ours).square().sum().backward()
    theirs.box_iou(*expected).square().sum().backward()
    for mine, other in zip(ours, expected):
        np.testing.assert_allclose(mine.grad.tolist(), other.grad, atol=1e-12)


@pytest.mark.parametrize(("source", "result"), list(itertools.product(FORMATS, FORMATS)))
def test_convert(device, source, result):
    for boxes in (boxes_of(7), boxes_of(0), boxes_of(6).reshape(2, 3, 4)):
        agree("box_convert", [boxes], source, result, device=device)


def test_convert_keeps_the_halves_of_integer_boxes():
    assert ops.box_convert(pyconv.tensor([[0, 0, 3, 5]]), "xyxy", "cxcywh").tolist() == [[1.5, 2.5, 3, 5]]


def test_clip():
    agree("clip_boxes_to_image", [boxes_of(20) - 3], (6, 9))


@pytest.mark.parametrize("count", [0, 1, 64, 400])
@pytest.mark.parametrize("threshold", [0, 0.2, 0.5, 1])
def test_nms_with_equal_scores_and_empty_boxes(device, count, threshold):
    scores = np.random.default_rng(count).integers(0, 9, count).astype(np.float32)
    agree("nms", [boxes_of(count), scores], threshold, device=device)


@pytest.mark.parametrize(("count", "classes"), [(0, 1), (50, 20), (400, 3)])
@pytest.mark.parametrize("kind", ["int64", "int32", "float32"])
def test_batched_nms(device, count, classes, kind):
    rng = np.random.default_rng(count)
    scores, groups = rng.integers(0, 9, count).astype(np.float32), rng.integers(classes, size=count).astype(kind)
    agree("batched_nms", [boxes_of(count), scores, groups], 0.3, device=device)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.box_iou(x, x[:, :3]), "expected"),
        (lambda x: ops.box_convert(x, "xyxy", "yolo"), "formats are"),
        (lambda x: ops.box_area(x.T), r"\(\.\.\., 4\)"),
        (lambda x: ops.nms(x, x[0], 0.5), "scores"),
        (lambda x: ops.batched_nms(x, x[:, 0], x[0], 0.5), "idxs"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call(pyconv.ones(5, 4))
