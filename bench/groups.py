"""The suite's groups of rows, and how their tables are headed."""

import importlib
from dataclasses import dataclass

from bench.timing import Options, Rows

MODES = {"default": "PyTorch", "tuned": "tuned", "compiled": "compiled"}


@dataclass(frozen=True)
class Group:
    title: str
    source: str  # imported on first use, so that a report needs no PyTorch
    unit: str
    columns: dict[str, str]  # each contender's heading, after pyconv's
    against_peer: bool = True

    def rows(self, options: Options) -> Rows:
        module, _, function = self.source.partition(".")
        return getattr(importlib.import_module(f"bench.{module}"), function)(options)


GROUPS = {
    "training": Group("Training step", "training.rows", "ms", MODES),
    "bf16": Group("Training step under bfloat16 autocast", "training.bf16_rows", "ms", MODES),
    "threads": Group("Training step", "threads.rows", "ms", {"default": "on one thread"}, against_peer=False),
    "inference": Group("Inference", "inference.rows", "ms", MODES | {"onnxruntime": "ONNX Runtime"}),
    "epoch": Group("Import, an epoch and a test", "processes.epoch_rows", "s", MODES),
    "scripts": Group("A step of an unedited script", "processes.script_rows", "ms", MODES),
    "fit": Group("An epoch of `fit`", "fit.rows", "ms", {"own loop": "own loop", "default": "Keras"}),
    "tasks": Group("A step of detection or style transfer", "tasks.rows", "ms", MODES),
    "start": Group("From a fresh process", "processes.start_rows", "s", MODES),
    "loading": Group(
        "Loading",
        "loading.rows",
        "ms",
        {"pyconv workers": "with workers", "default": "torchvision", "workers": "with workers"},
    ),
    "operations": Group("Single operations", "operations.rows", "µs", MODES),
    "tiny": Group("Tiny calls, read back", "operations.tiny_rows", "µs", MODES),
}
