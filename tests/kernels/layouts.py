import numpy as np


def random_layout(rng, shape, dtype, broadcast):
    """Values of `shape` whose dimensions lie in memory in any order, some with gaps or repeated."""
    order = rng.permutation(len(shape)) if rng.random() < 0.5 else np.arange(len(shape))
    sizes = [1 if broadcast and rng.random() < 0.3 else shape[d] for d in order]
    steps = rng.choice([1, 1, 1, 1, 1, 2], len(shape))
    memory = rng.integers(0, 9, sizes * steps).astype(dtype)
    view = memory[tuple(slice(None, None, step) for step in steps)].transpose(np.argsort(order))
    strides = [stride if size == full else 0 for size, full, stride in zip(view.shape, shape, view.strides)]
    return np.lib.stride_tricks.as_strided(view, shape, strides)
