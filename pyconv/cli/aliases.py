"""Makes `import torch` and `import torchvision` give pyconv's modules."""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import re
import sys
from types import ModuleType
from typing import Any

_ROOTS = {"torchvision": "pyconv.vision", "torch": "pyconv"}

# Scripts also import from the files in which PyTorch happens to define things.
_DEFINED_IN = {
    "pyconv.nn.modules": "pyconv.nn",
    "pyconv.nn.parallel.distributed": "pyconv.nn.parallel",
    "pyconv.nn.modules.container": "pyconv.nn.containers",
    "pyconv.vision.transforms.transforms": "pyconv.vision.transforms",
    **{f"pyconv.nn.modules.{name}": "pyconv.nn.normalization" for name in ("batchnorm", "instancenorm")},
    **{f"pyconv.nn.modules.{name}": "pyconv.nn.spatial" for name in ("flatten", "padding", "upsampling")},
    **{f"pyconv.optim.{name}": "pyconv.optim.rules" for name in "sgd adam adamw rmsprop adadelta adagrad".split()},
}


def install() -> None:
    """From now on, in this process, torch is pyconv."""
    if loaded := [name for name in _ROOTS if name in sys.modules]:
        raise RuntimeError(f"{loaded[0]} is already imported, so it cannot be resolved to pyconv")
    sys.meta_path.insert(0, _Finder())


def _ours(name: str) -> str | None:
    root, dot, rest = name.partition(".")
    return _ROOTS[root] + dot + rest if root in _ROOTS else None


def _theirs(name: str) -> str | None:
    for theirs, ours in _ROOTS.items():
        if f"{name}.".startswith(f"{ours}."):
            return theirs + name.removeprefix(ours)
    return None


def _resolve(name: str) -> Any:
    """The module or namespace of pyconv at a dotted name, or None."""
    name = _DEFINED_IN.get(name, name.replace("pyconv.nn.modules.", "pyconv.nn."))
    parent, _, child = name.rpartition(".")
    if not parent:
        return importlib.import_module(name)
    package = _resolve(parent)
    if hasattr(package, "__path__") and importlib.util.find_spec(name):
        return importlib.import_module(name)
    member = getattr(package, child, None)
    return None if callable(member) else member


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, fullname: str, path: Any, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if (ours := _ours(fullname)) is None:
            return None
        if (module := _resolve(ours)) is None:
            raise ModuleNotFoundError(f"No module named {fullname!r}", name=fullname)
        return importlib.machinery.ModuleSpec(fullname, self, loader_state=module)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        alias, real = module.__name__, module.__spec__.loader_state
        sys.modules[alias] = real
        # Importing a submodule sets it on its package, which would hide a function of that name (models.alexnet).
        for name, member in list(getattr(real, "__dict__", {}).items()):
            if callable(member) and (submodule := sys.modules.get(f"{_ours(alias)}.{name}")):
                sys.modules[f"{alias}.{name}"] = submodule


def missing_name(error: Exception) -> str | None:
    """The name in PyTorch whose absence from pyconv caused `error`, if that is the cause."""
    if isinstance(error, ModuleNotFoundError):
        return error.name if error.name and _ours(error.name) else None
    if isinstance(error, ImportError):
        module, wanted = _theirs(error.name or ""), re.match(r"cannot import name '(\w+)'", str(error))
        return f"{module}.{wanted[1]}" if module and wanted else None
    if isinstance(error, AttributeError) and error.name:
        if isinstance(error.obj, ModuleType):
            owner = _theirs(error.obj.__name__)
        else:
            kind = error.obj if isinstance(error.obj, type) else type(error.obj)
            owner = kind.__name__ if _theirs(kind.__module__) else None
        return owner and f"{owner}.{error.name}"
    return None
