"""The workflow around `fit`: kinds of data and model, fusion, callbacks, interruptions and mistakes."""

import csv
import signal
import threading

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV, cross_val_score

import pyconv
from pyconv import keras, nn
from pyconv.engine import recorder
from pyconv.keras import callbacks, layers
from pyconv.utils.data import DataLoader, TensorDataset

Y = np.arange(24) % 3
X = np.random.default_rng(0).standard_normal((24, 6, 6, 3)) * 0.3 + np.eye(3)[Y][:, None, None]


def network(*middle, optimizer="adam", rate=None):
    front = [keras.Input((6, 6, 3)), layers.Conv2D(4, 3, activation="relu"), layers.MaxPooling2D()]
    model = keras.Sequential([*front, *middle, layers.Flatten(), layers.Dense(3, "softmax")])
    model.compile(
        keras.optimizers.Adam(rate) if rate else optimizer, "sparse_categorical_crossentropy", None, ["accuracy"]
    )
    return model


def weights(model):
    return np.concatenate([each.ravel() for each in model.get_weights()])


def test_a_step_is_one_fused_plan():
    inputs = keras.Input((6, 6, 3))
    x = layers.MaxPooling2D()(layers.Conv2D(4, 3, activation="relu")(inputs))
    y = layers.BatchNormalization()(layers.Conv2D(4, 3, padding="same")(x))
    x = layers.AveragePooling2D()(layers.ReLU()(y + x))
    model = keras.Model(inputs, layers.Dense(3, "softmax")(layers.Flatten()(x)))
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(X, Y, batch_size=4, epochs=2, verbose=0)
    made = pyconv.engine.plans_made()
    model.fit(X, Y, batch_size=4, epochs=2, verbose=0)
    assert pyconv.engine.plans_made() == made
    kernels = [step[0] for step in recorder.cache.last.steps]
    assert {"cross_entropy", "update", "batch_norm_apply"} <= set(kernels)
    assert not {"softmax", "pool_forward", "pool_grad"} & set(kernels)


class Numbered(keras.utils.Sequence):
    ended = 0

    def __len__(self):
        return 3

    def __getitem__(self, number):
        return X[8 * number : 8 * number + 8], Y[8 * number : 8 * number + 8]

    def on_epoch_end(self):
        self.ended += 1


def test_every_kind_of_data_trains_alike():
    def trained(*data, **options):
        keras.utils.set_random_seed(1)
        model = network()
        model.fit(*data, epochs=2, shuffle=False, verbose=0, **options)
        return weights(model)

    tensors, numbered = TensorDataset(pyconv.tensor(X).float(), pyconv.tensor(Y)), Numbered()
    expected = trained(X, Y, batch_size=8)
    for result in (
        trained(X.tolist(), Y.tolist(), batch_size=8),
        trained(*tensors.tensors, batch_size=8),
        trained(tensors, batch_size=8),
        trained(DataLoader(tensors, 8)),
        trained(numbered),
        trained((numbered[step % 3] for step in range(99)), steps_per_epoch=3),
        trained(keras.preprocessing.image.ImageDataGenerator().flow(X, Y, 8, shuffle=False), steps_per_epoch=3),
    ):
        np.testing.assert_allclose(result, expected, atol=1e-6)
    assert numbered.ended == 2


def test_fit_on_a_module_equals_the_hand_written_loop():
    def make():
        pyconv.manual_seed(2)
        module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.Flatten(), nn.Linear(64, 3))
        return module, pyconv.optim.Adam(module.parameters(), 0.01)

    loader = DataLoader(TensorDataset(pyconv.tensor(X).float().permute(0, 3, 1, 2), pyconv.tensor(Y)), 8, shuffle=True)
    by_hand, optimizer = make()
    for x, y in loader:
        optimizer.zero_grad()
        nn.functional.cross_entropy(by_hand(x), y).backward()
        optimizer.step()
    module, optimizer = make()
    model = keras.Model(module)
    model.compile(optimizer, nn.CrossEntropyLoss(), metrics=["accuracy"])
    model.fit(loader, validation_data=loader, verbose=0)
    for ours, theirs in zip(module.state_dict().values(), by_hand.state_dict().values(), strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-6)


def test_a_subclass_learns_and_its_layers_follow_the_mode(tmp_path):
    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.body = [layers.GlobalAveragePooling2D(), layers.Dropout(0.2), layers.BatchNormalization(momentum=0.5)]
            self.head = layers.Dense(3)

        def call(self, x):
            for layer in self.body:
                x = layer(x)
            return self.head(x)

    model, copy = Net(), Net()
    model.compile(keras.optimizers.SGD(0.5), keras.losses.SparseCategoricalCrossentropy(True), metrics=["accuracy"])
    model.fit(X, Y, batch_size=8, epochs=8, verbose=0)
    assert model.evaluate(X, Y, verbose=0)[1] == 1 and model.body[2].moving_mean.sum() > 0.5
    assert not pyconv.equal(model(X, training=True), model(X))
    model.save_weights(tmp_path / "m.weights.h5")
    with pytest.raises(ValueError, match="use save_weights"):
        model.save(tmp_path / "m.h5")
    copy(X)
    copy.load_weights(tmp_path / "m.weights.h5")
    assert pyconv.equal(copy(X), model(X))


