"""How the extension adapts to its machine: threads, quotas, fork and older processors."""

import math
import os
import platform
import shutil
import subprocess
import sys

import _pyconv
import pytest

# Defines `run`, a threaded step.
PRELUDE = """
import _pyconv, array, os, signal, threading
signal.alarm(60)
size = 1 << 18
ones = _pyconv.Buffer.borrow(array.array("f", [1]) * size)
tensors = {"x": (0, 0, "float32", [size], [1]), "y": (1, 0, "float32", [1], [1])}
plan = _pyconv.Plan(-1, [("input", 4 * size), ("output", 4)], [("reduce", tensors, {"op": "sum"}, {})], 0)
def run():
    assert memoryview(plan.run([ones], [])[0]).cast("f")[0] == size
"""


def python(code, *emulator, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYCONV_", "OMP_"))}
    environment |= {"PYTHONPATH": os.path.dirname(_pyconv.__file__), **variables}
    command = [*emulator, sys.executable, "-S", "-c", code]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    return (done.stdout + done.stderr).strip()


@pytest.mark.parametrize(
    "variables, expected",
    [
        ({"PYCONV_NUM_THREADS": "3", "OMP_NUM_THREADS": "5"}, "3"),
        ({"OMP_NUM_THREADS": "5,2"}, "5"),
        ({"PYCONV_NUM_THREADS": "many"}, "PYCONV_NUM_THREADS must be a number from 1 to 1024, but is 'many'"),
    ],
)
def test_the_environment_chooses_the_threads(variables, expected):
    assert python("import _pyconv; print(_pyconv.get_num_threads())", **variables).endswith(expected)


def test_the_environment_chooses_the_instruction_set():
    code = "import _pyconv; print(_pyconv.get_instruction_set())"
    assert python(code, PYCONV_ISA="portable") == "portable"
    assert "'mmx' is not available" in python(code, PYCONV_ISA="mmx")


@pytest.mark.skipif(sys.platform != "linux", reason="needs affinity")
def test_threads_follow_the_affinity():
    code = "import _pyconv, os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    assert python(code + "; print(_pyconv.get_num_threads())") == "1"


@pytest.mark.parametrize(
    "groups, files, expected",
    [
        ("0::/\n", {"cpu.max": "250000 100000\n"}, 2.5),
        ("0::/\n", {"cpu.max": "190000 100000\n"}, 1.9),
        ("0::/\n", {"cpu.max": "max 100000\n"}, math.inf),
        ("0::/job/step\n", {"job/cpu.max": "300000 100000\n", "job/step/cpu.max": "max 100000\n"}, 3),
        (
            "5:cpuset:/\n4:cpu,cpuacct:/docker/1f\n",
            {"cpu,cpuacct/cpu.cfs_quota_us": "50000\n", "cpu,cpuacct/cpu.cfs_period_us": "100000\n"},
            0.5,
        ),
        ("4:cpu:/\n", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, math.inf),
    ],
)
def test_container_quotas(tmp_path, monkeypatch, groups, files, expected):
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{n}": t for n, t in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert _pyconv.cpu_quota(str(tmp_path)) == expected
    for name in "PYCONV_NUM_THREADS", "OMP_NUM_THREADS":
        monkeypatch.delenv(name, raising=False)
    cores = _pyconv.default_num_threads(str(tmp_path / "no quota"))
    assert _pyconv.default_num_threads(str(tmp_path)) == max(1, math.floor(min(cores, expected)))


def test_a_child_computes_even_if_forked_in_the_middle_of_a_run():
    code = """
def keep_running():
    while busy:
        run()
busy = True
thread = threading.Thread(target=keep_running)
thread.start()
statuses = []
for _ in range(10):
    if os.fork() == 0:
        signal.alarm(20)
        run()
        os._exit(0 if not os.path.exists("/proc") or len(os.listdir("/proc/self/task")) == 3 else 1)
    statuses.append(os.wait()[1])
busy = False
thread.join()
print(set(statuses))
"""
    assert python(PRELUDE + code, PYCONV_NUM_THREADS="3", PYTHONWARNINGS="ignore") == "{0}"


def test_idle_workers_sleep():
    code = "import time; run(); time.sleep(0.05); used = time.process_time(); time.sleep(0.2)"
    assert float(python(PRELUDE + code + "; print(time.process_time() - used)", PYCONV_NUM_THREADS="4")) < 0.02


@pytest.mark.skipif(platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-x86_64")
@pytest.mark.parametrize("processor, lacks", [("Nehalem", "avx"), ("Haswell", "avx512")])
def test_older_processors(processor, lacks):
    code = PRELUDE + "run(); print('sets:', *_pyconv.instruction_sets())"
    expected = [name for name in _pyconv.instruction_sets() if not name.startswith(lacks)]
    assert " ".join(["sets:", *expected]) in python(code, "qemu-x86_64", "-cpu", processor).splitlines()
