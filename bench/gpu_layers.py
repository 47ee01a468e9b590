"""Checks and times each pass of some convolutions under each GPU algorithm, beside cuDNN through PyTorch.

    python -m bench.gpu_layers [--dtype bfloat16] [--chart layers.png] [--gpu 0] [--wgmma] [--tiny]

Both sides use channels-last memory and TF32, and replay a graph of the same pass many times, so caches are warm.
The time of wgmma is nan for a pass that it does not take. Scaled operands run the kernels of float16.
"""

import argparse
import math
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import _pyconv
import numpy as np
import torch

import pyconv
from pyconv.cuda import cublas
from pyconv.cuda.lowering import ALGORITHMS

PASSES = {"forward": ("x", "w", "y"), "input_grad": ("dy", "w", "dx"), "weight_grad": ("x", "dy", "dw")}
TOLERANCES = {"float32": 1e-3, "float16": 1e-3, "bfloat16": 4e-3}  # TF32's promise, or one rounding of the result
Times = dict[tuple[str, str], dict[str, float]]  # microseconds, by layer and pass, then by algorithm


class Layer(NamedTuple):
    batch: int
    side: int
    inputs: int
    outputs: int
    taps: int = 3
    stride: int = 1
    groups: int = 1

    def __str__(self) -> str:
        extras = f" /{self.stride}" * (self.stride > 1) + " depthwise" * (self.groups > 1)
        return f"{self.batch}x{self.side}² {self.inputs}→{self.outputs} {self.taps}x{self.taps}{extras}"


LAYERS = [
    Layer(50, 28, 1, 32, taps=5),
    Layer(50, 14, 32, 64, taps=5),
    Layer(64, 32, 3, 16),
    Layer(64, 32, 16, 32),
    Layer(64, 16, 64, 128),
    Layer(64, 8, 256, 512),
    Layer(128, 32, 64, 64),
    Layer(128, 16, 128, 256, stride=2),
    Layer(128, 4, 512, 512),
    Layer(32, 224, 3, 64, taps=7, stride=2),
    Layer(32, 56, 144, 144, groups=144),
    Layer(32, 14, 1024, 256, taps=1),
    Layer(37, 45, 27, 50),
]
TINY = [Layer(2, 6, 3, 8), Layer(2, 6, 8, 16, stride=2)]


def torch_passes(layer: Layer, x: torch.Tensor, w: torch.Tensor, dy: torch.Tensor) -> dict[str, Callable[[], Any]]:
    geometry = [layer.stride] * 2, [layer.taps // 2] * 2, [1, 1], False, [0, 0], layer.groups
    backward = torch.ops.aten.convolution_backward
    return {
        "forward": lambda: torch.convolution(x, w, None, *geometry),
        "input_grad": lambda: backward(dy, x, w, None, *geometry, [True, False, False])[0],
        "weight_grad": lambda: backward(dy, x, w, None, *geometry, [False, True, False])[1],
    }


def median_time(launch: Callable[[], object], event: Any, repeats: int) -> float:
    """Microseconds for one of the `repeats` passes that `launch` runs."""
    times = []
    for _ in range(9):
        start, end = event(enable_timing=True), event(enable_timing=True)
        launch()  # keeps the GPU busy while the host queues the rest
        start.record()
        launch()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1e3 / repeats)
    return statistics.median(times)


def time_cudnn(run: Callable[[], Any], repeats: int) -> float:
    run()  # lets cuDNN try its algorithms
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(repeats):
            run()
    return median_time(graph.replay, torch.cuda.Event, repeats)


