"""pyconv.cuda, accelerator and backends, as a program sees them."""

import os
import subprocess
import sys

import numpy as np
import pytest

import pyconv
from pyconv import accelerator, backends, cuda, engine


def python(code, **environment):
    return subprocess.run([sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True)


def test_without_a_gpu_the_error_says_what_to_do():
    code = """
import pyconv
assert not pyconv.cuda.is_available() and pyconv.accelerator.current_accelerator(check_available=True) is None
assert pyconv.cuda.memory_allocated() == 0
pyconv.cuda.empty_cache(), pyconv.cuda.manual_seed_all(0)
pyconv.tensor([1.0]).cuda()
"""
    message = python(code, CUDA_VISIBLE_DEVICES="", PYCONV_EMULATE_CUDA="").stderr.splitlines()[-1]
    assert message.startswith("RuntimeError") and ("use the device 'cpu'" in message or "install it again" in message)


def test_a_forked_child_is_refused_at_once(gpu):
    code = """
import os, pyconv
x = pyconv.tensor([1.0]).cuda()
if os.fork() == 0:
    for attempt in x.item, pyconv.tensor([2.0]).cuda:
        try:
            attempt()
        except RuntimeError as error:
            print(pyconv.cuda.is_available(), "spawn" in str(error), flush=True)
else:
    print(os.wait()[1], x.item())
"""
    assert python(code).stdout.split() == ["False", "True", "False", "True", "0", "1.0"]


def test_devices_are_named_and_checked(gpu):
    count = cuda.device_count()
    assert accelerator.current_accelerator() == pyconv.device("cuda") and cuda.get_device_name()
    assert cuda.get_device_properties("cuda:0").total_memory >= cuda.mem_get_info()[0] > 0
    for ask in cuda.set_device, cuda.synchronize, pyconv.tensor([1.0]).cuda:
        with pytest.raises(RuntimeError, match=f"there is no GPU {count}"):
            ask(count)
    with pytest.raises(ValueError, match="expected a CUDA device"):
        cuda.set_device("cpu")


def test_tensors_move_between_gpus(second_gpu):
    x = pyconv.tensor([1.0, 2.0]).cuda()
    with cuda.device(second_gpu):
        y = (x + 1).cuda() * 2
    assert (x.device.index, y.device.index, cuda.current_device()) == (0, 1, 0)
    assert (y.cuda() + x).tolist() == [5, 8]
    with pytest.raises(RuntimeError, match="device"):
        x + y


def test_seeding_the_gpu_leaves_the_cpu_alone(gpu):
    def draws(gpu_seed):
        pyconv.manual_seed(0)
        first = pyconv.rand(4).tolist()
        cuda.manual_seed(gpu_seed)
        mask = pyconv.nn.functional.dropout(pyconv.ones(64, device=gpu))
        return first + pyconv.rand(4).tolist(), mask.tolist(), pyconv.rand(4, device=gpu).tolist()

    assert draws(1) == draws(1)
    assert [a == b for a, b in zip(draws(0), draws(1))] == [True, False, False]


def test_memory_is_counted_cached_and_given_back(gpu):
    cuda.synchronize()
    cuda.empty_cache()
    cuda.reset_peak_memory_stats()
    before = cuda.memory_allocated()
    x = pyconv.tensor(np.zeros(1 << 20, np.float32)).cuda()
    assert cuda.memory_allocated() == before + (4 << 20)
    del x
    assert cuda.memory_allocated() == before and cuda.memory_reserved() == cuda.max_memory_allocated() > before
    cuda.empty_cache()
    assert cuda.memory_reserved() == before


def test_running_out_of_memory_loses_nothing(gpu):
    x = pyconv.tensor([1.0, 2.0]).cuda()
    doubled = x * 2
    with pytest.raises(cuda.OutOfMemoryError, match="out of memory") as held:
        (x.expand(cuda.get_device_properties().total_memory, 2) + 1).cpu()
    assert isinstance(held.value, RuntimeError) and (doubled + x).tolist() == [3, 6]


def test_events_time_the_work_between_them(gpu):
    start, end, untimed = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True), cuda.Event()
    assert start.query()
    with pytest.raises(ValueError, match="recorded"):
        start.elapsed_time(end)
    x = pyconv.tensor(np.ones((64, 64), np.float32)).cuda()
    start.record()
    y = x @ x
    end.record()
    untimed.record()
    assert start.elapsed_time(end) > 0 and end.query() and y[0, 0].item() == 64
    with pytest.raises(ValueError, match="enable_timing"):
        start.elapsed_time(untimed)


@pytest.mark.parametrize(
    ("cudnn", "matmul", "rounded"),
    [(True, None, "conv linear"), (False, None, ""), (True, False, "conv"), (False, True, "linear matmul")],
)
def test_the_tf32_switches(gpu, cudnn, matmul, rounded):
    if cuda.get_device_capability() < (8, 0):
        pytest.skip("this GPU has no TF32")
    value = 1 + 2.0**-15  # TF32 rounds it to 1
    x, w = (pyconv.tensor(array, dtype=pyconv.float32).cuda() for array in (np.full((8, 8), value), np.eye(8)))
    with engine.configured(tf32=True, matmul_tf32=None):
        backends.cudnn.allow_tf32 = cudnn
        if matmul is not None:
            backends.cuda.matmul.allow_tf32 = matmul
        assert (backends.cudnn.allow_tf32, backends.cuda.matmul.allow_tf32) == (cudnn, bool(matmul))
        results = {
            "conv": pyconv.conv2d(x[..., None, None], w[..., None, None]),
            "linear": pyconv.nn.functional.linear(x, w),
            "matmul": x @ w,
        }
        for name, result in results.items():
            assert result.flatten()[0].item() == (1 if name in rounded else value), name
