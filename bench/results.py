"""The results file: the figures of all runs on one machine and device, with the newest of each row."""

import contextlib
import dataclasses
import importlib.metadata
import json
import platform
import re
from dataclasses import dataclass, field
from pathlib import Path

import _pyconv

import pyconv
from bench.timing import Figures

PEERS = ("default", "tuned", "compiled", "workers")
PACKAGES = ("torch", "torchvision", "onnxruntime", "keras", "numpy", "pillow")


@dataclass
class Results:
    machine: dict[str, str]
    commands: list[str] = field(default_factory=list)
    groups: dict[str, dict[str, Figures]] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path) -> "Results":
        stored = json.loads(path.read_text(encoding="utf-8"))
        groups = {key: {name: Figures(**row) for name, row in rows.items()} for key, rows in stored["groups"].items()}
        return cls(stored["machine"], stored["commands"], groups)

    def save(self, path: Path) -> None:
        """As JSON with a row to a line, to four digits."""
        stored = json.loads(json.dumps(dataclasses.asdict(self)), parse_float=lambda text: float(f"{float(text):.4g}"))
        text = re.sub(r"\n {4,}|\n {3}(?=})", "", json.dumps(stored, indent=1, ensure_ascii=False))
        partial = path.with_suffix(".partial")
        partial.write_text(text + "\n", encoding="utf-8")
        partial.replace(path)


def speedups(row: Figures) -> tuple[float, float]:
    """The peer's time over ours: with default settings, and with each side at its fastest."""
    values = row.values
    ours = min(time for name, time in values.items() if name.startswith("pyconv"))
    return values["default"] / values["pyconv"], min(values[name] for name in PEERS if name in values) / ours


def describe_machine(device: str) -> dict[str, str]:
    cpuinfo = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else []
    processor = names[0] if names else platform.machine()
    hardware = f"{processor}, {pyconv.get_num_threads()} threads, {_pyconv.get_instruction_set()} kernels"
    if device == "cuda":
        hardware = f"{pyconv.cuda.get_device_name()} beside {hardware}"
    versions = [f"pyconv {pyconv.__version__}"]
    for name in PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions.append(f"{name} {importlib.metadata.version(name)}")
    return {"hardware": hardware, "versions": ", ".join([*versions, f"Python {platform.python_version()}"])}
