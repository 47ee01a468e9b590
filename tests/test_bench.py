"""The benchmark suite: its checks can fail, its timed calls do their work, and partial runs add up."""

import json
import shutil
import types

import numpy as np
import pytest

import pyconv
from bench import __main__ as suite
from bench import inference, operations, threads, timing, training
from bench.modes import Mode
from bench.networks import Workload, lenet5
from bench.results import Results
from pyconv.engine import recorder

QUICK = ["--effort=0.01", "--no-compile"]


@pytest.mark.parametrize("ours", [[np.full(3, 1.1)], [np.full(3, np.nan)], [np.ones((1, 3))]])
def test_wrong_results_are_not_timed(ours):
    entries = {"pyconv": timing.Entry(pytest.fail, ours), "default": timing.Entry(pytest.fail, [np.ones(3)])}
    with pytest.raises(timing.Mismatch):
        timing.race(entries, 1e-2, 1)


def test_a_timed_call_runs_its_kernels(monkeypatch):
    call = "x.exp() * y"
    entry = operations.entry(Mode("pyconv", "cpu"), call, operations.operands(call, 1), backward=True)
    monkeypatch.setattr(recorder.cache, "profiled", [])
    entry.run()
    (program,) = recorder.cache.profiled
    assert sum(step.kernel == "map" for step in program.steps) >= 3  # the result and two gradients


def test_networks_are_checked_and_timed():
    work, options = Workload(lenet5, (1, 28, 28), 4), types.SimpleNamespace(device="cpu", compile=False, effort=0.01)
    assert training.measure(work, options).error < 1e-4
    assert set(inference.measure(work, 2, options).values) == {"pyconv", "default", "tuned", "onnxruntime"}


def test_threads_are_timed_against_one(monkeypatch):
    seen, before, seconds_each = set(), pyconv.get_num_threads(), timing._seconds_each

    def watched(entry, calls):
        seen.add((id(entry), pyconv.get_num_threads()))
        return seconds_each(entry, calls)

    monkeypatch.setattr(timing, "_seconds_each", watched)
    assert threads.measure(Workload(lenet5, (1, 28, 28), 4), 3, types.SimpleNamespace(effort=0.01)).error < 1e-4
    assert sorted(count for _, count in seen) == [1, 3]
    assert pyconv.get_num_threads() == before


def test_partial_runs_merge_and_publish(tmp_path, monkeypatch):
    shutil.copy(suite.DOCS / "performance.md", tmp_path)
    monkeypatch.setattr(suite, "DOCS", tmp_path)
    output = f"--output={tmp_path / 'runs'}"
    suite.main(["tiny", "-k", "small + 1", output, *QUICK])
    suite.main(["tiny", "-k", "small.sum", output, *QUICK])
    path = tmp_path / "runs" / "cpu.json"
    results = Results.load(path)
    assert list(results.groups["tiny"]) == ["`small.sum().item()`", "`(small + 1).tolist()`"]

    results.groups["training"] = {"lenet5, batch 128": timing.Figures({"pyconv": 2e-3, "default": 8e-3, "tuned": 1e-3})}
    results.save(path)
    suite.main(["--report", "--publish", output])
    page = (tmp_path / "performance.md").read_text(encoding="utf-8")
    assert "| lenet5, batch 128 | 2.00 | 8.00 | 1.00 | 4.0 | **0.50** |" in page
    assert (tmp_path / "results" / "cpu.png").read_bytes().startswith(b"\x89PNG")
    assert json.loads((tmp_path / "results" / "cpu.json").read_bytes()) == json.loads(path.read_bytes())

    results.machine["hardware"] = "another processor"
    results.save(path)
    with pytest.raises(SystemExit, match="another machine"):
        suite.main(["tiny", output, *QUICK])
