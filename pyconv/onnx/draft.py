"""An ONNX graph as plain data, which can be compared and edited before it becomes a protocol buffer."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pyconv import dtypes

# ONNX's numbers for the element types.
TYPE_CODES = dict(zip(dtypes.ALL, (9, 2, 3, 5, 6, 7, 10, 16, 1, 11), strict=True))


def unsupported(what: str) -> NotImplementedError:
    return NotImplementedError(f"export: the model uses {what}, which has no translation to ONNX")


class Call(NamedTuple):
    operator: str
    inputs: tuple[str, ...]
    output: str
    attributes: dict[str, Any]


class Port(NamedTuple):
    """An input or output. A size is a number, the name of a dynamic one, or None for an unknown one."""

    dtype: dtypes.dtype
    shape: list[Any]


@dataclass
class Draft:
    opset: int
    calls: list[Call] = field(default_factory=list)
    constants: dict[str, tuple[np.ndarray, dtypes.dtype]] = field(default_factory=dict)
    inputs: dict[str, Port] = field(default_factory=dict)
    outputs: dict[str, Port] = field(default_factory=dict)
    _numbers: Iterator[int] = field(default_factory=itertools.count)

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """Add a call, and return the name of its result."""
        name = f"/{operator}_{next(self._numbers)}"
        self.calls.append(Call(operator, inputs, name, attributes))
        return name

    def constant(self, values: Any, dtype: dtypes.dtype = dtypes.int64) -> str:
        if dtype is dtypes.bfloat16:
            return self.cast(self.constant(values, dtypes.float32), dtype)
        name = f"/constant_{next(self._numbers)}"
        self.constants[name] = np.array(values).astype(dtype.storage), dtype
        return name

    def cast(self, name: str, dtype: dtypes.dtype) -> str:
        return self.add("Cast", name, to=TYPE_CODES[dtype])

    def prune(self) -> None:
        """Drop the calls and constants that no output needs."""
        used = set(self.outputs)
        for call in reversed(self.calls):
            used.update(call.inputs if call.output in used else ())
        self.calls = [call for call in self.calls if call.output in used]
        self.constants = {name: constant for name, constant in self.constants.items() if name in used}

    def to_model(self, onnx: Any, name: str, version: str) -> Any:
        helper = onnx.helper
        nodes = [helper.make_node(c.operator, c.inputs, [c.output], c.output, **c.attributes) for c in self.calls]
        weights = [
            onnx.TensorProto(name=key, data_type=TYPE_CODES[dtype], dims=array.shape, raw_data=array.tobytes())
            for key, (array, dtype) in self.constants.items()
        ]
        inputs, outputs = (
            [helper.make_tensor_value_info(key, TYPE_CODES[port.dtype], port.shape) for key, port in ports.items()]
            for ports in (self.inputs, self.outputs)
        )
        # The oldest file version that has the operator set, so that older engines can read it too.
        return helper.make_model_gen_version(
            helper.make_graph(nodes, name, inputs, outputs, weights),
            opset_imports=[helper.make_opsetid("", self.opset)],
            producer_name="pyconv",
            producer_version=version,
        )
