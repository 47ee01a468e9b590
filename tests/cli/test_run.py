"""`pyconv run`: unedited PyTorch scripts give PyTorch's results."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import pyconv
from pyconv.cli import main

SCRIPTS = Path(__file__).parents[2] / "bench" / "scripts"


def pyconv_run(*args):
    environment = os.environ | {"PYTHONPATH": str(Path(pyconv.__file__).parents[1])}
    command = [sys.executable, "-m", "pyconv", "run", *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, env=environment)


@pytest.mark.parametrize("name", ["dcgan", "densenet", "shufflenet", "unet", "own_parts"])
def test_script_agrees_with_pytorch(name, tmp_path, monkeypatch, capsys):
    size = "18" if name == "unet" else "16"
    command = [str(SCRIPTS / f"{name}.py"), "--steps=3", "--batch-size=8", f"--image-size={size}", "--width=8"]
    command += ["--device=cpu", f"--weights={tmp_path / 'start.pt'}"]
    monkeypatch.setattr(sys, "argv", command)
    monkeypatch.syspath_prepend(SCRIPTS)
    pytest.importorskip("torch").manual_seed(0)
    runpy.run_path(command[0], run_name="__main__")
    theirs = json.loads(capsys.readouterr().out)

    result = pyconv_run(*command)
    assert result.returncode == 0, result.stderr
    ours = json.loads(result.stdout)
    assert (ours["library"], theirs["library"]) == ("pyconv", "torch")
    # Both train in float32, and each step amplifies the rounding of the one before.
    assert [*ours["losses"], ours["check"]] == pytest.approx([*theirs["losses"], theirs["check"]], rel=1e-3)


def test_imports_arguments_and_exit_status(tmp_path):
    (tmp_path / "helper.py").write_text("from torch.nn.modules.batchnorm import _BatchNorm\n")
    (tmp_path / "script.py").write_text("""
import sys
import torch, torchvision, helper
import torch.backends.cudnn as cudnn
import torch.nn.functional as F
import torch.nn.parallel
import torch.optim.lr_scheduler
import torchvision.transforms as transforms
from torch.cuda.amp import GradScaler, autocast
from torch.nn.parameter import Parameter
from torch.utils.data.sampler import SubsetRandomSampler
from torchvision.models.alexnet import AlexNet
import pyconv

cudnn.benchmark = True
assert torch is pyconv and F is pyconv.nn.functional and transforms is pyconv.vision.transforms
assert callable(torch.tensor) and callable(torchvision.models.alexnet) and not hasattr(torch, "fft")
assert isinstance(torch.nn.BatchNorm2d(1), helper._BatchNorm)
print(__name__, sys.argv[1:])
sys.exit(7)
""")
    result = pyconv_run(tmp_path / "script.py", "--", "-h", "a b")
    assert (result.stderr, result.stdout, result.returncode) == ("", "__main__ ['--', '-h', 'a b']\n", 7)


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("import torch.fft", "torch.fft"),
        ("from torchvision.models import swin_t", "torchvision.models.swin_t"),
        ("from torch import nn; nn.LSTM(1, 1)", "torch.nn.LSTM"),
        ("import torch; torch.ones(1).to_sparse()", "Tensor.to_sparse"),
    ],
)
def test_a_missing_name_is_explained(tmp_path, code, name):
    (tmp_path / "script.py").write_text(code)
    result = pyconv_run(tmp_path / "script.py")
    assert result.returncode == 1
    assert f"pyconv does not have {name}." in result.stderr and "runpy" not in result.stderr


def test_a_missing_script_is_named(capsys):
    assert main(["run", "absent.py"]) == 2
    assert "absent.py" in capsys.readouterr().err


def test_info_shows_the_build(capsys):
    assert main(["info"]) == 0
    shown = capsys.readouterr().out
    assert pyconv.__version__ in shown and f"{pyconv.get_num_threads()} thread" in shown
