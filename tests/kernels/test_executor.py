import ctypes
import gc
import random
import threading
import weakref

import _pyconv
import numpy as np
import pytest
from _pyconv import Buffer, Plan
from kernels.raw_plan import CPU, build_plan


def row(slot, size, offset=0, dtype="float32"):
    return (slot, offset, dtype, (size,), (1,))


def copy(x, y):
    return ("copy", {"x": x, "y": y}, {}, {})


def binary(op, a, b, y):
    code = (0, 0, 0, 0, 0, 1, 0, 0, _pyconv.map_ops.index(op), 0, 1, 0)
    return ("map", {"in0": a, "in1": b, "out0": y}, {"compute": y[2], "code": code, "results": (2,)}, {})


def doubling(size, **options):
    """A plan that passes its values through the arena."""
    slots = [("input", 4 * size), ("arena", 4 * size, 256), ("output", 4 * size)]
    steps = [binary("add", row(0, size), row(0, size), row(1, size)), copy(row(1, size), row(2, size))]
    return Plan(CPU, slots, steps, 0, **options)


def run(plan, *arrays, scalars=(), dtype="float32"):
    return np.frombuffer(plan.run([Buffer.borrow(array) for array in arrays], scalars)[0], dtype)


def test_each_run_has_outputs_of_its_own():
    plan = doubling(3)
    results = [run(plan, np.full(3, i, "float32")) for i in range(3)]
    assert [result[0] for result in results] == [0, 2, 4]
    _, seconds = plan.profile([Buffer.borrow(np.ones(3, "float32"))], [])
    assert len(seconds) == 2 and min(seconds) > 0


def test_a_shifted_slot_is_checked_on_every_run():
    slots = [("input", 40), ("shifted", 8, 0, 0, 4), ("output", 8)]
    plan, x = Plan(CPU, slots, [copy(row(1, 2), row(2, 2))], 1), np.arange(10, dtype="float32")
    for shift in 9, -1, 0.5, np.nan, np.inf, 1e300:
        with pytest.raises(ValueError, match="outside"):
            run(plan, x, scalars=[shift])
    assert run(plan, x, scalars=[8]).tolist() == [8, 9]


def test_a_fault_stops_the_later_steps():
    a, b, weights = (row(slot, 1, dtype="int64") for slot in range(3))
    plan = Plan(CPU, [("input", 8)] * 3, [copy(a, a), binary("fmod", a, b, a), copy(a, weights)], 0)
    arrays = [np.array([value]) for value in (7, 0, 5)]
    with pytest.raises(_pyconv.Fault) as fault:
        plan.run([Buffer.borrow(array) for array in arrays], [])
    assert (fault.value.step, plan.may_fault, arrays[2]) == (1, [1], 5)


@pytest.mark.parametrize(
    "window, message",
    [
        (row(0, 5), "outside its slot"),
        (row(0, 4, offset=1), "outside its slot"),
        (row(0, 4, offset=-1), "outside its slot"),
        (row(0, 4, dtype="float64"), "outside its slot"),
        ((0, 0, "float32", (5,), (2**62,)), "outside its slot"),
        ((0, 0, "float32", (2**32, 2**32), (0, 0)), "too many elements"),
        ((0, 3, "float32", (4,), (-1,)), "stride below 0"),
        ((0, 0, "float32", (1,) * 9, (1,) * 9), "at most 8 dimensions"),
        (row(2, 4), "unknown slot"),
        (row(0, 4, dtype="complex64"), "unknown dtype"),
        (row(0, 3), "differ in shape"),
    ],
)
def test_bad_operands_are_refused(window, message):
    with pytest.raises(ValueError, match=message):
        Plan(CPU, [("input", 16), ("output", 16)], [copy(window, row(1, 4))], 0)


def test_bad_inputs_are_refused():
    plan = doubling(4)
    with pytest.raises(ValueError, match="takes 1 inputs"):
        plan.run([], [])
    with pytest.raises(ValueError, match="smaller than its slot"):
        plan.run([Buffer(CPU, 15)], [])
    with pytest.raises(TypeError, match="expected a Buffer"):
        plan.run([np.ones(4)], [])


def test_damaged_plans_raise_or_run():
    def damaged(value):
        if isinstance(value, dict):
            return {key: damaged(item) for key, item in value.items()}
        if isinstance(value, tuple | list):
            return type(value)(damaged(item) for item in value)
        return rng.choice([-1, 0, 1, 2, 3, 40, 2**62, 2**70, None, "int8", ()]) if rng.random() < 0.02 else value

    rng, ran = random.Random(0), 0
    x, y = ((slot, 0, "float32", (4, 6), (6, 1)) for slot in (1, 2))
    total = ("reduce", {"x": y, "y": (3, 0, "float32", (1, 6), (6, 1))}, {"op": "sum"}, {})
    slots = [("input", 400), ("shifted", 96, 0, 0, 4), ("arena", 96, 0), ("output", 24)]
    for _ in range(2000):
        try:
            Plan(CPU, *damaged([slots, [copy(x, y), binary("mul", x, y, y), total], 1])).run([Buffer(CPU, 400)], [2])
            ran += 1
        except (ValueError, TypeError, IndexError, RuntimeError, MemoryError):
            pass
    assert 100 < ran < 1000


