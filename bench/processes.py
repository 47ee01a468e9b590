"""The rows that need a fresh process: import, the first step, an epoch, peak memory, and unedited scripts."""

import json
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import torch

from bench.networks import REFERENCE
from bench.timing import Figures, Options, Rows, check

FOLDER = Path(__file__).parent
LIBRARIES = {"pyconv": "pyconv", "default": "torch"}
EPOCHS = {  # the data set, and the part of it that the CPU uses
    "mnist_small": ("MNIST", 1),
    "mnist_deep": ("MNIST", 1),
    "fashion": ("FashionMNIST", 1),
    "cifar10": ("CIFAR10", 10),
}


def python(*arguments: object) -> Any:
    """What a new interpreter prints as JSON."""
    return json.loads(subprocess.check_output([sys.executable, "-Wignore", *map(str, arguments)], cwd=FOLDER.parent))


def measure_import() -> Figures:
    code = "import time; start = time.perf_counter(); import {}; print(time.perf_counter() - start)"
    times = {name: [python("-c", code.format(library)) for _ in range(3)] for name, library in LIBRARIES.items()}
    return Figures({name: statistics.median(each) for name, each in times.items()})


def measure_program(network: str, batch: int, options: Options, data: tuple[str, int] | None = None) -> Figures:
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        torch.save(REFERENCE[network].build(torch.nn).state_dict(), f"{folder}/start.pt")
        arguments = [network, f"--weights={folder}/start.pt", f"--batch={batch}", f"--device={options.device}"]
        if data:
            arguments += ["--data", data[0], str(Path(options.data).resolve()), str(data[1])]
        reports = {name: python("-m", "bench.program", library, *arguments) for name, library in LIBRARIES.items()}
    by_figure = {key: {name: report[key] for name, report in reports.items()} for key in reports["pyconv"]}
    # Over an epoch, the libraries shuffle differently.
    error = check({name: [loss] for name, loss in by_figure.pop("loss").items()}, 0.1 if data else 1e-3)
    return Figures(by_figure.pop("seconds"), error=error, extras=by_figure)


def measure_script(name: str, options: Options) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        command = [FOLDER / "scripts" / name, f"--weights={folder}/start.pt", f"--device={options.device}"]
        reports = {"default": python(*command), "pyconv": python("-m", "pyconv", "run", *command)}
    # Training amplifies rounding, so only the first steps can be held to each other.
    error = check({side: report["losses"][:3] for side, report in reports.items()}, 1e-2)
    return Figures({side: reports[side]["step_ms"] / 1000 for side in LIBRARIES}, error=error)


def start_rows(options: Options) -> Rows:
    chosen = [("fashion", 32), ("cifar10", 64), ("cifar10", 640), ("resnet18", 128)]
    if options.device == "cuda":
        chosen = [*((name, work.batch) for name, work in REFERENCE.items()), ("cifar10", 640)]
    return {"import": measure_import} | {
        f"first step of {network}, batch {batch}": partial(measure_program, network, batch, options)
        for network, batch in chosen
    }


def epoch_rows(options: Options) -> Rows:
    epochs = EPOCHS if options.device == "cpu" else {network: (name, 1) for network, (name, _) in EPOCHS.items()}
    return {
        f"{network} on {f'1/{every} of ' * (every > 1)}{name}": partial(
            measure_program, network, REFERENCE[network].batch, options, (name, every)
        )
        for network, (name, every) in epochs.items()
        if options.data
    }


def script_rows(options: Options) -> Rows:
    names = sorted(path.name for path in (FOLDER / "scripts").glob("*.py") if path.name != "common.py")
    return {f"`{name}`": partial(measure_script, name, options) for name in names}
