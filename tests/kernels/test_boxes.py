"""The box kernels, at the edges of their blocks and runs, against plain loops."""

import numpy as np
import pytest
from kernels.raw_plan import run_kernel


def random_boxes(rng, shape, dtype):
    corners = rng.integers(0, 30, (*shape, 2))
    return np.concatenate([corners, corners + rng.integers(1, 12, (*shape, 2))], -1).astype(dtype)


def overlaps(a, b):
    a, b = a[:, :, None], b[:, None]
    shared = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(-1)
    return shared / ((a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1) - shared)


@pytest.mark.parametrize(("rows", "columns", "dtype"), [(1, 1, np.float32), (2, 2049, np.float32), (5, 7, np.float64)])
def test_box_iou(target, rows, columns, dtype):
    rng = np.random.default_rng(0)
    a, b, y = (
        random_boxes(rng, (2, rows), dtype),
        random_boxes(rng, (2, columns), dtype),
        np.empty((2, rows, columns), dtype),
    )
    run_kernel(target, "box_iou", {"a": a, "b": b}, {"y": y})
    np.testing.assert_array_equal(y, overlaps(a, b))


@pytest.mark.parametrize("length", [1, 64, 65, 300])
@pytest.mark.parametrize(("classes", "dtype"), [(0, np.float32), (3, np.float64)])
def test_nms(target, length, classes, dtype):
    rng = np.random.default_rng(length)
    boxes, keep = random_boxes(rng, (2, length), dtype), rng.random((2, length)) < 0.9
    groups = np.sort(rng.integers(classes or 1, size=(2, length)))
    expected, clashes = keep.copy(), (overlaps(boxes, boxes) > 0.25) & (groups[:, :, None] == groups[:, None])
    for k in range(length):
        expected[:, k] &= ~(clashes[:, k, :k] & expected[:, :k]).any(1)
    reads = {"boxes": boxes, "groups": groups if classes else None}
    run_kernel(target, "nms", reads, {"keep": keep}, scalars={"threshold": 0.25})
    np.testing.assert_array_equal(keep, expected)