def test_a_frozen_base_stays_until_it_is_thawed():
    base = keras.Sequential([keras.Input((None, None, 3)), layers.Conv2D(2, 3, 2), layers.BatchNormalization()])
    assert base.output_shape == (None, None, None, 2)
    base.trainable = False
    model, before = keras.Sequential([base, layers.GlobalMaxPooling2D(), layers.Dense(3, "softmax")]), weights(base)
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(X, Y, verbose=0)
    assert (weights(base) == before).all() and len(model.trainable_weights) == 2
    base.trainable = True
    model.fit(X, Y, verbose=0)
    assert (weights(base) != before).mean() > 0.9


def test_summary_and_features(capsys):
    model = keras.Sequential([layers.Conv2D(2, 3, input_shape=(6, 6, 1), name="c"), layers.BatchNormalization()])
    model.add(layers.Conv2D(1, 1, input_shape=(9, 9, 9)))  # as in Keras, only the first counts
    model.summary()
    printed = " ".join(capsys.readouterr().out.split())
    assert "c (Conv2D) (None, 4, 4, 2) 20" in printed and printed.endswith("27 Non-trainable params: 4")
    features = keras.Model(model.inputs, [model.get_layer("c").output, model.output]).predict(X[..., 0], verbose=0)
    assert [each.shape for each in features] == [(24, 4, 4, 2), (24, 4, 4, 1)]


def test_a_logit_is_not_used_after_its_softmax_was_changed():
    y = keras.activations.softmax(pyconv.tensor([[5.0, 0.0]]))
    y.fill_(0.5)
    assert keras.losses.sparse_categorical_crossentropy([0], y).item() == pytest.approx(np.log(2))


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("model.fit(X, Y[1:])", r"same number of samples.*\[24, 23\]"),
        ("model.fit(X[:0], Y[:0])", "and some"),
        ("model.fit(X)", "no targets"),
        ("model.fit(X, np.eye(3)[Y])", "use categorical_crossentropy"),
        ("model.fit(X, Y + 1)", r"3\b.*\b3"),
        ("model.fit(X, Y * 0 - 100)", "-100"),
        ("model.fit(X, Y + 0.5)", "whole numbers"),
        ("model.fit(X, Y.astype(str))", "number the classes"),
        ("model.fit(X.transpose(0, 3, 1, 2), Y)", r"expects a batch of shape \(None, 6, 6, 3\)"),
        ("model.fit(X, Y, validation_split=1.0)", "one side empty"),
        ("model.fit(iter([]))", "gave no batch"),
        ("model.fit(DataLoader(range(4), 2), batch_size=3)", "in batches already"),
        ("model.compile('sgd', 'categorical_crossentropy') or model.fit(X, Y)", "use sparse_categorical"),
        ("model.compile('sgd', 'mse') or model.fit(X, Y)", r"shape \(24, 1\).*\(24, 3\)"),
        ("model.compile('nadam')", "optimizer 'nadam' is not supported"),
        ("keras.Sequential([layers.Dense(1)]).fit(X, Y)", "call compile"),
        ("keras.optimizers.SGD(lr=0.1, decay=1e-6)", "InverseTimeDecay"),
        ("layers.Conv2D(1, 1, data_format='channels_first')", "channels_first"),
        ("layers.Dense(1, activaton='relu')", "activaton"),
        ("layers.Conv2D(1, 9, name='c')(model.input)", r"c cannot take an input of shape \(None, 6, 6, 3\)"),
        ("model.fit(X, Y, callbacks=[callbacks.EarlyStopping()])", "needs validation_split"),
        ("model.save('m.pt')", "end in .h5"),
    ],
)
def test_mistakes_are_named(code, message):
    model = network()
    before = weights(model)
    with pytest.raises((ValueError, TypeError, RuntimeError, IndexError), match=message):
        eval(code, globals(), {"model": model})
    assert (weights(model) == before).all() or "EarlyStopping" in code


def test_checkpoints_schedules_and_logs(tmp_path, capsys):
    def rename(epoch, logs):
        logs["=score"] = [1.0, -3.0, 2.0][epoch]

    steering = [
        callbacks.LambdaCallback(on_epoch_end=rename),
        callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2),
        callbacks.ModelCheckpoint(tmp_path / "{epoch:02}.keras", "=score", mode="max", save_best_only=True),
        callbacks.CSVLogger(tmp_path / "log.csv"),
    ]
    model = network(rate=0.8)
    history = model.fit(X, Y, epochs=3, verbose=1, callbacks=steering, validation_data=(X, Y), validation_freq=2)
    assert sorted(path.name for path in tmp_path.glob("*.keras")) == ["01.keras", "03.keras"]
    assert (weights(keras.models.load_model(tmp_path / "03.keras")) == weights(model)).all()
    rows = list(csv.DictReader((tmp_path / "log.csv").read_text().splitlines()))
    assert [(row["'=score"], row["learning_rate"]) for row in rows] == [("1.0", "0.4"), ("-3.0", "0.2"), ("2.0", "0.1")]
    assert [row["val_loss"] for row in rows] == ["NA", str(history.history["val_loss"][0]), "NA"]
    assert "Epoch 2/3 - 1 step in" in capsys.readouterr().out
    assert [len(axes.lines) for axes in history.plot().axes[:2]] == [2, 2]


