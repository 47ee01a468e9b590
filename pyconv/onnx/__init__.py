"""Export a model to ONNX, to run it in other engines."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import IO, Any

import pyconv
from pyconv._files import StrPath, atomic_write
from pyconv._optional import require
from pyconv._tensor import Tensor
from pyconv.nn import Module
from pyconv.nn.evaluation import evaluating
from pyconv.onnx import dynamic
from pyconv.onnx.draft import Draft
from pyconv.onnx.operators import translate
from pyconv.ops.capture import capture

__all__ = ["export"]

OPSETS = range(13, 24)  # what we write is valid in all of these


def export(
    model: Module,
    args: Tensor | Sequence[Any],
    f: StrPath | IO[bytes] | None = None,
    *,
    input_names: Sequence[str] = (),
    output_names: Sequence[str] = (),
    opset_version: int = 18,
    dynamic_axes: Mapping[str, Mapping[int, str] | Sequence[int]] | None = None,
    export_params: bool = True,
    do_constant_folding: bool = True,
    dynamo: bool = True,
    verbose: bool | None = None,
) -> Any:
    """Write what `model(*args)` computes in evaluation mode, with its weights. Returns the `onnx.ModelProto`.

    Shapes are those of `args`, but for the `dynamic_axes` of each input, as in `{"input": {0: "batch"}}`.
    `do_constant_folding` and `dynamo` change no result, and are accepted.
    """
    onnx = require("onnx", "onnx")
    if opset_version not in OPSETS:
        raise ValueError(f"export: opset_version must lie between {OPSETS[0]} and {OPSETS[-1]}, got {opset_version}")
    if not export_params:
        raise ValueError("export: export_params=False is not supported; the weights are always part of the file")
    arguments = [args] if isinstance(args, Tensor) else list(args)
    examples = [value for value in arguments if isinstance(value, Tensor)]
    inputs = _named(input_names, "input", len(examples))

    def draft_for(shapes: Sequence[Sequence[int]]) -> Draft:
        tensors = [x.new_zeros(shape) for x, shape in zip(examples, shapes, strict=True)]

        def call(*given: Tensor) -> list[Tensor]:
            rest = iter(given)
            return _tensors_in(model(*(next(rest) if isinstance(value, Tensor) else value for value in arguments)))

        captured = capture(call, tensors, model.state_dict())
        outputs = _named(output_names, "output", len(captured.graph.outputs))
        return translate(captured, Draft(opset_version), inputs, outputs)

    with evaluating(model):
        draft = dynamic.draft_with(dynamic_axes or {}, dict(zip(inputs, (x.shape for x in examples))), draft_for)
    proto = draft.to_model(onnx, type(model).__name__, pyconv.__version__)
    if verbose:
        print(onnx.printer.to_text(proto.graph))
    if f is not None:
        with atomic_write(f) if isinstance(f, str | os.PathLike) else contextlib.nullcontext(f) as file:
            file.write(proto.SerializeToString())
    return proto


def _named(given: Sequence[str] | None, stem: str, count: int) -> list[str]:
    names = list(given or ())
    if len(names) > count:
        raise ValueError(f"export: {len(names)} {stem}_names for {count} {stem} tensor(s)")
    return names + [f"{stem}_{index}" if count > 1 else stem for index in range(len(names), count)]


def _tensors_in(result: Any) -> list[Tensor]:
    if isinstance(result, Tensor):
        return [result]
    if not isinstance(result, Mapping | tuple | list):
        raise TypeError(f"export: a model must return tensors, got {type(result).__name__}")
    parts = result.values() if isinstance(result, Mapping) else result
    return [tensor for part in parts if part is not None for tensor in _tensors_in(part)]
