import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import pyconv
from bench import gpu_layers, gpu_parity, networks
from bench.results import Results
from bench.timing import Figures


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_layer_benchmark_checks_times_and_draws(gpu, dtype, tmp_path, monkeypatch, capsys):
    chart = tmp_path / "layers.png"
    monkeypatch.setattr(sys, "argv", ["gpu_layers", "--tiny", "--dtype", dtype, "--chart", str(chart)])
    gpu_layers.main()
    assert capsys.readouterr().out.count("implicit_gemm") == 6 and chart.read_bytes().startswith(b"\x89PNG")


def test_the_layer_benchmark_times_hopper_where_it_runs(hopper, monkeypatch, capsys):
    monkeypatch.setattr(
        sys, "argv", ["gpu_layers", "--tiny", "--dtype", "bfloat16", "--wgmma", "--gpu", hopper.split(":")[1]]
    )
    with pyconv.cuda.device(0):  # puts the current one back afterwards
        gpu_layers.main()
    times = re.findall(r"wgmma (\S+)", capsys.readouterr().out)
    assert [time != "nan" for time in times] == [False, True, False, True, True, True]  # 3 channels suit only dx


def test_the_layer_benchmark_refuses_a_wrong_result(gpu, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["gpu_layers", "--tiny"])
    monkeypatch.setitem(gpu_layers.TOLERANCES, "float32", 1e-12)
    with pytest.raises(SystemExit, match="the error is"):
        gpu_layers.main()


def test_parity_passes_and_can_fail(gpu, monkeypatch, capsys):
    def build(nn):
        return nn.Sequential(*networks.unit(nn, 1, 4, bias=True), nn.Dropout(), *networks.head(nn, 4))

    monkeypatch.setitem(networks.OTHERS, "tiny", networks.Workload(build, (1, 6, 6), 64, "Adam", {}))
    gpu_parity.main(["tiny", "--batch=3"])
    assert "same bits twice: True" in capsys.readouterr().out
    monkeypatch.setattr(gpu_parity, "TENSOR_BOUND", 1e-12)
    with pytest.raises(SystemExit, match="Failed: tiny"):
        gpu_parity.main(["tiny", "--batch=3"])


def test_the_script_judges_what_was_measured_and_carries_on_past_a_failure(gpu, tmp_path):
    step = Figures({"pyconv": 1, "default": 9, "tuned": 3, "compiled": 1.9})
    extras = {"training_seconds": {"pyconv": 0.5, "default": 6}, "accuracy": {"pyconv": 0.8, "default": 0.87}}
    groups = {
        "training": {"fashion, batch 320": Figures({}), "fashion, batch 32": step, "vgg16, batch 128": step},
        "epoch": {"fashion on FashionMNIST": Figures({}, extras=extras)},
    }
    Results({}, groups=groups).save(tmp_path / "cuda.json")
    (tmp_path / "speed-run.log").write_text("mean: accuracy 0.9100 in 1.20 s\n")
    script = Path(gpu_parity.__file__).with_name("gpu_check.sh")
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(
        [script, "-o", tmp_path, "epoch", "tar*"], env=os.environ | path, capture_output=True, text=True
    )
    assert done.returncode == 1 and done.stdout.endswith("Failed: epoch targets\n")
    lines = (tmp_path / "targets.log").read_text(encoding="utf-8").splitlines()
    assert [line for line in lines if line.endswith(("met |", "MISSED |"))] == [
        "| fashion: training step, × the best PyTorch | 1.900 | ≥ 2 | MISSED |",
        "| vgg16: training step, × the best PyTorch | 1.900 | ≥ 1.5 | met |",
        "| fashion: epoch, × PyTorch | 12.000 | ≥ 10 | met |",
        "| fashion: accuracy under PyTorch's | 0.070 | ≤ 0.02 | MISSED |",
        "| speed run: mean accuracy | 0.910 | ≥ 0.907 | met |",
        "| speed run: mean time, s | 1.200 | ≤ 1 | MISSED |",
    ]
