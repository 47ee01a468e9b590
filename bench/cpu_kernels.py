"""Times the CPU's product kernels alone, as GFLOP/s of the plain definition.

python -m bench.cpu_kernels [PATTERN] [--peak GFLOPS] [--isa avx2] [--threads N]
"""

import argparse
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import _pyconv
import numpy as np


@dataclass
class Job:
    kernel: str
    tensors: dict[str, np.ndarray]
    attributes: dict[str, Any]
    flops: int

    def seconds(self, budget: float) -> float:
        """The median time of a run."""
        memory = [a if a.flags.c_contiguous else a.swapaxes(1, 2) for a in self.tensors.values()]
        windows = {
            name: (slot, 0, a.dtype.name, a.shape, [stride // a.itemsize for stride in a.strides])
            for slot, (name, a) in enumerate(self.tensors.items())
        }
        plan = _pyconv.Plan(-1, [("input", a.nbytes) for a in memory], [(self.kernel, windows, self.attributes, {})], 0)
        buffers = [_pyconv.upload(a, -1) for a in memory]
        times: list[float] = []
        deadline = time.perf_counter() + budget
        while len(times) < 5 or time.perf_counter() < deadline:
            times.append(plan.profile(buffers, [])[1][0])
        return float(np.median(times))


def values(*shape: int) -> np.ndarray:
    return np.resize(np.random.default_rng(0).standard_normal(100_003, np.float32), shape)


def linear(batch: int, inputs: int, outputs: int) -> Iterator[Job]:
    x, w, y = values(1, batch, inputs), values(1, outputs, inputs), values(1, batch, outputs)
    for a, b, c in ((x, w.swapaxes(1, 2), y), (y, w, x), (y.swapaxes(1, 2), x, w)):
        yield Job("matmul", {"a": a, "b": b, "c": c}, {}, 2 * batch * inputs * outputs)


def conv(
    batch: int,
    side: int,
    inputs: int,
    outputs: int,
    taps: int | tuple[int, int],
    stride: int = 1,
    groups: int = 1,
    pool: bool = False,
    tile: tuple[int, int] | None = None,
    dilation: int = 1,
    skip_zeros: bool = False,
) -> Iterator[Job]:
    """A layer with "same" padding. Behind a pool, half of the pooled gradient is zero, as behind a ReLU."""
    output, kernel = -(-side // stride), (taps, taps) if isinstance(taps, int) else taps
    stored = output // 2 if pool else output
    x, w = values(batch, side, side, inputs), values(*kernel, inputs // groups, outputs)
    x = x.clip(0) if skip_zeros else x
    y = values(batch, stored, stored, outputs)
    winners = {"winners": np.random.default_rng(0).integers(4, size=y.shape, dtype=np.uint8)} if pool else {}
    attributes = {
        "stride": (stride, stride),
        "padding": tuple((extent - 1) // 2 * dilation for extent in kernel),
        "dilation": (dilation, dilation),
        "skip_zeros": int(skip_zeros),
        "output": (output, output),
        "groups": groups,
        "pool": "max" if pool else "none",
    }
    family, attributes = ("winograd", attributes | {"tile": tile}) if tile else ("conv", attributes)
    flops, dy = 2 * batch * output**2 * w.size, y.clip(0)
    yield Job(f"{family}_forward", {"x": x, "w": w, "y": y, **winners}, attributes | {"activation": "relu"}, flops)
    yield Job(f"{family}_input_grad", {"dx": x, "w": w, "dy": dy, **winners}, attributes, flops)
    yield Job(f"{family}_weight_grad", {"x": x, "dw": w, "dy": dy, **winners}, attributes, flops)


LAYERS = {
    "linear 2048 x 2048>2048": linear(2048, 2048, 2048),
    "linear 64 x 8192>2048": linear(64, 8192, 2048),
    "linear 50 x 3136>1024": linear(50, 3136, 1024),
    "linear 32 x 1600>128": linear(32, 1600, 128),
    "linear 128 x 6272>10": linear(128, 6272, 10),
    "linear 1 x 4096>4096": linear(1, 4096, 4096),
    "direct 3x3 32 x 16² 128>128": conv(32, 16, 128, 128, 3),
    "direct 3x3/2 128 x 32² 64>128": conv(128, 32, 64, 128, 3, 2),
    "direct 3x3/2 128 x 8² 256>512": conv(128, 8, 256, 512, 3, 2),
    "direct 3x3 16 x 31² 37>51": conv(16, 31, 37, 51, 3),
    "direct 3x3 1 x 7² 512>512": conv(1, 7, 512, 512, 3),
    "pointwise 16 x 56² 64>256": conv(16, 56, 64, 256, 1),
    "pointwise 16 x 14² 1024>256": conv(16, 14, 1024, 256, 1),
    "pointwise 16 x 56² 24>144": conv(16, 56, 24, 144, 1),
    "pointwise 1 x 7² 2048>512": conv(1, 7, 2048, 512, 1),
    "skipping 1x1 16 x 14² 1024>256": conv(16, 14, 1024, 256, 1, skip_zeros=True),
    "skipping 1x1 8 x 28² 384>192": conv(8, 28, 384, 192, 1, skip_zeros=True),
    "skipping 3x3/2 128 x 8² 256>512": conv(128, 8, 256, 512, 3, 2, skip_zeros=True),
    "thin 7x7/2 8 x 224² 3>64": conv(8, 224, 3, 64, 7, 2),
    "thin 3x3 128 x 32² 3>64": conv(128, 32, 3, 64, 3),
    "batched 5x5 128 x 28² 1>6": conv(128, 28, 1, 6, 5),
    "thin 5x5 128 x 14² 6>16": conv(128, 14, 6, 16, 5),
    "thin pooled 2x2 128 x 28² 1>64": conv(128, 28, 1, 64, 2, pool=True),
    "thin pooled 3x3 32 x 26² 1>64": conv(32, 26, 1, 64, 3, pool=True),
    "thin pooled 5x5 50 x 28² 1>32": conv(50, 28, 1, 32, 5, pool=True),
    "pooled 2x2 128 x 14² 64>128": conv(128, 14, 64, 128, 2, pool=True),
    "pooled 3x3 32 x 11² 64>64": conv(32, 11, 64, 64, 3, pool=True),
    "pooled 5x5 50 x 14² 32>64": conv(50, 14, 32, 64, 5, pool=True),
    "depthwise 3x3 16 x 56² 144": conv(16, 56, 144, 144, 3, groups=144),
    "depthwise 3x3/2 16 x 112² 96": conv(16, 112, 96, 96, 3, 2, groups=96),
    "depthwise 3x3 16 x 14² 576": conv(16, 14, 576, 576, 3, groups=576),
    "depthwise 7x7 16 x 28² 96": conv(16, 28, 96, 96, 7, groups=96),
    "grouped 3x3 8 x 28² 256/32": conv(8, 28, 256, 256, 3, groups=32),
    "winograd 4x4 128 x 32² 64>64": conv(128, 32, 64, 64, 3, tile=(4, 4)),
    "winograd 4x8 128 x 32² 64>64": conv(128, 32, 64, 64, 3, tile=(4, 8)),
    "winograd 4x4 64 x 8² 256>512": conv(64, 8, 256, 512, 3, tile=(4, 4)),
    "winograd 4x8 64 x 8² 256>512": conv(64, 8, 256, 512, 3, tile=(4, 8)),
    "winograd 4x4 128 x 4² 512>512": conv(128, 4, 512, 512, 3, tile=(4, 4)),
    "winograd 2x2 128 x 2² 512>512": conv(128, 2, 512, 512, 3, tile=(2, 2)),
    "winograd 4x4 16 x 31² 37>51": conv(16, 31, 37, 51, 3, tile=(4, 4)),
    "winograd 4x4 1 x 56² 64>64": conv(1, 56, 64, 64, 3, tile=(4, 4)),
    "winograd 3x3/2 128 x 32² 64>128": conv(128, 32, 64, 128, 3, 2, tile=(4, 4)),
    "winograd 4x4/2 64 x 32² 64>128": conv(64, 32, 64, 128, 4, 2, tile=(4, 4)),
    "winograd dilated 1 x 224² 24>24": conv(1, 224, 24, 24, 3, tile=(4, 4), dilation=4),
    "winograd 1x7 32 x 16² 128>128": conv(32, 16, 128, 128, (1, 7), tile=(2, 4)),
    "winograd 5x5 50 x 14² 32>64": conv(50, 14, 32, 64, 5, tile=(4, 4)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression that picks layers by name")
    parser.add_argument("--peak", type=float, help="the processor's GFLOP/s, to print shares of it")
    parser.add_argument("--isa", choices=_pyconv.instruction_sets())
    parser.add_argument("--threads", type=int)
    parser.add_argument("--seconds", type=float, default=0.2, help="spent on each figure")
    args = parser.parse_args()
    if args.isa:
        _pyconv.set_instruction_set(args.isa)
    if args.threads:
        _pyconv.set_num_threads(args.threads)
    print(f"{'':34}" + "".join(f"{name:>24}" for name in ("forward", "input gradient", "weight gradient")))
    for name, jobs in LAYERS.items():
        if re.search(args.pattern, name):
            print(f"{name:34}", end="")
            for job in jobs:
                seconds = job.seconds(args.seconds)
                rate = job.flops / seconds / 1e9
                share = f"{rate / args.peak:.0%}" if args.peak else f"{rate:.0f} GF/s"
                print(f"{seconds * 1e3:11.3f} ms{share:>10}", end="")
            print()


if __name__ == "__main__":
    main()
