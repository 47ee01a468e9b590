"""The part of `Tensor` that is no arithmetic: gradients, conversions, and Python's protocols."""

from __future__ import annotations

import builtins
import copy
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from pyconv import dtypes
from pyconv.autograd import backward_pass, hooks
from pyconv.devices import CPU, DeviceLike
from pyconv.ops import convert, printing, views, writes
from pyconv.ops.base import Node, TensorBase, dimension, follow_base, handle, rebind, wrap
from pyconv.ops.elementwise import cast, filled

if TYPE_CHECKING:
    from typing_extensions import Self

    from pyconv._tensor import Tensor

_TYPE_NAMES = {"Bool": "bool", "Byte": "uint8", "Char": "int8", "Short": "int16", "Int": "int32", "Long": "int64"}
_TYPE_NAMES |= {"Half": "float16", "BFloat16": "bfloat16", "Float": "float32", "Double": "float64"}
LEGACY_TYPES = {f"{name}Tensor": getattr(dtypes, kind) for name, kind in _TYPE_NAMES.items()}


def legacy_tensor(args: tuple[Any, ...], dtype: dtypes.dtype) -> Tensor:
    """`Tensor(2, 3)` and `FloatTensor([1, 2])`: zeros of a shape, or data."""
    if len(args) == 1 and type(args[0]).__name__ == "Size":
        return filled(tuple(args[0]), 0, dtype, CPU)
    if all(hasattr(arg, "__index__") and not hasattr(arg, "__len__") for arg in args):
        return filled(tuple(map(int, args)) or (0,), 0, dtype, CPU)
    (data,) = args
    return convert.as_tensor(data, dtype, CPU)


def _rebuild(kind: type[Tensor], array: Any, dtype: dtypes.dtype, place: DeviceLike, requires_grad: bool) -> Tensor:
    return kind._sharing(TensorBase._adopt(array.copy(), dtype).to(place), requires_grad)


