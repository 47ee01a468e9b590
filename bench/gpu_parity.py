"""Checks that the loop which the benchmark times computes what PyTorch does in float64, and the same bits twice.

    python -m bench.gpu_parity [NETWORK...] [--batch N]

Each side takes four steps with default settings, and what the last one changed is compared. Training amplifies
rounding, so the weights go back to the start before each step, while the optimizer's state carries on.
"""

import argparse
import dataclasses
import sys
from types import ModuleType

import numpy as np
import torch

import pyconv
from bench.modes import array_of, starting_state
from bench.networks import OTHERS, REFERENCE, Workload

STEPS = 4
# Relative errors. TF32 flips some ReLUs and pool winners, which alone moves the gradients of VGG-16 by a sixth.
LOSS_BOUND, TENSOR_BOUND = 2e-3, 0.35
State = dict[str, np.ndarray]


def last_step(lib: ModuleType, work: Workload, start: State) -> tuple[float, State]:
    """Its loss, and the change that it made to each weight and running statistic."""
    kind = lib.float32 if lib is pyconv else lib.float64
    place = "cuda" if lib is pyconv or torch.cuda.is_available() else "cpu"
    model, rng = work.build(lib.nn).to(place, kind), np.random.default_rng(0)
    for layer in model.modules():
        if isinstance(layer, lib.nn.Dropout):
            layer.p = 0.0  # the libraries draw different masks
    # With a small eps, an adaptive rule would take a full step along a gradient that is only rounding.
    options = work.options | {"lr": 0.1} | ({} if work.optimizer == "SGD" else {"eps": 1e-2})
    optimizer = dataclasses.replace(work, options=options).optimizer_for(lib, model)
    for _ in range(STEPS):
        model.load_state_dict({name: lib.tensor(array) for name, array in start.items()})
        x = lib.tensor(rng.random((work.batch, *work.image), np.float32)).to(place, kind)
        labels = lib.tensor(rng.integers(10, size=work.batch)).to(place)
        optimizer.zero_grad()
        loss = lib.nn.functional.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
    return loss.item(), {name: array_of(x).astype(float) - start[name] for name, x in model.state_dict().items()}


def check(name: str, work: Workload) -> bool:
    start = starting_state(work)
    (loss, change), again, (exact_loss, exact) = (last_step(lib, work, start) for lib in (pyconv, pyconv, torch))
    repeats = loss == again[0] and all(np.array_equal(change[key], again[1][key]) for key in change)
    real = [key for key in exact if np.abs(exact[key]).max() > 1e-7]  # a bias before batch norm has no gradient
    worst = np.max([np.linalg.norm(change[key] - exact[key]) / np.linalg.norm(exact[key]) for key in real])
    loss_error = abs(loss / exact_loss - 1)
    print(
        f"{name:<14} loss off by {loss_error:.1e}, worst tensor by {worst:.1e}, same bits twice: {repeats}", flush=True
    )
    return repeats and loss_error <= LOSS_BOUND and bool(worst <= TENSOR_BOUND)


def main(arguments: list[str] | None = None) -> None:
    networks = REFERENCE | OTHERS
    parser = argparse.ArgumentParser("python -m bench.gpu_parity", description=__doc__)
    parser.add_argument("networks", nargs="*", metavar="NETWORK", help=f"of {', '.join(networks)}; all by default")
    parser.add_argument("--batch", type=int, help="in place of each network's own")
    args = parser.parse_args(arguments)
    if unknown := set(args.networks) - set(networks):
        parser.error(f"no network is called {unknown.pop()}")
    chosen = {name: networks[name] for name in args.networks or networks}
    failed = [
        name
        for name, work in chosen.items()
        if not check(name, dataclasses.replace(work, batch=args.batch or work.batch))
    ]
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
