"""Dynamic axes. A recorded graph holds only numbers, so it is recorded at several sizes to see which follow an axis."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from pyconv.onnx.draft import Draft

Shapes = Mapping[str, Sequence[int]]
Axes = Mapping[str, Mapping[int, str] | Sequence[int]]


def draft_with(dynamic_axes: Axes, shapes: Shapes, draft_for: Callable[[list[list[int]]], Draft]) -> Draft:
    """A draft for any size along the dynamic axes; an error if the model computes with them in other ways."""
    labels = {
        (name, axis): axes[axis] if isinstance(axes, Mapping) else f"{name}_{axis}"
        for name, axes in dynamic_axes.items()
        for axis in axes
    }
    # Each symbol's place in an input. Axes of one name are one symbol, since they must change together.
    symbols = {label: (name, axis) for (name, axis), label in labels.items() if name in shapes}
    example = {symbol: shapes[name][axis] for symbol, (name, axis) in symbols.items()}

    def record(sizes: Mapping[str, int]) -> Draft:
        resized = {name: list(shape) for name, shape in shapes.items()}
        for (name, axis), label in labels.items():
            if name in resized:
                resized[name][axis] = sizes[label]
        return draft_for(list(resized.values()))

    # A size of 1 hides calls, as broadcasting to it needs none.
    base = {symbol: max(size, 2) for symbol, size in example.items()}
    draft = record(base)
    ports = draft.inputs | draft.outputs
    if unknown := dynamic_axes.keys() - ports.keys():
        raise ValueError(f"export: dynamic_axes names {sorted(unknown)}, but the inputs and outputs are {list(ports)}")

    slopes: dict[str, dict[str, np.ndarray]] = {}  # by constant and symbol
    for symbol, size in base.items():
        others = {other: record(base | {symbol: other}) for other in (2 * size, 3 * size)}
        for odd in (2 * size - 1, 2 * size + 1):  # these show rounding, in a model that takes such sizes at all
            with contextlib.suppress(RuntimeError):
                others[odd] = record(base | {symbol: odd})
        doubled = others[2 * size]
        for name, slope in _slopes(symbol, size, draft, others).items():
            slopes.setdefault(name, {})[symbol] = slope
        for name, port in draft.outputs.items():
            port.shape[:] = [old if old == new else None for old, new in zip(port.shape, doubled.outputs[name].shape)]
    for (name, axis), label in labels.items():
        ports[name].shape[axis] = label
    _compute_at_run_time(draft, slopes, symbols, base)
    return draft


def _refusal(symbol: str) -> ValueError:
    return ValueError(f"export: the model depends on the size of {symbol!r} in a way that needs it fixed, not dynamic")


def _slopes(symbol: str, size: int, draft: Draft, others: Mapping[int, Draft]) -> dict[str, np.ndarray]:
    """For each constant that changes with the symbol, by how much for each step of it."""
    if any(other.calls != draft.calls for other in others.values()):
        raise _refusal(symbol)
    slopes = {}
    for name, (first, _) in draft.constants.items():
        values = {other_size: other.constants[name][0] for other_size, other in others.items()}
        if all(np.array_equal(first, value, equal_nan=True) for value in values.values()):
            continue
        if first.dtype != np.int64 or values[2 * size].shape != first.shape:
            raise _refusal(symbol)
        slope = slopes[name] = (values[2 * size] - first) // size
        if not all(np.array_equal(first + slope * (other - size), value) for other, value in values.items()):
            raise _refusal(symbol)
    return slopes


def _compute_at_run_time(
    draft: Draft,
    slopes: Mapping[str, Mapping[str, np.ndarray]],
    symbols: Mapping[str, tuple[str, int]],
    base: Mapping[str, int],
) -> None:
    """Put calls that compute the changing constants from the inputs' shapes in front of all others."""
    count, renamed = len(draft.calls), {}
    for name, by_symbol in slopes.items():
        if np.max(sum(slope != 0 for slope in by_symbol.values())) > 1:  # a product, such as height times width
            raise _refusal(" and ".join(by_symbol))
        total = draft.constant(draft.constants[name][0] - sum(slope * base[key] for key, slope in by_symbol.items()))
        for symbol, slope in by_symbol.items():
            source, axis = symbols[symbol]
            size = draft.add("Gather", draft.add("Shape", source), draft.constant(axis))
            total = draft.add("Add", total, draft.add("Mul", size, draft.constant(slope)))
        renamed[name] = total
    rest = [
        call._replace(inputs=tuple(renamed.get(each, each) for each in call.inputs)) for call in draft.calls[:count]
    ]
    draft.calls = draft.calls[count:] + rest
