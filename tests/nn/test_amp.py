import pytest
import torch

import pyconv


def scaled_run(lib):
    """Steps with an overflow among them, and a restart from the scaler's state."""
    weight = lib.nn.Parameter(lib.ones(2))
    optimizer = lib.optim.SGD([weight], lr=0.1, momentum=0.5)
    scaler, history = lib.amp.GradScaler("cpu", init_scale=4.0, growth_interval=2), []
    for step, slope in enumerate([1, 2, 3, float("inf"), 1, float("nan"), 1, 2, 3]):
        optimizer.zero_grad()
        scaler.scale((weight * lib.tensor([1.0, slope])).sum()).backward()
        if step % 2:
            scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
        history += [*weight.tolist(), scaler.get_scale()]
        state, scaler = scaler.state_dict(), lib.amp.GradScaler("cpu")
        scaler.load_state_dict(state)
    return history, state


def test_scaler_matches_pytorch():
    (ours, our_state), (theirs, their_state) = scaled_run(pyconv), scaled_run(torch)
    assert ours == pytest.approx(theirs, rel=1e-5, abs=1e-6)
    assert our_state == their_state


def test_scaling_rescues_gradients_that_float16_would_flush():
    def gradient(enabled):
        layer, scaler = pyconv.nn.Linear(1, 1, bias=False), pyconv.amp.GradScaler("cpu", enabled=enabled)
        with pyconv.autocast("cpu", dtype=pyconv.float16):
            loss = layer(pyconv.ones(1, 1)).float().sum() * 2.0**-30
        scaler.scale(loss).backward()
        scaler.unscale_(pyconv.optim.SGD(layer.parameters(), lr=1))
        return layer.weight.grad.item()

    assert (gradient(False), gradient(True)) == (0, 2.0**-30)


def test_unscaling_twice_is_refused():
    weight, scaler = pyconv.nn.Parameter(pyconv.ones(1)), pyconv.amp.GradScaler("cpu")
    optimizer = pyconv.optim.SGD([weight], lr=1)
    scaler.scale(weight.sum()).backward()
    scaler.unscale_(optimizer)
    with pytest.raises(RuntimeError, match="already"):
        scaler.unscale_(optimizer)
