"""What an operation is: its attributes, shape rule, gradient and kernels, in one class."""

from __future__ import annotations

import inspect
import math
from collections.abc import Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar

import _pyconv

from pyconv import dtypes
from pyconv.devices import device

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform

    from pyconv.engine.lowering import Builder
else:

    def dataclass_transform():
        return lambda cls: cls


MAX_RANK = 8
AnyOp = TypeVar("AnyOp", bound="Op")


class Size(_pyconv.ClosedTuple):
    """A tensor's shape."""

    __slots__ = ()

    def numel(self) -> int:
        """The product of the sizes."""
        return math.prod(self)

    def __repr__(self) -> str:
        return f"pyconv.Size({list(self)})"


class Meta(NamedTuple):
    """All that a shape rule knows of a tensor."""

    shape: tuple[int, ...]
    dtype: dtypes.dtype
    device: device

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def like(self, shape: Sequence[int] | None = None, dtype: dtypes.dtype | None = None) -> Meta:
        return Meta(self.shape if shape is None else tuple(shape), dtype or self.dtype, self.device)

    def __str__(self) -> str:
        return f"{self.dtype.name}{list(self.shape)}"


def checked(meta: Meta) -> Meta:
    """`meta` in the form that tensors carry."""
    if len(meta.shape) > MAX_RANK:
        raise RuntimeError(f"a tensor has at most {MAX_RANK} dimensions, got the shape {list(meta.shape)}")
    if any(extent < 0 for extent in meta.shape):
        raise RuntimeError(f"a shape can't be negative, got {list(meta.shape)}")
    if math.prod(extent or 1 for extent in meta.shape) >= 1 << 48:
        raise RuntimeError(f"a tensor has fewer than 2^48 elements, got the shape {list(meta.shape)}")
    return Meta(Size(map(int, meta.shape)), meta.dtype, meta.device)


@dataclass_transform()
class Op(tuple[Any, ...]):
    """A pure function from tensors to tensors.

    A subclass lists its attributes as a dataclass does. They are hashable and structural: plans are keyed on
    them. Numbers that change from step to step travel as scalars instead. An Op is a tuple because the recorder
    builds and hashes one for every call.
    """

    __slots__ = ()
    _fields: ClassVar[tuple[str, ...]] = ()
    _defaults: ClassVar[dict[str, Any]] = {}
    repeatable: ClassVar[bool] = True  # false if other processes take part: after a failure it must not run again
    steady_gradient: ClassVar[bool] = True  # equal calls have equal gradient calls, so a repeat may skip the rule
    passes_scalars: ClassVar[bool] = False  # `gradient` hands its scalars on to other calls, and never looks at them

    def __init_subclass__(cls) -> None:
        for name, annotation in inspect.get_annotations(cls).items():
            if "ClassVar" not in str(annotation):
                if name in cls.__dict__:
                    cls._defaults = {**cls._defaults, name: cls.__dict__[name]}
                cls._fields += (name,)
                setattr(cls, name, property(itemgetter(len(cls._fields))))

    if not TYPE_CHECKING:
        __new__ = staticmethod(_pyconv.new_op)  # builds `(cls, *values)`

    @classmethod
    def _complete(cls, *values: Any, **named: Any) -> Op:
        rest = cls._fields[len(values) :]
        values += tuple(named.pop(name) if name in named else cls._defaults[name] for name in rest)
        if named or len(values) != len(cls._fields):
            raise TypeError(f"{cls.__name__} has the attributes {cls._fields}")
        return cls(*values)

    def replace(self: AnyOp, **changes: Any) -> AnyOp:
        return type(self)(**dict(zip(self._fields, self[1:], strict=True)) | changes)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self[1:]))})"

    def infer(self, *inputs: Any) -> Meta | Sequence[Meta]:
        """Check the inputs (each a Meta, or None for an absent one) and describe the results.

        Runs once for each new kind of call, and raises at the user's line.
        """
        raise NotImplementedError

    def keeps(self) -> tuple[Sequence[int], Sequence[int]]:
        """The inputs and the results that `gradient` reads. Only these stay alive until the backward pass."""
        return (), ()

    def gradient(self, call: Any, *grads: Any) -> Sequence[Any]:
        """The inputs' gradients from the results', of which all but one may be None.

        `call` is an `ops.base.Node`. None stands for no gradient, and so do missing trailing entries. Autograd
        undoes broadcasting and type promotion.
        """
        raise NotImplementedError(f"{type(self).__name__} has no gradient")

    def lower(self, b: Builder, *inputs: Any) -> Any:
        """Emit kernels that read the inputs (each an Array or None). Returns an Array for each result."""
        raise NotImplementedError

    def fault_message(self) -> str:
        """What to tell the user if one of its kernels faults, instead of the executor's own words."""
        return ""

    def results(self, *inputs: Meta | None) -> tuple[Meta, ...]:
        metas = self.infer(*inputs)
        return (checked(metas),) if isinstance(metas, Meta) else tuple(map(checked, metas))
