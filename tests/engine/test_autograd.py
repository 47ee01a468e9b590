"""Autograd's own behaviour, against PyTorch's. The gradients of operations are in the case table."""

import copy
import pickle

import numpy as np
import pytest
import torch

import pyconv

SCENARIOS = []
scenario = lambda function: SCENARIOS.append(function) or function  # noqa: E731


def leaf(lib):
    return lib.tensor([1.0, -2.0, 3.0], requires_grad=True)


@scenario
def accumulation(lib):
    x = leaf(lib)
    y = (x * x).sum()
    y.backward(retain_graph=True)
    first = x.grad
    y.backward()
    return first, x.grad is first


@scenario
def gradients_do_not_share_memory(lib):
    x, y = leaf(lib), leaf(lib)
    (x + y).backward(lib.ones(3))
    x.grad.mul_(5)
    return x.grad, y.grad


@scenario
def modes(lib):
    x = leaf(lib)

    @lib.no_grad()
    def doubled():
        yield x * 2

    with lib.no_grad():
        inner = x * 2
        with lib.enable_grad():
            innermost = x * 2
    with lib.set_grad_enabled(False):
        switched = x * 2
    return [y.requires_grad for y in (inner, innermost, switched, next(doubled()), x * 2, x.detach(), x > 0)]


@scenario
def writes_through_data_and_detach(lib):
    x = leaf(lib)
    x.data[1:].mul_(2)
    x.detach()[0] = 9
    return x.detach(), x.is_leaf


@scenario
def a_view_follows_a_write_to_its_base(lib):
    x, out = leaf(lib), lib.zeros(2, 3)
    column = out[:, 1]
    out[0] = x * 3
    column.sum().backward()
    return column.requires_grad, x.grad


@scenario
def a_view_as_a_leaf(lib):
    x = lib.arange(6.0).view(2, 3).requires_grad_()
    (x[1] * 2).sum().backward()
    return x.grad, x.is_leaf


@scenario
def hooks_and_retained_gradients(lib):
    x = leaf(lib)
    y = x * 2
    y.retain_grad()
    x.register_hook(lambda grad: grad + 1)
    y.register_hook(lambda grad: grad * 100).remove()
    z = y * y
    z.register_hook(lambda grad: grad * 10)
    z.sum().backward()
    return x.grad, y.grad


@scenario
def grad_of_an_inner_tensor(lib):
    x, unused = leaf(lib), leaf(lib)
    inner = x.exp()
    by_inner, none = lib.autograd.grad((inner * inner).sum(), [inner, unused], allow_unused=True)
    inner.sum().backward()  # the part below was not freed
    return by_inner, none, x.grad


@scenario
def custom_function(lib):
    class Scale(lib.autograd.Function):
        @staticmethod
        def forward(ctx, x, factor):
            ctx.save_for_backward(x)
            ctx.factor = factor
            return x.sign() * factor, x * x

        @staticmethod
        def backward(ctx, first, second):
            (x,) = ctx.saved_tensors
            return first * ctx.factor * x + second, None

    x = leaf(lib)
    y, _ = Scale.apply(x, 3)
    y.sum().backward()
    return y.detach(), x.grad


@scenario
def copies(lib):
    x = leaf(lib)
    x.sum().backward()
    deep, thawed = copy.deepcopy(x), pickle.loads(pickle.dumps(x))
    x.data.zero_()
    return deep.detach(), deep.grad, thawed.detach(), thawed.requires_grad


def plain(value):
    if isinstance(value, (tuple, list)):
        return [plain(each) for each in value]
    return np.round(value.tolist(), 4).tolist() if hasattr(value, "tolist") else value


@pytest.mark.parametrize("run", SCENARIOS)
def test_scenario(run):
    assert plain(run(pyconv)) == plain(run(torch))


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda x: x.add_(1), "leaf"),
        (lambda x: x[0].zero_(), "leaf"),
        (lambda x: (x * 2).backward(), "scalar outputs"),
        (lambda x: x.detach().sum().backward(), "does not require grad"),
        (lambda x: [y.backward() for y in [(x * x).sum()] * 2], "second time"),
        (lambda x: x.numpy(), "detach"),
        (lambda x: x.long().requires_grad_(), "floating-point"),
        (lambda x: x.detach().expand(2, 3).add_(1), "one memory location"),
        (lambda x: x.expand(2, 3).t().view(6), "reshape"),
        (lambda x: x.sum().backward(create_graph=True), "second derivatives"),
    ],
)
def test_refusal(run, message):
    with pytest.raises(RuntimeError, match=message):
        run(leaf(pyconv))


def test_the_gradient_uses_the_value_that_the_call_saw():
    x = leaf(pyconv)
    y = x * 1
    z = (y * y).sum()
    y.zero_()
    z.backward()
    assert x.grad.tolist() == [2, -4, 6]


def test_dlpack_follows_its_protocol(device):
    x = pyconv.arange(6.0, device=device).view(2, 3).t()
    assert np.from_dlpack(x, device="cpu").tolist() == x.tolist()
    np.from_dlpack(x, device="cpu", copy=True)[...] = 9
    pyconv.from_dlpack(x, copy=True).zero_()
    pyconv.from_dlpack(x)[0] = 7
    assert x.tolist() == [[7, 7], [1, 4], [2, 5]]
    for refused in (x.bfloat16(), x.clone().requires_grad_()):
        with pytest.raises(BufferError):
            refused.__dlpack__()


def test_dlpack_shares_memory_both_ways():
    theirs = torch.zeros(2, 3)
    ours = pyconv.from_dlpack(theirs)
    ours[1].add_(1)
    mine = pyconv.zeros(2)
    torch.from_dlpack(mine).add_(4)
    assert (theirs.sum().item(), mine.tolist()) == (3, [4, 4])
