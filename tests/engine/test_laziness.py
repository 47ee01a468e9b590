"""Recording and replay are invisible: every program gives the values that it would give if each call ran at once."""

import gc
import threading
import tracemalloc

import numpy as np
import pytest

import pyconv
from pyconv import nn, optim
from pyconv.engine import configured, plans_made, recorder
from pyconv.nn import functional as F


def small_net(device, dropout=0.0):
    pyconv.manual_seed(0)
    layers = [nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(4, 4, 2), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Dropout(dropout), nn.Linear(16, 3)).to(device)


def batch(size, device, seed=0):
    rng = np.random.default_rng(seed)
    images, labels = rng.normal(size=(size, 1, 8, 8)).astype(np.float32), rng.integers(3, size=size)
    return pyconv.tensor(images, device=device), pyconv.tensor(labels, device=device)


def train_step(model, optimizer, images, labels):
    optimizer.zero_grad()
    loss = F.cross_entropy(model(images), labels)
    loss.backward()
    optimizer.step()
    return loss


def state(model):
    return np.concatenate([np.ravel(each.tolist()) for each in model.state_dict().values()])


def test_the_learning_rate_is_read_on_every_step(device):
    weight = pyconv.ones(1, device=device, requires_grad=True)
    optimizer = optim.SGD([weight], lr=0.1)
    for rate in (0.1, 0.1, 0.1, 0.1, 0.01):
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        weight.sum().backward()
        optimizer.step()
    assert weight.item() == pytest.approx(0.59)


def test_bias_correction_advances_under_replay(device):
    weight = pyconv.ones(1, device=device, requires_grad=True)
    optimizer = optim.Adam([weight], lr=0.1)
    for step in range(1, 7):
        optimizer.zero_grad()
        weight.sum().backward()
        optimizer.step()
        assert weight.item() == pytest.approx(1 - 0.1 * step, abs=1e-6)


def test_dropout_draws_a_new_mask_on_every_replay(device):
    def masks():
        pyconv.manual_seed(3)
        return [tuple(F.dropout(pyconv.ones(1000, device=device), 0.5).tolist()) for _ in range(10)]

    first = masks()
    assert len(set(first)) == 10
    assert masks() == first


def test_held_results_keep_their_own_values(device):
    held = []
    for i in range(1, 6):
        held.append(pyconv.tensor([i, i], device=device).sum())
        pyconv.engine.flush()
    assert [each.item() for each in held] == [2, 4, 6, 8, 10]


def test_numpy_sees_writes_at_once_and_the_reverse():
    t = pyconv.ones(3)
    before = t * 2
    v = t.numpy()
    t.add_(1)
    assert v.tolist() == [2, 2, 2]
    after = t * 2
    v[0] = 7
    assert (before.tolist(), after.tolist(), t.tolist()) == ([2, 2, 2], [4, 4, 4], [7, 2, 2])


@pytest.mark.parametrize("size", [3, 1 << 19])
def test_shared_memory_is_read_when_the_call_is_made(size):
    array = np.ones(size, np.float32)
    x = pyconv.from_numpy(array)
    weight = pyconv.ones(1, requires_grad=True)
    doubled, product, copy = x * 2, (x * weight).sum(), x.clone()
    array[:] = 5
    product.backward()
    assert (doubled[-1].item(), copy[-1].item(), weight.grad.item()) == (2, 1, size)
    assert array.min() == 5


def test_an_optimizer_step_shows_in_a_numpy_view():
    weight = pyconv.ones(2, requires_grad=True)
    view = weight.detach().numpy()
    weight.sum().backward()
    optim.SGD([weight], lr=0.5).step()
    assert view.tolist() == [0.5, 0.5]


def test_a_clone_is_safe_from_numpy():
    x = pyconv.tensor([1.0, 2.0])
    copy = x.clone()
    x.numpy()[0] = 9
    assert copy.tolist() == [1, 2]


def test_reversed_and_read_only_arrays():
    array = np.array([1, 2, 3])
    assert pyconv.tensor(array[::-1]).tolist() == (pyconv.from_numpy(array[::-1]) + 0).tolist() == [3, 2, 1]
    array.flags.writeable = False
    with pytest.raises(RuntimeError, match="read-only"):
        pyconv.from_numpy(array).add_(1)


