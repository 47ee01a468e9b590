"""Functions made of several operations, with one gradient rule: it keeps less, and is exact at the corners."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from pyconv import dtypes
from pyconv.engine.op import Op
from pyconv.ops.base import Node, link, tracks, value_of
from pyconv.ops.elementwise import cast

if TYPE_CHECKING:
    from pyconv._tensor import Tensor


class Composite(Op):
    """In the autograd graph only. `rule` takes the results' gradients, the inputs, and then the numbers."""

    rule: Callable[..., Any]

    def gradient(self, call: Node, *grads: Any) -> Sequence[Any]:
        filled = [
            call.input(0).new_zeros(meta.shape) if grad is None else widened(grad)
            for grad, meta in zip(grads, call.results, strict=True)
        ]
        result = self.rule(*filled, *(widened(call.input(i)) for i in range(len(call.parents))), *call.scalars)
        return result if isinstance(result, tuple) else (result,)


def with_gradient(
    results: Sequence[Tensor], inputs: Sequence[Tensor], rule: Callable[..., Any], numbers: Sequence[Any] = ()
) -> None:
    """Make `results`, which were computed from detached `inputs`, depend on them through `rule`."""
    if any([tracks(x) for x in inputs]):
        link(Composite(rule), inputs, numbers, results).saved = dict(enumerate(map(value_of, inputs)))


def widened(x: Tensor) -> Tensor:
    """A 16-bit float tensor as float32, so that a chain of operations rounds only at its end."""
    dtype = x._meta.dtype
    return cast(x, dtypes.float32) if dtype.itemsize == 2 and dtype.is_floating_point else x


def floating(x: Tensor) -> Tensor:
    return x if x.dtype.is_floating_point else cast(x, dtypes.default())
