"""From the same weights, layers, losses and optimizers follow Keras 3 through several steps of `fit`.

Each case is an expression that is evaluated with either library's names. Both compute in float32, and differences
grow over the steps, hence 1e-4.
"""

import numpy as np
import pytest

from pyconv import keras

RNG = np.random.default_rng(0)
IMAGES = RNG.standard_normal((9, 7, 8, 4)).astype(np.float32)  # batches of 4, 4 and 1
LABELS = RNG.integers(3, size=9)
ONE_HOT = np.eye(3, dtype=np.float32)[LABELS]


def evaluated(library, code):
    modules = library.regularizers, library.optimizers.schedules, library.optimizers, library.losses, library.layers
    names = {name: getattr(module, name) for module in modules for name in dir(module)}
    return eval(code, names | {"keras": library})


def assert_close(ours, theirs, tolerance=1e-4):
    np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance / 10)


def compare(real, layers, compiled="SGD(0.02), 'sparse_categorical_crossentropy'", y=LABELS, metrics="[]", **options):
    models = [evaluated(each, f"keras.Sequential([keras.Input((7, 8, 4)), {layers}])") for each in (keras, real)]
    ours, theirs = models
    assert [tuple(layer.output.shape) for layer in ours.layers] == [layer.output.shape for layer in theirs.layers]
    theirs.set_weights(ours.get_weights())
    histories = []
    for library, model in zip((keras, real), models):
        model.compile(*evaluated(library, compiled), metrics=evaluated(library, metrics))
        histories.append(model.fit(IMAGES, y, batch_size=4, epochs=2, shuffle=False, verbose=0, **options).history)
    assert histories[0].keys() == histories[1].keys()
    for name, values in histories[0].items():
        assert_close(values, histories[1][name])
    for mine, other in zip(ours.get_weights(), theirs.get_weights(), strict=True):
        assert_close(mine, other)
    assert_close(ours.predict(IMAGES, verbose=0), theirs.predict_on_batch(IMAGES))
    return models


@pytest.mark.parametrize(
    "layers",
    [
        "Conv2D(5, 3, activation='relu'), MaxPooling2D(), Conv2D(4, 2, padding='same', activation='tanh')",
        "Conv2D(4, (3, 4), 2, 'same'), Conv2D(6, 3, (1, 3), 'same', groups=2), Conv2D(3, 1, 2, 'same', use_bias=False)",
        "Conv2D(4, 3, padding='same', dilation_rate=2), MaxPooling2D(3, 2, 'same'), MaxPooling2D(2, 1, 'same')",
        "SeparableConv2D(5, 3, 2, 'same', depth_multiplier=2), DepthwiseConv2D(2, depth_multiplier=2), LeakyReLU()",
        "Conv2DTranspose(2, 3, 2, 'same'), AveragePooling2D(3), Conv2DTranspose(2, (1, 4), 2), Activation('tanh')",
        "Conv2D(4, 3), BatchNormalization(), ReLU(), AveragePooling2D(2), GlobalAveragePooling2D(keepdims=True)",
        "Flatten(), Dense(6), BatchNormalization(momentum=0.7, epsilon=0.1, scale=False), ReLU(1.0, 0.1, 0.2)",
        "BatchNormalization(axis=1, center=False), Conv2D(3, 1), BatchNormalization(trainable=False)",
        "Conv2D(3, 3, kernel_regularizer='l2', bias_regularizer=L1(0.1), bias_initializer='ones'), "
        "BatchNormalization(gamma_regularizer=L1L2(0.1, 0.2), beta_regularizer=L2(0.3)), GlobalMaxPooling2D()",
        "Rescaling(0.5, 1), Resizing(5, 11), Normalization(mean=[1, 2, 3, 4], variance=[2, 1, 2, 3]), Dense(2, 'elu')",
        "Resizing(4, 4, crop_to_aspect_ratio=True), Dense(2, 'gelu'), ZeroPadding2D(((1, 0), (0, 2))), UpSampling2D()",
        "Dense(3, 'silu'), Permute((3, 1, 2)), Reshape((-1, 4)), Dense(2, 'selu'), Softmax(1), Dropout(0.0)",
        "keras.Sequential([Dense(3, 'hard_sigmoid'), Dense(3, 'softplus'), Dense(3, 'leaky_relu'), Dense(3, 'mish')])",
    ],
)
def test_layers(real, layers):
    compare(real, f"{layers}, Flatten(), Dense(3, activation='softmax')")


@pytest.mark.parametrize(
    ("head", "loss", "y", "metrics"),
    [
        ("Dense(3), Softmax()", "'categorical_crossentropy'", ONE_HOT, "['accuracy', 'mse']"),
        ("Dense(3, 'sigmoid')", "CategoricalCrossentropy(label_smoothing=0.1)", ONE_HOT, "['acc']"),
        ("Dense(3)", "CategoricalCrossentropy(True)", ONE_HOT, "[keras.metrics.TopKCategoricalAccuracy(2)]"),
        ("Dense(3)", "SparseCategoricalCrossentropy(True)", LABELS[:, None] * 1.0, "['accuracy']"),
        ("Dense(3, 'softmax')", "SparseCategoricalCrossentropy(ignore_class=2)", LABELS, "[]"),
        ("Dense(1, 'sigmoid')", "'binary_crossentropy'", LABELS % 2, "['accuracy', 'precision', 'recall']"),
        ("Dense(3)", "BinaryCrossentropy(True, 0.2)", ONE_HOT, "[keras.metrics.BinaryAccuracy(threshold=0.0)]"),
        ("Dense(3, 'sigmoid')", "'mean_squared_error'", ONE_HOT, "['mae']"),
        ("Dense(1)", "MeanAbsoluteError(reduction='sum')", LABELS, "[]"),
    ],
)
def test_losses_and_metrics(real, head, loss, y, metrics):
    compare(real, f"GlobalAveragePooling2D(), {head}", f"SGD(0.1), {loss}", y, metrics)


