"""`.h5` and `.keras` files pass between pyconv and Keras 3, and bad ones are refused."""

import json
import random
import zipfile

import h5py
import numpy as np
import pytest

from pyconv import keras
from pyconv.keras import layers
from pyconv.keras.models import load_model

X = np.random.default_rng(0).standard_normal((6, 6, 6, 2)).astype(np.float32)
Y = np.arange(6) % 3


def stack(k):
    L = k.layers
    inner = k.Sequential([L.Conv2D(3, 2, 2, "same", kernel_regularizer="l2"), L.BatchNormalization(), L.ReLU()])
    front = [k.Input((6, 6, 2)), L.RandomRotation(0.0), L.RandomZoom(0.0), L.Resizing(6, 6), L.Rescaling(0.5), inner]
    model = k.Sequential([*front, L.Dropout(0.0), L.Flatten(), L.Dense(4, L.LeakyReLU()), L.Dense(3, "softmax")])
    rate = k.optimizers.schedules.InverseTimeDecay(0.05, 1, 0.5)
    model.compile(k.optimizers.SGD(rate, 0.9), "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model, X, Y


def graph(k):
    """Two inputs, two outputs, a shared layer, branches of unequal depth, and a nested graph at the end."""
    L = k.layers
    left, right, hidden = k.Input((6, 6, 2)), k.Input((6, 6, 2)), k.Input((6,))
    shared = L.SeparableConv2D(2, 3, padding="same", activation="tanh")
    a, b = shared(L.Normalization()(left)), shared(L.Conv2D(2, 1, trainable=False)(right))
    c = L.BatchNormalization()(L.DepthwiseConv2D(1, use_bias=False)(left), training=False)
    x = L.GlobalAveragePooling2D()(L.concatenate([L.add([a, c]), L.Conv2DTranspose(2, 1)(b), L.multiply([a, b])]))
    model = k.Model([left, right], [L.Dense(1)(x), k.Model(hidden, L.Dense(3)(hidden))(x)])
    losses = ["mse", k.losses.SparseCategoricalCrossentropy(from_logits=True)]
    model.compile(k.optimizers.Adam(0.01, amsgrad=True), losses, loss_weights=[0.5, 1.0])
    return model, [X, -X], [Y * 0.5, Y]


def flat(arrays):
    return np.concatenate([np.ravel(array) for array in arrays])


@pytest.mark.parametrize("ending", ["h5", "keras"])
@pytest.mark.parametrize("make", [stack, graph])
@pytest.mark.parametrize("ours_writes", [True, False])
def test_a_model_passes_to_the_other_library_and_trains_on(real, tmp_path, ending, make, ours_writes):
    writer, reader = (keras, real) if ours_writes else (real, keras)
    model, x, y = make(writer)
    model.fit(x, y, batch_size=3, verbose=0)
    model.save(tmp_path / f"m.{ending}")
    loaded = reader.models.load_model(tmp_path / f"m.{ending}")
    assert [layer.name for layer in loaded.layers] == [layer.name for layer in model.layers]
    np.testing.assert_allclose(flat(loaded.predict_on_batch(x)), flat(model.predict_on_batch(x)), atol=1e-5)
    if ours_writes and ending == "h5":
        return  # Keras 3 binds the optimizer of a .h5 file to no weights, so it must compile again to train
    for each in (model, loaded):
        each.fit(x, y, batch_size=3, shuffle=False, verbose=0)
    np.testing.assert_allclose(flat(loaded.get_weights()), flat(model.get_weights()), atol=1e-5)


@pytest.mark.parametrize("ending", ["h5", "keras"])
@pytest.mark.parametrize("make", [stack, graph])
def test_a_saved_model_trains_on_as_if_unbroken(tmp_path, ending, make):
    model, x, y = make(keras)
    model.class_names = ["é", "b", "c"]
    model.fit(x, y, verbose=0)
    model.save(tmp_path / "new" / f"m.{ending}")
    loaded = load_model(tmp_path / "new" / f"m.{ending}")
    histories = [each.fit(x, y, epochs=2, shuffle=False, verbose=0).history for each in (model, loaded)]
    assert histories[0] == histories[1] and loaded.class_names == model.class_names


def test_weights_alone(real, tmp_path):
    ours, theirs, path = stack(keras)[0], stack(real)[0], tmp_path / "m.weights.h5"
    for source, target in ((ours, theirs), (theirs, stack(keras)[0])):
        source.save_weights(path)
        target.load_weights(path)
        np.testing.assert_array_equal(flat(target.get_weights()), flat(ours.get_weights()))
    with pytest.raises(ValueError, match="weights alone"):
        load_model(path)
    other = keras.Sequential([keras.Input((27,)), layers.Dense(4), layers.Dense(3)])
    before = flat(other.get_weights())
    with pytest.raises(ValueError, match="m.weights.h5"):
        other.load_weights(path)
    np.testing.assert_array_equal(flat(other.get_weights()), before)


def test_freezing_a_nested_model_between_saving_and_loading_weights(tmp_path):
    inner = keras.Sequential([keras.Input((2,)), layers.BatchNormalization(), layers.BatchNormalization()])
    model = keras.Sequential([inner])
    model.set_weights(weights := [np.full(2, number) for number in range(8)])
    model.save(tmp_path / "m.h5")
    inner.trainable = False
    model.load_weights(tmp_path / "m.h5")
    np.testing.assert_array_equal(model.get_weights(), weights)


class Scale(layers.Layer):
    def __init__(self, start, **options):
        super().__init__(**options)
        self.start = start

    def build(self, shape):
        self.factor = self.add_weight(shape[-1:], keras.initializers.Constant(self.start))

    def call(self, x):
        return x * self.factor


def double(x):
    return 2 * x


def test_the_users_own_code_is_named_and_must_be_passed(tmp_path):
    keras.Sequential([keras.Input((2,)), Scale(3), layers.Lambda(double)]).save(tmp_path / "m.h5")
    with pytest.raises(ValueError, match="layer 'Scale' is not supported"):
        load_model(tmp_path / "m.h5")
    assert load_model(tmp_path / "m.h5", {"Scale": Scale, "double": double})(np.ones((1, 2))).tolist() == [[6, 6]]
    with pytest.raises(TypeError, match="holds no code"):
        keras.Sequential([keras.Input((2,)), layers.Lambda(lambda x: x)]).save(tmp_path / "m.h5")
    assert load_model(tmp_path / "m.h5", {"Scale": Scale, "double": double}).count_params() == 2


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (lambda L: L.LSTM(2), "layer 'LSTM' is not supported"),
        (lambda L: L.Lambda(lambda x: x + 1), "never runs code"),
        (lambda L: L.Dense(2, kernel_constraint="non_neg"), "kernel_constraint"),
    ],
)
def test_what_we_lack_is_named(real, tmp_path, layer, message):
    real.Sequential([real.Input((2, 2)), layer(real.layers)]).save(tmp_path / "m.h5")
    with pytest.raises(ValueError, match=f"m.h5.*{message}"):
        load_model(tmp_path / "m.h5")


