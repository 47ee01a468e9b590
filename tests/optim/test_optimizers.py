import copy
import subprocess
import sys

import numpy as np
import pytest
import torch

import pyconv

OPTIMIZERS = [
    "SGD(p, 0.1)",
    "SGD(p, 0.1, 0.9, 0.3, 0.01)",
    "SGD(p, 0.1, 0.9, nesterov=True, weight_decay=0.1, maximize=True)",
    "Adam(p, 0.1)",
    "Adam(p, 0.1, (0.5, 0.7), 1e-3, 0.1, amsgrad=True, maximize=True)",
    "AdamW(p, 0.1, weight_decay=0.3)",
    "RMSprop(p, 0.1)",
    "RMSprop(p, 0.1, 0.9, 1e-3, 0.1, momentum=0.8)",
    "RMSprop(p, 0.1, 0.9, centered=True)",
    "Adadelta(p, weight_decay=0.1)",
    "Adagrad(p, 0.1, 0.2, 0.1, 0.5)",
]
SHAPES = [(), (37,), (6, 5), (4, 3, 3, 3)]


def build(library, code, dtype="float64", shapes=SHAPES):
    random = np.random.default_rng(0)
    params = [library.tensor(np.array(random.normal(size=shape), dtype), requires_grad=True) for shape in shapes]
    return eval(code, vars(library.optim) | {"p": params})


def params_of(optimizer):
    return [param for group in optimizer.param_groups for param in group["params"]]


def train(library, optimizer, steps):
    for step in steps:
        random = np.random.default_rng(step + 1)
        for index, param in enumerate(params_of(optimizer)):
            grad = library.tensor(np.array(random.normal(size=tuple(param.shape))), dtype=param.dtype)
            param.grad = None if index == step else grad
        optimizer.step()
        optimizer.param_groups[0]["lr"] *= 0.9
    return np.concatenate([np.array(param.tolist()).ravel() for param in params_of(optimizer)])


def convert(library, value):
    if isinstance(value, dict):
        return {key: convert(library, item) for key, item in value.items()}
    if isinstance(value, list):
        return [convert(library, item) for item in value]
    return library.tensor(value.numpy().copy()) if hasattr(value, "numpy") else value


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-12)])
@pytest.mark.parametrize("code", OPTIMIZERS)
def test_steps_match_pytorch(code, dtype, tolerance):
    expected = train(torch, build(torch, code), range(6))
    assert train(pyconv, build(pyconv, code, dtype), range(6)) == pytest.approx(expected, abs=tolerance)


def test_a_parameter_large_enough_for_threads():
    ours, theirs = (build(library, "Adam(p, 0.1)", "float32", [(1,), (301, 333)]) for library in (pyconv, torch))
    np.testing.assert_allclose(train(pyconv, ours, range(2, 5)), train(torch, theirs, range(2, 5)), atol=1e-5)


@pytest.mark.parametrize(("source", "target"), [(torch, pyconv), (pyconv, torch)])
@pytest.mark.parametrize("code", OPTIMIZERS)
def test_a_checkpoint_resumes_in_the_other_library(code, source, target):
    first, second = build(source, code), build(target, code)
    train(source, first, range(3))
    for ours, theirs in zip(params_of(first), params_of(second), strict=True):
        theirs.data.copy_(convert(target, ours.detach()))
    second.load_state_dict(convert(target, first.state_dict()))
    assert train(target, second, range(3, 6)) == pytest.approx(train(source, first, range(3, 6)), abs=1e-12)


def test_a_checkpoint_that_does_not_fit_changes_nothing():
    optimizer, other = build(pyconv, "Adam(p, 0.1)"), build(pyconv, "Adam(p, 0.5)", shapes=SHAPES[::-1])
    train(pyconv, other, [9])
    with pytest.raises(ValueError, match="shape"):
        optimizer.load_state_dict(other.state_dict())
    with pytest.raises(ValueError, match=r"sizes \[1\].*\[4\]"):
        optimizer.load_state_dict(build(pyconv, "Adam(p)", shapes=[(2,)]).state_dict())
    with pytest.raises(ValueError, match="not of Adam"):
        optimizer.load_state_dict(build(pyconv, "SGD(p)").state_dict())
    assert not optimizer.state
    assert optimizer.param_groups[0]["lr"] == 0.1


def descend(optimizer, weight, slope):
    optimizer.zero_grad()
    (weight * slope).sum().backward()
    optimizer.step()
    return weight.item()


def test_a_replayed_step_follows_the_rate():
    weight = pyconv.ones(1, requires_grad=True)
    optimizer = pyconv.optim.SGD([weight], lr=0.1)
    for _ in range(4):
        descend(optimizer, weight, 1)
    optimizer.param_groups[0]["lr"] = 0.01
    assert descend(optimizer, weight, 1) == pytest.approx(0.59)