@pytest.mark.parametrize(
    "optimizer",
    [
        "SGD(InverseTimeDecay(0.1, 1, 0.5), momentum=0.9)",
        "SGD(PolynomialDecay(0.1, 4, 0.01), momentum=0.5, nesterov=True, weight_decay=0.1, clipnorm=0.1)",
        "Adam(epsilon=1e-2, global_clipnorm=0.2)",
        "Adam(CosineDecay(0.0, 3, 0.1, warmup_target=0.05, warmup_steps=2), amsgrad=True)",
        "AdamW(ExponentialDecay(0.1, 2, 0.5, staircase=True), 0.2, clipvalue=0.05)",
        "'rmsprop'",
        "RMSprop(PiecewiseConstantDecay([2], [0.02, 0.01]), momentum=0.5, centered=True, epsilon=1e-2)",
        "Adadelta(1.0)",
        "Adagrad(0.1)",
    ],
)
def test_optimizers_and_their_state(real, optimizer):
    ours, theirs = compare(real, "GlobalAveragePooling2D(), Dense(3, 'softmax')", f"{optimizer}, 'mse'", ONE_HOT)
    for mine, other in zip(ours.optimizer.get_weights(), theirs.optimizer.variables, strict=True):
        assert_close(mine, other.numpy())


@pytest.mark.parametrize("options", [{"class_weight": {0: 3.0, 2: 0.5}}, {"sample_weight": np.linspace(0, 2, 9)}])
def test_weights_of_samples_and_validation_split(real, options):
    compare(real, "Flatten(), Dense(3, 'softmax')", metrics="['accuracy']", validation_split=0.3, **options)


def test_callbacks_steer_alike(real):
    def run(library):
        class Script(library.callbacks.Callback):
            def on_epoch_end(self, epoch, logs):
                logs["val_loss"] = [5, 4, 4.5, 3.95, 4.2, 3, 3.1, 3.2, 3.3, 3.4, 1][epoch]

        model = evaluated(library, "keras.Sequential([keras.Input((1,)), Dense(1, kernel_initializer='ones')])")
        model.compile("sgd", "mse")
        stop = library.callbacks.EarlyStopping(min_delta=0.1, patience=4, restore_best_weights=True)
        callbacks = [Script(), library.callbacks.ReduceLROnPlateau(factor=0.5, patience=1, cooldown=2), stop]
        history = model.fit(np.ones((1, 1)), np.zeros(1), epochs=11, verbose=0, callbacks=callbacks).history
        return [*history["learning_rate"], stop.stopped_epoch, stop.best_epoch, model.get_weights()[0].item()]

    assert_close(run(keras), run(real))


@pytest.mark.parametrize(
    "layer",
    [
        "RandomRotation((0.1, 0.1))",
        "RandomRotation((-0.2, -0.2), 'constant', fill_value=2.0)",
        "RandomZoom((0.3, 0.3), (-0.2, -0.2), 'wrap')",
        "RandomTranslation((0.2, 0.2), (-0.3, -0.3), 'nearest', 'nearest')",
        "Resizing(3, 20, 'nearest')",
        "UpSampling2D((2, 3), interpolation='bilinear')",
    ],
)
def test_image_layers(real, layer):
    ours, theirs = (evaluated(library, layer)(IMAGES) for library in (keras, real))
    assert_close(ours.numpy(), theirs.numpy())


def test_padding_does_not_count_in_an_average():
    """Keras's torch back end repeats the edge instead; its others agree with this."""
    pooled = keras.layers.AveragePooling2D((1, 3), (1, 2), "same")(np.float32([2, 4, 6, 10]).reshape(1, 1, 4, 1))
    assert pooled.flatten().tolist() == [4, 8]


def test_the_generator_moves_pixels_as_keras_does(real):
    from keras.src.legacy.preprocessing.image import apply_affine_transform

    from pyconv.keras.preprocessing.image import generator_matrices
    from pyconv.vision.transforms import kernels

    square = IMAGES[:1, :, :7]
    theirs = apply_affine_transform(square[0], 20, 1.5, -1, 10, 0.8, 1.2, row_axis=0, col_axis=1, channel_axis=2)
    matrices = generator_matrices((7, 7), [20], [10], [[1.5], [-1]], np.array([[0.8], [1.2]]))
    assert_close(kernels.warp(square, matrices, (7, 7), "bilinear", "edge", 0)[0], theirs)


@pytest.mark.parametrize("name", ["glorot_uniform", "glorot_normal", "he_uniform", "he_normal", "lecun_normal"])
def test_initializers_have_the_same_spread_and_limit(real, name):
    ours, theirs = (np.asarray(library.initializers.get(name)((3, 3, 40, 100))) for library in (keras, real))
    assert (ours.std(), ours.max()) == pytest.approx((theirs.std(), theirs.max()), rel=0.02)


def test_normalization_adapts(real):
    ours, theirs = keras.layers.Normalization(), real.layers.Normalization()
    ours.adapt(iter([IMAGES[:2] + 5, IMAGES[2:] + 5]))
    theirs.adapt(IMAGES + 5)
    assert_close(ours(IMAGES).numpy(), theirs(IMAGES).numpy())
