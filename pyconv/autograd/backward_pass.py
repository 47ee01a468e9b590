"""The backward pass. It only records: the gradients' calls join the forward pass in one plan."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol
from weakref import WeakValueDictionary

import _pyconv

from pyconv.autograd import shortcut
from pyconv.engine import recorder
from pyconv.engine.op import Meta
from pyconv.ops.base import Node, TensorBase, apply, follow_base, value_of, wrap
from pyconv.ops.elementwise import Seed, elementwise
from pyconv.ops.modes import modes
from pyconv.ops.writes import store

if TYPE_CHECKING:
    from pyconv._tensor import Tensor


class Observer(Protocol):
    def after_backward(self, reached: Sequence[Tensor], retained: bool) -> None:
        """Sees the tensors whose `grad` a backward pass has added to, and whether it kept its graph."""


observers: WeakValueDictionary[int, Observer] = WeakValueDictionary()  # by id; called in the order of their arrival
_add = functools.partial(elementwise, "add")


def backward(
    tensors: Tensor | Sequence[Tensor],
    grad_tensors: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensor | Sequence[Tensor] | None = None,
) -> None:
    """Add the gradients of `tensors` to the `grad` of the leaves that they depend on, or of `inputs` alone."""
    wanted = None if inputs is None else _listed(inputs)
    tracking, modes.grad = modes.grad, False
    try:
        found = _walk(_listed(tensors), grad_tensors, wanted, retain_graph, create_graph)
        for x, grad in found:
            if grad is not None:
                accumulate(x, grad)
        if observers:
            reached = [x for x, grad in found if grad is not None]
            for observer in list(observers.values()):
                observer.after_backward(reached, bool(retain_graph))
    finally:
        modes.grad = tracking
    recorder.end_step()


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    grad_outputs: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
) -> tuple[Any, ...]:
    """The gradients of `outputs` with respect to `inputs`. No `grad` attribute changes."""
    if not only_inputs:
        raise NotImplementedError("grad: only_inputs=False is not supported; call backward()")
    tracking, modes.grad = modes.grad, False
    try:
        found = _walk(_listed(outputs), grad_outputs, _listed(inputs), retain_graph, create_graph)
    finally:
        modes.grad = tracking
    if not allow_unused and any(each is None for _, each in found):
        raise RuntimeError("grad: one of the inputs was not used in the graph; pass allow_unused=True to get None")
    recorder.end_step()
    return tuple(None if each is None else wrap(value_of(each)) for _, each in found)


def accumulate(x: Tensor, grad: Tensor) -> None:
    if x._grad is None:
        x._grad = wrap(value_of(grad))
    else:
        store(x._grad, _add(x._grad, grad))
    if "_accumulate_hooks" in x.__dict__:
        for hook in list(x.__dict__["_accumulate_hooks"].values()):
            hook(x)


def _listed(tensors: Any) -> list[Any]:
    return [tensors] if isinstance(tensors, TensorBase) else list(tensors)


def _edge(x: Tensor, role: str) -> Any:
    follow_base(x)
    if not x._requires_grad:
        raise RuntimeError(f"{role} does not require grad and does not have a grad_fn")
    return (x._node, x._index) if x._node else x


def _seed(root: Tensor, given: Tensor | None) -> Tensor:
    if given is None and root.shape.numel() != 1:
        raise RuntimeError(f"grad can be implicitly created only for scalar outputs, got the shape {list(root.shape)}")
    if given is not None and given.shape != root.shape:
        raise RuntimeError(f"a gradient of shape {list(given.shape)} was given for a tensor of {list(root.shape)}")
    return apply(Seed(*root._meta), (), (), root.device) if given is None else _conform(given, root._meta)


def _conform(grad: Tensor, meta: Meta) -> Tensor:
    """Undo the broadcasting and the promotion of an input."""
    if grad.shape != meta.shape:
        padded = (1,) * (grad.ndim - len(meta.shape)) + meta.shape
        if len(padded) != grad.ndim or any(a not in (1, b) for a, b in zip(padded, grad.shape, strict=True)):
            raise RuntimeError(f"got a gradient of shape {list(grad.shape)} for a tensor of {list(meta.shape)}")
        dims = tuple(dim for dim, extent in enumerate(padded) if extent != grad.shape[dim])
        grad = (grad.sum(dims, keepdim=True) if dims else grad).reshape(meta.shape)
    return grad if grad._meta == meta else grad.to(meta.device, meta.dtype)


def _hooked(grad: Tensor, hook: Any) -> Tensor:
    changed = hook(grad)
    return grad if changed is None else _conform(changed, grad._meta)


def _walk(
    roots: Sequence[Tensor], seeds: Any, wanted: Sequence[Tensor] | None, retain: bool | None, create_graph: bool
) -> list[tuple[Tensor, Tensor | None]]:
    """Each tensor of `wanted`, or else each leaf that is reached, with its gradient."""
    if create_graph:
        raise NotImplementedError("pyconv has no second derivatives: create_graph=True is not supported")
    starts = [
        (_edge(root, "the tensor to differentiate"), _seed(root, seed))
        for root, seed in zip(roots, [None] * len(roots) if seeds is None else _listed(seeds), strict=True)
    ]
    targets = [_edge(x, "one of the inputs") for x in wanted or ()]
    useful = None if wanted is None else _leading_to([root._node for root in roots if root._node], targets)
    arrived: dict[Node, list[Any]] = {}

    def visit(node: Node, grads: list[Any]) -> bool:
        """Sees the gradients of a node's results, and says whether its rule must run."""
        for index, hook in list(node.hooks.values()) if node.hooks else ():
            if grads[index] is not None:
                grads[index] = _hooked(grads[index], hook)
        if useful is not None:
            arrived[node] = grads
        return useful is None or node in useful

    walk = functools.partial(_pyconv.propagate, starts, bool(retain), _add, _conform, visit, useful is not None)
    autocast, modes.autocast = modes.autocast, {}
    try:
        reached = shortcut.through(starts, bool(retain), walk) if wanted is None else walk()
    finally:
        modes.autocast = autocast

    if wanted is None:
        return [(x, _through_hooks(x, grad)) for x, grad in reached if x._requires_grad]
    leaves = {id(x): grad for x, grad in reached}

    def arrival(x: Tensor) -> Any:
        if x._node:
            return arrived[x._node][x._index] if x._node in arrived else None
        return _through_hooks(x, leaves[id(x)]) if id(x) in leaves else None

    return [(x, arrival(x)) for x in wanted]


def _through_hooks(leaf: Tensor, grad: Tensor) -> Tensor:
    if "_hooks" in leaf.__dict__:
        for _, hook in list(leaf.__dict__["_hooks"].values()):
            grad = _hooked(grad, hook)
    return grad


def _leading_to(roots: Sequence[Node], targets: Sequence[Any]) -> set[Node]:
    """The nodes whose gradient rules must run for the targets' gradients."""
    reached, stack = set(roots), list(roots)
    while stack:
        for edge in stack.pop().parents:
            if type(edge) is tuple and edge[0] not in reached:
                reached.add(edge[0])
                stack.append(edge[0])
    goals = {id(edge[0] if type(edge) is tuple else edge) for edge in targets}
    useful = set()
    for node in sorted(reached, key=lambda node: node.order):
        if any(id(edge[0] if type(edge) is tuple else edge) in goals for edge in node.parents):
            useful.add(node)
            goals.add(id(node))
    return useful
