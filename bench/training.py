"""One training step: forward, loss, backward and update."""

import dataclasses
import itertools
from functools import partial
from typing import Any

import numpy as np

from bench.modes import Mode, array_of, modes, starting_state
from bench.networks import OTHERS, REFERENCE, UNSEEN, Workload
from bench.timing import Entry, Figures, Options, Rows, race

# Rounding flips a few ReLUs and pool winners, and each flip changes the gradients of all the layers before it.
TOLERANCE = 3e-2


def entry(mode: Mode, work: Workload, state: dict[str, np.ndarray]) -> Entry:
    mode.activate()
    rng, nn = np.random.default_rng(0), mode.lib.nn
    images = [mode.tensor(rng.random((work.batch, *work.image), np.float32)) for _ in range(8)]
    # Fresh labels keep the network from learning the batches by heart, which would drive its gradients to zero.
    labels = [mode.tensor(rng.integers(10, size=work.batch)) for _ in range(251)]
    batches = zip(itertools.cycle(images), itertools.cycle(labels))

    compiled_update = mode.graphed and mode.name == "compiled"
    options = {"foreach" if compiled_update or work.optimizer == "RMSprop" else "fused": True} if mode.tuned else {}
    if mode.graphed and work.optimizer != "SGD":
        options["capturable"] = True
    model, criterion = mode.model(work, state), nn.CrossEntropyLoss()
    optimizer = work.optimizer_for(mode.lib, model, **options)

    def exact_loss(x: Any, y: Any) -> Any:
        return criterion(model(x), y)

    def bf16_loss(x: Any, y: Any) -> Any:
        with mode.lib.autocast(mode.device, mode.lib.bfloat16):
            return exact_loss(x, y)

    forward = mode.compile(bf16_loss if mode.bf16 else exact_loss)
    update = mode.compile(optimizer.step) if compiled_update else optimizer.step

    def plain_step(x: Any, y: Any, loss_of: Any = forward) -> Any:
        optimizer.zero_grad()
        loss = loss_of(x, y)
        loss.backward()
        update()
        return loss

    step = mode.capture(plain_step, images[0], labels[0])
    if mode.tuned:
        step(*next(batches))
        return mode.entry(lambda: step(*next(batches)))

    # The libraries draw different masks, so the checked steps drop nothing.
    dropouts = {layer: layer.p for layer in model.modules() if isinstance(layer, nn.Dropout)}
    for layer in dropouts:
        layer.p = 0.0
    results = [forward(images[0], labels[0]).item()]
    with mode.exactly():
        results.append(plain_step(images[0], labels[0], exact_loss).item())
        results.append(np.concatenate([array_of(p.grad).ravel() for p in model.parameters()]))
        results.append(plain_step(images[0], labels[0], exact_loss).item())
    for layer, rate in dropouts.items():
        layer.p = rate
    return mode.entry(lambda: step(*next(batches)), results)


def measure(work: Workload, options: Options, compiled: bool = True, bf16: bool = False) -> Figures:
    state = starting_state(work)
    entries = {mode.name: entry(mode, work, state) for mode in modes(options, compiled, bf16)}
    return race(entries, TOLERANCE, 0.6 * options.effort)


def bf16_rows(options: Options) -> Rows:
    chosen = REFERENCE if options.device == "cuda" else {}
    return {f"{name}, batch {work.batch}": partial(measure, work, options, bf16=True) for name, work in chosen.items()}


def rows(options: Options) -> Rows:
    usual = REFERENCE | OTHERS | UNSEEN
    found: Rows = {f"{name}, batch {work.batch}": partial(measure, work, options) for name, work in usual.items()}
    for name in ("mnist_deep", "fashion", "odd_widths"):
        tenfold = dataclasses.replace(usual[name], batch=10 * usual[name].batch)
        found[f"{name}, batch {tenfold.batch}"] = partial(measure, tenfold, options, compiled=False)
    return found