def test_a_plan_keeps_the_threads_and_instruction_set_of_its_making():
    size, best = 200_000, _pyconv.instruction_sets()[0]
    slots, steps = [("input", 4 * size), ("output", 4 * size)], [binary("mul", *[row(0, size)] * 2, row(1, size))]
    plans = [build_plan(best, slots, steps, threads=5), build_plan("portable", slots, steps, threads=1)]
    assert [plan.targets for plan in plans] == [[best], ["portable"]]
    x = np.arange(size, dtype="float32")
    for plan in plans * 2:
        np.testing.assert_array_equal(run(plan, x), x * x)


@pytest.mark.parametrize("private", [False, True])
def test_python_threads_may_run_plans_at_once(private):
    plan, wrong = doubling(100_000, private=private), []

    def work(value):
        x = np.full(100_000, value, "float32")
        wrong.extend(value for _ in range(20) if (run(plan, x) != 2 * value).any())

    threads = [threading.Thread(target=work, args=(value,)) for value in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not wrong


def test_only_layer_kernels_flush_denormals():
    tiny = np.full(3, 1e-40, "float32")
    matrix = [(slot, 0, "float32", (1, 1, 1), (1, 1, 1)) for slot in range(2)]
    product = ("matmul", {"a": matrix[0], "b": matrix[0], "c": matrix[1]}, {"activation": "none", "tf32": 0}, {})
    steps = [product, binary("add", row(0, 3), row(0, 3), row(1, 3)), copy(row(1, 3), row(2, 3)), product]
    result = run(Plan(CPU, [("input", 12), ("arena", 12, 0), ("output", 12)], steps, 0), tiny)
    assert result.view("int32")[0] == (tiny + tiny).view("int32")[0] == 2 * tiny.view("int32")[0]


def test_a_steady_step_asks_the_system_for_nothing():
    plans, x = [doubling(size) for size in (10, 3000, 600_000)], np.ones(600_000, "float32")
    counts = []
    for _ in range(4):
        results = [run(plan, x) for plan in plans]
        counts.append(_pyconv.memory_stats(CPU)["system_allocations"])
    assert counts[1] == counts[3] and all(result[-1] == 2 for result in results)


def test_the_cache_stays_near_the_peak():
    gc.collect()
    _pyconv.empty_cache(CPU)
    _pyconv.reset_peak_memory(CPU)
    for megabytes in range(1, 65):
        assert Buffer(CPU, megabytes << 20).address % 64 == 0
    stats = _pyconv.memory_stats(CPU)
    assert stats["peak_allocated"] == stats["allocated"] + (64 << 20)
    assert stats["peak_reserved"] <= stats["peak_allocated"] * 1.125 + (32 << 20)
    _pyconv.empty_cache(CPU)
    assert _pyconv.memory_stats(CPU)["reserved"] == stats["allocated"]


@pytest.mark.parametrize("nbytes", [2**47, 2**62, 2**80])
def test_an_absurd_size_is_a_memory_error(nbytes):
    with pytest.raises(MemoryError, match="out of memory"):
        Buffer(CPU, nbytes)
    for slot in ("output", nbytes), ("arena", nbytes, 0):
        with pytest.raises(MemoryError, match="out of memory"):
            Plan(CPU, [slot], [], 0).run([], [])
    assert run(doubling(1), np.ones(1, "float32")) == 2


def test_empty_buffers_are_legal():
    empty = np.empty((0, 3))
    for buffer in Buffer(CPU, 0), Buffer.borrow(empty), _pyconv.upload(empty, CPU):
        _pyconv.download(buffer, empty)
        assert bytes(buffer) == b""


def test_a_borrowed_array_is_shared_and_kept_alive():
    array = np.zeros((2, 3, 4), "uint8").transpose(2, 0, 1)
    buffer, watch = Buffer.borrow(array), weakref.ref(array)
    array[1, 0, 0] = 7
    del array
    assert watch() is not None and bytes(buffer)[1] == 7
    del buffer
    assert watch() is None
    assert Buffer.borrow((ctypes.c_float * 4)()).nbytes == 16  # it gives no strides


def test_what_cannot_be_shared_is_refused():
    misaligned = np.zeros(9, "uint8")[1:].view("float32")
    for array in np.ones(4)[::2], np.ones(4)[::-1], np.frombuffer(b"1234", "uint8"), misaligned:
        with pytest.raises(ValueError, match="cannot share"):
            Buffer.borrow(array)
    with pytest.raises(ValueError, match="outside the buffer"):
        _pyconv.download(Buffer(CPU, 8), np.empty(1), offset=1)
