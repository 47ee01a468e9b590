import copy
import gc
import pickle
import weakref
from collections import OrderedDict

import numpy as np
import pytest
import torch

import pyconv
from pyconv import nn


def build(lib):
    """A tree with every kind of member, a shared layer and a tied weight."""
    model, shared = lib.nn.Module(), lib.nn.Linear(2, 2)
    model.register_buffer("count", lib.zeros(1, dtype=lib.int64))
    model.register_buffer("scratch", lib.zeros(2), persistent=False)
    model.body = lib.nn.Sequential(OrderedDict(conv=lib.nn.Conv2d(1, 2, 1), norm=lib.nn.BatchNorm2d(2)))
    model.gain = lib.nn.Parameter(lib.ones(1))
    model.heads = lib.nn.ModuleDict({"a": shared, "b": lib.nn.ModuleList([shared, lib.nn.Linear(2, 2)])})
    model.heads["b"][1].weight = shared.weight
    model.extra = lib.nn.ParameterList([lib.ones(1)])
    model.add_module("absent", None)
    return model


def names(model):
    listings = model.named_parameters(), model.named_buffers(), model.named_modules(), model.named_children()
    return [list(model.state_dict()), *([name for name, _ in listing] for listing in listings)]


@pytest.mark.parametrize(
    "edit",
    [
        "pass",
        "m.body.conv = nn.Linear(1, 1)",
        "m.body[-1] = nn.Identity()",
        "m.body = m.body[1:]",
        "del m.body[0]",
        "m.body.append(nn.PReLU()); m.heads['b'].insert(0, nn.PReLU())",
        "m.heads['b'] += [nn.PReLU()]; m.heads['b'].pop(0)",
        "m.heads.pop('a'); m.heads.update({'c': nn.PReLU()})",
        "m._modules['body'] = nn.PReLU(); assert isinstance(m.body, nn.PReLU)",
        "m.gain = None; del m.count",
        "m.scratch = m.scratch + 1; m.count = nn.Parameter(m.scratch)",
        "m.set_submodule('heads.b.0', nn.PReLU())",
    ],
)
def test_members_are_named_as_in_pytorch(edit):
    ours, theirs = build(pyconv), build(torch)
    exec(edit, {"m": ours, "nn": nn})
    exec(edit, {"m": theirs, "nn": torch.nn})
    assert names(ours) == names(theirs)


def test_a_nested_model_prints_as_in_pytorch():
    ours, theirs = (
        lib.nn.Sequential(lib.nn.ReLU(True), lib.nn.Sequential(lib.nn.Flatten(), lib.nn.Sequential()))
        for lib in (pyconv, torch)
    )
    assert repr(ours) == repr(theirs)


def test_wrong_members_are_refused():
    model = build(pyconv)
    with pytest.raises(TypeError, match="gain"):
        model.gain = pyconv.ones(1)
    with pytest.raises(TypeError, match="list"):
        nn.Sequential([nn.ReLU()])
    with pytest.raises(KeyError, match="train"):
        model.add_module("train", nn.ReLU())
    with pytest.raises(AttributeError, match="__init__"):
        nn.Module.__new__(nn.Module).layer = nn.ReLU()


def test_conversion_keeps_parameters_ties_and_integers():
    model = build(pyconv)
    weight = model.heads["a"].weight
    weight.sum().backward()
    model.to("cpu", pyconv.float64, memory_format=pyconv.channels_last)
    assert model.heads["b"][1].weight is weight and weight.requires_grad
    assert (weight.dtype, weight.grad.dtype, model.scratch.dtype) == (pyconv.float64,) * 3
    assert model.half().count.dtype is pyconv.int64
    with pytest.raises(TypeError, match="floating-point"):
        model.to(pyconv.int64)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_is_independent_and_keeps_ties(duplicate):
    model = build(pyconv)
    model.gain.requires_grad = False
    twin = duplicate(model)
    model.gain.add_(1)
    assert names(twin) == names(model)
    assert isinstance(twin.gain, nn.Parameter) and twin.gain.item() == 1 and not twin.gain.requires_grad
    assert twin.heads["b"][1].weight is twin.heads["a"].weight


def test_a_dropped_model_is_freed_at_once():
    gc.disable()
    try:
        gain = weakref.ref(build(pyconv).gain)
        assert gain() is None
    finally:
        gc.enable()


