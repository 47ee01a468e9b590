import pytest

import pyconv


@pytest.fixture(params=["cpu", "cuda"] if pyconv.cuda.is_available() else ["cpu"])
def device(request):
    return request.param
