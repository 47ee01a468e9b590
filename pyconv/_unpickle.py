"""A pickle reader for files that cannot be trusted: checkpoints and CIFAR's batches.

`pickle.Unpickler` with a list of allowed names is not enough. It sets attributes on whatever it was allowed to find,
sizes its memo by a number in the file, and hashes keys of any depth. So `pickletools` parses the instructions, and
this module carries them out. Nothing is imported, only the builders in a table are called, and time and memory stay
in proportion to the bytes read.
"""

from __future__ import annotations

import argparse
import io
import pathlib
import pickletools
import re
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pickle import UnpicklingError
from typing import Any

import numpy as np

_KEY_PARTS = 64  # the most parts that a tuple may have in all, to serve as a key
_WORK_PER_BYTE = 8  # how often builders may copy each byte; a small file could otherwise copy one value without end


@dataclass(frozen=True, eq=False)
class Builder:
    """A function that a pickle may call. Other things that it may name are only values."""

    build: Callable[..., Any]


@dataclass(eq=False)
class _Unfinished:
    """An object that can be made only when its state arrives, and the places in the memo that wait for it."""

    finish: Callable[[Any], Any]
    places: list[int] = field(default_factory=list)


def _key(value: Any) -> Any:
    parts, count = [value], 0
    while parts:
        part = parts.pop()
        if isinstance(part, tuple | frozenset):
            count += len(part)
            if count > _KEY_PARTS:
                raise UnpicklingError(f"a dictionary key has more than {_KEY_PARTS} parts")
            parts.extend(part)
        elif isinstance(part, int) and part.bit_length() > 128:
            raise UnpicklingError("a dictionary key is a number of more than 128 bits")
    return value


def expect(value: Any, *types: type) -> Any:
    if not isinstance(value, types):
        raise UnpicklingError(f"expected a {types[0].__name__}, found a {type(value).__name__}")
    return value


def _keys(values: Any) -> Iterable[Any]:
    return map(_key, expect(values, list, tuple))


def _bytes(value: Any = b"", encoding: str = "latin1") -> bytes | bytearray:
    """Old pickles hold bytes as Latin-1 text."""
    if encoding not in ("latin1", "latin-1"):
        raise UnpicklingError("bytes are stored in an encoding other than Latin-1")
    return value.encode("latin1") if isinstance(value, str) else expect(value, bytes, bytearray)


def _ordered_dict(pairs: Any = ()) -> OrderedDict[Any, Any]:
    checked = (expect(pair, list, tuple) for pair in expect(pairs, list, tuple))
    return OrderedDict((_key(key), value) for key, value in checked)


def _default_dict(factory: Any = None) -> defaultdict[Any, Any]:
    if not any(factory is allowed for allowed in (None, list, dict, int, float)):
        raise UnpicklingError("a defaultdict's factory is not list, dict, int or float")
    return defaultdict(factory)


def _dtype(code: Any, align: Any = False, copy: Any = True) -> _Unfinished:
    if not re.fullmatch(r"[biufcSU]\d{1,9}", expect(code, str)):
        raise UnpicklingError(f"NumPy arrays of type {code[:20]!r} are not read")
    return _Unfinished(lambda state: np.dtype(code).newbyteorder(expect(state[1], str)))


def _array(data: Any, dtype: Any, shape: Any, order: Any = "C") -> np.ndarray:
    dimensions = [expect(size, int) for size in expect(shape, tuple)]
    return np.frombuffer(_bytes(data), expect(dtype, np.dtype)).reshape(dimensions, order=order).copy("K")


def _empty_array(*ignored: Any) -> _Unfinished:
    return _Unfinished(lambda state: _array(state[4], state[2], state[1], "F" if expect(state[3], int) else "C"))


def _path(*parts: Any) -> pathlib.Path:
    return pathlib.Path(*(expect(part, str) for part in parts))


