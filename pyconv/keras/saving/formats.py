"""Saving and loading whole models. A file names layers and functions; it never holds code that is run."""

from __future__ import annotations

import contextlib
import io
import json
import os
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from pyconv._files import StrPath, atomic_write
from pyconv.keras.config import Config, custom_object_scope, serialize
from pyconv.keras.layers.base import FAMILY, assign_all, weights_from_file
from pyconv.keras.saving import hdf5

_KERAS_VERSION = "3.0.0"  # whose layout is written
_WEIGHTS = "model.weights.h5"  # in a .keras archive
_MAX_CONFIG_BYTES = 1 << 24  # of JSON; ResNet-152's takes 0.5 MB
_MAX_INFLATION = 8  # of a deflated member of an archive; Keras does not compress, and weights hardly shrink


class _Contents(NamedTuple):
    weights: Any  # an open HDF5 file
    size: int  # of that file
    model: Config | None
    training: Config | None  # the arguments of `compile`
    class_names: Any = None


@contextlib.contextmanager
def _writing(path: StrPath, overwrite: bool) -> Iterator[BinaryIO]:
    if not overwrite and os.path.exists(path):
        raise FileExistsError(f"{path} exists; pass overwrite=True to replace it")
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        yield file


@contextlib.contextmanager
def _new_hdf5(destination: Any) -> Iterator[Any]:
    """Made in memory, because the HDF5 library does not recover from a write that fails."""
    image = io.BytesIO()
    with hdf5.h5py().File(image, "w") as file:
        yield file
    destination.write(image.getbuffer())


def _require_built(model: Any) -> None:
    if not model.built and not model.weights:
        raise ValueError(f"{model.name} has no weights yet; start it with keras.Input(shape), or call it on a batch")


def _optimizer_state(model: Any) -> list[Any]:
    model.optimizer.build(model.trainable_weights)
    return list(model.optimizer.get_weights())


def save_model(model: Any, filepath: StrPath, overwrite: bool = True, include_optimizer: bool = True) -> None:
    """See `Model.save`. The file is replaced only once the new one is complete."""
    name = os.fspath(filepath)
    if not name.endswith((".h5", ".hdf5", ".keras")):
        raise ValueError(f"a model's file name must end in .h5 or .keras, got {name}")
    _require_built(model)
    inner = [layer for outer in model._flattened() for layer in outer._sublayers()]
    if len(set(inner)) < len(inner):
        raise ValueError("a layer shared between nested models would come back as two; use save_weights")
    if not hasattr(model, "input"):
        raise ValueError(f"a file cannot describe the code in {type(model).__name__} {model.name}; use save_weights")
    description = serialize(model)
    training, state = None, []
    if include_optimizer and model.optimizer is not None:
        training = serialize(model._objective.arguments) | {"optimizer": serialize(model.optimizer)}
        state = _optimizer_state(model)
    extras = {"keras_version": _KERAS_VERSION} | ({"class_names": model.class_names} if model.class_names else {})
    with _writing(filepath, overwrite) as file:
        (_write_archive if name.endswith(".keras") else _write_h5)(file, model, description, training, state, extras)


def _write_h5(out: BinaryIO, model: Any, description: Config, training: Any, state: list[Any], extras: Config) -> None:
    with _new_hdf5(out) as file:
        file.attrs.update(
            {name: value if isinstance(value, str) else json.dumps(value) for name, value in extras.items()}
        )
        file.attrs["model_config"] = json.dumps({key: description[key] for key in ("class_name", "config")})
        hdf5.write_by_layer(file.create_group("model_weights"), model)
        if training:
            optimizer = training.pop("optimizer")
            file.attrs["training_config"] = json.dumps(training | {"optimizer_config": optimizer})
            names = [f"{model.optimizer.name}/{number}" for number in range(len(state))]
            hdf5.write_listed(file.create_group("optimizer_weights"), names, state)


def _write_archive(
    out: BinaryIO, model: Any, description: Config, training: Any, state: list[Any], extras: Config
) -> None:
    with zipfile.ZipFile(out, "w") as archive:
        archive.writestr("metadata.json", json.dumps(extras))
        archive.writestr("config.json", json.dumps(description | {"compile_config": training}))
        with archive.open(_WEIGHTS, "w", force_zip64=True) as member, _new_hdf5(member) as file:
            hdf5.write_tree(file, model)
            if training:
                hdf5.write_numbered(file.create_group("optimizer/vars"), state)


def save_weights(model: Any, filepath: StrPath, overwrite: bool) -> None:
    if not os.fspath(filepath).endswith(".weights.h5"):
        raise ValueError(f"the name of a file of weights must end in .weights.h5, got {filepath}")
    _require_built(model)
    with _writing(filepath, overwrite) as out, _new_hdf5(out) as file:
        hdf5.write_tree(file, model)