class TensorCore(TensorBase):
    __slots__ = ()
    __array_priority__ = 1000  # so that `array * tensor` comes here
    __hash__ = object.__hash__

    def __new__(cls, *args: Any) -> Self:
        return cls._sharing(legacy_tensor(args, dtypes.default()))

    @classmethod
    def _sharing(cls: Any, data: Tensor, requires_grad: builtins.bool = False) -> Any:
        """A leaf of this class on the memory of `data`."""
        source = views.detach(data)
        return handle(source._cell, source._meta, source._view, cls).requires_grad_(requires_grad)

    # Gradients

    @property
    def requires_grad(self) -> builtins.bool:
        """Whether autograd follows this tensor."""
        follow_base(self)
        return self._requires_grad

    @requires_grad.setter
    def requires_grad(self, value: builtins.bool) -> None:
        follow_base(self)
        if value and not self.dtype.is_floating_point:
            raise RuntimeError(f"only tensors of a floating-point type can require gradients, got {self.dtype}")
        if self._node is not None and not value:
            raise RuntimeError("only a leaf's requires_grad can be switched off; use detach()")
        if value and self._node is None and self._view is not None:
            self._view.base = None  # it is a leaf in its own right from now on
        self._requires_grad = builtins.bool(value)

    def requires_grad_(self: Any, requires_grad: builtins.bool = True) -> Tensor:
        """Set `requires_grad`, and return this tensor."""
        self.requires_grad = requires_grad
        return self  # type: ignore[no-any-return]

    @property
    def grad(self) -> Any:
        """The gradient that `backward` has accumulated, or None."""
        return self._grad

    @grad.setter
    def grad(self, value: Tensor | None) -> None:
        if value is not None and getattr(value, "_meta", None) != self._meta:
            given = f"{value._meta} on {value.device}" if isinstance(value, TensorBase) else type(value).__name__
            raise RuntimeError(f"the grad of {self._meta} on {self.device} must be alike, got {given}")
        self._grad = value

    @grad.deleter
    def grad(self) -> None:
        self._grad = None

    @property
    def grad_fn(self) -> Node | None:
        """The call that made this tensor, if autograd followed it."""
        follow_base(self)
        return self._node

    @property
    def is_leaf(self) -> builtins.bool:
        """Whether this tensor has no `grad_fn`."""
        return self.grad_fn is None

    @property
    def data(self: Any) -> Tensor:
        """The same memory with no gradient history. Setting it points this tensor at other memory."""
        return views.detach(self)

    @data.setter
    def data(self, value: Tensor) -> None:
        if not isinstance(value, TensorBase):
            raise TypeError(f"data must be a Tensor, got {type(value).__name__}")
        if self._requires_grad and not value.dtype.is_floating_point:
            raise RuntimeError(f"the data of a tensor that requires grad must be floating-point, got {value.dtype}")
        source = views.detach(value)
        if source._meta == self._meta and not (source._view or self._view) and self._cell.value and source._cell.value:
            rebind(wrap(self._cell.value), source._cell.value)  # so that a failed run can take this back too
        self._cell, self._meta, self._view = source._cell, source._meta, source._view

    def detach_(self: Any) -> Tensor:
        """Drop this tensor's gradient history."""
        self._view, self._node, self._requires_grad = views.detach(self)._view, None, False
        return self  # type: ignore[no-any-return]

    def backward(
        self: Any,
        gradient: Tensor | None = None,
        retain_graph: builtins.bool | None = None,
        create_graph: builtins.bool = False,
        inputs: Any = None,
    ) -> None:
        """Add this tensor's gradient to the `grad` of every leaf that it depends on."""
        backward_pass.backward(self, gradient, retain_graph, create_graph, inputs)

    detach = views.detach
    register_hook = hooks.register_hook
    register_post_accumulate_grad_hook = hooks.register_post_accumulate_grad_hook
    retain_grad = hooks.retain_grad

    # Description

    def size(self, dim: builtins.int | None = None) -> Any:
        """The shape, or its entry for one dimension."""
        if dim is not None and not self.ndim:
            raise IndexError(f"dimension {dim} was asked of a tensor that has no dimensions")
        return self.shape if dim is None else self.shape[dimension(dim, self.ndim)]

    def dim(self) -> builtins.int:
        """The number of dimensions."""
        return self.ndim

    def numel(self) -> builtins.int:
        """The number of elements."""
        return self.shape.numel()

    def element_size(self) -> builtins.int:
        """The bytes of one element."""
        return self.dtype.itemsize

    def is_floating_point(self) -> builtins.bool:
        """Whether the elements are floating-point numbers."""
        return self.dtype.is_floating_point

    def get_device(self) -> builtins.int:
        """The GPU's index, or -1 on the CPU."""
        return self.device.native

    @property
    def is_cuda(self) -> builtins.bool:
        """Whether it is on a GPU."""
        return self.device is not CPU

    @property
    def nbytes(self) -> builtins.int:
        """The bytes of all elements."""
        return self._meta.nbytes

    is_sparse = False
    layout = convert.layout.strided
    ndimension = dim
    nelement = numel
    stride = views.stride
    is_contiguous = views.is_contiguous

    # Conversions

    to = convert.to
    numpy = convert.numpy
    item = convert.item
    tolist = convert.tolist
    clone = writes.clone
    copy_ = writes.copy_
    contiguous = views.contiguous

    def cpu(self: Any) -> Tensor:
        """This tensor on the CPU."""
        return convert.to(self, CPU)

    def cuda(self: Any, device: DeviceLike | None = None, non_blocking: builtins.bool = False) -> Tensor:
        """This tensor on a GPU."""
        return convert.to(self, "cuda" if device is None else device)

    def pin_memory(self: Any) -> Tensor:
        """This tensor: uploads pass through pinned memory in any case."""
        return self  # type: ignore[no-any-return]

    def type(self: Any, dtype: Any = None, non_blocking: builtins.bool = False) -> Any:
        """This tensor as a dtype, or as a class such as `FloatTensor`; with no argument, that class's name."""
        if dtype is None:
            name = next(name for name, kind in LEGACY_TYPES.items() if kind is self.dtype)
            return f"torch.cuda.{name}" if self.is_cuda else f"torch.{name}"
        if isinstance(dtype, str) and dtype.rpartition(".")[2] in LEGACY_TYPES:
            return convert.to(self, "cuda" if ".cuda." in dtype else CPU, LEGACY_TYPES[dtype.rpartition(".")[2]])
        return convert.to(self, dtype=getattr(dtype, "dtype", dtype))

    def new(self: Any, *args: Any) -> Tensor:
        """Zeros of a shape, or data, with the type and on the device of this tensor."""
        return convert.to(legacy_tensor(args, self.dtype), self.device)

    def type_as(self: Any, other: Tensor) -> Tensor:
        """This tensor with the type and on the device of `other`."""
        return convert.to(self, other)

    # Python's protocols

    __repr__ = printing.to_text

    def __len__(self) -> builtins.int:
        if not self._meta.shape:
            raise TypeError("len() of a 0-d tensor")
        return self._meta.shape[0]

    def __iter__(self: Any) -> Iterator[Tensor]:
        if not self.ndim:
            raise TypeError("iteration over a 0-d tensor")
        return (views.select(self, 0, index) for index in range(len(self)))

    def __bool__(self: Any) -> builtins.bool:
        if self.numel() != 1:
            raise RuntimeError(f"the truth of a tensor with {self.numel()} elements is ambiguous; use any() or all()")
        return builtins.bool(self.item())

    def __int__(self: Any) -> builtins.int:
        return builtins.int(self.item())

    def __float__(self: Any) -> builtins.float:
        return builtins.float(self.item())

    def __index__(self: Any) -> builtins.int:
        if self.dtype.is_floating_point or self.numel() != 1:
            raise TypeError("only integer tensors of a single element can be converted to an index")
        return builtins.int(self.item())

    def __format__(self: Any, spec: str) -> str:
        return format(self.item(), spec) if not self.ndim else object.__format__(self, spec)

    def __array__(self: Any, dtype: Any = None, copy: builtins.bool | None = None) -> Any:
        array = self.numpy()
        if copy is False and dtype is not None and dtype != array.dtype:
            raise ValueError(f"converting {self.dtype} to {dtype} needs a copy")
        return array.astype(array.dtype if dtype is None else dtype, copy=builtins.bool(copy))

    __dlpack__ = convert.to_dlpack

    def __dlpack_device__(self) -> tuple[builtins.int, builtins.int]:
        return (1, 0) if self.device is CPU else (2, self.device.native)  # kDLCPU, kDLCUDA

    def _own_attributes(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.endswith(("_hooks", "_retains_grad"))}

    def __reduce__(self) -> tuple[Any, ...]:
        parts = builtins.type(self), self._read().copy(), self.dtype, self.device, self.requires_grad
        return _rebuild, parts, self._own_attributes() or None

    def __copy__(self: Any) -> Any:
        result = self._sharing(self, self.requires_grad)
        vars(result).update(self._own_attributes())
        return result

    def __deepcopy__(self: Any, memo: dict[builtins.int, Any]) -> Any:
        if not self.is_leaf:
            raise RuntimeError("only leaf tensors can be deep-copied; detach() this one first")
        cell, view = self._cell, self.detach()._view
        if id(cell) not in memo:  # the copies share memory as the originals do
            memo[id(cell)] = writes.clone(handle(cell, view.root if view else self._meta))._cell
            memo.setdefault(id(memo), []).append(cell)
        result = memo[id(self)] = self._sharing(handle(memo[id(cell)], self._meta, view), self.requires_grad)
        result._grad = copy.deepcopy(self._grad, memo)
        vars(result).update(copy.deepcopy(self._own_attributes(), memo))
        return result

    # Types, last because they hide Python's own names

    def bool(self: Any) -> Tensor:
        """This tensor as bool."""
        return cast(self, dtypes.bool)

    def byte(self: Any) -> Tensor:
        """This tensor as uint8."""
        return cast(self, dtypes.uint8)

    def char(self: Any) -> Tensor:
        """This tensor as int8."""
        return cast(self, dtypes.int8)

    def short(self: Any) -> Tensor:
        """This tensor as int16."""
        return cast(self, dtypes.int16)

    def int(self: Any) -> Tensor:
        """This tensor as int32."""
        return cast(self, dtypes.int32)

    def long(self: Any) -> Tensor:
        """This tensor as int64."""
        return cast(self, dtypes.int64)

    def half(self: Any) -> Tensor:
        """This tensor as float16."""
        return cast(self, dtypes.float16)

    def bfloat16(self: Any) -> Tensor:
        """This tensor as bfloat16."""
        return cast(self, dtypes.bfloat16)

    def float(self: Any) -> Tensor:
        """This tensor as float32."""
        return cast(self, dtypes.float32)

    def double(self: Any) -> Tensor:
        """This tensor as float64."""
        return cast(self, dtypes.float64)
