"""Objects as plain data, in the form that Keras's files hold them, and the arguments that we do not act on."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

Config = dict[str, Any]

# Keras's arguments that are accepted at these values alone, at which they change nothing.
_NEUTRAL: dict[str, tuple[Any, ...]] = {
    "axis": (-1,),
    "data_format": (None, "channels_last"),
    "dtype": (None, "float32"),
    "ema_momentum": (0.99,),
    "renorm_momentum": (0.99,),
}
_NEUTRAL |= dict.fromkeys(
    """activity_regularizer beta_constraint bias_constraint brightness_range channel_shift_range class_id
    depthwise_constraint ema_overwrite_frequency embeddings_freq embeddings_metadata featurewise_center
    featurewise_std_normalization gamma_constraint gradient_accumulation_steps input_axes kernel_constraint lora_alpha
    lora_rank loss_scale_factor noise_shape optional output_axes output_padding pad_to_aspect_ratio pointwise_constraint
    profile_batch quantization_config ragged renorm renorm_clipping samplewise_center samplewise_std_normalization
    save_to_dir sparse synchronized top_k use_ema weighted_metrics write_images write_steps_per_second
    zca_whitening""".split(),
    (None, False),
)


def refuse_others(owner: object, arguments: Mapping[str, Any]) -> None:
    """Raise for any of these arguments that would change a result in Keras."""
    for name, value in arguments.items():
        if name == "dtype" and isinstance(value, dict):  # a policy, from a file
            value = value["config"]["name"]
        if name not in _NEUTRAL or value not in _NEUTRAL[name]:
            error = ValueError if name in _NEUTRAL else TypeError
            raise error(
                f"{owner if isinstance(owner, str) else type(owner).__name__}: {name}={value!r} is not supported"
            )


def one_of(owner: object, name: str, value: Any, *choices: Any) -> Any:
    if value not in choices:
        owner = owner if isinstance(owner, str) else type(owner).__name__
        raise ValueError(f"{owner}: {name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
    return value


def snake_case(name: str) -> str:
    """`MaxPooling2D` gives `max_pooling2d`."""
    return re.sub("(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", name).lower()


class Configurable:
    """An object whose constructor's arguments are its attributes of the same names."""

    _module: ClassVar[str]  # where Keras keeps classes of this kind

    def get_config(self) -> Config:
        """The constructor's arguments, as plain data."""
        names = _argument_names(type(self))  # type: ignore[arg-type]
        missing = [name for name in names if not hasattr(self, name)]
        if missing and is_ours(type(self).get_config):
            raise TypeError(f"to be saved, {type(self).__name__} must keep self.{missing[0]}, or define get_config")
        return {name: serialize(getattr(self, name)) for name in names if name not in missing}

    @classmethod
    def from_config(cls, config: Config) -> Any:
        """The inverse of `get_config`."""
        return cls(**config)


@functools.cache
def _argument_names(cls: type) -> list[str]:
    parameters = inspect.signature(cls).parameters.values()
    return [each.name for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]


def is_ours(thing: Any) -> bool:
    return str(thing.__module__).startswith("pyconv.keras")


def serialize(value: Any) -> Any:
    """Plain data for JSON. A function is stored by name, never as code."""
    if isinstance(value, Configurable):
        name = getattr(value, "_class_name", type(value).__name__)
        module, registered = (value._module, None) if is_ours(value) else (None, name)
        return {"module": module, "class_name": name, "config": value.get_config(), "registered_name": registered}
    if isinstance(value, list | tuple):
        return [serialize(item) for item in value]
    if isinstance(value, dict):
        return {key: serialize(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if inspect.isfunction(value) and value.__name__ != "<lambda>":
        return value.__name__
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(
        f"cannot describe {value!r} in a model file, which holds no code; use a named function or a subclass, "
        "or save the weights alone with save_weights"
    )


_custom_objects: dict[str, Any] = {}


class custom_object_scope:
    """Within a `with` block, configurations may name these classes and functions of the user's."""

    def __init__(self, custom_objects: Mapping[str, Any] | None) -> None:
        self.custom_objects = dict(custom_objects or {})

    def __enter__(self) -> None:
        self.outer = dict(_custom_objects)
        _custom_objects.update(self.custom_objects)

    def __exit__(self, *_: object) -> None:
        _custom_objects.clear()
        _custom_objects.update(self.outer)


class Family:
    """The classes and functions of one kind that a name may stand for. A file can reach nothing else."""

    def __init__(self, kind: str, *members: Callable[..., Any], **aliases: Callable[..., Any]) -> None:
        self.kind = kind
        self.members: dict[str, Any] = {}
        self.add(*members, **aliases)

    def add(self, *members: Callable[..., Any], **aliases: Callable[..., Any]) -> None:
        named = {member.__name__: member for member in members} | aliases
        self.members |= {self._key(name): member for name, member in named.items()}

    @staticmethod
    def _key(name: str) -> str:
        return name.replace("_", "").lower()

    def get(self, identifier: Any) -> Any:
        """The object for a name or a configuration. A class is called, and any other object comes back as it is."""
        config = {}
        if isinstance(identifier, dict):
            name, config = identifier["class_name"], identifier["config"]
            identifier, config = (config, {}) if name == "function" else (name, config)
        if isinstance(identifier, str):
            identifier = self._named(identifier.rpartition(">")[2])
        if isinstance(identifier, type) and issubclass(identifier, Configurable):
            return identifier.from_config(config)
        return identifier

    def _named(self, name: str) -> Any:
        if found := _custom_objects.get(name) or self.members.get(self._key(name)):
            return found
        known = ", ".join(sorted({member.__name__ for member in self.members.values()}))
        raise ValueError(
            f"the {self.kind} {name!r} is not supported. If it is your own, pass it in custom_objects. "
            f"pyconv.keras has: {known}"
        )
