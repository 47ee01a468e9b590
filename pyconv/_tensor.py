"""`Tensor`: the functions of `pyconv.ops` as methods."""

from __future__ import annotations

from pyconv._tensor_core import TensorCore
from pyconv.ops import matmul as products
from pyconv.ops import views
from pyconv.ops.base import TensorBase


class Tensor(TensorCore):
    """An array of numbers on a device, with PyTorch's methods. `Tensor(data)` makes one of float32."""

    __slots__ = ()
    __hash__ = TensorCore.__hash__

    reshape = views.reshape
    view = views.view
    permute = views.permute
    narrow = views.narrow
    select = views.select
    expand = views.expand
    unfold = views.unfold

    matmul = __matmul__ = products.matmul
    mm = products.mm
    bmm = products.bmm
    mv = products.mv
    dot = products.dot


TensorBase._concrete = Tensor
