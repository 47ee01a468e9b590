"""The grid detector's parts, average precision against pycocotools, and sliding windows."""

import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import pyconv
from bench.tasks import torch_grid_loss
from pyconv import nn
from pyconv.vision import detection, models

TARGETS = [
    {"boxes": [[2, 4, 10, 20], [20, 1, 37, 9]], "labels": [2, 0]},
    {"boxes": [], "labels": []},
    {"boxes": [[5, 5, 25, 21]], "labels": [1]},
]
SIZE = (22, 37)


def perfect(encoded, classes=3):
    labels = encoded[:, :1]
    choices = (labels == pyconv.arange(classes).reshape(-1, 1, 1)) * 40.0
    return pyconv.cat([(labels >= 0) * 40.0 - 20, encoded[:, 1:], choices], 1)


def test_the_cell_of_the_centre_holds_the_object():
    encoded = detection.encode_targets(TARGETS, SIZE, 8)
    assert encoded.shape == (3, 5, 3, 5)
    assert (encoded[:, 0] >= 0).nonzero().tolist() == [[0, 0, 3], [0, 1, 0], [2, 1, 1]]
    assert encoded[0, :, 1, 0].tolist() == pytest.approx([2, 0.25, 0, 0, np.log(2)])


@pytest.mark.parametrize("order", [1, -1])
def test_the_largest_box_takes_a_shared_cell(order):
    target = {"boxes": [[3, 3, 5, 5], [0, 0, 8, 8], [16, 16, 16, 16]][::order], "labels": [0, 1, 2][::order]}
    encoded = detection.encode_targets([target], (16, 16), 8)
    assert encoded[0, 0].tolist() == [[1, -1], [-1, 2]]
    assert encoded.isfinite().all()


def test_decoding_undoes_encoding(device):
    encoded = detection.encode_targets(TARGETS, SIZE, 8)
    predictions = perfect(encoded).to(device)
    assert detection.grid_loss(predictions, encoded.to(device)).item() < 1e-6
    for found, target in zip(detection.decode(predictions, SIZE, 8), TARGETS, strict=True):
        assert found["boxes"].device.type == device
        objects = zip(found["boxes"].round(decimals=3).tolist(), found["labels"].tolist())
        assert sorted(objects) == list(zip(target["boxes"], target["labels"]))


def test_decoding_suppresses_within_a_class_and_ranks():
    # Three cells that name one box; the last calls it something else.
    cells = [[1, 1, 0, 0, 0, 30, 0], [3, 0, 0, 0, 0, 30, 0], [2, -1, 0, 0, 0, 0, 30]]
    (found,) = detection.decode(pyconv.tensor(cells).float().T[None, :, None], (8, 24), 8)
    assert (found["boxes"].tolist(), found["labels"].tolist()) == ([[8, 0, 16, 8]] * 2, [0, 1])
    assert found["scores"].tolist() == pytest.approx([0.952574, 0.880797])


@pytest.mark.parametrize("targets", [TARGETS, [TARGETS[1]] * 3])
def test_loss_and_gradient_match_pytorch(device, targets):
    values, encoded = np.random.default_rng(0).normal(size=(3, 8, 3, 5)), detection.encode_targets(targets, SIZE, 8)
    ours = pyconv.tensor(values, dtype=pyconv.float32, device=device, requires_grad=True)
    theirs = torch.tensor(values, requires_grad=True)
    loss, expected = (
        detection.grid_loss(ours, encoded.to(device)),
        torch_grid_loss(theirs, torch.tensor(encoded.tolist())),
    )
    loss.backward()
    expected.backward()
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    np.testing.assert_allclose(ours.grad.tolist(), theirs.grad, atol=1e-6)


