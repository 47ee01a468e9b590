"""Each layer of the package imports only from itself and the layers below, and nothing imports PyTorch."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LAYERS = [
    "devices dtypes _arguments _csv _plots _files _optional _download _unpickle",
    "engine",
    "ops random linalg _defaults _switches",
    "autograd fusion _tensor_core _tensor _typed_tensors",
    "__init__ amp accelerator backends cuda",
    "nn optim utils serialization hub metrics distributed multiprocessing",
    "vision onnx",
    "keras",
    "cli __main__",
]
LEVELS = {name: level for level, names in enumerate(LAYERS) for name in names.split()}


def imports(node):
    """The dotted names that `node` imports at run time."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    for child in ast.iter_child_nodes(node):
        if not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING" and child in node.body):
            yield from imports(child)


def test_layers():
    upward = []
    for path in (ROOT / "pyconv").rglob("*.py"):
        level = LEVELS[path.relative_to(ROOT / "pyconv").parts[0].removesuffix(".py")]
        for name in imports(ast.parse(path.read_text(encoding="utf-8"))):
            package, part, *_ = f"{name}.".split(".")
            above = package == "pyconv" and LEVELS.get(part, LEVELS["__init__"]) > level
            if above or package in ("torch", "torchvision", "keras"):
                upward.append(f"{path.relative_to(ROOT)} imports {name}")
    assert not upward


@pytest.mark.parametrize("statement", ["import pyconv", "from pyconv import nn, optim, vision"])
def test_heavy_packages_load_on_first_use(statement):
    heavy = {"torch", "matplotlib", "sklearn", "scipy", "h5py", "onnx", "mpi4py", "huggingface_hub"}
    program = f"import sys; {statement}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True, check=True)
    assert "pyconv" in loaded.stdout.split()
    assert not heavy & set(loaded.stdout.split())
