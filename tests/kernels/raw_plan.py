"""Runs one kernel on NumPy arrays, with no planner in between."""

import _pyconv
import numpy as np

CPU = -1
GUARD = 64  # bytes on each side of every tensor, which a kernel must leave alone
GUARD_BYTE = 0xFF  # NaN in every float type, so that reading them shows too
GPUS = {"cuda": 0} | {f"cuda:{index}": index for index in range(16)}


def targets():
    """Every instruction set of this machine, "portable" among them, and the GPU or its emulation."""
    gpus = getattr(_pyconv, "device_count", lambda: 0)()
    return _pyconv.instruction_sets() + ["cuda"] * (gpus > 0)


def memory_of(array):
    """The bytes from the first element of `array` to its last."""
    span = 1 + sum((size - 1) * stride // array.itemsize for size, stride in zip(array.shape, array.strides))
    return np.lib.stride_tricks.as_strided(array, (span,), (array.itemsize,), writeable=True).view(np.uint8)


def build_plan(target, slots, steps, scalar_count=0, threads=2):
    before = _pyconv.get_instruction_set(), _pyconv.get_num_threads()
    try:
        if target not in GPUS:
            _pyconv.set_instruction_set(target)
        _pyconv.set_num_threads(threads)
        return _pyconv.Plan(GPUS.get(target, CPU), slots, steps, scalar_count)
    finally:
        _pyconv.set_instruction_set(before[0])
        _pyconv.set_num_threads(before[1])


def run_kernel(target, kernel, inputs, outputs, attributes=None, scalars=None, threads=2):
    """Run `kernel`, which fills the arrays of `outputs`, and return the plan.

    Arrays may be strided, None stands for an absent tensor, and an array given twice is the same memory.
    """
    tensors = {name: array for name, array in {**inputs, **outputs}.items() if array is not None}
    arrays = list({id(array): array for array in tensors.values()}.values())
    slot_of = {id(array): slot for slot, array in enumerate(arrays)}
    windows = {
        name: (slot_of[id(a)], GUARD // a.itemsize, a.dtype.name, a.shape, [s // a.itemsize for s in a.strides])
        for name, a in tensors.items()
    }
    images = [np.pad(memory_of(array), GUARD, constant_values=GUARD_BYTE) for array in arrays]
    scalars = scalars or {}
    step = (kernel, windows, attributes or {}, {name: index for index, name in enumerate(scalars)})
    plan = build_plan(target, [("input", image.nbytes) for image in images], [step], len(scalars), threads)

    buffers = [_pyconv.upload(image, GPUS.get(target, CPU)) for image in images]
    plan.run(buffers, list(scalars.values()))
    for array, image, buffer in zip(arrays, images, buffers):
        after = np.empty_like(image)
        _pyconv.download(buffer, after)
        if any(array is output for output in outputs.values()):
            memory_of(array)[:] = image[GUARD:-GUARD] = after[GUARD:-GUARD]
        assert np.array_equal(after, image), f"{kernel} wrote outside its outputs"
    return plan
