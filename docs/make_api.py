"""Writes the API reference in docs/api/ from the docstrings: `python docs/make_api.py`."""

from __future__ import annotations

import enum
import importlib
import inspect
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

FOLDER = Path(__file__).parent / "api"

# Each page's title, and its modules under `pyconv`.
PAGES = {
    "tensors.md": ("Tensors", ". linalg random autograd"),
    "nn.md": ("Layers", "nn nn.functional nn.init nn.utils nn.parallel"),
    "training.md": (
        "Training",
        "optim optim.lr_scheduler amp utils.data utils.tensorboard metrics serialization hub onnx",
    ),
    "devices.md": (
        "Devices and processes",
        "engine cuda accelerator backends.cuda backends.cudnn backends.mps distributed multiprocessing",
    ),
    "vision.md": (
        "Vision",
        "vision.datasets vision.transforms vision.transforms.functional vision.io vision.utils vision.models "
        "vision.ops vision.detection vision.faces vision.style vision.inspection",
    ),
    "keras.md": (
        "Keras",
        "keras.models keras.layers keras.activations keras.initializers keras.regularizers keras.losses "
        "keras.metrics keras.optimizers keras.optimizers.schedules keras.callbacks keras.preprocessing "
        "keras.preprocessing.image keras.datasets.mnist keras.datasets.fashion_mnist keras.datasets.cifar10 "
        "keras.datasets.cifar100 keras.applications keras.saving keras.utils keras.wrappers",
    ),
}

LAZY = {"pyconv": ["load", "save"]}  # loaded on first use, and so not in `__all__`


def is_ours(item: Any) -> bool:
    return str(getattr(item, "__module__", "")).startswith(("pyconv", "_pyconv"))


def public_names(module: ModuleType) -> list[str]:
    """A module's `__all__`, or else what it defines without a leading underscore."""
    own = (name for name, item in vars(module).items() if getattr(item, "__module__", None) == module.__name__)
    names = list(getattr(module, "__all__", (name for name in own if not name.startswith("_"))))
    return names + LAZY.get(module.__name__, [])


def signature(item: Any, bound: bool = False) -> str:
    """The arguments and their defaults. Types are left to the editor."""
    if inspect.isclass(item):
        makers = (vars(kind).get("__init__") or vars(kind).get("__new__") for kind in item.__mro__ if is_ours(kind))
        maker = next(filter(None, makers), None)
        if maker is None or issubclass(item, enum.Enum | Exception):
            return ""
        item, bound = getattr(maker, "__func__", maker), True
    if isinstance(item, property):
        return ""
    if inspect.isbuiltin(item):
        return "()"
    parameters = list(inspect.signature(item).parameters.values())[bound:]
    plain = [each.replace(annotation=each.empty, default=_Shown.of(each.default)) for each in parameters]
    return str(inspect.Signature(plain))


class _Shown(str):
    """A default as source code would give it, with no address in memory."""

    __repr__ = str.__str__

    @staticmethod
    def of(default: Any) -> Any:
        if isinstance(default, enum.Enum):
            return _Shown(f"{type(default).__name__}.{default.name}")
        named = callable(default) and default is not inspect.Parameter.empty
        return _Shown(default.__name__) if named else default


def code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def description(item: Any) -> str:
    """The item's own docstring on one line. An enumeration lists its members."""
    if inspect.isclass(item) and issubclass(item, enum.Enum) and len(item):
        return f"One of {code(item.__members__)}."
    paragraphs = inspect.cleandoc(item.__doc__ or "").split("\n\n")
    return " ".join(
        f"`{'; '.join(map(str.strip, text.splitlines()))}`." if text.startswith("    ") else " ".join(text.split())
        for text in paragraphs
    )


def grouped(items: Iterable[tuple[str, Any]]) -> list[tuple[list[str], Any]]:
    """Each distinct item with all its names, its own name first, in alphabetical order."""
    names: dict[Any, list[str]] = defaultdict(list)
    for name, item in sorted(items, key=lambda pair: pair[0] != getattr(pair[1], "__name__", None)):
        names[item].append(name)
    return sorted(((each, item) for item, each in names.items()), key=lambda pair: pair[0][0].lower())