def press_ctrl_c(at_batch):
    def count(batch, logs):
        if next(batches) == at_batch:
            signal.raise_signal(signal.SIGINT)

    batches = iter(range(999))
    return callbacks.LambdaCallback(on_batch_begin=count)


def test_ctrl_c_stops_the_loaders_and_leaves_a_usable_model(make_folder, tmp_path):
    images = keras.preprocessing.image.ImageDataGenerator().flow_from_directory(
        make_folder(), (6, 6), "rgb", None, "sparse", 2
    )
    model = network()
    with pytest.raises(KeyboardInterrupt) as held:  # the traceback keeps the loop's variables alive
        model.fit(images, epochs=99, verbose=0, callbacks=[press_ctrl_c(3)])
    loaders = [thread for thread in threading.enumerate() if thread.name.startswith("pyconv-loader")]
    for thread in loaders:
        thread.join(10)
    assert held.value and not any(thread.is_alive() for thread in loaders) and pyconv.is_grad_enabled()
    model.save(tmp_path / "m.h5")
    assert keras.models.load_model(tmp_path / "m.h5").optimizer.iterations == 3
    model.fit(images, verbose=0)
    assert model.optimizer.iterations == 12


def test_an_interrupt_at_any_moment_leaves_a_usable_model(tmp_path):
    model = network(layers.BatchNormalization(), rate=0.02)
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        for delay in np.linspace(0.001, 0.02, 12):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_VIRTUAL, delay, 0.1)  # again, should it land in a finalizer
                model.fit(X, Y, batch_size=8, epochs=10**6, verbose=0)
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            model.save(tmp_path / "m.h5")
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    assert model.fit(X, Y, batch_size=8, epochs=20, verbose=0).history["accuracy"][-1] == 1


def test_a_restored_run_equals_an_unbroken_one(tmp_path):
    def run(*extra):
        keras.utils.set_random_seed(3)
        model = network(layers.Dropout(0.3), layers.Dropout(0.3, seed=1), layers.BatchNormalization(), rate=0.05)
        slow = callbacks.ReduceLROnPlateau(patience=1, factor=0.5, min_delta=0.2)
        steering = [
            callbacks.BackupAndRestore(tmp_path),
            slow,
            callbacks.EarlyStopping(patience=9, restore_best_weights=True),
        ]
        history = model.fit(X, Y, 8, 6, 0, [*steering, *extra], validation_split=0.25)
        return history.history, weights(model).tolist()

    unbroken = run()
    with pytest.raises(KeyboardInterrupt):
        run(press_ctrl_c(10))
    assert run(press_ctrl_c(10)) == unbroken and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("outputs", "activation", "loss"),
    [(3, "softmax", "categorical_crossentropy"), (1, None, keras.losses.BinaryCrossentropy(from_logits=True))],
)
def test_scikit_learn(outputs, activation, loss):
    def make(X, rate=0.2):
        model = keras.Sequential([keras.Input(X.shape[1:]), layers.GlobalAveragePooling2D()])
        model.add(layers.Dense(outputs, activation, kernel_initializer="zeros"))
        model.compile(keras.optimizers.Adam(rate), loss)
        return model

    names = np.array(["shoe", "bag", "coat" if outputs == 3 else "bag"])[Y]
    given = make(X)
    classifier = keras.wrappers.SKLearnClassifier(given, fit_kwargs={"epochs": 10})
    assert cross_val_score(classifier, X, names, cv=2, error_score="raise").tolist() == [1, 1]
    assert not weights(given).any()
    grid = {"model_kwargs__rate": [0.0, 0.2]}
    search = GridSearchCV(classifier.set_params(model=make), grid, cv=2, scoring="neg_log_loss").fit(X, names)
    assert search.best_params_ == {"model_kwargs__rate": 0.2} and (search.predict(X) == names).all()
    np.testing.assert_allclose(search.predict_proba(X).sum(1), 1, atol=1e-6)


@pytest.mark.skipif(not pyconv.cuda.is_available(), reason="needs a GPU")
def test_fit_takes_cuda_by_itself(tmp_path):
    model = network(layers.BatchNormalization(), rate=0.05)
    losses = model.fit(X, Y, batch_size=12, epochs=3, verbose=0, class_weight={0: 2}).history["loss"]
    assert model.device.type == "cuda" and losses[2] < losses[0]
    model.save(tmp_path / "m.h5")
    assert model(pyconv.tensor(X).float()).is_cuda
    on_cpu = keras.models.load_model(tmp_path / "m.h5").cpu()
    np.testing.assert_allclose(on_cpu.predict(X, verbose=0), model.predict(X, verbose=0), atol=2e-3)