@pytest.fixture
def saved(tmp_path):
    keras.Sequential([keras.Input((2,)), layers.Dense(2, name="d")]).save(tmp_path / "m.h5")
    return tmp_path / "m.h5"


@pytest.mark.parametrize("how", ["link", "group link", "soft link", "raw", "virtual", "unwritten", "text"])
def test_weights_must_be_numbers_in_the_file_itself(saved, how):
    other, raw, name = saved.with_name("other.h5"), saved.with_name("raw"), "model_weights/d/d/bias"
    other.write_bytes(saved.read_bytes())
    raw.write_bytes(bytes(8))
    with h5py.File(saved, "r+") as file:
        name = "model_weights/d" if how == "group link" else name
        del file[name]
        if how == "soft link":
            file["far"], file[name] = h5py.ExternalLink(other, name), h5py.SoftLink("/far")
        elif "link" in how:
            file[name] = h5py.ExternalLink(other, name)
        elif how == "virtual":
            layout = h5py.VirtualLayout((2,), "f4")
            layout[:] = h5py.VirtualSource(other, name, (2,))
            file.create_virtual_dataset(name, layout)
        else:
            options = {"raw": {"external": [(raw, 0, 8)]}, "text": {"data": [b"1", b"2"], "dtype": "S4"}}
            file.create_dataset(name, (2,), **{"dtype": "f4"} | options.get(how, {}))
    with pytest.raises(ValueError, match="links are not followed|in another file|not all there|not hold numbers"):
        load_model(saved)


