"""A forward pass in evaluation mode, with the logits read back."""

import io
from functools import partial
from typing import Any

import numpy as np
import torch._inductor.config

import pyconv
from bench.modes import Mode, modes, starting_state
from bench.networks import IMAGENET, REFERENCE, Workload
from bench.timing import Entry, Figures, Options, Rows, race

TOLERANCES = {"cpu": 1e-4, "cuda": 1e-2}  # ten times what one operation may be off by


def entry(mode: Mode, work: Workload, state: dict[str, np.ndarray], images: np.ndarray) -> Entry:
    mode.activate()
    model, x, no_grad = mode.model(work, state).eval(), mode.tensor(images), mode.lib.no_grad

    def run() -> Any:
        with no_grad():
            return forward(x).cpu().numpy()

    with no_grad(), torch._inductor.config.patch(freezing=True):
        forward = mode.capture(mode.compile(model), x)
        return mode.entry(run, [run().copy()])


def onnx_entry(work: Workload, state: dict[str, np.ndarray], images: np.ndarray) -> Entry:
    import onnxruntime

    exported, settings = io.BytesIO(), onnxruntime.SessionOptions()
    pyconv.onnx.export(Mode("pyconv", "cpu").model(work, state), pyconv.tensor(images), exported, input_names=["x"])
    settings.intra_op_num_threads = pyconv.get_num_threads()
    settings.add_session_config_entry("session.force_spinning_stop", "1")  # or its threads spin into the next turn
    session = onnxruntime.InferenceSession(exported.getvalue(), settings, ["CPUExecutionProvider"])
    run = partial(session.run, None, {"x": images})
    return Entry(run, run())


def measure(work: Workload, batch: int, options: Options) -> Figures:
    state, images = starting_state(work), np.random.default_rng(0).random((batch, *work.image), np.float32)
    entries = {mode.name: entry(mode, work, state, images) for mode in modes(options)}
    if options.device == "cpu":
        entries["onnxruntime"] = onnx_entry(work, state, images)
    return race(entries, TOLERANCES[options.device], 0.25 * options.effort)


def rows(options: Options) -> Rows:
    chosen = [(name, work, 1) for name, work in (REFERENCE | IMAGENET).items()]
    chosen += [(name, work, 256) for name, work in REFERENCE.items()]
    return {f"{name}, batch {batch}": partial(measure, work, batch, options) for name, work, batch in chosen}