class Reference:
    """The pages' text. What has several homes is described in the first, and named in the others."""

    def __init__(self) -> None:
        self.undocumented: list[str] = []
        self._homes: dict[Any, str] = {}
        modules = {
            page: [importlib.import_module(f"pyconv.{name}".rstrip(".")) for name in names.split()]
            for page, (_, names) in PAGES.items()
        }
        self._public = {getattr(m, name) for each in modules.values() for m in each for name in self._callables(m)}
        self.pages = {page: self._page(PAGES[page][0], each) for page, each in modules.items()}

    @staticmethod
    def _callables(module: ModuleType) -> list[str]:
        return [name for name in public_names(module) if callable(getattr(module, name))]

    def _page(self, title: str, modules: list[ModuleType]) -> str:
        lines = [f"# API: {title}", "", "<!-- docs/make_api.py writes this page from the docstrings. -->", ""]
        lines.append(" · ".join(f"[{m.__name__}](#{m.__name__.replace('.', '')})" for m in modules))
        for module in modules:
            lines += ["", f"## {module.__name__}", "", description(module), "", *self._module(module)]
        return "\n".join(lines) + "\n"

    def _module(self, module: ModuleType) -> Iterator[str]:
        items = {name: getattr(module, name) for name in public_names(module)}
        values = sorted(name for name, item in items.items() if not callable(item) and not inspect.ismodule(item))
        if values:
            yield f"- Values: {code(values)}."
        described = grouped((name, items[name]) for name in self._callables(module))
        yield from self._shared(described, "")
        fresh = [(names, item) for names, item in described if item not in self._homes]
        self._homes |= {item: module.__name__ for _, item in fresh}
        for names, item in fresh:
            yield self._entry(module.__name__, names, item)
            if inspect.isclass(item):
                yield from self._members(f"{module.__name__}.{names[0]}", item)

    def _shared(self, described: list[tuple[list[str], Any]], indent: str) -> Iterator[str]:
        by_home: dict[str, list[str]] = defaultdict(list)
        for names, item in described:
            if item in self._homes:
                by_home[self._homes[item]] += names
        return (f"{indent}- As in `{home}`: {code(names)}." for home, names in by_home.items())

    def _entry(self, owner: str, names: list[str], item: Any, bound: bool = False) -> str:
        if not description(item):
            self.undocumented.append(f"{owner}.{names[0]}")
        also = f" Also {code(names[1:])}." if names[1:] else ""
        return f"- **`{names[0]}`**{code(filter(None, [signature(item, bound)]))}: {description(item)}{also}"

    def _members(self, owner: str, kind: type) -> Iterator[str]:
        """The methods and properties that a class adds to those of its public bases, or describes anew."""
        bases = [base for base in kind.__mro__[1:] if base in self._public or not is_ours(base)]
        own = [each for each in kind.__mro__ if not any(issubclass(base, each) for base in bases)]
        members, static = {}, set()
        for name, member in (pair for each in reversed(own) for pair in vars(each).items()):
            function = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
            if not inspect.isfunction(function) or not is_ours(function) or "_" in (name[0], function.__name__[0]):
                continue
            if function.__doc__ or not (name in members or any(hasattr(base, name) for base in bases)):
                members[name] = member if isinstance(member, property) else function
                static |= {name} if isinstance(member, staticmethod) else set()
        in_place = sorted(name for name, member in members.items() if description(member).endswith("`, in place."))
        described = grouped(pair for pair in members.items() if pair[0] not in in_place)
        yield from self._shared(described, "  ")
        if in_place:
            yield f"  - In place: {code(in_place)}."
        for names, member in described:
            if member not in self._homes:
                yield "  " + self._entry(owner, names, member, bound=names[0] not in static)


if __name__ == "__main__":
    sys.path.insert(0, str(FOLDER.parents[1]))  # the checkout, and not an installed copy
    FOLDER.mkdir(exist_ok=True)
    for page, text in Reference().pages.items():
        (FOLDER / page).write_text(text, encoding="utf-8")
