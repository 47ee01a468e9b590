import re
import sys

import pytest

import pyconv
from bench import gpu_layers


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_layer_benchmark_checks_times_and_draws(gpu, dtype, tmp_path, monkeypatch, capsys):
    chart = tmp_path / "layers.png"
    monkeypatch.setattr(sys, "argv", ["gpu_layers", "--tiny", "--dtype", dtype, "--chart", str(chart)])
    gpu_layers.main()
    assert capsys.readouterr().out.count("implicit_gemm") == 6 and chart.read_bytes().startswith(b"\x89PNG")


def test_the_layer_benchmark_times_wgmma_where_it_runs(hopper, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["gpu_layers", "--tiny", "--dtype", "bfloat16", "--gpu", hopper.split(":")[1]])
    with pyconv.cuda.device(0):  # puts the current one back afterwards
        gpu_layers.main()
    times = re.findall(r"wgmma (\S+)", capsys.readouterr().out)
    assert [time != "nan" for time in times] == [False, True, False, True, True, True]  # 3 channels suit only dx


def test_the_layer_benchmark_refuses_a_wrong_result(gpu, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["gpu_layers", "--tiny"])
    monkeypatch.setitem(gpu_layers.TOLERANCES, "float32", 1e-12)
    with pytest.raises(SystemExit, match="the error is"):
        gpu_layers.main()
