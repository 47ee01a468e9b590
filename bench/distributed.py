"""Two one-thread ranks beside one, and beside PyTorch's DistributedDataParallel over gloo.

Run it as `mpiexec -n 2 python -m bench.distributed [NETWORK]`. The ranks split the network's usual batch.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
import torch

import pyconv
import pyconv.distributed as dist
from bench.modes import Mode, array_of, starting_state
from bench.networks import REFERENCE, Workload
from bench.timing import check
from bench.training import TOLERANCE

Step = Callable[[], Any]


def join_gloo(folder: str) -> None:
    """The ranks are on one machine, and meet in a file."""
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    place = [os.path.join(folder, "store")]
    dist.broadcast_object_list(place)
    size, rank = dist.get_world_size(), dist.get_rank()
    torch.distributed.init_process_group("gloo", f"file://{place[0]}", world_size=size, rank=rank)


def training_step(mode: Mode, work: Workload, state: dict[str, np.ndarray], rows: slice, shared: bool) -> Step:
    lib: ModuleType = mode.lib
    rng = np.random.default_rng(0)
    images = mode.tensor(rng.random((work.batch, *work.image), np.float32)[rows].copy())
    model = mode.model(work, state)
    for layer in model.modules():
        if isinstance(layer, lib.nn.Dropout):
            layer.p = 0.0  # the libraries draw different masks
    if shared:
        model = lib.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=mode.tuned)
    fused = {"fused": True} if mode.tuned and work.optimizer != "RMSprop" else {}
    optimizer = work.optimizer_for(lib, model, **fused)

    def step() -> Any:
        labels = mode.tensor(rng.integers(10, size=work.batch)[rows].copy())
        optimizer.zero_grad()
        lib.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        return model

    return step


def seconds_each(step: Step | None, calls: int) -> float:
    """A rank with no step sleeps meanwhile."""
    dist.barrier()
    start = time.perf_counter()
    if step:
        for _ in range(calls):
            step()
    seconds = pyconv.tensor((time.perf_counter() - start) / calls)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return seconds.item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", nargs="?", default="resnet18", choices=REFERENCE)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=1, help="in each round")
    options = parser.parse_args()
    dist.init_process_group()
    pyconv.set_num_threads(1)
    torch.set_num_threads(1)
    rank, size, work = dist.get_rank(), dist.get_world_size(), REFERENCE[options.network]
    state, rows = starting_state(work), slice(rank, None, size)

    with tempfile.TemporaryDirectory() as folder:
        join_gloo(folder)
        names = "pyconv", "default", "tuned"
        steps: dict[str, Any] = {name: training_step(Mode(name, "cpu"), work, state, rows, True) for name in names}
        gradients: dict[str, Any] = {
            name: [np.concatenate([array_of(p.grad).ravel() for p in step().parameters()])]
            for name, step in steps.items()
        }
        error = check(gradients, TOLERANCE)
        ours = Mode("pyconv", "cpu")
        steps["alone"] = None if rank else training_step(ours, work, state, slice(None), False)
        steps["apart"] = training_step(ours, work, state, rows, False)
        # Plans settle after two steps, and PyTorch rebuilds its buckets in the second.
        for name, step in steps.items():
            seconds_each(step, 2 if name in ("alone", "apart") else 1)
        rounds = [
            {name: seconds_each(step, options.steps) for name, step in steps.items()} for _ in range(options.rounds)
        ]
        torch.distributed.destroy_process_group()

    titles = {
        "alone": "pyconv, one rank",
        "pyconv": f"pyconv, {size} ranks",
        "apart": f"pyconv, {size} ranks that exchange nothing",
        "default": f"PyTorch, {size} ranks",
        "tuned": f"PyTorch, {size} ranks, channels-last and fused",
    }
    if rank == 0:
        megabytes = gradients["pyconv"][0].nbytes / 1e6
        print(f"{options.network}, batch {work.batch} in all, {megabytes:.1f} MB of gradients, off by {error:.0e}")
        alone = statistics.median(each["alone"] for each in rounds)
        for name, title in titles.items():
            times = [each[name] * 1e3 for each in rounds]
            median = statistics.median(times)
            print(f"{title:<45}{median:9.2f} ms ({min(times):.2f} to {max(times):.2f}){alone * 1e3 / median:7.2f}x")


if __name__ == "__main__":
    main()
