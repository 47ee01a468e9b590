"""Image folders, augmentation, data sets and the pretrained networks, as Keras scripts use them."""

import hashlib
import shutil
import struct

import numpy as np
import pytest

import pyconv
from pyconv import keras
from pyconv.keras import layers
from pyconv.keras.preprocessing.image import ImageDataGenerator
from pyconv.vision import models


@pytest.mark.parametrize("color_mode", ["rgb", "grayscale"])
def test_flow_from_directory_gives_what_keras_gives(real, make_folder, color_mode):
    from keras.src.legacy.preprocessing.image import ImageDataGenerator as Theirs

    folder, options = make_folder(), {"classes": ["c", "a"], "batch_size": 3, "shuffle": False, "subset": "training"}
    ours, theirs = (
        each(rescale=1 / 255, validation_split=0.34).flow_from_directory(folder, (8, 32), color_mode, **options)
        for each in (ImageDataGenerator, Theirs)
    )
    for name in ("samples", "filenames", "class_indices"):
        assert getattr(ours, name) == getattr(theirs, name)
    assert len(ours) == 3
    for mine, other in [*((next(ours), next(theirs)) for _ in range(4)), (ours[2], theirs[2])]:
        np.testing.assert_allclose(mine[0], other[0], atol=1e-6)
        np.testing.assert_array_equal(mine[1], other[1])


def test_image_dataset_from_directory(real, make_folder):
    folder, options = make_folder(), {"image_size": (5, 7), "validation_split": 0.3, "seed": 7, "batch_size": 8}
    train, held_out = keras.utils.image_dataset_from_directory(folder, subset="both", **options)
    alone = keras.utils.image_dataset_from_directory(folder, label_mode="categorical", subset="validation", **options)
    assert alone.file_paths == held_out.file_paths and train.class_names == ["a", "b", "c"]
    assert len({*train.file_paths, *held_out.file_paths}) == 18 and (len(train), len(held_out.file_paths)) == (2, 5)
    ((images, labels),) = held_out.map(lambda x, y: (x / 255, y)).prefetch(2).take(3)
    assert images.mean((1, 2)).argmax(1).tolist() == labels.tolist()
    first = keras.utils.img_to_array(keras.utils.load_img(held_out.file_paths[0]))
    np.testing.assert_allclose(images[0].numpy() * 255, real.layers.Resizing(5, 7)(first).numpy(), atol=0.501)
    with pytest.raises(ValueError, match="needs a seed"):
        keras.utils.image_dataset_from_directory(folder, validation_split=0.3, subset="training")


def test_each_image_draws_its_own_change_and_only_in_training():
    x = np.tile(np.arange(4, dtype=np.float32).reshape(1, 2, 2, 1), (64, 1, 1, 1))
    flip = keras.Sequential([layers.RandomFlip()])
    assert len(np.unique(flip(x, training=True).numpy(), axis=0)) == 4
    assert len(np.unique(layers.RandomFlip("horizontal")(x).numpy()[:, 0, :, 0], axis=0)) == 2
    np.testing.assert_array_equal(flip.predict(x, verbose=0), x)
    a, b = layers.RandomRotation(0.2, seed=1), layers.RandomRotation(0.2, seed=1)
    assert pyconv.equal(first := a(x), b(x)) and not pyconv.equal(a(x), first)


def test_the_generator_draws_within_its_ranges():
    x = np.zeros((200, 11, 21, 1), np.float32)
    x[:, 5, 10] = 1
    generator = ImageDataGenerator(width_shift_range=0.2, height_shift_range=2, preprocessing_function=lambda x: x * 3)
    batch, again = (next(generator.flow(x, batch_size=200, seed=1))[..., 0] / 3 for _ in range(2))
    right, down = batch.sum(1) @ np.arange(-10, 11), batch.sum(2) @ np.arange(-5, 6)
    assert (right.min(), right.max(), down.min(), down.max()) == pytest.approx((-4.2, 4.2, -2, 2), abs=0.2)
    assert (batch == again).all() and x.sum() == 200


def test_load_data_reads_the_published_files(tmp_path):
    (raw := tmp_path / "FashionMNIST" / "raw").mkdir(parents=True)
    for part, count in (("train", 3), ("t10k", 2)):
        (raw / f"{part}-images-idx3-ubyte").write_bytes(struct.pack(">4I", 2051, count, 28, 28) + b"\7" * count * 784)
        (raw / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 2049, count) + bytes(range(count)))
    (x, y), (x_test, _) = keras.datasets.fashion_mnist.load_data(root=tmp_path)
    assert (x.shape, x.dtype, x.max(), y.tolist(), len(x_test)) == ((3, 28, 28), np.uint8, 7, [0, 1, 2], 2)
    assert keras.utils.to_categorical(y[:, None], 4).tolist() == np.eye(4)[:3].tolist()


def test_get_file_checks_keeps_and_extracts(make_folder, tmp_path):
    archive = tmp_path / shutil.make_archive(tmp_path / "set", "gztar", make_folder())
    options = {"origin": archive.as_uri(), "cache_dir": tmp_path / "cache", "extract": True}
    with pytest.raises(RuntimeError, match="checksum"):
        keras.utils.get_file(file_hash="0" * 64, **options)
    folder = keras.utils.get_file(file_hash=hashlib.sha256(archive.read_bytes()).hexdigest(), **options)
    archive.unlink()
    assert keras.utils.get_file(**options) == folder and len(keras.utils.image_dataset_from_directory(folder)) == 1


def test_an_application_computes_what_its_source_does(monkeypatch, tmp_path):
    source = models.resnet18()
    x = np.random.default_rng(0).integers(256, size=(2, 36, 33, 3))
    normal = pyconv.tensor((x / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).float().permute(0, 3, 1, 2)
    source(normal)  # moves the running statistics
    monkeypatch.setattr(models.ResNet18_Weights, "get_state_dict", lambda *_: source.state_dict())
    resnet = keras.applications.resnet
    inputs = resnet.preprocess_input(keras.Input((None, None, 3)))
    model = resnet.ResNet18(input_tensor=inputs, classifier_activation=None)
    expected, ours = source.eval()(normal).detach().numpy(), model.predict(x, verbose=0)
    assert np.linalg.norm(ours - expected) < 0.01 * np.linalg.norm(expected)  # the two means differ by 0.5 in 255
    np.testing.assert_allclose(model.layers[1](x).numpy(), resnet.preprocess_input(x), atol=1e-4)
    assert resnet.decode_predictions(np.eye(1000)[1:2], top=1) == [[(1, "goldfish", 1)]]


def test_plot_model_has_a_box_for_each_layer_and_an_arrow_for_each_tensor():
    x = keras.Input((3,))
    texts = keras.utils.plot_model(keras.Model(x, layers.Dense(3)(x) + x), None, show_shapes=True).axes[0].texts
    assert sorted(text.get_text().split("\n")[0] for text in texts) == ["", "", "", "Add", "Dense", "InputLayer"]
