"""Reading an HDF5 file that nobody vouches for, and the two ways in which Keras lays out weights in one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pyconv._optional import require
from pyconv.keras.config import snake_case
from pyconv.keras.layers.base import Layer
from pyconv.keras.variable import Variable

Listing = list[tuple[Variable, Any]]  # weights, each with the data set that holds its values


def h5py() -> Any:
    return require("h5py", "keras")


def child(group: Any, path: str) -> Any:
    """Goes a step at a time, because a link at any step could lead into another file."""
    for name in path.split("/"):
        link = group.get(name, getlink=True) if isinstance(group, h5py().Group) else None
        if not isinstance(link, h5py().HardLink):
            raise ValueError(f"it lacks {path}" if link is None else f"{path} is a link, and links are not followed")
        group = group[name]
    return group


def read(dataset: Any, shape: tuple[int, ...]) -> np.ndarray:
    """The numbers of a data set, if it has the expected shape and this file holds them as they are."""
    if not isinstance(dataset, h5py().Dataset) or dataset.dtype.kind not in "fiub" or dataset.dtype.itemsize > 8:
        raise ValueError(f"{dataset.name} does not hold numbers")
    if dataset.shape != shape:
        raise ValueError(f"{dataset.name} has the shape {dataset.shape}, where the model needs {shape}")
    if dataset.is_virtual or dataset.external:
        raise ValueError(f"{dataset.name} is stored in another file, and those are not read")
    if dataset.id.get_create_plist().get_nfilters() or dataset.id.get_storage_size() < dataset.nbytes:
        raise ValueError(f"{dataset.name} is compressed or not all there; Keras writes neither")
    return np.asarray(dataset[()])


def text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


# The layout of `.h5` files: a group for each layer, with lists of names that give the order.


def _names(group: Any, attribute: str) -> list[str]:
    """A long list is split over attributes numbered from 0."""
    parts = [attribute] if attribute in group.attrs else []
    while attribute not in group.attrs and f"{attribute}{len(parts)}" in group.attrs:
        parts.append(f"{attribute}{len(parts)}")
    return [text(name) for part in parts for name in group.attrs[part]]


def write_listed(group: Any, names: Sequence[str], arrays: Sequence[np.ndarray]) -> None:
    counts = Counter(names)
    names = [name if counts[name] == 1 else f"{name}_{index}" for index, name in enumerate(names)]
    group.attrs["weight_names"] = [name.encode() for name in names]
    for name, array in zip(names, arrays, strict=True):
        group[name] = array


def listed(group: Any) -> list[Any]:
    return [child(group, name) for name in _names(group, "weight_names")]


def _in_file_order(layer: Layer) -> list[Variable]:
    return layer.trainable_weights + layer.non_trainable_weights if layer.trainable else layer.weights


def write_by_layer(group: Any, model: Any) -> None:
    group.attrs["layer_names"] = [layer.name.encode() for layer in model.layers]
    parts = {layer.name: _in_file_order(layer) for layer in model.layers}
    for name, variables in (parts | {"top_level_model_weights": model._variables}).items():
        write_listed(group.create_group(name), [each.path for each in variables], [each.numpy() for each in variables])


def find_by_layer(group: Any, model: Any) -> Listing:
    """Layers are matched by their order among those with weights, so names may differ."""
    theirs = [found for name in _names(group, "layer_names") if (found := listed(child(group, name)))]
    ours = [layer for layer in model.layers if layer.weights]
    if len(ours) != len(theirs):
        raise ValueError(f"it has {len(theirs)} layers with weights, but the model has {len(ours)}")
    listing = [pair for layer, found in zip(ours, theirs) for pair in _paired(layer, _by_path(layer, found), found)]
    own = listed(child(group, "top_level_model_weights")) if model._variables else []
    return listing + _paired(model, model._variables, own)


def _by_path(layer: Layer, datasets: list[Any]) -> list[Variable]:
    """The order within a nested model depends on what was frozen, so where the names tell it, they decide."""
    ours = {variable.path: variable for variable in layer.weights}
    paths = ["/".join(text(dataset.name).split("/")[-2:]) for dataset in datasets]
    by_name = len(ours) == len(layer.weights) and sorted(paths) == sorted(ours)
    return [ours[path] for path in paths] if by_name else _in_file_order(layer)


def _paired(layer: Layer, variables: list[Variable], datasets: list[Any]) -> Listing:
    if len(variables) != len(datasets):
        raise ValueError(f"it has {len(datasets)} weights for {layer.name}, which needs {len(variables)}")
    return list(zip(variables, datasets, strict=True))


# The layout of `.keras` and `.weights.h5` files: the tree of layers, each with its weights numbered under `vars`.


def _tree(layer: Layer, path: str, seen: set[Layer]) -> Iterator[tuple[str, Layer]]:
    if layer in seen:
        return
    seen.add(layer)
    yield f"{path}vars", layer
    for name, member in sorted(vars(layer).items()):
        if isinstance(member, Layer):
            yield from _tree(member, f"{path}{name}/", seen)
    counts: Counter[str] = Counter()
    for inner in layer._sublayers():
        if not any(inner is member for member in vars(layer).values()):
            stem = snake_case(type(inner).__name__)
            yield from _tree(inner, f"{path}layers/{stem}{f'_{counts[stem]}' if counts[stem] else ''}/", seen)
            counts[stem] += 1


def write_numbered(group: Any, arrays: Sequence[np.ndarray]) -> None:
    for number, array in enumerate(arrays):
        group[str(number)] = array


def numbered(group: Any) -> list[Any]:
    return [child(group, str(number)) for number in range(len(group))]


def write_tree(file: Any, model: Layer) -> None:
    for path, layer in _tree(model, "", set()):
        write_numbered(file.create_group(path), [variable.numpy() for variable in layer._variables])


def find_tree(file: Any, model: Layer) -> Listing:
    places = [(path, layer) for path, layer in _tree(model, "", set()) if layer._variables]
    listing = [pair for path, layer in places for pair in _paired(layer, layer._variables, numbered(child(file, path)))]
    stored: list[str] = []
    file.visititems(lambda name, item: stored.append(name) if isinstance(item, h5py().Dataset) else None)
    stored = [name for name in stored if name.startswith("layers/") and "/seed_generator/" not in name]
    if len(stored) > len(listing):
        raise ValueError(f"it has {len(stored)} weights, but the model has {len(listing)}")
    return listing
