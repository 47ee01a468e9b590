import sys

import pytest

from bench import gpu_layers


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_layer_benchmark_checks_times_and_draws(gpu, dtype, tmp_path, monkeypatch, capsys):
    chart = tmp_path / "layers.png"
    monkeypatch.setattr(sys, "argv", ["gpu_layers", "--tiny", "--dtype", dtype, "--chart", str(chart)])
    gpu_layers.main()
    assert capsys.readouterr().out.count("implicit_gemm") == 6 and chart.read_bytes().startswith(b"\x89PNG")


def test_the_layer_benchmark_refuses_a_wrong_result(gpu, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["gpu_layers", "--tiny"])
    monkeypatch.setitem(gpu_layers.TOLERANCES, "float32", 1e-12)
    with pytest.raises(SystemExit, match="the error is"):
        gpu_layers.main()