_NAMES: dict[str, Any] = {
    "builtins.bytes": Builder(lambda *args: bytes(_bytes(*args))),
    "builtins.bytearray": Builder(lambda *args: bytearray(_bytes(*args))),
    "builtins.complex": Builder(lambda real, imag: complex(expect(real, float), expect(imag, float))),
    "builtins.set": Builder(lambda items=(): set(_keys(items))),
    "builtins.frozenset": Builder(lambda items=(): frozenset(_keys(items))),
    "builtins.list": list,
    "builtins.dict": dict,
    "builtins.int": int,
    "builtins.long": int,
    "builtins.float": float,
    "_codecs.encode": Builder(_bytes),
    "argparse.Namespace": Builder(lambda: argparse.Namespace()),
    "collections.Counter": Builder(lambda counts: Counter(expect(counts, dict))),
    "collections.OrderedDict": Builder(_ordered_dict),
    "collections.defaultdict": Builder(_default_dict),
    "pathlib.PosixPath": Builder(_path),
    "pathlib.WindowsPath": Builder(_path),
    "numpy.dtype": Builder(_dtype),
    "numpy.ndarray": None,
    "numpy._core.multiarray._reconstruct": Builder(_empty_array),
    "numpy._core.multiarray.scalar": Builder(lambda dtype, data: _array(data, dtype, ())[()]),
    "numpy._core.numeric._frombuffer": Builder(_array),
}
_MOVED = {
    "__builtin__": "builtins",
    "numpy.core.multiarray": "numpy._core.multiarray",
    "numpy.core.numeric": "numpy._core.numeric",
    "pathlib._local": "pathlib",
}

_LITERALS = frozenset(
    "INT BININT BININT1 BININT2 LONG LONG1 LONG4 FLOAT BINFLOAT STRING BINSTRING SHORT_BINSTRING BINBYTES "
    "SHORT_BINBYTES BINBYTES8 BYTEARRAY8 UNICODE BINUNICODE SHORT_BINUNICODE BINUNICODE8 NONE".split()
)
_FRESH: dict[str, Callable[[], Any]] = {
    "EMPTY_LIST": list,
    "EMPTY_DICT": dict,
    "EMPTY_SET": set,
    "EMPTY_TUPLE": tuple,
    "NEWFALSE": lambda: False,
    "NEWTRUE": lambda: True,
}


