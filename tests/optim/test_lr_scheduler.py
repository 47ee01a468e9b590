import copy

import pytest
import torch

import pyconv

SCHEDULES = [
    "StepLR(o, 3, 0.5)",
    "MultiStepLR(o, [2, 7, 7], 0.3)",
    "ExponentialLR(o, 0.9)",
    "LinearLR(o)",
    "LinearLR(o, 1.0, 0.0, 10)",
    "ConstantLR(o, 0.2, 7)",
    "PolynomialLR(o, 9, 2.0)",
    "CosineAnnealingLR(o, 6, 0.001)",
    "CosineAnnealingWarmRestarts(o, 3)",
    "CosineAnnealingWarmRestarts(o, 2, 2, 0.001)",
    "LambdaLR(o, [lambda e: 0.9**e, lambda e: 1 / (e + 1)])",
    "MultiplicativeLR(o, lambda e: 0.8)",
    "OneCycleLR(o, [1.0, 0.5], 16)",
    "OneCycleLR(o, 1.0, epochs=4, steps_per_epoch=4, anneal_strategy='linear', three_phase=True)",
    "SequentialLR(o, [LinearLR(o, 0.1, 1, 3), CosineAnnealingLR(o, 5), StepLR(o, 2)], [3, 8])",
    "ChainedScheduler([ConstantLR(o, 0.1, 4), ExponentialLR(o, 0.9)])",
]
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def build(library, code, optimizer="SGD"):
    groups = [{"params": [library.ones(1, requires_grad=True)], "lr": lr} for lr in (0.1, 0.03)]
    made = getattr(library.optim, optimizer)(groups)
    return eval(code, vars(library.optim.lr_scheduler) | {"o": made})


def follow(scheduler, arguments):
    seen = []
    for argument in arguments:
        for group in scheduler.optimizer.param_groups:
            seen += [group["lr"], group.get("momentum", 0), *group.get("betas", ())]
        scheduler.step(*argument)
        seen += scheduler.get_last_lr()
    return pytest.approx(seen, rel=1e-9, abs=1e-15)


@pytest.mark.parametrize("optimizer", ["SGD", "Adam"])
@pytest.mark.parametrize("code", SCHEDULES)
def test_rates_match_pytorch(code, optimizer):
    ours, theirs = (follow(build(library, code, optimizer), [()] * 15) for library in (pyconv, torch))
    assert ours.expected == theirs


@pytest.mark.parametrize(("source", "target"), [(torch, pyconv), (pyconv, torch), (pyconv, pyconv)])
@pytest.mark.parametrize("code", SCHEDULES)
def test_a_saved_schedule_resumes_in_either_library(code, source, target):
    first, second = build(source, code), build(target, code)
    follow(first, [()] * 4)
    second.optimizer.load_state_dict(first.optimizer.state_dict())
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    assert follow(second, [()] * 10).expected == follow(first, [()] * 10)


@pytest.mark.parametrize("code", SCHEDULES[:8] + SCHEDULES[10:13])
def test_resuming_by_last_epoch_matches_pytorch(code):
    def resumed(library):
        first = build(library, code)
        follow(first, [()] * 3)
        return eval(code[:-1] + ", last_epoch=2)", vars(library.optim.lr_scheduler) | {"o": first.optimizer})

    assert follow(resumed(pyconv), [()] * 8).expected == follow(resumed(torch), [()] * 8)


@pytest.mark.parametrize("code", SCHEDULES[:11])
def test_jumping_to_an_epoch_matches_pytorch(code):
    epochs = [(1,), (2.5,), (7,), (4,), (13.25,)]
    assert follow(build(pyconv, code), epochs).expected == follow(build(torch, code), epochs)


@pytest.mark.parametrize(
    "options", ["patience=1", "'max', 0.5, 0, 0.2, 'abs', 2", "patience=0, min_lr=[0.005, 0.02], threshold=0.1"]
)
def test_plateau_matches_pytorch(options):
    metrics = [(value,) for value in (5, 4, 4, 3.9, 4.1, 3, float("nan"), 3, 3, 6, 6.1, 2, 2, 2, 2)]
    ours, theirs = (follow(build(library, f"ReduceLROnPlateau(o, {options})"), metrics) for library in (pyconv, torch))
    assert ours.expected == theirs


def test_cosine_resumes_from_the_schedulers_state_alone():
    first, second = (build(pyconv, "CosineAnnealingLR(o, 10)") for _ in range(2))
    follow(first, [()] * 4)
    second.load_state_dict(first.state_dict())
    assert second.optimizer.param_groups[0]["lr"] == pytest.approx(0.0654508)
    second.step()
    assert second.optimizer.param_groups[0]["lr"] == pytest.approx(0.05)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("StepLR(o, 0)", "step_size"),
        ("LinearLR(o, 0)", "start_factor"),
        ("OneCycleLR(o, 1.0)", "total_steps"),
        ("LambdaLR(o, [abs])", "1 values for 2 parameter groups"),
        ("SequentialLR(o, [StepLR(o, 1)], [1])", "milestone"),
    ],
)
def test_bad_settings_are_named(code, message):
    with pytest.raises(ValueError, match=message):
        build(pyconv, code)
