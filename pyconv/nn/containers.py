"""Modules that hold other modules, or parameters."""

from __future__ import annotations

import operator
from collections import OrderedDict
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, TypeVar

from pyconv._tensor import Tensor
from pyconv.nn.module import Members, Module
from pyconv.nn.parameter import Parameter

L = TypeVar("L", bound="_List")


class _Container(Module):
    """Holds children, or with `_HoldsParameters` mixed in, parameters."""

    @property
    def _items(self) -> Members:
        return self._modules

    def _checked(self, item: Any) -> Any:
        if item is not None and not isinstance(item, Module):
            raise TypeError(f"{type(self).__name__}: expected a Module, got {type(item).__name__}")
        return item

    def _add(self, name: str, item: Any) -> None:
        self.add_module(name, item)

    def __len__(self) -> int:
        return len(self._items)


class _HoldsParameters(_Container):
    @property
    def _items(self) -> Members:
        return self._parameters

    def _checked(self, item: Any) -> Any:
        if not isinstance(item, Tensor):
            raise TypeError(f"{type(self).__name__}: expected a tensor, got {type(item).__name__}")
        return item if isinstance(item, Parameter) else Parameter(item)

    def _add(self, name: str, item: Any) -> None:
        self.register_parameter(name, self._checked(item))


class _List(_Container):
    def _name_at(self, index: int) -> str:
        names = list(self._items)
        if not -len(names) <= operator.index(index) < len(names):
            raise IndexError(f"index {index} is out of range for a {type(self).__name__} of {len(names)}")
        return names[index]

    def _renumber(self, items: list[Any]) -> None:
        self._items.clear()
        self.extend(items)

    def _slice(self, index: slice) -> Any:
        return type(self)().extend(list(self)[index])

    def __iter__(self) -> Iterator[Any]:
        return map(vars(self).__getitem__, self._items)

    def __getitem__(self, index: int | slice) -> Any:
        return self._slice(index) if isinstance(index, slice) else vars(self)[self._name_at(index)]

    def __setitem__(self, index: int, item: Any) -> None:
        self._add(self._name_at(index), item)

    def __delitem__(self, index: int | slice) -> None:
        items = list(self)
        del items[index]
        self._renumber(items)

    def __iadd__(self: L, items: Iterable[Any]) -> L:
        return self.extend(items)

    def __add__(self, items: Iterable[Any]) -> Any:
        return self[:0].extend([*self, *items])

    def append(self: L, item: Any) -> L:
        """Add one item at the end."""
        number = len(self)
        while str(number) in self._items:  # a slice of a Sequential keeps its numbers
            number += 1
        self._add(str(number), item)
        return self

    def extend(self: L, items: Iterable[Any]) -> L:
        """Add several items at the end."""
        for item in list(items):
            self.append(item)
        return self

    def insert(self: L, index: int, item: Any) -> L:
        """Add one item before `index`, and number all anew."""
        items = list(self)
        items.insert(index, self._checked(item))
        self._renumber(items)
        return self

    def pop(self, key: int | slice = -1) -> Any:
        """Remove and return an item."""
        item = self[key]
        del self[key]
        return item


class Sequential(_List):
    """Calls its children in order. Takes modules, or one OrderedDict that names them."""

    def __init__(self, *modules: Any) -> None:
        super().__init__()
        if len(modules) == 1 and isinstance(modules[0], Mapping):
            for name, module in modules[0].items():
                self.add_module(name, module)
        else:
            self.extend(modules)

    def _slice(self, index: slice) -> Sequential:
        # Not type(self): a subclass's constructor usually takes other arguments.
        return Sequential(OrderedDict(list(self._modules.items())[index]))

    def forward(self, input: Any) -> Any:
        attributes = self.__dict__
        for name in self._child_names:
            child = attributes[name]
            input = child.forward(input) if child._call_is_forward else child(input)
        return input


class ModuleList(_List):
    """A list whose modules count as children."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)


class ParameterList(_HoldsParameters, _List):
    """A list whose tensors count as parameters."""

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)


class _Dict(_Container):
    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __setitem__(self, key: str, item: Any) -> None:
        self._add(key, item)

    def __delitem__(self, key: str) -> None:
        del self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __contains__(self, key: str) -> bool:
        return key in self._items

    def keys(self) -> KeysView[str]:
        """The names, in order of insertion."""
        return self._items.keys()

    def values(self) -> ValuesView[Any]:
        """The items."""
        return self._items.values()

    def items(self) -> ItemsView[str, Any]:
        """The names with their items."""
        return self._items.items()

    def pop(self, key: str) -> Any:
        """Remove and return an item."""
        return self._items.pop(key)

    def clear(self) -> None:
        """Remove all items."""
        self._items.clear()

    def update(self, items: Any) -> None:
        """Add the items of a dictionary, or of (name, item) pairs."""
        for key, item in dict(items).items():
            self[key] = item


class ModuleDict(_Dict):
    """A dictionary whose modules count as children."""

    def __init__(self, modules: Mapping[str, Module] | Iterable[Any] | None = None) -> None:
        super().__init__()
        self.update(modules or ())


class ParameterDict(_HoldsParameters, _Dict):
    """A dictionary whose tensors count as parameters."""

    def __init__(self, parameters: Mapping[str, Tensor] | Iterable[Any] | None = None) -> None:
        super().__init__()
        self.update(parameters or ())
