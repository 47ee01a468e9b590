"""The layer kernels in the forms and sizes that the case table does not reach, against float64 PyTorch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from kernels.raw_plan import run_kernel


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def blank(*shape, dtype=np.float32):
    return np.full(shape, 77, dtype)


def oracle(array):
    tensor = torch.tensor(array, dtype=torch.float64)
    return (tensor.permute(0, 3, 1, 2) if tensor.ndim == 4 else tensor).requires_grad_()


def assert_close(array, tensor):
    expected = (tensor.permute(0, 2, 3, 1) if tensor.ndim == 4 else tensor).detach().numpy()
    assert np.linalg.norm(array - expected) <= 1e-5 * np.linalg.norm(expected)


def statistics(target, x, eps=1e-5):
    channels = x.shape[3]
    running = {"mean": np.zeros(channels, np.float32), "var": np.ones(channels, np.float32)}
    outputs = {"mean": blank(channels), "invstd": blank(channels)} | {f"new_{k}": v for k, v in running.items()}
    inputs = {"x": x} | {f"old_{name}": array for name, array in running.items()}
    run_kernel(target, "batch_norm_stats", inputs, outputs, scalars={"eps": eps, "momentum": 0.1})
    return outputs


@pytest.mark.parametrize(
    ("shape", "activation", "pool", "residual", "training"),
    [
        ((3, 5, 7, 3), "none", "none", False, True),
        ((2, 1, 1, 67), "relu", "none", True, True),
        ((5, 9, 8, 48), "relu", "none", True, True),
        ((3, 7, 5, 20), "relu", "max", False, True),
        ((4, 11, 12, 32), "relu", "avg", False, True),
        ((2, 6, 5, 6), "silu", "max", True, True),
        ((2, 5, 4, 16), "tanh", "avg", True, False),
        ((40, 32, 32, 1), "relu6", "none", False, False),
    ],
)
def test_batch_norm(target, shape, activation, pool, residual, training):
    n, h, w, c = shape
    inputs = {"x": normal(*shape) + 3, "weight": normal(c), "bias": normal(c + 1)[1:]}
    if residual:
        inputs["residual"] = normal(n + 1, h, w, c)[1:]
    leaves = {name: oracle(array) for name, array in inputs.items()}
    x = leaves["x"]
    var, mean = torch.var_mean(x.detach(), (0, 2, 3), correction=0)
    eps = 0.5  # large, or the gradient of a batch of two is all cancellation
    y = F.batch_norm(x, mean.clone(), var.clone(), leaves["weight"], leaves["bias"], training, eps=eps)
    y = getattr(F, activation, torch.clone)(y + leaves.get("residual", 0))
    y = y if pool == "none" else getattr(F, f"{pool}_pool2d")(y, 2)
    dy = normal(n, *y.shape[2:], c + 2)[..., 2:].copy()
    y.backward(oracle(dy))

    stats = statistics(target, inputs["x"], eps)
    assert_close(stats["new_mean"], 0.1 * mean)
    assert_close(stats["new_var"], 0.9 + 0.1 * x.var((0, 2, 3)))
    inputs |= {"mean": stats["mean"], "invstd": stats["invstd"]}
    attributes = {"activation": activation, "pool": pool, "training": int(training)}
    outputs = {"y": blank(*dy.shape), "winners": blank(*dy.shape, dtype=np.uint8) if pool == "max" else None}
    run_kernel(target, "batch_norm_apply", inputs, outputs, attributes)
    assert_close(outputs["y"], y)

    grads = {f"d{name}": blank(*inputs[name].shape) for name in leaves} | {"dx": inputs["x"]}
    if residual and pool == "none":
        grads["dresidual"] = dy
    run_kernel(target, "batch_norm_grad", inputs | {"dy": dy, "winners": outputs["winners"]}, grads, attributes)
    for name, leaf in leaves.items():
        assert_close(grads[f"d{name}"], leaf.grad)


@pytest.mark.parametrize("kind", ["large mean", "constant", "outliers where the mean is guessed"])
def test_statistics_lose_nothing_to_cancellation(target, kind):
    x = normal(20000, 1, 1, 2) * (kind != "constant") + np.float32(1e4 if kind == "large mean" else 0.1)
    if kind.startswith("outliers"):
        x[[int(place * len(x)) for place in (0.113, 0.382, 0.631, 0.877)]] = 1e3
    assert_close(statistics(target, x)["invstd"], (oracle(x).var((0, 2, 3), correction=0) + 1e-5).rsqrt())


@pytest.mark.parametrize("mode", ["max", "avg"])
@pytest.mark.parametrize(
    ("shape", "kernel", "stride", "padding"),
    [((3, 9, 8, 85), 3, 2, 1), ((2, 7, 7, 1), 2, 3, 0), ((9, 12, 9, 21), 3, 3, 0), ((1, 20, 19, 6), 17, 1, 3)],
)
def test_pooling(target, mode, shape, kernel, stride, padding):
    x = normal(*shape).round(1)  # with ties
    leaf = oracle(x)
    y = getattr(F, f"{mode}_pool2d")(leaf, kernel, stride, padding, ceil_mode=True)
    dy = normal(shape[0], *y.shape[2:], shape[3])
    y.backward(oracle(dy))
    window = {"mode": mode, "kernel": [kernel] * 2, "stride": [stride] * 2, "padding": [padding] * 2}
    window |= {"dilation": [1, 1], "count_padding": 1, "divisor": 0, "adaptive": 0}
    winners = blank(*dy.shape, dtype=np.uint8 if kernel <= 16 else np.int32) if mode == "max" else None
    pooled, dx = blank(*dy.shape), blank(*shape)
    run_kernel(target, "pool_forward", {"x": x}, {"y": pooled, "winners": winners}, window)
    run_kernel(target, "pool_grad", {"dy": dy, "winners": winners}, {"dx": dx}, window)
    assert_close(pooled, y)
    assert_close(dx, leaf.grad)


@pytest.mark.parametrize(("shape", "smoothing"), [((300, 10), 0.2), ((3, 1001), 0.2), ((701, 2), 0), ((50, 8), 0)])
def test_softmax_and_cross_entropy_of_large_logits(target, shape, smoothing):
    logits, weight = normal(*shape) * 3 + 1000, abs(normal(shape[1]))
    labels = np.arange(shape[0]) * 7 % shape[1]
    labels[1] = 7
    leaf, y, loss = oracle(logits), blank(*shape), blank(1)
    for log, function in enumerate((F.softmax, F.log_softmax)):
        run_kernel(target, "softmax", {"x": logits}, {"y": y}, {"log": log})
        assert_close(y, function(leaf, 1))
    expected = F.cross_entropy(
        leaf, torch.tensor(labels), oracle(weight).detach(), ignore_index=7, label_smoothing=smoothing
    )
    expected.backward()
    inputs = {"logits": logits, "labels": labels, "weight": weight}
    attributes = {"reduction": "mean", "ignore_index": 7, "log_input": 0}
    run_kernel(target, "cross_entropy", inputs, {"loss": loss, "dlogits": y}, attributes, {"smoothing": smoothing})
    assert_close(loss, expected)
    assert_close(y, leaf.grad)


def dropped(target, size, p, seed, offset):
    y = np.ones(size, np.float32)
    run_kernel(target, "dropout", {"x": y}, {"y": y}, scalars={"p": p, "seed": seed, "offset": offset})
    return y


def test_dropout_is_the_same_everywhere(target):
    y = dropped(target, 20011, 0.25, 2**40 + 5, 2**33 + 1)
    assert np.array_equal(y, dropped("portable", 20011, 0.25, 2**40 + 5, 2**33 + 1))
    assert set(y) == {0, np.float32(4 / 3)}
    assert y.mean() == pytest.approx(1, abs=0.02)


def test_dropout_draws_philox(target):
    words = np.array([0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8])  # the published result for counter and key 0
    for threshold in (*words, *words + 1):
        assert np.array_equal(dropped(target, 4, threshold / 2**32, 0, 0) > 0, words >= threshold)


def keras_step(rule, g, states, t, lr, beta1, beta2, eps):
    """The change of the weight and the new states, by the formulas in Keras's documentation."""
    if rule == "sgd":
        velocity = beta1 * states[0] + lr * g
        return beta1 * velocity + lr * g, [velocity]
    if rule == "adagrad":
        return lr * g / np.sqrt(states[0] + g * g + eps), [states[0] + g * g]
    if rule == "adam":
        mean, square = beta1 * states[0] + (1 - beta1) * g, beta2 * states[1] + (1 - beta2) * g * g
        return lr * np.sqrt(1 - beta2**t) / (1 - beta1**t) * mean / (np.sqrt(square) + eps), [mean, square]
    square = beta2 * states[0] + (1 - beta2) * g * g
    velocity = beta1 * states[1] + lr * g / np.sqrt(square + eps)
    return velocity, [square, velocity]


@pytest.mark.parametrize(
    ("rule", "count", "beta2"), [("sgd", 1, 0), ("adagrad", 1, 0), ("adam", 2, 0.9), ("rmsprop", 2, 0.9)]
)
def test_update_in_place_as_keras_does_it(target, rule, count, beta2):
    grad, param, *states = (row.copy() for row in normal(2 + count, 9001))
    states = {f"state{index}": abs(state) for index, state in enumerate(states)}
    rates = {"lr": 0.1, "beta1": 0.8, "beta2": beta2, "eps": 0.3}
    change, expected = keras_step(rule, grad.astype(float), list(states.values()), 3, **rates)
    expected = [param * (1 - 0.1 * 0.2) - change, *expected, 3]
    outputs = {f"new_{name}": array for name, array in {"param": param, **states, "step": blank(1)}.items()}
    inputs = {"grad": grad, "param": param, "step": np.float32([2])} | states
    flags = {"rule": rule, "keras": 1, "decoupled": 1, "nesterov": int(rule == "sgd")}
    run_kernel(target, "update", inputs, outputs, flags, rates | {"weight_decay": 0.2})
    for ours, theirs in zip(outputs.values(), expected, strict=True):
        assert_close(ours, torch.tensor(theirs))