def test_a_failed_load_names_every_problem_and_changes_nothing():
    layer = nn.BatchNorm1d(2)
    state = {"weight": pyconv.zeros(2), "bias": pyconv.zeros(3), "running_mean": 0.0, "other": pyconv.zeros(1)}
    with pytest.raises(RuntimeError, match=r"(?s)Missing.*running_var.*Unexpected.*other.*mismatch for bias.*float"):
        layer.load_state_dict(state)
    assert layer.weight.tolist() == [1, 1]
    del state["bias"], state["running_mean"]
    assert layer.load_state_dict(state, strict=False) == (["bias", "running_mean", "running_var"], ["other"])
    state["weight"].add_(5)
    assert layer.weight.tolist() == [0, 0]


def test_state_dict_shares_memory_and_assign_adopts():
    layer = nn.Linear(1, 1, bias=False)
    layer.state_dict()["weight"].fill_(3)
    assert layer.weight.item() == 3
    layer.load_state_dict({"weight": pyconv.ones(1, 1).double()}, assign=True)
    assert layer.weight.dtype is pyconv.float64 and layer.weight.requires_grad


def test_extra_state_travels_with_the_weights():
    class Labelled(nn.Module):
        labels = ()

        def get_extra_state(self):
            return self.labels

        def set_extra_state(self, state):
            self.labels = state

    source, target = nn.Sequential(Labelled()), nn.Sequential(Labelled())
    source[0].labels = ("cat", "dog")
    target.load_state_dict(source.state_dict())
    assert (list(source.state_dict()), target[0].labels) == (["0._extra_state"], ("cat", "dog"))


def hooked(lib):
    model, seen = lib.nn.Sequential(lib.nn.PReLU(), lib.nn.Tanh(), lib.nn.PReLU()), []

    def backward(module, grad_input, grad_output):
        seen.extend(grad.detach().numpy().copy() for grad in (*grad_input, *grad_output) if grad is not None)
        return None if grad_input[0] is None else (grad_input[0] * 3,)

    handles = [
        model[1].register_forward_pre_hook(lambda module, args: args[0] * 2),
        model[1].register_forward_hook(lambda module, args, output: output + 1),
        model[1].register_forward_hook(lambda module, args, kwargs, output: output * 2, prepend=True, with_kwargs=True),
        *(layer.register_full_backward_hook(backward) for layer in model[::2]),
    ]
    for _ in range(2):
        output = model(lib.tensor([-1.0, 0.5]))
        output.sum().backward()
        seen += [output.detach().numpy(), model[0].weight.grad.numpy().copy()]
        for handle in handles:
            handle.remove()
    return seen


@pytest.mark.filterwarnings("ignore:Full backward hook")
def test_hooks_match_pytorch():
    for ours, theirs in zip(hooked(pyconv), hooked(torch), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5)


def test_sequential_respects_an_overridden_call():
    class Doubling(nn.Identity):
        def __call__(self, x):
            return 2 * super().__call__(x)

    assert nn.Sequential(Doubling())(1) == 2


def test_data_parallel_keeps_the_module_prefix():
    model = nn.DataParallel(nn.PReLU())
    assert list(model.state_dict()) == ["module.weight"]
    assert model(pyconv.tensor([-4.0])).item() == -1


@pytest.mark.parametrize(
    "code",
    ["clip_grad_norm_(ps, 1.0)", "clip_grad_norm_(ps, 99)", "clip_grad_norm_(ps, 2, 'inf')", "clip_grad_value_(ps, 3)"],
)
def test_clipping_matches_pytorch(code):
    def clipped(lib):
        ps = [lib.nn.Parameter(lib.arange(-3.0, size)) for size in (1, 3, 2)]
        (ps[0].pow(2).sum() + ps[1].pow(3).sum()).backward()
        norm = eval(f"utils.{code}", {"utils": lib.nn.utils, "ps": ps})
        return [0 if norm is None else norm.item(), *ps[0].grad.tolist(), *ps[1].grad.tolist()]

    assert clipped(pyconv) == pytest.approx(clipped(torch), rel=1e-6)


def test_parameters_pass_through_a_vector():
    layer = nn.Linear(2, 1)
    nn.utils.vector_to_parameters(pyconv.arange(3.0), layer.parameters())
    assert layer.bias.item() == 2
    assert nn.utils.parameters_to_vector(layer.parameters()).tolist() == [0, 1, 2]
