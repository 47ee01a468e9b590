"""Dependencies that only some features need."""

import importlib
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or raise an error that names the extra of pyconv that brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        message = f'this feature needs {module}; install it with: pip install "pyconv[{extra}]"'
        raise ModuleNotFoundError(message, name=error.name) from error
