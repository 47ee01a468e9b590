"""Holds the figures that bench/gpu_check.sh left in a folder to the GPU's targets. Exits 1 unless all are met.

python -m bench.gpu_targets FOLDER
"""

import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from bench.networks import OTHERS, REFERENCE
from bench.results import Results, speedups
from bench.tables import markdown
from bench.timing import Figures

LARGE = "vgg16", "resnet18"
CORE = "mnist_small", "mnist_deep", "fashion", "cifar10"
ACCURACY_SLACK = {"cifar10": 0.07}  # PyTorch's own accuracy after one epoch varies so much by seed; elsewhere 0.02


class Target(NamedTuple):
    name: str
    found: float | None
    relation: str
    bound: float

    @property
    def verdict(self) -> str:
        if self.found is None:
            return "not measured"
        return "met" if (self.found >= self.bound if self.relation == "≥" else self.found <= self.bound) else "MISSED"


def extra(key: str, combine: Callable[[float, float], float]) -> Callable[[Figures], float]:
    return lambda row: combine(row.extras[key]["pyconv"], row.extras[key]["default"])


def suite_targets(path: Path) -> Iterator[Target]:
    groups = Results.load(path).groups if path.exists() else {}

    def figure(group: str, prefix: str, of_row: Callable[[Figures], float]) -> float | None:
        return next((of_row(row) for name, row in groups.get(group, {}).items() if f"{name} ".startswith(prefix)), None)

    for group, small, large in ("training", 2, 1.5), ("bf16", 1.5, 1.1):
        for name, work in REFERENCE.items():
            found = figure(group, f"{name}, batch {work.batch} ", lambda row: speedups(row)[1])
            yield Target(f"{name}: {group} step, × the best PyTorch", found, "≥", large if name in LARGE else small)
    for name, work in OTHERS.items():
        found = figure(
            "training", f"{name}, batch {work.batch} ", lambda row: row.values["tuned"] / row.values["pyconv"]
        )
        yield Target(f"{name}: training step, × tuned PyTorch", found, "≥", 1)
    for name in CORE:
        found = figure("epoch", f"{name} ", extra("training_seconds", lambda ours, theirs: theirs / ours))
        yield Target(f"{name}: epoch, × PyTorch", found, "≥", 10)
        found = figure("epoch", f"{name} ", extra("accuracy", lambda ours, theirs: theirs - ours))
        yield Target(f"{name}: accuracy under PyTorch's", found, "≤", ACCURACY_SLACK.get(name, 0.02))
    for name, work in REFERENCE.items():
        row = f"first step of {name}, batch {work.batch} "
        found = figure("start", row, extra("training_seconds", lambda ours, theirs: ours))
        yield Target(f"{name}: first step once the GPU is up, s", found, "≤", 1)
        found = figure("start", row, extra("device_megabytes", lambda ours, theirs: ours / theirs))
        yield Target(f"{name}: peak GPU memory, × PyTorch's", found, "≤", 1)


def speed_run_targets(log: Path) -> Iterator[Target]:
    mean = re.search(r"mean: accuracy (\S+) in (\S+) s", log.read_text(encoding="utf-8") if log.exists() else "")
    yield Target("speed run: mean accuracy", float(mean[1]) if mean else None, "≥", 0.907)
    yield Target("speed run: mean time, s", float(mean[2]) if mean else None, "≤", 1)


def main(folder: Path) -> None:
    targets = [*suite_targets(folder / "cuda.json"), *speed_run_targets(folder / "speed-run.log")]
    lines = [
        [each.name, "" if each.found is None else f"{each.found:.3f}", f"{each.relation} {each.bound}", each.verdict]
        for each in targets
    ]
    print(markdown(["Target", "found", "wanted", "verdict"], lines))
    if unmet := sum(each.verdict != "met" for each in targets):
        sys.exit(f"{unmet} of {len(targets)} targets are missed or not measured.")


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
