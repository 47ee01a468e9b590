"""TensorBoard's own reader reads our logs."""

import io

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import pyconv
from pyconv import keras, metrics, nn
from pyconv.utils.tensorboard import SummaryWriter


def read(folder):
    return EventAccumulator(str(folder), {"histograms": 0}).Reload()


def curve(log, tag):
    return [(event.step, pytest.approx(event.value)) for event in log.Scalars(tag)]


def assert_connected(graph):
    names = {node.name for node in graph.node}
    assert len(names) == len(graph.node) and {name.split(":")[0] for node in graph.node for name in node.input} <= names


def test_summary_writer(tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.Flatten(), nn.Linear(8, 5))
    images = pyconv.rand(2, 3, 4, 4)
    with SummaryWriter(tmp_path) as earlier:
        earlier.add_scalar("loss", 3, 0)
    writer = SummaryWriter(tmp_path)
    writer.add_scalar("loss", pyconv.tensor(0.5, requires_grad=True), pyconv.tensor(1))
    writer.add_scalars("pair", {"a": 1.0}, 2)
    writer.add_image("one", images[0], 0)
    writer.add_images("all", images, 0)
    writer.add_figure("figure", metrics.plot_history({"loss": [1]}))
    writer.add_histogram("weights", model[0].weight, 0)
    writer.add_text("note", "hello")
    writer.add_pr_curve("pr", pyconv.tensor([0, 1]), pyconv.tensor([0.2, 0.9]))
    writer.add_graph(model, images)

    log = read(tmp_path)  # before closing
    assert curve(log, "loss") == [(0, 3), (1, 0.5)] and curve(read(tmp_path / "pair_a"), "pair") == [(2, 1)]
    picture = np.asarray(Image.open(io.BytesIO(log.Images("one")[0].encoded_image_string)))
    np.testing.assert_allclose(picture, images[0].permute(1, 2, 0).numpy() * 255, atol=0.501)
    assert log.Images("all")[0].width == 8 and log.Images("figure") and len(log.Tags()["tensors"]) == 2
    assert log.Histograms("weights")[0].histogram_value.num == 54
    assert_connected(log.Graph())
    (conv,) = (node for node in log.Graph().node if node.op == "Conv")
    assert conv.input == ["input_0", "0/weight", "0/bias"] and model.training and not model[1].num_batches_tracked
    assert [dim.size for dim in conv.attr["_output_shapes"].list.shape[0].dim] == [2, 2, 2, 2]
    writer.close()


def test_the_callback(tmp_path):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, name="d")])
    model.compile("sgd", "mse")
    board = keras.callbacks.TensorBoard(tmp_path, histogram_freq=1, update_freq=2)
    history = model.fit(np.ones((4, 2)), np.ones(4), 1, 2, 0, [board], validation_split=0.25).history
    train, validation = read(tmp_path / "train"), read(tmp_path / "validation")
    assert curve(train, "epoch_loss") == list(enumerate(history["loss"]))
    assert curve(validation, "epoch_loss") == list(enumerate(history["val_loss"]))
    assert [step for step, _ in curve(train, "batch_loss")] == [2, 4, 6] and len(train.Histograms("d/kernel")) == 2
    assert_connected(train.Graph())
    assert "d/kernel" in [node.name for node in train.Graph().node]
