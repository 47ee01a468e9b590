"""Replay: graphs under moving addresses and changing scalars, their branches, faults, and results sent early."""

import _pyconv
import numpy as np
import pytest
from kernels.test_executor import binary, copy, row

pytestmark = pytest.mark.usefixtures("gpu")
GPU = 0


def upload(values, dtype="float32"):
    return _pyconv.upload(np.array(values, dtype), GPU)


def download(buffer, dtype="float32"):
    array = np.empty(buffer.nbytes // np.dtype(dtype).itemsize, dtype)
    _pyconv.download(buffer, array)
    return array.tolist()


def scaled(x, y, scalar):
    code = (0, 0, 0, 0, 1, 0, 0, 0, _pyconv.map_ops.index("mul"), 0, 1, 0)
    return ("map", {"in0": x, "out0": y}, {"compute": "float32", "code": code, "results": (2,)}, {"s0": scalar})


def counted(name):
    return _pyconv.graph_counts(GPU)[name]


def test_queued_runs_keep_their_own_addresses_and_scalars():
    slots = [("input", 40), ("shifted", 8, 0, 0, 4), ("arena", 8, 0), ("input", 8), ("output", 8)]
    window, temporary, total, result = (row(slot, 2) for slot in range(1, 5))
    steps = [scaled(window, temporary, 599), binary("add", total, temporary, total), copy(total, result)]
    plan = _pyconv.Plan(GPU, slots, steps, 600)
    data, running, launched = upload(range(10)), upload([0, 0]), counted("launched")
    results = [plan.run([data, running], [i, *[0] * 598, i + 1])[0] for i in range(8)]
    expected = np.cumsum([[i * (i + 1), (i + 1) ** 2] for i in range(8)], 0)
    assert [download(each) for each in results] == expected.tolist()
    assert counted("launched") - launched == 7


def test_a_graph_follows_the_arena_when_it_grows():
    slots = [("input", 8), ("arena", 8, 0), ("arena", 8, 256), ("output", 8)]
    plan = _pyconv.Plan(GPU, slots, [scaled(row(i, 2), row(i + 1, 2), 0) for i in range(3)], 1)
    for size in 1 << 10, 1 << 20, 1 << 22:
        _pyconv.empty_cache(GPU)
        _pyconv.Plan(GPU, [("arena", size, 0)], [], 0).run([], [])
        assert download(plan.run([upload([1, 2])], [2])[0]) == [8, 16]


@pytest.mark.parametrize("seed", range(8))
def test_branches_respect_overlapping_memory(seed):
    rng = np.random.default_rng(seed)
    size, slots = 96, [("input", 384), ("arena", 384, 0), ("arena", 384, 256)]  # the last two overlap
    memory = rng.random(size + 160).astype("float32")
    start = {0: 0, 1: size, 2: size + 64}
    steps = [copy(row(0, size), row(1, size)), copy(row(0, size), row(2, size))]
    while len(steps) < 40:
        length = int(rng.integers(1, 30))
        a, b, y = (row(int(rng.integers(3)), length, int(rng.integers(size - length))) for _ in range(3))
        if all(abs(start[y[0]] + y[1] - start[each[0]] - each[1]) >= length for each in (a, b)):
            steps.append(binary("sub", a, b, y))
    steps.append(binary("sub", row(0, size), row(2, size), row(0, size)))
    plan, buffer = _pyconv.Plan(GPU, slots, steps, 0), upload(memory[:size])
    for _ in range(3):
        plan.run([buffer], [])
        for kernel, tensors, *_ in steps:
            *sources, target = (memory[start[slot] + at :][: shape[0]] for slot, at, _, shape, _ in tensors.values())
            target[:] = sources[0] if kernel == "copy" else sources[0] - sources[1]
        assert download(buffer) == memory[:size].tolist()


def test_one_buffer_may_be_two_inputs():
    slots = [("input", 4), ("input", 4), ("output", 4), ("output", 4)]
    steps = [scaled(row(0, 1), row(0, 1), 0), copy(row(1, 1), row(2, 1)), copy(row(0, 1), row(3, 1))]
    plan, both = _pyconv.Plan(GPU, slots, steps, 1), upload([1])
    assert [download(plan.run([both, both], [2])[0]) for _ in range(3)] == [[2], [4], [8]]


def training_step():
    """The loss of (logits, label), and then `weights -= gradient` and `count *= 2`."""
    slots = [("input", 12), ("input", 8), ("input", 12), ("input", 4), ("arena", 12, 0), ("output", 4)]
    logits, gradient = ((slot, 0, "float32", (1, 3), (3, 1)) for slot in (0, 4))
    tensors = {"logits": logits, "labels": row(1, 1, dtype="int64"), "loss": row(5, 1), "dlogits": gradient}
    loss = ("cross_entropy", tensors, {"reduction": "mean", "ignore_index": -100, "log_input": 1}, {"smoothing": 0})
    steps = [loss, binary("sub", row(2, 3), row(4, 3), row(2, 3)), scaled(row(3, 1), row(3, 1), 1)]
    return _pyconv.Plan(GPU, slots, steps, 2)


def test_a_fault_stops_every_later_write_and_leaves_the_gpu_usable():
    plan, logits, weights, count = training_step(), upload([1, 2, 3]), upload([0, 0, 0]), upload([1])
    for label in 3, 0, -1, 2, 7, 2:
        inputs = [logits, upload([label], "int64"), weights, count]
        if 0 <= label < 3:
            assert download(plan.run(inputs, [0, 2])[0]) == [-1 - label]
        else:
            with pytest.raises(_pyconv.Fault) as fault:
                plan.run(inputs, [0, 2])
            assert (fault.value.step, fault.value.value, fault.value.limit) == (0, label, 3)
    assert (download(weights), download(count)) == ([1, 0, 2], [8])


def test_a_loss_is_read_afresh_once_it_may_have_changed():
    inputs = [upload([1, 2, 3]), upload([1], "int64"), upload([0, 0, 0]), upload([1])]
    (loss,) = training_step().run(inputs, [0, 2])
    assert download(loss) == [-2]
    _pyconv.Plan(GPU, [("input", 4)], [scaled(row(0, 1), row(0, 1), 0)], 1).run([loss], [5])
    assert download(loss) == [-10]
    training_step().run(inputs, [0, 2])
    assert download(upload([7])) == [7]  # in the memory of the loss that was just dropped


def test_reading_the_loss_does_not_wait_for_the_update():
    if not _pyconv.is_emulated():
        pytest.skip("a real GPU does not wait to be asked")
    inputs = [upload([1, 2, 3]), upload([1], "int64"), upload([0, 0, 0]), upload([1])]
    (loss,) = training_step().run(inputs, [0, 2])
    end = _pyconv.Event(GPU)
    end.record()
    assert download(loss) == [-2] and not end.reached() and not end.reached()


def test_a_profile_times_each_step():
    inputs = [upload([1, 2, 3]), upload([1], "int64"), upload([0, 0, 0]), upload([1])]
    (loss,), seconds = training_step().profile(inputs, [0, 2])
    assert download(loss) == [-2] and len(seconds) == 3 and min(seconds) > 0


def test_uploads_outrun_the_staging_ring():
    arrays = [np.full(300_000, i, "int32") for i in range(7)]
    buffers = [_pyconv.upload(array, GPU) for array in arrays]
    for array in arrays:
        array[:] = -1
    for i, (array, buffer) in enumerate(zip(arrays, buffers)):
        _pyconv.download(buffer, array)
        assert (array == i).all()
