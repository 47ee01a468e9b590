import pytest

import pyconv


@pytest.fixture
def gpu():
    if not pyconv.cuda.is_available():
        pytest.skip("needs a GPU, or the emulation and PYCONV_EMULATE_CUDA=1")
    return "cuda"


@pytest.fixture
def second_gpu(gpu):
    if pyconv.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    return "cuda:1"


@pytest.fixture
def hopper(gpu):
    for index in range(pyconv.cuda.device_count()):
        if pyconv.cuda.get_device_capability(index) == (9, 0):
            return f"cuda:{index}"
    pytest.skip("needs a Hopper GPU")