def test_slices_are_clamped_on_every_call_and_share_a_plan(device):
    x = pyconv.arange(100, device=device)
    assert [(x[i : i + 64] * 1).tolist() for i in (0, 64, 128)] == [list(range(64)), list(range(64, 100)), []]
    (x[0:10] * 1).tolist()
    made = plans_made()
    assert [(x[i : i + 10] * 1).tolist()[0] for i in (30, 90)] == [30, 90]
    assert plans_made() == made


def test_switching_between_training_and_evaluation(device):
    model = small_net(device, dropout=0.5)
    optimizer = optim.SGD(model.parameters(), lr=0.1)
    images, labels = batch(4, device)
    for _ in range(5):
        train_step(model, optimizer, images, labels)
    before = state(model)
    model.eval()
    assert model(images).tolist() == model(images).tolist()
    assert np.array_equal(state(model), before)
    model.train()
    assert model(images).tolist() != model(images).tolist()
    assert not np.array_equal(state(model), before)


def test_changing_batch_sizes_match_eager(device):
    def train():
        model = small_net(device)
        optimizer = optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        losses = [train_step(model, optimizer, *batch(n, device, i)) for i, n in enumerate((4, 4, 4, 2, 8))]
        return np.concatenate([[loss.item() for loss in losses], state(model)])

    with configured(tf32=False):
        fused = train()
        with configured(eager=True):
            np.testing.assert_allclose(fused, train(), rtol=1e-4, atol=1e-5)


def test_a_steady_loop_plans_nothing_anew(device):
    model = small_net(device, dropout=0.5)
    optimizer = optim.Adam(model.parameters(), lr=0.1)
    schedule = optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.1, 20)
    images, labels = batch(48, device)
    total = 0.0
    for step in range(12):
        if step == 4:
            made = plans_made()
        rows = slice(4 * step, 4 * step + 4)
        total += train_step(model, optimizer, images[rows] * step, labels[rows]).detach()
        schedule.step()
    assert plans_made() == made
    assert np.isfinite(total.item())


def test_loops_that_never_read_run_turn_by_turn():
    model, (images, labels) = small_net("cpu"), batch(4, "cpu")
    for turn in range(10):
        if turn == 4:
            made = plans_made()
        F.cross_entropy(model(images), labels).backward()
        with pyconv.no_grad():
            for parameter in model.parameters():
                parameter -= 0.1 * parameter.grad
                parameter.grad.zero_()
    assert plans_made() == made
    assert recorder.trace_of(pyconv.device("cpu")).entry.calls < 100


def test_an_unread_total_stays_in_flat_memory():
    weight = pyconv.ones(1, requires_grad=True)
    optimizer = optim.SGD([weight], lr=0.0)
    total = pyconv.zeros(())
    for step in range(10_000):
        if step == 9000:
            tracemalloc.start()
        optimizer.zero_grad()
        loss = weight.sum()
        loss.backward()
        optimizer.step()
        total += loss.detach()
    grown = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert grown < 50_000
    assert total.item() == 10_000


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(recorder, "MAX_PROGRAMS", 20)
    for size in range(1, 100):
        assert pyconv.ones(size).sum().item() == size
    assert recorder.cache.programs <= 21


def test_results_die_without_the_garbage_collector():
    """Plans are keyed on what is held, so a reference cycle would make them erratic."""
    model = small_net("cpu", dropout=0.5)
    optimizer = optim.Adam(model.parameters())
    for _ in range(4):
        train_step(model, optimizer, *batch(4, "cpu"))
    gc.collect()
    gc.disable()
    try:
        train_step(model, optimizer, *batch(4, "cpu"))
        assert gc.collect() == 0
    finally:
        gc.enable()