def check_and_time(
    layer: Layer, name: str, algorithm: str, tensors: list[torch.Tensor], exact: torch.Tensor, repeats: int
) -> float:
    """`tensors` are the pass's two operands and a place for its result, in the kernels' layouts."""
    dtype = str(tensors[0].dtype).removeprefix("torch.")
    windows = {key: (slot, 0, dtype, t.shape, t.stride()) for slot, (key, t) in enumerate(zip(PASSES[name], tensors))}
    side = (layer.side - 1) // layer.stride + 1
    attributes = {"stride": [layer.stride] * 2, "padding": [layer.taps // 2] * 2, "dilation": [1, 1], "tf32": 1}
    attributes |= {"output": [side, side], "groups": layer.groups, "algorithm": algorithm}
    if algorithm == "wgmma":
        attributes |= {"algorithm": "implicit_gemm", "wgmma": "required"}
    steps: list[Any] = [(f"conv_{name}", windows, attributes, {})] * repeats
    gpu = pyconv.cuda.current_device()
    try:
        plan = _pyconv.Plan(gpu, [("input", t.nbytes) for t in tensors], steps, 0)
    except ValueError as refusal:
        if "wgmma does not suit" in str(refusal):
            return math.nan
        raise
    buffers = [_pyconv.upload(t.view(torch.uint8).numpy(), gpu) for t in tensors]
    results = [torch.empty_like(tensors[2]) for _ in range(2)]
    for result in results:  # kernel by kernel, and then as a graph
        plan.run(buffers, [])
        _pyconv.download(buffers[2], result.view(torch.uint8).numpy())
    error = float((results[0].double() - exact).norm() / exact.norm())
    if not error <= TOLERANCES[dtype] or not torch.equal(*results):
        raise SystemExit(f"{layer}, {name}, {algorithm}: the error is {error:.1e}, or two runs differ")
    return median_time(lambda: plan.run(buffers, []), pyconv.cuda.Event, repeats)


def measure(layer: Layer, dtype: torch.dtype, algorithms: list[str], repeats: int) -> Times:
    place, side = "cuda" if torch.cuda.is_available() else "cpu", (layer.side - 1) // layer.stride + 1
    shapes = (
        (layer.batch, layer.inputs, layer.side, layer.side),
        (layer.outputs, layer.inputs // layer.groups, layer.taps, layer.taps),
        (layer.batch, layer.outputs, side, side),
    )
    x, w, dy = (torch.randn(shape).to(place, dtype, memory_format=torch.channels_last) for shape in shapes)
    exact, theirs = torch_passes(layer, x.double(), w.double(), dy.double()), torch_passes(layer, x, w, dy)

    def laid_out(key: str, tensor: torch.Tensor) -> torch.Tensor:
        permuted = tensor.permute((2, 3, 1, 0) if key.endswith("w") else (0, 2, 3, 1)).cpu()
        return torch.empty(permuted.shape, dtype=permuted.dtype).copy_(permuted)

    times: Times = {}
    for name, keys in PASSES.items():
        tensors = [laid_out(key, {"x": x, "w": w, "y": dy}[key[-1]]) for key in keys]
        expected = laid_out(keys[2], exact[name]())
        row = {each: check_and_time(layer, name, each, tensors, expected, repeats) for each in algorithms}
        times[str(layer), name] = row | ({"cuDNN": time_cudnn(theirs[name], repeats)} if place == "cuda" else {})
        print(f"{layer!s:<34}{name:<13}" + "".join(f"{k} {v:<10.1f}" for k, v in times[str(layer), name].items()))
    return times


def draw(times: Times, title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    layers, columns = list(dict.fromkeys(layer for layer, _ in times)), list(next(iter(times.values())))
    figure = Figure(figsize=(13, 1.5 + 0.55 * len(layers)), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(PASSES), sharex=True, sharey=True), PASSES):
        for index, column in enumerate(columns):
            rows = np.arange(len(layers)) + (index - (len(columns) - 1) / 2) * 0.16
            axes.barh(rows, [times[layer, name][column] for layer in layers], 0.15, label=column, log=True)
        axes.set(title=name, xlabel="microseconds", ylim=(len(layers) - 0.5, -0.5))
        axes.set_yticks(range(len(layers)), layers)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(columns))
    figure.suptitle(title)
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dtype", choices=list(TOLERANCES), default="float32")
    parser.add_argument("--chart", type=Path)
    parser.add_argument("--gpu", type=int, default=0, help="its index")
    parser.add_argument("--wgmma", action="store_true", help="also Hopper's instructions")
    parser.add_argument("--tiny", action="store_true", help="shapes that the emulation can run")
    args = parser.parse_args()
    pyconv.cuda.set_device(args.gpu)
    if torch.cuda.is_available():
        torch.cuda.set_device(args.gpu)
    title = f"{pyconv.cuda.get_device_name()}, {args.dtype}, PyTorch {torch.__version__}"
    print(f"{title}; microseconds")
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    cublas.load()
    algorithms = [each for each in ALGORITHMS if each != "im2col" or args.dtype == "float32"]
    algorithms += ["wgmma"] * args.wgmma
    times: Times = {}
    for layer in TINY if args.tiny else LAYERS:
        times |= measure(layer, getattr(torch, args.dtype), algorithms, 3 if args.tiny else 20)
    if args.chart:
        draw(times, title, args.chart)


if __name__ == "__main__":
    main()
