"""What `fit`, `evaluate` and `predict` print."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

from pyconv.keras import ranks
from pyconv.keras.config import one_of

_INTERVAL = 0.2  # seconds between readings of the metrics, each of which waits for the device


def describe(logs: Mapping[str, float]) -> str:
    return " - ".join(
        f"{name}: {value:{'.4f' if abs(value) >= 1e-3 or not value else '.2e'}}" for name, value in logs.items()
    )


class Progress:
    """`verbose` is 0 for silence, 1 for a bar and then a line, 2 for the line alone; "auto" draws no bar in a file."""

    def __init__(self, title: str, steps: int | None, verbose: Any, read: Callable[[], Mapping[str, float]]) -> None:
        one_of("fit", "verbose", verbose, "auto", 0, 1, 2)
        verbose = verbose if ranks.leads() else 0
        self.title, self.verbose, self.read = title, verbose, read
        self.start = self.shown = time.monotonic()
        self.steps = 0
        self.bar: Any = None
        if verbose == 1 or (verbose == "auto" and (sys.stdout.isatty() or "ipykernel" in sys.modules)):
            from tqdm import tqdm

            layout = "{desc} {bar:20} {n_fmt}/{total_fmt} [{elapsed}<{remaining}]{postfix}"
            self.bar = tqdm(desc=title, total=steps, leave=False, file=sys.stdout, bar_format=layout)

    def advance(self) -> None:
        self.steps += 1
        if self.bar is not None and (now := time.monotonic()) > self.shown + _INTERVAL:
            self.shown = now
            self.bar.set_postfix_str(describe(self.read()), refresh=False)
            self.bar.update(self.steps - self.bar.n)

    def finish(self, logs: Mapping[str, float]) -> None:
        self.close()
        if self.verbose:
            timing = f"{self.steps} step{'s' * (self.steps != 1)} in {time.monotonic() - self.start:.1f} s"
            print(" - ".join(filter(None, (self.title, timing, describe(logs)))), flush=True)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