def test_a_detector_learns_its_training_images():
    pyconv.manual_seed(0)
    images, model = pyconv.zeros(3, 1, *SIZE), detection.GridDetector(3, 1, width=8)
    for image, target in zip(images, TARGETS):
        for left, top, right, bottom in target["boxes"]:
            image[:, top:bottom, left:right] = 1
    encoded, optimizer = detection.encode_targets(TARGETS, SIZE, 8), pyconv.optim.Adam(model.parameters(), 0.005)
    for _ in range(100):
        optimizer.zero_grad()
        detection.grid_loss(model(images), encoded).backward()
        optimizer.step()
    assert detection.mean_average_precision(detection.decode(model.eval()(images), SIZE, 8), TARGETS) == 1


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ({"boxes": [[0, 0, 90, 9]], "labels": [0]}, "outside"),
        ({"boxes": [[9, 9, 4, 4]], "labels": [0]}, "x1 <= x2"),
        ({"boxes": [[0, 0, np.nan, 4]], "labels": [0]}, "finite"),
        ({"boxes": [[0, 0, 4, 4]], "labels": [-1]}, "class numbers"),
        ({"boxes": [[0, 0, 4, 4]], "labels": []}, "expected boxes"),
    ],
)
def test_a_bad_target_is_named(target, message):
    with pytest.raises(ValueError, match=rf"targets\[1\].*{message}"):
        detection.encode_targets([TARGETS[0], target], SIZE, 8)


def test_a_wrong_stride_is_refused():
    predictions = pyconv.zeros(3, 8, 3, 5)
    with pytest.raises(ValueError, match="stride"):
        detection.grid_loss(predictions, detection.encode_targets(TARGETS, SIZE, 16))
    with pytest.raises(ValueError, match="do not fit"):
        detection.decode(predictions, SIZE, 16)


def coco_of(images):
    coco, notes = COCO(), []
    for number, objects in enumerate(images, 1):
        for k, (box, label) in enumerate(zip(objects["boxes"], objects["labels"])):
            note = {"id": len(notes) + 1, "image_id": number, "category_id": label, "iscrowd": 0, "area": 1}
            notes.append(note | {"bbox": [*box[:2], *(box[2:] - box[:2])], "score": objects["scores"][k]})
    ids = {"images": range(1, len(images) + 1), "categories": range(4)}
    coco.dataset = {name: [{"id": each} for each in ids[name]] for name in ids} | {"annotations": notes}
    coco.createIndex()
    return coco


@pytest.mark.parametrize(("seed", "limit"), [(0, 100), (1, 100), (2, 3)])
def test_average_precision_matches_pycocotools(seed, limit):
    rng = np.random.default_rng(seed)

    def objects(most, labels):
        """On a coarse grid, so that overlaps and scores tie, and some boxes have no area."""
        count = rng.integers(most)
        corners = rng.integers(0, 3, (count, 2))
        boxes = np.hstack([corners, corners + rng.choice([0, 4, 5, 6, 7], (count, 2))]).astype(float)
        return {"boxes": boxes, "labels": rng.choice(labels, count), "scores": rng.integers(10, size=count) / 10}

    found, true = [objects(25, [0, 1, 3]) for _ in range(20)], [objects(8, [0, 1, 2]) for _ in range(20)]
    oracle = COCOeval(coco_of(true), coco_of(found), "bbox")
    oracle.params.maxDets = [limit]
    oracle.evaluate()
    oracle.accumulate()
    expected = oracle.eval["precision"][:, :, :3, 0, 0]
    by_class = detection.average_precision(found, true, max_detections=limit)
    assert by_class == pytest.approx(dict(enumerate(expected[0].mean(0))), abs=1e-12)
    overall = detection.mean_average_precision(found, true, oracle.params.iouThrs, limit)
    assert 0 < overall == pytest.approx(expected.mean(), abs=1e-12)


def test_average_precision_of_nothing():
    nothing = [{"boxes": [], "labels": [], "scores": []}] * 3
    assert detection.mean_average_precision(nothing, TARGETS) == 0
    with pytest.raises(ValueError, match="no object"):
        detection.mean_average_precision(nothing, nothing)
    with pytest.raises(ValueError, match="detections come before targets"):
        detection.mean_average_precision(TARGETS, nothing)


