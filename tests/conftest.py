import signal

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
