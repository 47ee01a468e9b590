import os

import pytest

from pyconv import keras


@pytest.fixture(scope="session")
def real():
    """Keras itself, the oracle."""
    os.environ["KERAS_BACKEND"] = "torch"
    import keras

    return keras


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)