class Unpickler:
    """Reads plain data and NumPy arrays. A subclass adds to that through `find`, `persistent`, `new` and `restore`."""

    def find(self, module: str, name: str) -> Any:
        """The value or Builder that a name stands for."""
        try:
            return _NAMES[f"{_MOVED.get(module, module)}.{name}"]
        except KeyError:
            raise UnpicklingError(f"it refers to {module[:200]}.{name[:200]}, which is not plain data") from None

    def persistent(self, identifier: Any) -> Any:
        """The object that is stored outside the pickle under `identifier`."""
        raise UnpicklingError("it refers to data outside the pickle")

    def new(self, kind: Any, args: tuple[Any, ...], *, blank: bool) -> Any:
        """The result of calling `kind`, or with `blank` a new instance of it that awaits its state."""
        if not isinstance(kind, Builder):
            raise UnpicklingError("it calls something that is not a known constructor")
        return kind.build(*args)

    def restore(self, target: Any, state: Any) -> None:
        """Give an instance its state."""
        if type(target) is argparse.Namespace:
            vars(target).update(expect(state, dict))
        elif type(target) is not OrderedDict:  # whose attributes are only PyTorch's notes on its own versions
            raise UnpicklingError(f"it sets attributes on a {type(target).__name__}")

    def load(self, stream: Any) -> Any:
        """Read one pickle from a stream that is in memory, where no length in the file can make `read` allocate."""
        self._stack: list[Any] = []
        self._outer_stacks: list[list[Any]] = []
        self._memo: dict[int, Any] = {}
        self._work = 0
        try:
            for instruction, argument, position in pickletools.genops(stream):
                if instruction.name in _LITERALS:
                    self._stack.append(argument)
                else:
                    self._execute(instruction.name, argument, position or 0)
            return self._stack.pop()
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
            raise UnpicklingError(f"the pickle is damaged ({str(error)[:200]})") from error

    def _pop(self, count: int) -> list[Any]:
        return [self._stack.pop() for _ in range(count)][::-1]

    def _pop_to_mark(self) -> list[Any]:
        items, self._stack = self._stack, self._outer_stacks.pop()
        return items

    def _charge(self, arguments: Any, position: int) -> None:
        """Count what a builder may copy or walk through: the tuple of its arguments, and each of them."""
        level = [arguments]
        for _ in range(2):
            sized = [value for value in level if isinstance(value, (str, bytes, bytearray, tuple, list, dict))]
            self._work += sum(map(len, sized))
            if self._work > _WORK_PER_BYTE * position + 2**22:
                raise UnpicklingError("it builds far more data than it holds")
            level = [item for value in sized if isinstance(value, tuple) for item in value]

    def _execute(self, name: str, argument: Any, position: int) -> None:
        stack = self._stack
        match name:
            case "PUT" | "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                place = len(self._memo) if argument is None else argument
                self._memo[place] = stack[-1]
                if type(stack[-1]) is _Unfinished:
                    stack[-1].places.append(place)
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(self._memo[argument])
            case "MARK":
                self._outer_stacks.append(stack)
                self._stack = []
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self._pop(int(name[-1]))))
            case "TUPLE" | "LIST" | "DICT" | "FROZENSET":
                items = self._pop_to_mark()
                self._stack.append(_collection(name, items))
            case "APPEND" | "APPENDS":
                items = self._pop(1) if name == "APPEND" else self._pop_to_mark()
                expect(self._stack[-1], list).extend(items)
            case "SETITEM" | "SETITEMS":
                items = self._pop(2) if name == "SETITEM" else self._pop_to_mark()
                target = expect(self._stack[-1], dict)
                for key, value in _collection("DICT", items).items():
                    target[key] = value
            case "ADDITEMS":
                items = self._pop_to_mark()
                expect(self._stack[-1], set).update(_keys(items))
            case "GLOBAL" | "STACK_GLOBAL":
                module, member = self._pop(2) if argument is None else argument.split(" ")
                self._charge((module, member), position)
                stack.append(self.find(expect(module, str), expect(member, str)))
            case "REDUCE" | "NEWOBJ":
                kind, args = self._pop(2)
                self._charge(args, position)
                stack.append(self.new(kind, expect(args, tuple), blank=name == "NEWOBJ"))
            case "BUILD":
                self._charge(stack[-1], position)
                self._build(stack.pop())
            case "BINPERSID":
                self._charge(stack[-1], position)
                stack.append(self.persistent(stack.pop()))
            case "POP":
                stack.pop()
            case "POP_MARK":
                self._pop_to_mark()
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                if name not in _FRESH:
                    raise UnpicklingError(f"it uses the instruction {name}, which plain data does not need")
                stack.append(_FRESH[name]())

    def _build(self, state: Any) -> None:
        target = self._stack[-1]
        if type(target) is _Unfinished:
            self._stack[-1] = target.finish(expect(state, tuple))
            while target.places:
                self._memo[target.places.pop()] = self._stack[-1]
        else:
            self.restore(target, state)


def _collection(kind: str, items: list[Any]) -> Any:
    if kind == "DICT":
        return dict(zip(_keys(items[::2]), items[1::2], strict=True))
    return frozenset(_keys(items)) if kind == "FROZENSET" else tuple(items) if kind == "TUPLE" else items


def loads(data: bytes) -> Any:
    """The plain data and NumPy arrays in a pickle. Python 2's strings come as Latin-1 text."""
    return Unpickler().load(io.BytesIO(data))