def rewrite(path, attribute, text):
    with h5py.File(path, "r+") as file:
        file.attrs[attribute] = text


def test_no_memory_on_the_word_of_a_header(saved):
    with h5py.File(saved) as file:
        rewrite_as = file.attrs["model_config"].replace('"units": 2', '"units": 200000000')
    rewrite(saved, "model_config", rewrite_as)
    with pytest.raises(ValueError, match="larger than the file"):
        load_model(saved)
    with zipfile.ZipFile(archive := saved.with_suffix(".keras"), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
        file.writestr("config.json", bytes(17 << 20))
    with pytest.raises(ValueError, match="would unpack to over"):
        load_model(archive)


def test_no_work_on_the_word_of_a_description(saved):
    huge = [
        layers.Resizing(2**30, 8),
        layers.UpSampling2D((2**10, 1)),
        layers.ZeroPadding2D(9),
        layers.MaxPooling2D(3, 2),
    ]
    keras.Sequential([keras.Input((2**30, 8, 1)), *huge]).save(saved)
    assert load_model(saved).output_shape[1] == 2**39 + 8

    def twice(inner):
        x, layer = keras.Input((1,)), layers.ReLU(name="inner")
        config = keras.Model(x, layer(layer(x))).get_config()
        config["layers"][1] |= inner
        config["output_layers"][1] += bool(inner)  # a nested model's calls count from 1
        return {"class_name": "Functional", "config": config | {"name": "inner"}}

    nested = {}
    for _ in range(40):
        nested = twice(nested)
    rewrite(saved, "model_config", json.dumps(nested))
    with pytest.raises(ValueError, match="nested models is larger than the file"):
        load_model(saved)


@pytest.mark.parametrize("ending", ["h5", "keras"])
def test_half_a_file_or_another_kind_is_named(tmp_path, ending):
    stack(keras)[0].save(path := tmp_path / f"m.{ending}")
    for content in (path.read_bytes()[:9000], b"", b"<html>"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=f"cannot load .*m.{ending}"):
            load_model(path)


@pytest.mark.parametrize("make", [stack, graph])
def test_fuzzed_descriptions_load_or_are_refused(tmp_path, make, capped):
    def places(item):
        for key in item if isinstance(item, dict) else range(len(item)) if isinstance(item, list) else ():
            yield item, key
            yield from places(item[key])

    make(keras)[0].save(path := tmp_path / "m.h5")
    with h5py.File(path) as file:
        originals = {name: file.attrs[name] for name in ("model_config", "training_config")}
    oddities = [None, -1, 0, 2**31, 2**62, 1e300, "", "print", "Model", [], [10**5, 10**5], {}, True]
    oddities += [{"module": "builtins", "class_name": "function", "config": "exit"}]
    rng, refused = random.Random(0), 0
    for _ in range(30):
        name = rng.choices(list(originals), (5, 1))[0]
        config = json.loads(originals[name])
        for holder, key in rng.sample(list(places(config)), 2):
            holder[key] = rng.choice(oddities)
        rewrite(path, name, json.dumps(config))
        try:
            assert isinstance(load_model(path), keras.Model)
        except ValueError as error:
            assert "m.h5" in str(error)
            refused += 1
        rewrite(path, name, originals[name])
    assert 0 < refused < 30
