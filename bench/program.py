"""A whole program as PyTorch users write it, for a process of its own. Prints its figures as JSON.

With --data it trains for an epoch and tests; without, it takes three steps on random images.
"""

import argparse
import importlib
import json
import re
import resource
import sys
import time
from pathlib import Path
from types import ModuleType
from typing import Any

from bench.networks import REFERENCE, vision_of


def published_set(lib: ModuleType, name: str, folder: str, train: bool = True) -> Any:
    vision = vision_of(lib)
    if vision.__name__ == "torchvision":
        vision.datasets.cifar.check_integrity = lambda *_: True  # any copy will do
    return getattr(vision.datasets, name)(folder, train=train, transform=vision.transforms.ToTensor())


def peak_megabytes() -> float:
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    # Linux's getrusage would count the process that started this one.
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 2**10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=("pyconv", "torch"))
    parser.add_argument("network", choices=REFERENCE)
    parser.add_argument("--weights", required=True, help="the checkpoint to start from")
    parser.add_argument("--batch", type=int, required=True)
    parser.add_argument("--data", nargs=3, metavar=("SET", "DIR", "EVERY"), help="EVERY=10 takes a tenth of the set")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    work, start = REFERENCE[args.network], time.perf_counter()

    torch = importlib.import_module(args.library)
    torch.manual_seed(0)
    model = work.build(torch.nn).to(args.device)
    model.load_state_dict(torch.load(args.weights))
    criterion, optimizer = torch.nn.CrossEntropyLoss(), work.optimizer_for(torch, model)

    def step(x: Any, y: Any) -> float:
        loss = criterion(model(x.to(args.device)), y.to(args.device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    def loader(train: bool) -> Any:
        name, folder, every = args.data
        dataset, data = published_set(torch, name, folder, train), torch.utils.data
        if int(every) > 1:
            dataset = data.Subset(dataset, range(0, len(dataset), int(every)))
        return data.DataLoader(dataset, args.batch, shuffle=train)

    if args.data:
        batches, began = loader(train=True), time.perf_counter()
        losses = [step(x, y) for x, y in batches]
        epoch_seconds = time.perf_counter() - began
        model.eval()
        with torch.no_grad():
            test = loader(train=False)
            correct = sum((model(x.to(args.device)).argmax(1) == y.to(args.device)).sum().item() for x, y in test)
        figures = {"loss": sum(losses) / len(losses), "accuracy": correct / len(test.dataset)}
        figures |= {"seconds": time.perf_counter() - start, "training_seconds": epoch_seconds}
    else:
        import numpy as np

        x = torch.from_numpy(np.random.default_rng(0).random((args.batch, *work.image), np.float32))
        y = torch.arange(args.batch) % 10
        began, loss = time.perf_counter(), step(x, y)
        figures = {
            "loss": loss,
            "seconds": time.perf_counter() - start,
            "training_seconds": time.perf_counter() - began,
        }
        step(x, y), step(x, y)
    if args.device != "cpu":
        figures["device_megabytes"] = torch.cuda.max_memory_allocated() / 2**20
    print(json.dumps(figures | {"megabytes": peak_megabytes()}))


if __name__ == "__main__":
    main()