def _parse(text: Any) -> Any:
    def decode(item: Config) -> Any:
        if item.get("class_name") == "__tuple__":
            return item["items"] if "items" in item else item["config"]["value"]
        return item["config"]["value"] if item.get("class_name") == "__numpy__" else item

    if text is not None and len(text) > _MAX_CONFIG_BYTES:
        raise ValueError(f"its description is longer than {_MAX_CONFIG_BYTES >> 20} MiB")
    return None if text is None else json.loads(text, object_hook=decode)


def _member(archive: zipfile.ZipFile, name: str, limit: int) -> bytes:
    if archive.getinfo(name).file_size > limit:
        raise ValueError(f"its {name} would unpack to over {limit} bytes")
    with archive.open(name) as member:
        return member.read(limit)


@contextlib.contextmanager
def _reading(path: StrPath) -> Iterator[_Contents]:
    """The content decides the format. Whatever is wrong inside the block is reported as a fault of this file."""
    h5py = hdf5.h5py()
    with open(path, "rb") as raw:
        size, signature = os.fstat(raw.fileno()).st_size, raw.peek(4)[:4]
        try:
            if signature == b"PK\x03\x04":
                with zipfile.ZipFile(raw) as archive:
                    model, extras = (
                        _parse(_member(archive, f"{n}.json", _MAX_CONFIG_BYTES)) for n in ("config", "metadata")
                    )
                    image = _member(archive, _WEIGHTS, _MAX_INFLATION * size + _MAX_CONFIG_BYTES)
                with h5py.File(io.BytesIO(image), "r") as file:
                    yield _Contents(file, len(image), model, model.get("compile_config"), extras.get("class_names"))
            elif signature == b"\x89HDF":
                with h5py.File(raw, "r") as file:
                    yield _Contents(file, size, *_described(file.attrs))
            else:
                raise ValueError("it is not a .h5 or .keras file")
        except (MemoryError, ImportError):
            raise
        except Exception as error:
            reason = error if type(error) in (ValueError, OSError) else f"{type(error).__name__}: {error}"
            raise ValueError(f"cannot load {path}: {reason}") from error


def _described(attributes: Any) -> tuple[Any, Any, Any]:
    model, training, names = (_parse(attributes.get(key)) for key in ("model_config", "training_config", "class_names"))
    if model and hdf5.text(attributes.get("keras_version", "1")).startswith(("1", "2")):
        model = {"old": True}
    if training:
        training["optimizer"] = training.pop("optimizer_config")
    return model, training, names


def _set_weights(model: Any, file: Any) -> None:
    if "model_weights" in file.keys() or "layer_names" in file.attrs:
        listing = hdf5.find_by_layer(file if "layer_names" in file.attrs else hdf5.child(file, "model_weights"), model)
    else:
        listing = hdf5.find_tree(file, model)
    arrays = [hdf5.read(dataset, variable.shape) for variable, dataset in listing]
    assign_all(model.name, [variable for variable, _ in listing], arrays)


def load_weights(model: Any, filepath: StrPath) -> None:
    _require_built(model)
    with _reading(filepath) as contents:
        _set_weights(model, contents.weights)


def load_model(filepath: StrPath, custom_objects: Mapping[str, Any] | None = None, compile: bool = True) -> Any:
    """Read a `.h5` or `.keras` file of pyconv or Keras 3, ready to go on training unless `compile` is false.

    `custom_objects` gives your own classes and functions by name. Any other unknown layer is an error that names it.
    """
    with _reading(filepath) as contents, custom_object_scope(custom_objects):
        if contents.model is None:
            raise ValueError("it holds weights alone; make the model, and call its load_weights")
        if "old" in contents.model:
            raise ValueError("Keras 2 wrote it; make the model and call its load_weights, or save it again in Keras 3")
        with weights_from_file(contents.size):
            model = FAMILY.get({key: contents.model[key] for key in ("class_name", "config")})
        if not model.built:
            raise ValueError("it does not say what its layers are; make the model, and call its load_weights")
        _set_weights(model, contents.weights)
        if contents.class_names is not None:
            model.class_names = list(map(str, contents.class_names))
        if compile and contents.training:
            _compile(model, contents.training, contents.weights)
        return model


def _compile(model: Any, training: Config, file: Any) -> None:
    try:
        model.compile(**training)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{error}. To predict, load it with compile=False") from error
    model.optimizer.build(model.trainable_weights)
    if "optimizer_weights" in file.keys():
        datasets = hdf5.listed(hdf5.child(file, "optimizer_weights"))
    else:
        datasets = hdf5.numbered(hdf5.child(file, "optimizer/vars")) if "optimizer" in file.keys() else []
    shapes = model.optimizer.state_shapes()
    if len(datasets) == len(shapes):
        model.optimizer.set_weights(list(map(hdf5.read, datasets, shapes)))
    elif len(datasets) > 2:  # else it was saved before its first step
        raise ValueError("its optimizer's state does not fit its trainable weights; load it with compile=False")
