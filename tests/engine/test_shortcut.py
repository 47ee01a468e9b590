"""A repeated backward pass skips its gradient rules. Whatever changes between the steps must still count."""

import numpy as np
import pytest
import torch

import pyconv
from pyconv.ops.matmul import Matmul

LOOPS = []
loop = lambda function: LOOPS.append(function) or function  # noqa: E731


@pytest.fixture(autouse=True)
def fresh_trie():
    pyconv.engine.flush()
    pyconv.engine.recorder.clear_cache()


@loop
def changing_constant(lib, a, b, step):
    return (a * b * (1.5 + step)).pow(2 + step % 3).sum()


@loop
def changing_sign_of_zero(lib, a, b, step):
    return (a * (-0.0 if step % 3 == 2 else 0.0)).sum() + b.sum()


@loop
def moving_slices(lib, a, b, step):
    row = a[step % 3]
    return (row[step % 2 : step % 2 + 2] * b[2 - step % 3, 1:3]).sum()


@loop
def moving_write(lib, a, b, step):
    c = a * 2
    c[step % 3] = b[0] * b[1]
    return (c * c).sum()


@loop
def changing_need_of_a_gradient(lib, a, b, step):
    return ((a.detach() if step % 3 == 2 else a) * b).sum()


@loop
def swapped_leaves(lib, a, b, step):
    first, second = (a, b) if step % 2 else (b, a)
    return (first.exp() * second).sum()


@loop
def one_value_under_one_leaf_or_two(lib, a, b, step):
    return (a.exp() * (a if step % 3 else a.detach())).sum() + b.sum()


@loop
def shared_gradient(lib, a, b, step):
    return ((a + b) ** 2).sum()


@loop
def late_hook(lib, a, b, step):
    c = a * b
    if step > 3:
        c.register_hook(lambda grad: grad * step)
    return (c * c).sum()


@loop
def function_with_state(lib, a, b, step):
    class Scaled(lib.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, grad: grad * float(step))

    return (Scaled.apply(a) * b).sum()


@loop
def read_before_backward(lib, a, b, step):
    loss = (a * b).tanh().sum()
    if step % 3 == 2:
        loss.item()
    return loss


@loop
def retained_graph(lib, a, b, step):
    loss = (a * b).sigmoid().sum()
    loss.backward(retain_graph=True)
    return loss


@pytest.mark.parametrize("make_loss", LOOPS, ids=lambda function: function.__name__)
def test_gradients_follow_each_step(make_loss):
    def run(lib):
        rng, found = np.random.default_rng(0), []
        for step in range(12):
            a, b = (lib.tensor(rng.uniform(0.2, 0.5, (3, 4)), requires_grad=True) for _ in range(2))
            make_loss(lib, a, b, step).backward()
            b.grad.mul_(3)
            found += [np.array(np.nan if x.grad is None else x.grad.tolist()) for x in (a, b)]
        return found

    for ours, theirs in zip(run(pyconv), run(torch), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-12)
        if make_loss is changing_sign_of_zero:
            np.testing.assert_array_equal(np.signbit(ours), np.signbit(theirs))


def test_a_repeated_pass_runs_no_rule_and_draws_each_mask_anew(monkeypatch):
    calls, rule = [], Matmul.gradient
    monkeypatch.setattr(Matmul, "gradient", lambda *args: calls.append(1) or rule(*args))
    identity, masks = pyconv.tensor(np.eye(16, dtype=np.float32)), []
    for _ in range(5):
        x = pyconv.tensor(np.ones((8, 16), np.float32), requires_grad=True)
        y = pyconv.nn.functional.dropout(x @ identity)
        y.sum().backward()
        assert x.grad.tolist() == y.tolist()
        masks.append(str(y.tolist()))
    assert len(set(masks)) == 5
    assert len(calls) == 1


def test_a_repeated_pass_frees_its_graph():
    for _ in range(4):
        x = pyconv.tensor([1.0, 2.0], requires_grad=True)
        loss = (x * x).sum()
        loss.backward()
        with pytest.raises(RuntimeError, match="a second time"):
            loss.backward()
        assert x.grad.tolist() == [2, 4]
