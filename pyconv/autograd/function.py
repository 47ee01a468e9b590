"""Operations with a gradient that the user writes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pyconv.engine.op import Op
from pyconv.ops.base import Node, TensorBase, link, tracks, value_of, wrap
from pyconv.ops.elementwise import filled
from pyconv.ops.modes import no_grad

if TYPE_CHECKING:
    from pyconv._tensor import Tensor


class FunctionCtx:
    """What `forward` leaves for `backward`. It also takes attributes of the user's own."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self._saved: Sequence[Tensor | None] = ()
        self._tracked: Sequence[bool] = ()  # for each saved tensor, whether it required grad
        self._constant: Sequence[Tensor] = ()
        self._dirty: Sequence[Tensor] = ()
        self._materialize = True
        self._call: Node | None = None

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        self._saved = tensors

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        if self._call is None:
            return tuple(self._saved)
        saved = map(self._call.input, range(len(self._tracked)))
        return tuple(x.requires_grad_() if tracked else x for x, tracked in zip(saved, self._tracked, strict=True))

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        self._constant = tensors

    def mark_dirty(self, *tensors: Tensor) -> None:
        self._dirty = tensors

    def set_materialize_grads(self, value: bool) -> None:
        self._materialize = value


class Custom(Op):
    """In the autograd graph only: a call of a `Function`."""

    function: type[Function]
    context: FunctionCtx
    tensor_at: tuple[bool, ...]  # which of forward's results are tensors

    steady_gradient = False

    def gradient(self, call: Node, *grads: Tensor | None) -> Sequence[Any]:
        given = iter(
            filled(meta.shape, 0, meta.dtype, meta.device) if grad is None and self.context._materialize else grad
            for grad, meta in zip(grads, call.results, strict=True)
        )
        self.context._call = call
        try:
            found = self.function.backward(self.context, *(next(given) if each else None for each in self.tensor_at))
        finally:
            self.context._call = None
        found = found if isinstance(found, tuple) else (found,)
        if len(found) < len(call.parents):
            name = self.function.__name__
            raise RuntimeError(f"{name}.backward returned {len(found)} gradients for {len(call.parents)} inputs")
        return found


class Function:
    """Subclass it with the static methods `forward(ctx, ...)` and `backward(ctx, *grads)`, and call `apply`."""

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        """Compute the results, without gradients. `ctx.save_for_backward` keeps tensors for `backward`."""
        raise NotImplementedError("a Function needs a static method forward")

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        """From the results' gradients and `ctx.saved_tensors`, give a gradient or None for each argument."""
        raise NotImplementedError("a Function needs a static method backward to take part in the backward pass")

    @classmethod
    def apply(cls, *args: Any) -> Any:
        """Call `forward`, and have the backward pass call `backward`."""
        inputs: list[Any] = [x if isinstance(x, TensorBase) else None for x in args]
        context = FunctionCtx(tuple(map(tracks, inputs)))
        with no_grad():
            if hasattr(cls, "setup_context"):
                returned = cls.forward(*args)
                cls.setup_context(context, args, returned)
            else:
                returned = cls.forward(context, *args)
        if not any(context.needs_input_grad):
            return returned
        outputs = returned if isinstance(returned, tuple) else (returned,)
        tensor_at = tuple(isinstance(y, TensorBase) for y in outputs)
        tensors = [y for y in outputs if isinstance(y, TensorBase._concrete)]
        results = [wrap(value_of(y)) for y in tensors]
        node = link(Custom(cls, context, tensor_at), inputs, (), results)
        node.saved = {index: None if x is None else value_of(x) for index, x in enumerate(context._saved)}
        for index, y in enumerate(tensors):
            if any(y is each for each in context._constant):
                results[index] = y.detach()
            elif any(y is each for each in context._dirty):
                results[index] = y.copy_(results[index])
        # The node holds values instead, so that no result refers to itself.
        context._tracked = list(map(tracks, context._saved))
        context._saved = context._constant = context._dirty = ()
        fresh = iter(results)
        outputs = tuple(next(fresh) if is_tensor else y for y, is_tensor in zip(outputs, tensor_at, strict=True))
        return outputs if isinstance(returned, tuple) else outputs[0]
