import signal
import tracemalloc

import _pyconv
import numpy as np
import pytest
from PIL import Image

import pyconv

# A shell starts background jobs with SIGINT ignored, and the tests of Ctrl-C need it to arrive.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(params=["cpu", "cuda"] if pyconv.cuda.is_available() else ["cpu"])
def device(request):
    return request.param


@pytest.fixture
def capped():
    """Fails a test that takes over 20 MB at once, or a minute of the processor's time."""
    previous = signal.signal(signal.SIGPROF, lambda *_: pytest.fail("it took too long"))
    _pyconv.reset_peak_memory(-1)
    before = _pyconv.memory_stats(-1)["allocated"]
    tracemalloc.start()
    signal.setitimer(signal.ITIMER_PROF, 60)
    yield
    signal.setitimer(signal.ITIMER_PROF, 0)
    signal.signal(signal.SIGPROF, previous)
    peak = tracemalloc.get_traced_memory()[1] + _pyconv.memory_stats(-1)["peak_allocated"] - before
    tracemalloc.stop()
    assert peak < 20e6


@pytest.fixture
def make_folder(tmp_path):
    """Writes noisy images whose class shows in their strongest colour."""

    def make(classes=("a", "b", "c"), count=6, size=(12, 16), under="pictures"):
        rng = np.random.default_rng(0)
        for number, name in enumerate(classes):
            (tmp_path / under / name).mkdir(parents=True)
            for index in range(count):
                pixels = rng.integers(100, size=(*size, 3)) + 150 * (np.arange(3) == number)
                Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / under / name / f"{index}.png")
        return tmp_path / under

    return make
