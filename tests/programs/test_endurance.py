"""Long runs, many threads, signals and kills. PYCONV_TEST_LARGE=1 runs the full sizes, which need 10 GB."""

import gc
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import pyconv
from bench.networks import REFERENCE
from pyconv import nn, optim
from pyconv.autograd import shortcut
from pyconv.engine import configured, recorder
from pyconv.nn import functional as F

LARGE = os.environ.get("PYCONV_TEST_LARGE") == "1"


class Run:
    """A small network that trains on one batch, from weights that depend on `seed` alone."""

    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)
        layers = nn.Conv2d(1, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten()
        self.model = nn.Sequential(*layers, nn.Linear(16, 3))
        for parameter in self.model.parameters():
            parameter.data.copy_(self.normal(*parameter.shape))
        self.optimizer = optim.Adam(self.model.parameters())
        self.images, self.labels = self.normal(3, 1, 6, 6), pyconv.arange(3)

    def normal(self, *shape):
        return pyconv.tensor(self.rng.normal(size=shape), pyconv.float32)

    def step(self, images=None):
        self.optimizer.zero_grad()
        loss = F.cross_entropy(self.model(self.images if images is None else images), self.labels)
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    def state(self):
        moments = [each for state in self.optimizer.state.values() for each in state.values()]
        return np.concatenate([np.ravel(each.tolist()) for each in [*self.model.state_dict().values(), *moments]])


def memory():
    """Python's live blocks, and the process's resident megabytes."""
    gc.collect()
    return np.array([sys.getallocatedblocks(), int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6])


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_many_steps_in_flat_memory():
    run, total = Run(), pyconv.zeros(())
    for step in range(100_000 if LARGE else 1500):
        if step == 500:
            before = memory()
        total += run.step()
    assert np.all(memory() - before < [500, 2]) and np.isfinite(total.item())


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_many_shapes_in_flat_memory(monkeypatch):
    """Memory rises and falls with the caches, so this compares the peaks of the run's two halves."""
    side = 100 if LARGE else 10
    if not LARGE:
        monkeypatch.setattr(recorder, "MAX_PROGRAMS", 10)
    weight, seen = pyconv.ones(2, 1, 3, 3), []
    for index in range(side * side):
        height, width = 4 + index // side, 4 + index % side
        assert F.max_pool2d(F.conv2d(pyconv.ones(1, 1, height, width), weight), 2).mean().item() == pytest.approx(9)
        if recorder.cache.programs == recorder.MAX_PROGRAMS and (LARGE or len(seen) < 2 or index > 85):
            seen.append(memory())
    assert len(seen) > 2 and np.all(seen[-1] - seen[1] < [5000, 20])


@pytest.mark.skipif(not LARGE, reason="needs 10 GB")
def test_a_convolution_with_more_than_2_to_the_31_outputs(device):
    y = F.conv2d(pyconv.ones(2049, 1, 256, 256, device=device), pyconv.ones(16, 1, 1, 1, device=device))
    assert (y.min().item(), y.max().item(), y[-1, -1, -1, -1].item()) == (1, 1, 1)


def test_python_threads_train_side_by_side():
    def train(seed):
        run = Run(seed)
        for _ in range(10):
            run.step().item()
        return run.state()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(4) as pool:
            together = list(pool.map(train, range(4)))
    finally:
        sys.setswitchinterval(interval)
    np.testing.assert_allclose(together, list(map(train, range(4))), rtol=1e-4, atol=1e-5)


def test_python_threads_share_a_model_for_inference():
    run = Run()
    batches = [run.normal(1 + index % 3, 1, 6, 6) for index in range(40)]
    predict = pyconv.no_grad(lambda x: run.model.eval()(x).numpy())
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_allclose(
            np.vstack(list(pool.map(predict, batches))), predict(pyconv.cat(batches)), 1e-4, 1e-5
        )


DAEMONS = """
import itertools, threading, pyconv

def train(sizes):
    weight = pyconv.ones(8, 3, 3, 3, requires_grad=True)
    for size in sizes:
        pyconv.conv2d(pyconv.ones(size, 3, 32, 32), weight).tanh().sum().backward()
        weight.grad.tolist()
        running.release()

running = threading.Semaphore(0)
for sizes in itertools.repeat(64), itertools.count(1):  # one mostly computes, and the other plans
    threading.Thread(target=train, args=[sizes], daemon=True).start()
for _ in range(8):
    running.acquire()
"""


def test_a_program_may_end_while_daemon_threads_train():
    done = subprocess.run([sys.executable, "-c", DAEMONS], cwd=Path(__file__).parents[2], timeout=300)
    assert done.returncode == 0


@pytest.fixture
def alarm():
    """Calls a function as a signal handler after some seconds, wherever the program then is."""

    def start(handler, seconds):
        signal.signal(signal.SIGALRM, lambda *_: handler())
        signal.setitimer(signal.ITIMER_REAL, seconds)

    previous = signal.getsignal(signal.SIGALRM), signal.signal(signal.SIGINT, signal.default_int_handler)
    yield start
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, previous[0])
    signal.signal(signal.SIGINT, previous[1])


def test_ctrl_c_at_any_moment_leaves_training_usable(alarm):
    run = Run()
    first = run.step().item()
    for turn in range(30):
        with pytest.raises(KeyboardInterrupt):
            alarm(lambda: signal.raise_signal(signal.SIGINT), 1e-4 + turn * 4e-5)
            for _ in range(10_000):
                run.step()
        assert pyconv.is_grad_enabled() and np.isfinite(run.state()).all()
    assert [run.step() for _ in range(20)][-1].item() < first