def test_plot(tmp_path):
    figure = detection.plot_detections(pyconv.rand(3, 1, *SIZE), TARGETS, ["$a$", "b", "c"], tmp_path / "found.png")
    assert [[text.get_text() for text in axes.texts] for axes in figure.axes] == [["c", r"\$a\$"], [], ["b"]]
    assert (tmp_path / "found.png").read_bytes().startswith(b"\x89PNG")


CLASSIFIERS = {
    "lenet": (lambda: models.lenet5(padding=0), (1, 32, 32), (4, 4)),
    "leftover rows, batch norm and softmax": (
        lambda: nn.Sequential(
            nn.Conv2d(2, 4, 3, stride=(1, 2)), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.Flatten(),
            nn.Dropout(), nn.Linear(24, 5, bias=False), nn.BatchNorm1d(5), nn.PReLU(5), nn.Linear(5, 3), nn.Softmax(-1),
        ),
        (2, 9, 11),
        (2, 4),
    ),
    "global pool": (
        lambda: nn.Sequential(nn.Conv2d(1, 4, 2, dilation=2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2)),
        (1, 6, 7),
        (1, 1),
    ),
    "dense only": (lambda: nn.Sequential(nn.Flatten(), nn.Linear(24, 3), nn.Tanh()), (2, 3, 4), (1, 1)),
}  # fmt: skip


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_one_pass_equals_window_by_window(device, name):
    pyconv.manual_seed(0)
    build, (channels, height, width), stride = CLASSIFIERS[name]
    model = build().to(device, pyconv.float64)
    image = pyconv.randn(channels, height + 5, width + 8, dtype=pyconv.float64, device=device)
    windows = image.unfold(1, height, stride[0]).unfold(2, width, stride[1]).permute(1, 2, 0, 3, 4)
    model(windows.flatten(0, 1))  # moves the running statistics
    slider = detection.dense_to_conv(model, (channels, height, width))
    assert model.training and slider.stride == stride
    expected = model.eval()(windows.flatten(0, 1)).unflatten(0, windows.shape[:2]).permute(2, 0, 1)
    np.testing.assert_allclose(slider(image[None])[0].tolist(), expected.tolist(), atol=1e-12, strict=True)


class Functional(nn.Sequential):
    def forward(self, x):
        return self[1](self[0](x).relu().flatten(1))


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (nn.Sequential(nn.Conv2d(1, 1, 3, padding="same"), nn.Flatten(), nn.Linear(25, 2)), "layer 0 .* pads"),
        (nn.Sequential(nn.MaxPool2d(2, ceil_mode=True), nn.Flatten(), nn.Linear(9, 2)), "layer 0 .* pads"),
        (nn.Sequential(nn.GroupNorm(1, 1), nn.Flatten(), nn.Linear(25, 2)), "GroupNorm"),
        (nn.Sequential(nn.Flatten(), nn.BatchNorm1d(25), nn.Linear(25, 2)), "BatchNorm1d"),
        (nn.Sequential(nn.Conv2d(1, 1, 3)), "not a classifier"),
        (Functional(nn.Conv2d(1, 1, 3), nn.Linear(9, 2)), "before layer 1"),
    ],
)
def test_what_would_not_be_exact_is_refused(layers, message):
    with pytest.raises(ValueError, match=message):
        detection.dense_to_conv(layers, (1, 5, 5))


def test_a_padded_classifier_on_request():
    model, image = models.lenet5(), pyconv.rand(1, 1, 28, 28)
    slider = detection.dense_to_conv(model, (1, 28, 28), exact=False)
    np.testing.assert_allclose(slider(image)[..., 0, 0].tolist(), model(image).tolist(), atol=1e-6)
