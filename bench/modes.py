"""The contenders: pyconv and default PyTorch as a user calls them, and PyTorch at its best.

"tuned" is channels-last with a fused optimizer; on a GPU also cuDNN's autotuning, TF32 matrix products and one CUDA
graph for the whole call. "compiled" adds torch.compile, which for inference also freezes the weights.
"""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
import torch

import pyconv
from bench.networks import Workload
from bench.timing import Entry, Options


@dataclass(frozen=True)
class Mode:
    name: str
    device: str
    bf16: bool = False

    @property
    def lib(self) -> ModuleType:
        return pyconv if self.name == "pyconv" else torch

    @property
    def tuned(self) -> bool:
        return self.name in ("tuned", "compiled")

    @property
    def graphed(self) -> bool:
        return self.tuned and self.device == "cuda"

    def activate(self) -> None:
        """Set PyTorch's global switches for the work that follows."""
        torch.backends.cudnn.benchmark = self.graphed
        torch.set_float32_matmul_precision("high" if self.graphed else "highest")

    @contextlib.contextmanager
    def exactly(self) -> Iterator[None]:
        """Without TF32, for steps whose gradients are checked: its rounding alone moves those of VGG-16 by a sixth."""
        cudnn = self.lib.backends.cudnn
        before, cudnn.allow_tf32 = cudnn.allow_tf32, False
        try:
            yield
        finally:
            cudnn.allow_tf32 = before

    def tensor(self, array: np.ndarray) -> Any:
        tensor = self.lib.tensor(array, device=self.device)
        return tensor.contiguous(memory_format=torch.channels_last) if self.tuned and array.ndim == 4 else tensor

    def model(self, work: Workload, state: dict[str, np.ndarray]) -> Any:
        model = work.build(self.lib.nn)
        model.load_state_dict({key: self.lib.tensor(array) for key, array in state.items()})
        return model.to(self.device, memory_format=torch.channels_last) if self.tuned else model.to(self.device)

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return torch.compile(function, dynamic=False) if self.name == "compiled" else function

    def capture(self, function: Callable[..., Any], *examples: Any) -> Callable[..., Any]:
        """`function` as one CUDA graph, in the modes that use one."""
        if not self.graphed:
            return function
        inputs, side, graph = [each.clone() for each in examples], torch.cuda.Stream(), torch.cuda.CUDAGraph()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(3):
                function(*inputs)
        torch.cuda.synchronize()
        with torch.cuda.graph(graph):
            result = function(*inputs)

        def replay(*given: Any, owner: object = function) -> Any:  # the graph points into the owner's memory
            for place, tensor in zip(inputs, given):
                place.copy_(tensor)
            graph.replay()
            return result

        return replay

    def entry(self, run: Callable[[], object], results: Any = ()) -> Entry:
        if self.device == "cuda":
            return Entry(run, results, self.lib.cuda.synchronize)
        return Entry(run, results, pyconv.engine.flush) if self.name == "pyconv" else Entry(run, results)


def modes(options: Options, compiled: bool = True, bf16: bool = False) -> list[Mode]:
    torch.compiler.reset()  # past a few variants of one function, it would quietly stop compiling
    names = ["pyconv", "default", "tuned"] + ["compiled"] * (compiled and options.compile)
    return [Mode(name, options.device, bf16) for name in names]


def starting_state(work: Workload) -> dict[str, np.ndarray]:
    """Batch norm gets real statistics. Without them a deep network's signal dies out, and no check could fail."""
    torch.manual_seed(0)
    model = work.build(torch.nn)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        model(torch.rand(4, *work.image))
    return {key: tensor.numpy() for key, tensor in model.state_dict().items()}


def array_of(tensor: Any) -> np.ndarray:
    return tensor.detach().cpu().numpy().copy()
