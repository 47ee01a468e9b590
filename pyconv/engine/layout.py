"""Stride arithmetic. An order lists dimensions from the outermost in memory to the innermost."""

from __future__ import annotations

from collections.abc import Sequence

Ints = tuple[int, ...]


def dense_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> Ints:
    strides, stride = [0] * len(shape), 1
    for dim in reversed(range(len(shape)) if order is None else order):
        strides[dim] = stride
        stride *= max(shape[dim], 1)
    return tuple(strides)


def order_of(shape: Sequence[int], strides: Sequence[int]) -> Ints:
    """The order of these strides. Broadcast and single-element dimensions keep their place."""
    real = [dim for dim in range(len(shape)) if shape[dim] > 1 and strides[dim]]
    ranked = iter(sorted(real, key=lambda dim: -strides[dim]))
    return tuple(next(ranked) if dim in real else dim for dim in range(len(shape)))


def is_dense(shape: Sequence[int], strides: Sequence[int], order: Sequence[int] | None = None) -> bool:
    expected = dense_strides(shape, order)
    return all(extent <= 1 or a == b for extent, a, b in zip(shape, strides, expected, strict=True))


def inverse(order: Sequence[int]) -> Ints:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def reshaped_strides(shape: Sequence[int], strides: Sequence[int], target: Sequence[int]) -> Ints | None:
    """Strides that show the same elements in the shape `target`; None if that takes a copy."""
    if 0 in shape:
        return dense_strides(target)
    runs: list[list[int]] = []  # [length, stride] of each evenly spaced run of dimensions
    for extent, stride in zip(shape, strides, strict=True):
        if extent > 1 and runs and runs[-1][1] == extent * stride:
            runs[-1] = [runs[-1][0] * extent, stride]
        elif extent > 1:
            runs.append([extent, stride])
    result, left, stride = [], 1, 1
    for extent in reversed(target):
        if left == 1 and extent > 1:
            left, stride = runs.pop()
        if left % extent:
            return None
        result.append(stride)
        left, stride = left // extent, stride * extent
    return tuple(reversed(result))


def expanded_strides(shape: Sequence[int], strides: Sequence[int], target: Sequence[int]) -> Ints:
    added = len(target) - len(shape)
    kept = zip(shape, strides, target[added:], strict=True)
    return (0,) * added + tuple(stride if extent == wanted else 0 for extent, stride, wanted in kept)


def broadcast_shapes(*shapes: Sequence[int]) -> Ints:
    """The shape that all of `shapes` broadcast to."""
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for dim, extent in enumerate(shape, len(result) - len(shape)):
            if extent != 1 and result[dim] not in (1, extent):
                listed = " and ".join(str(list(each)) for each in shapes)
                raise RuntimeError(f"the shapes {listed} do not broadcast: {result[dim]} is not {extent} in dim {dim}")
            result[dim] = extent if extent != 1 else result[dim]
    return tuple(result)