def test_inference_follows_changed_weights(device):
    conv = nn.Conv2d(16, 16, 3, bias=False).to(device)
    x = pyconv.ones(1, 16, 8, 8, device=device)
    with pyconv.no_grad():
        for weight in (1.0, 1.0, 2.0, 3.0):
            conv.weight.fill_(weight)
            for _ in range(2):
                assert conv(x).mean().item() == pytest.approx(144 * weight, rel=1e-5)


def test_threads_record_at_the_same_time():
    results = {}

    def work(index):
        x = pyconv.zeros(8, requires_grad=True)
        for _ in range(100):
            with pyconv.set_grad_enabled(index % 2 == 0):
                y = (x * index).sum()
            if y.requires_grad:
                y.backward()
            y.item()
        results[index] = None if x.grad is None else x.grad[0].item()

    threads = [threading.Thread(target=work, args=(index,)) for index in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {0: 0, 1: None, 2: 200, 3: None}


def test_a_bad_label_stays_with_its_own_thread():
    counter, seen = pyconv.zeros(1), []
    loss = F.cross_entropy(pyconv.zeros(1, 3), pyconv.tensor([1]) + 4)
    thread = threading.Thread(target=lambda: seen.append(counter.add_(1).item()))
    thread.start()
    thread.join()
    assert seen == [1]
    with pytest.raises(IndexError, match="5"):
        pyconv.engine.flush()
    assert counter.item() == 1
    del loss


@pytest.mark.parametrize("label", [3, -1])
def test_a_bad_label_leaves_the_weights_alone(device, label):
    model = small_net(device)
    optimizer = optim.Adam(model.parameters(), weight_decay=0.1)
    images, labels = batch(2, device)
    for _ in range(3):
        train_step(model, optimizer, images, labels)
    weights = [each.tolist() for each in model.parameters()]
    earlier = images.sum()
    with pytest.raises(IndexError, match=rf"{label}.*3"):
        train_step(model, optimizer, images, pyconv.tensor([0, label], device=device)).item()
    assert [each.tolist() for each in model.parameters()] == weights
    assert {each["step"].item() for each in optimizer.state.values()} == {3}
    assert earlier.item() == images.sum().item()
    assert np.isfinite(train_step(model, optimizer, images, labels).item())


def test_a_failed_result_says_why():
    loss = F.cross_entropy(pyconv.zeros(1, 3), pyconv.tensor([1]) + 4)
    with pytest.raises(IndexError):
        loss.item()
    with pytest.raises(RuntimeError, match="has no value.*5"):
        loss + 1


def test_a_retry_after_running_out_of_memory_matches_a_fresh_run(device):
    def train(fail_first):
        model = small_net(device)
        optimizer = optim.Adam(model.parameters())
        images, labels = batch(4, device)
        if fail_first:
            huge = 1 << 34
            with pytest.raises((MemoryError, RuntimeError), match="memory") as held:  # noqa: F841
                train_step(model, optimizer, images[:1].expand(huge, -1, -1, -1), labels[:1].expand(huge))
        train_step(model, optimizer, images, labels)
        return state(model)

    np.testing.assert_allclose(train(True), train(False), rtol=1e-5, atol=1e-6)


def test_an_interrupt_while_planning_loses_nothing(monkeypatch):
    pyconv.engine.flush()
    recorder.clear_cache()
    x = pyconv.tensor([1.0, 2.0])
    x.add_(1)

    def interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pyconv.engine.planner, "plan", interrupt)
        x.tolist()
    assert x.tolist() == [2, 3]


def test_errors_come_at_the_call_and_spoil_nothing():
    x = pyconv.ones(2, 3) + 1
    with pytest.raises(RuntimeError, match="2x3 and 2x3"):
        x @ x
    assert x.sum().item() == 12


def test_explain_lists_kernels_and_the_reason(capsys):
    model = small_net("cpu")
    optimizer = optim.SGD(model.parameters(), lr=0.1)
    for size in (4, 4, 4, 7):
        train_step(model, optimizer, *batch(size, "cpu"))
    pyconv.explain()
    text = capsys.readouterr().out
    assert "cross_entropy" in text and " us " in text and "MB arena" in text
    assert "float32[7, 1, 8, 8]" in text.split("Planned because")[1].splitlines()[0]