def test_a_signal_handler_may_read_the_model_at_any_moment(alarm):
    """As one that saves a checkpoint does. New shapes keep the recorder and the planner busy in Python."""

    def train(run):
        for size in range(20, 32):
            run.step(run.normal(3, 1, size, 6))
        return run.state()

    def look():
        reads.append([(each.detach() + 0).sum().item() for each in run.model.parameters()])
        if disturbed is None:
            alarm(look, 1e-4 * (1 + len(reads) % 20))

    run, reads, disturbed = Run(), [], None
    look()
    disturbed = train(run)
    signal.setitimer(signal.ITIMER_REAL, 0)
    assert len(reads) > 3
    np.testing.assert_allclose(disturbed, train(Run()), rtol=1e-4, atol=1e-5)


def test_a_read_before_any_line_of_the_backward_shortcut_spoils_no_later_step():
    """A timer seldom hits these few lines, so a tracer stands in for the signal."""

    def train(line):
        def look(frame, event, _):
            if frame.f_code.co_filename != shortcut.__file__:
                return None
            if event == "line" and frame.f_lineno not in lines:
                lines.add(frame.f_lineno)
                if frame.f_lineno == line:
                    pyconv.engine.flush()
            return look

        recorder.clear_cache()
        first, later, lines, previous = Run(), Run(), set(), sys.gettrace()
        pyconv.engine.flush()
        sys.settrace(look)
        try:
            first.step()
        finally:
            sys.settrace(previous)
        later.step()
        return lines, [first.state(), later.state()]

    lines, expected = train(None)
    assert len(lines) > 20
    for line in lines:
        np.testing.assert_allclose(train(line)[1], expected, rtol=1e-4, atol=1e-5)


def test_a_bad_label_takes_back_an_update_through_data():
    run = Run()
    before = [each.tolist() for each in run.model.parameters()]
    F.cross_entropy(run.model(run.images), run.labels + 1).backward()
    for each in run.model.parameters():
        each.data = each.data - 0.1 * each.grad
    with pytest.raises(IndexError):
        pyconv.engine.flush()
    assert [each.tolist() for each in run.model.parameters()] == before


@pytest.mark.parametrize("name", REFERENCE if LARGE else ["mnist_deep", "cifar10"])
def test_any_count_of_threads_is_right_and_repeats_bit_for_bit(name, monkeypatch):
    if name in ("cifar10", "vgg16", "resnet18"):  # among so many ReLUs and pools, rounding flips some sign or winner
        monkeypatch.setattr(nn.ReLU, "forward", lambda _, x: x.tanh())
        monkeypatch.setattr(pyconv.Tensor, "relu", pyconv.Tensor.tanh)
        monkeypatch.setattr(nn.MaxPool2d, "forward", lambda _, x: F.avg_pool2d(x, 2))
    network = REFERENCE[name]
    pyconv.manual_seed(0)
    model, x = network.build(nn), pyconv.randn(5, *network.image)

    def gradients(threads):
        with configured(threads=threads):
            pyconv.manual_seed(1)
            model.zero_grad()
            F.cross_entropy(model(x), pyconv.arange(5)).backward()
            return np.concatenate([each.grad.numpy().ravel() for each in model.parameters()])

    alone = gradients(1)
    for threads in (16, 64):
        found = gradients(threads)
        assert np.linalg.norm(found - alone) < 1e-4 * np.linalg.norm(alone)
    assert np.array_equal(gradients(64), found)


TRAIN = """
import os, signal, sys
import pyconv
from pyconv import nn, optim
from pyconv.utils.data import DataLoader
from pyconv.vision import datasets, transforms as T

class Fatal:
    def __reduce__(self):
        os.kill(os.getpid(), signal.SIGKILL)

path, fatal_epoch = sys.argv[1], int(sys.argv[2])
pyconv.manual_seed(0)
augment = T.Compose([T.RandomCrop(8, 2), T.RandomHorizontalFlip(), T.ToTensor()])
loader = DataLoader(datasets.FakeData(22, (3, 8, 8), 3, augment), 4, shuffle=True)
layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Dropout()
model = nn.Sequential(*layers, nn.Linear(72, 3))
optimizer = optim.AdamW(model.parameters(), 0.01)
parts = model, optimizer, optim.lr_scheduler.CosineAnnealingLR(optimizer, 4)
if os.path.exists(path):
    *states, random = pyconv.load(path)
    for part, state in zip(parts, states):
        part.load_state_dict(state)
    pyconv.set_rng_state(random)
for epoch in range(parts[2].last_epoch, 4):
    for x, y in loader:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
    parts[2].step()
    state = [part.state_dict() for part in parts] + [pyconv.get_rng_state()]
    pyconv.save(state + [Fatal()] * (epoch == fatal_epoch), path)
"""


def test_a_run_killed_while_saving_resumes_bit_for_bit(tmp_path):
    def train(name, fatal_epoch=-1):
        command = [sys.executable, "-c", TRAIN, tmp_path / name, str(fatal_epoch)]
        return subprocess.run(command, cwd=Path(__file__).parents[2], timeout=300).returncode

    assert [train("whole.pt"), train("broken.pt", 2)] == [0, -signal.SIGKILL]
    assert pyconv.load(tmp_path / "broken.pt")[2]["last_epoch"] == 2
    assert train("broken.pt") == 0
    whole, resumed = (pyconv.load(tmp_path / name)[0] for name in ("whole.pt", "broken.pt"))
    assert [each.tolist() for each in resumed.values()] == [each.tolist() for each in whole.values()]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs the device that is always full")
def test_a_full_disk_is_reported():
    with pytest.raises(OSError, match="No space left"):
        pyconv.save(Run().model.state_dict(), "/dev/full")
