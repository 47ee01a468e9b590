"""Limited-memory BFGS, after Nocedal and Wright, Numerical Optimization, algorithms 7.4, 3.5 and 3.6."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import pyconv
from pyconv._tensor import Tensor
from pyconv.ops.modes import enable_grad, no_grad
from pyconv.optim.optimizer import Closure, Optimizer, Params, require_not_negative

_DECREASE, _CURVATURE = 1e-4, 0.9  # the Wolfe conditions' usual constants


class LBFGS(Optimizer):
    """A quasi-Newton method for full-batch problems. `step` needs a closure, and calls it several times."""

    def __init__(
        self,
        params: Params,
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
        *,
        maximize: bool = False,
    ) -> None:
        require_not_negative(self, lr=lr)
        if line_search_fn not in (None, "strong_wolfe"):
            raise ValueError(f"LBFGS: line_search_fn must be None or 'strong_wolfe', got {line_search_fn!r}")
        defaults = {
            "lr": lr,
            "max_iter": max_iter,
            "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad,
            "tolerance_change": tolerance_change,
            "history_size": history_size,
            "line_search_fn": line_search_fn,
            "maximize": maximize,
        }
        super().__init__(params, defaults)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if self.param_groups:
            raise ValueError("LBFGS takes only one parameter group")
        super().add_param_group(param_group)

    def step(self, closure: Closure | None = None) -> Any:
        """Take up to `max_iter` steps, and return the loss from before them."""
        if closure is None:
            raise TypeError("LBFGS.step needs a closure that computes the loss and its gradients")
        with no_grad():
            return self._iterate(closure)

    def _iterate(self, closure: Closure) -> Any:
        group = self.param_groups[0]
        state = self.state[group["params"][0]]
        for key, empty in (("func_evals", 0), ("n_iter", 0), ("old_dirs", []), ("old_stps", []), ("ro", [])):
            state.setdefault(key, empty)
        last_evaluation = state["func_evals"] + group["max_eval"]
        tolerance = group["tolerance_change"]

        first, loss, grad = self._evaluate(closure, state)
        for iteration in range(1, group["max_iter"] + 1):
            if _largest(grad) <= group["tolerance_grad"]:
                break
            state["n_iter"] += 1
            length = float(group["lr"])
            if state["n_iter"] == 1:
                state["H_diag"] = 1.0
                length *= min(1.0, 1 / float(grad.abs().sum()))
            else:
                _remember(state, state["d"] * float(state["t"]), grad - state["prev_flat_grad"], group["history_size"])
            direction = _direction(state, grad)
            state.update(d=direction, t=length, prev_flat_grad=grad, prev_loss=loss)
            slope = _dot(grad, direction)
            if slope > -tolerance:
                break
            if group["line_search_fn"]:
                start = _Point(0.0, loss, slope, grad)
                state["t"], loss, _, grad = self._search(closure, state, start, last_evaluation - state["func_evals"])
            else:
                self._move(direction, length)
                if iteration < group["max_iter"]:
                    _, loss, grad = self._evaluate(closure, state)
            stalled = _largest(direction) * state["t"] <= tolerance or abs(loss - state["prev_loss"]) < tolerance
            if stalled or state["func_evals"] >= last_evaluation:
                break
        return first

    def _evaluate(self, closure: Closure, state: dict[str, Any]) -> tuple[Any, float, Tensor]:
        """The closure's result, and the loss and flat gradient to descend."""
        with enable_grad():
            result = closure()
        state["func_evals"] += 1
        group = self.param_groups[0]
        sign = -1 if group["maximize"] else 1
        grads = [param.new_zeros(param.shape) if param.grad is None else param.grad for param in group["params"]]
        grad = pyconv.cat([grad.reshape(-1) for grad in grads]) * sign
        return result, sign * float(result), grad

    def _move(self, direction: Tensor, length: float) -> None:
        params = self.param_groups[0]["params"]
        for param, part in zip(params, direction.split([param.numel() for param in params]), strict=True):
            param.add_(part.reshape(param.shape), alpha=length)

    def _search(self, closure: Closure, state: dict[str, Any], start: _Point, budget: int) -> _Point:
        """Move along the direction to a point that meets the strong Wolfe conditions."""
        group, direction = self.param_groups[0], state["d"]
        origin = [param.detach().clone() for param in group["params"]]

        def go(length: float) -> None:
            for param, value in zip(group["params"], origin, strict=True):
                param.copy_(value)
            self._move(direction, length)

        def probe(length: float) -> _Point:
            go(length)
            _, loss, grad = self._evaluate(closure, state)
            return _Point(length, loss, _dot(grad, direction), grad)

        best = _strong_wolfe(probe, start, state["t"], max(budget, 1), group["tolerance_change"] / _largest(direction))
        go(best.length)
        return best


def _dot(a: Tensor, b: Tensor) -> float:
    return float((a * b).sum())


def _largest(vector: Tensor) -> float:
    return float(vector.abs().max())


def _remember(state: dict[str, Any], move: Tensor, grad_change: Tensor, history_size: int) -> None:
    curvature = _dot(move, grad_change)
    if curvature <= 1e-10:  # such a pair would make the estimate indefinite
        return
    for key, value in (("old_stps", move), ("old_dirs", grad_change), ("ro", 1 / curvature)):
        state[key] = [*state[key], value][-history_size:]
    state["H_diag"] = curvature / _dot(grad_change, grad_change)


def _direction(state: dict[str, Any], grad: Tensor) -> Tensor:
    """The two-loop recursion. Reading each product keeps it to a few small plans, whatever the history's length."""
    history = list(zip(state["old_stps"], state["old_dirs"], map(float, state["ro"]), strict=True))
    direction, shares = -grad, []
    for move, grad_change, inverse_curvature in reversed(history):
        shares.append(_dot(move, direction) * inverse_curvature)
        direction.add_(grad_change, alpha=-shares[-1])
    direction.mul_(float(state["H_diag"]))
    for move, grad_change, inverse_curvature in history:
        direction.add_(move, alpha=shares.pop() - _dot(grad_change, direction) * inverse_curvature)
    return direction


class _Point(NamedTuple):
    length: float
    loss: float
    slope: float
    grad: Tensor


def _cubic_minimum(a: _Point, b: _Point, low: float, high: float) -> float:
    """Where the cubic through two points and their slopes is least, kept between `low` and `high`."""
    mixed = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.length - b.length)
    square = mixed * mixed - a.slope * b.slope
    if 0 <= square < math.inf:
        root = math.copysign(math.sqrt(square), b.length - a.length)
        if divisor := b.slope - a.slope + 2 * root:
            return min(max(b.length - (b.length - a.length) * (b.slope + root - mixed) / divisor, low), high)
    return (low + high) / 2


def _strong_wolfe(probe: Callable[[float], _Point], start: _Point, length: float, budget: int, finest: float) -> _Point:
    """Lengthen the step until a minimum lies between `best` and `far`, then narrow that bracket."""
    best, far = start, None
    for _ in range(budget):
        point, before = probe(length), best
        if not (point.loss <= start.loss + _DECREASE * length * start.slope and point.loss < best.loss):
            far = point
        elif abs(point.slope) <= -_CURVATURE * start.slope:
            return point
        else:
            if point.slope * (1 if far is None else far.length - best.length) >= 0:
                far = best
            best = point
        if far is None:
            length = _cubic_minimum(before, best, length + 0.01 * (length - before.length), 10 * length)
            continue
        low, high = sorted((best.length, far.length))
        if high - low <= finest:
            break
        length = _cubic_minimum(best, far, low + 0.1 * (high - low), high - 0.1 * (high - low))
    return best
