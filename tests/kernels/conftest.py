import pytest
from kernels.raw_plan import targets


@pytest.fixture(params=targets())
def target(request):
    """Repeats a test for each instruction set and device."""
    return request.param
