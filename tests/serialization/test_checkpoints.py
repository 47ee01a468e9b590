"""Checkpoints pass between pyconv and PyTorch, and survive a failed save."""

import argparse
import dataclasses
import io
import pathlib
import signal
import subprocess
import sys
from collections import Counter, OrderedDict, defaultdict

import numpy as np
import pytest
import safetensors.torch
import torch

import pyconv
from pyconv import nn
from pyconv.serialization import CheckpointError

DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64".split()


def tensors(lib):
    grid = lib.arange(24.0).reshape(2, 3, 4)
    typed = {name: (grid / 2).to(getattr(lib, name)) for name in DTYPES}
    return typed | {"scalar": lib.tensor(1.5), "empty": lib.zeros(0, 3), "naïve": lib.ones(1)}


def checkpoint(lib):
    grid = lib.arange(24.0).reshape(2, 3, 4)
    return {
        "tensors": OrderedDict(tensors(lib)),
        "views": [grid.permute(2, 0, 1), grid[1, ::2, 1:], grid[0, 0].expand(2, 4)],
        "trained": (lib.nn.Parameter(grid), lib.nn.Parameter(grid, False), grid.clone().requires_grad_()),
        "types": [grid.shape, lib.float16, lib.device("cpu"), lib.device("cuda", 1)],
        "plain": [None, True, 2**70, -0.5, "é", b"\xff", b"", {1, (2, 3)}, Counter([3, 3]), defaultdict(list, a=[1])],
        "args": argparse.Namespace(lr=0.1, data=pathlib.Path("a/b")),
        "numpy": [np.float64(0.9), np.arange(6, dtype=">i4").reshape(2, 3).T, np.array(["ab", "c"])],
    }


def plain(value):
    """A form that compares equal across the libraries."""
    if isinstance(value, torch.Tensor | pyconv.Tensor):
        described = type(value).__name__, plain(value.dtype), tuple(value.shape), value.requires_grad
        return *described, value.detach().double().tolist()
    if isinstance(value, dict | list | tuple):
        return type(value).__name__, [plain(item) for item in (value.items() if isinstance(value, dict) else value)]
    return repr(value.tolist() if isinstance(value, np.ndarray) else value).replace("pyconv.", "torch.")


@pytest.mark.parametrize("options", [{}, {"pickle_protocol": 5}, {"_use_new_zipfile_serialization": False}])
def test_reads_what_pytorch_writes(tmp_path, options):
    torch.save(checkpoint(torch), tmp_path / "a.pt", **options)
    assert plain(pyconv.load(tmp_path / "a.pt")) == plain(checkpoint(torch))


def test_both_libraries_read_what_we_write(tmp_path):
    path = tmp_path / "a.pt"
    pyconv.save(checkpoint(pyconv), path)
    assert plain(torch.load(path, weights_only=False)) == plain(pyconv.load(path)) == plain(checkpoint(torch))
    pyconv.save(tensors(pyconv), path)
    assert plain(torch.load(path, weights_only=True, mmap=True)) == plain(tensors(torch))


def test_safetensors_pass_both_ways(tmp_path):
    ours, theirs = tmp_path / "ours.safetensors", tmp_path / "theirs.bin"
    pyconv.save(tensors(pyconv), ours)
    safetensors.torch.save_file(tensors(torch), theirs)
    for state in (safetensors.torch.load_file(ours), pyconv.load(theirs)):
        assert plain(sorted(state.items())) == plain(sorted(tensors(torch).items()))
    with pytest.raises(TypeError, match="int under 'epoch'"):
        pyconv.save({"epoch": 3}, ours)
    assert len(pyconv.load(ours)) == len(tensors(torch))


def through_memory(value, lib=pyconv, **options):
    file = io.BytesIO()
    lib.save(value, file)
    file.seek(0)
    return pyconv.load(file, **options)