def test_a_replayed_step_advances_the_bias_correction():
    weight = pyconv.ones(1, requires_grad=True)
    optimizer = pyconv.optim.Adam([weight], lr=0.1)
    assert [descend(optimizer, weight, 1) for _ in range(5)] == pytest.approx([0.9, 0.8, 0.7, 0.6, 0.5])


def test_a_deep_copy_keeps_the_state():
    weight = pyconv.ones(1, requires_grad=True)
    optimizer = pyconv.optim.Adam([weight], lr=0.1)
    descend(optimizer, weight, 1)
    weight, optimizer = copy.deepcopy((weight, optimizer))
    assert descend(optimizer, weight, -1) == pytest.approx(0.905263)


def test_adam_and_its_schedule_resume_from_a_file_in_a_new_process(tmp_path):
    weight = pyconv.ones(1, requires_grad=True)
    optimizer = pyconv.optim.Adam([weight], lr=0.1)
    scheduler = pyconv.optim.lr_scheduler.MultiStepLR(optimizer, [1])
    assert descend(optimizer, weight, 1) == pytest.approx(0.9)
    pyconv.save((weight, optimizer.state_dict(), scheduler.state_dict()), tmp_path / "saved.pt")
    program = """if True:
        import sys, pyconv
        weight, *states = pyconv.load(sys.argv[1])
        optimizer = pyconv.optim.Adam([weight])
        scheduler = pyconv.optim.lr_scheduler.MultiStepLR(optimizer, [9])
        optimizer.load_state_dict(states[0]), scheduler.load_state_dict(states[1])
        weight.grad = -pyconv.ones(1)
        optimizer.step(), scheduler.step()
        print(weight.item(), *scheduler.get_last_lr())
    """
    printed = subprocess.check_output([sys.executable, "-c", program, tmp_path / "saved.pt"], text=True)
    assert list(map(float, printed.split())) == pytest.approx([0.905263, 0.01])


def test_a_users_own_optimizer():
    class SignDescent(pyconv.optim.Optimizer):
        def __init__(self, params, lr):
            super().__init__(params, {"lr": lr})

        @pyconv.no_grad()
        def step(self):
            for group in self.param_groups:
                for param in group["params"]:
                    self.state[param]["count"] = self.state[param].get("count", 0) + 1
                    param.add_(param.grad.sign(), alpha=-group["lr"])

    weight = pyconv.ones(1, requires_grad=True)
    optimizer = SignDescent([weight], 0.25)
    assert [descend(optimizer, weight, 7) for _ in range(2)] == [0.75, 0.5]
    assert optimizer.state_dict() == {"state": {0: {"count": 2}}, "param_groups": [{"lr": 0.25, "params": [0]}]}


def test_muon_matches_pytorch():
    ours, theirs = (build(library, "Muon(p, 0.1)", "float32", [(6, 4), (4, 9)]) for library in (pyconv, torch))
    # PyTorch orthogonalizes in bfloat16, which moves each of the three updates by a few per cent.
    assert train(pyconv, ours, range(2, 5)) == pytest.approx(train(torch, theirs, range(2, 5)), abs=0.01)


def rosenbrock(library, steps, **options):
    point = library.tensor([-1.2, 1.0], dtype=library.float64, requires_grad=True)
    optimizer = library.optim.LBFGS([point], **options)

    def closure():
        optimizer.zero_grad()
        loss = (1 - point[0]) ** 2 + 100 * (point[1] - point[0] ** 2) ** 2
        loss.backward()
        return loss

    return [optimizer.step(closure).item() for _ in range(steps)] + point.tolist()


def test_lbfgs_matches_pytorch():
    options = {"lr": 0.3, "max_iter": 4, "history_size": 3}
    assert rosenbrock(pyconv, 3, **options) == pytest.approx(rosenbrock(torch, 3, **options))


def test_lbfgs_line_search_finds_the_minimum():
    assert rosenbrock(pyconv, 3, line_search_fn="strong_wolfe")[-2:] == pytest.approx([1, 1], abs=1e-4)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("SGD(p, -1)", "lr must not be negative"),
        ("SGD(p, 0.1, nesterov=True)", "Nesterov"),
        ("SGD([])", "empty"),
        ("SGD([{'params': p}, {'params': p}])", "more than one"),
        ("SGD([p[0] * 2])", "non-leaf"),
        ("Adam(p, betas=(0.9, 1.0))", "betas"),
        ("Adam(p, differentiable=True)", "differentiable"),
        ("Muon(p)", "matrices"),
    ],
)
def test_bad_settings_are_named(code, message):
    with pytest.raises(ValueError, match=message):
        build(pyconv, code)
