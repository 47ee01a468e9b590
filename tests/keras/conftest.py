import os

import pytest

import pyconv
from pyconv import keras


@pytest.fixture(scope="session")
def real():
    """Keras itself, the oracle."""
    os.environ["KERAS_BACKEND"] = "torch"
    import keras

    return keras


@pytest.fixture(autouse=True)
def seeded_and_on_the_cpu(request, monkeypatch):
    if "cuda" not in request.node.name:
        monkeypatch.setattr(pyconv.cuda, "is_available", lambda: False)
    keras.utils.set_random_seed(0)