@pytest.mark.parametrize("lib", [pyconv, torch])
def test_tied_tensors_stay_tied(lib):
    weight = lib.zeros(2, 2)
    first, second, other = through_memory([weight.detach(), weight.detach(), weight.clone()], lib)
    first.add_(1)
    assert (second.sum().item(), other.sum().item()) == (4, 0)


def test_a_checkpoint_from_a_gpu_loads_on_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:63")
    for place in ("cpu", pyconv.device("cpu"), {"cuda:63": "cpu"}, lambda storage, location: storage):
        assert through_memory(torch.ones(1), torch, map_location=place).device.type == "cpu"
    with pytest.raises(CheckpointError, match="cuda:63.*map_location"):
        through_memory(torch.ones(1), torch)


@dataclasses.dataclass
class Config:
    depth: int


def test_whole_models_and_own_classes_load_on_request():
    model, x = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2)).eval(), pyconv.rand(1, 1, 4, 4)
    assert pyconv.equal(through_memory(model, weights_only=False)(x), model(x))
    with pytest.raises(CheckpointError, match="weights_only=False"):
        through_memory(model)
    with pytest.raises(CheckpointError, match="state_dict"):
        through_memory(torch.nn.ReLU(), torch, weights_only=False)
    with pyconv.serialization.safe_globals([Config]):
        assert through_memory(Config(3)) == Config(3)
    with pytest.raises(CheckpointError, match="Config.*add_safe_globals"):
        through_memory(Config(3), weights_only=False)


def in_new_process(code, *args):
    command = [sys.executable, "-c", f"import os, resource, signal, sys, pyconv\n{code}", *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, cwd=pathlib.Path(pyconv.__file__).parents[1])


def test_adam_resumes_in_a_new_process(tmp_path):
    weight = nn.Parameter(pyconv.ones(1))
    optimizer = pyconv.optim.Adam([weight], lr=0.1)
    weight.sum().backward()
    optimizer.step()
    pyconv.save({"weight": weight, "optimizer": optimizer.state_dict()}, tmp_path / "a.pt")
    resume = """
saved = pyconv.load(sys.argv[1])
optimizer = pyconv.optim.Adam([saved["weight"]])
optimizer.load_state_dict(saved["optimizer"])
(-saved["weight"]).sum().backward()
optimizer.step()
print(saved["weight"].item(), "torch" in sys.modules)
"""
    value, used_torch = in_new_process(resume, tmp_path / "a.pt").stdout.split()
    assert (float(value), used_torch) == (pytest.approx(0.905263, abs=1e-6), "False")


@pytest.mark.parametrize("killed", [False, True], ids=["full disk", "killed"])
def test_a_failed_save_keeps_the_old_checkpoint(tmp_path, killed):
    path = tmp_path / "a.pt"
    pyconv.save(pyconv.ones(2), path)
    # Past this limit a write fails as on a full disk, or by default the system kills the writer.
    overwrite = f"""
signal.signal(signal.SIGXFSZ, signal.{"SIG_DFL" if killed else "SIG_IGN"})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
pyconv.save(pyconv.zeros(100_000), sys.argv[1])
"""
    result = in_new_process(overwrite, path)
    if killed:
        assert result.returncode == -signal.SIGXFSZ
    else:
        assert "File too large" in result.stderr and list(tmp_path.iterdir()) == [path]
    assert pyconv.load(path).tolist() == [1, 1]


def test_tensors_with_attributes_and_archives_without_checksums(tmp_path):
    weight = torch.nn.Parameter(torch.ones(2))
    weight.no_decay = True
    torch.serialization.set_crc32_options(False)
    try:
        torch.save([weight, torch.nn.Buffer(torch.arange(3))], tmp_path / "a.pt")
    finally:
        torch.serialization.set_crc32_options(True)
    assert [each.tolist() for each in pyconv.load(tmp_path / "a.pt")] == [[1, 1], [0, 1, 2]]
