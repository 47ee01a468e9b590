"""What all plots share. They use Matplotlib's figures directly, so no window opens and no global state changes."""

from __future__ import annotations

import os
from typing import Any

from pyconv._files import StrPath, atomic_write
from pyconv._optional import require


def literal(text: object) -> str:
    """Matplotlib would read what stands between dollar signs as a formula."""
    return str(text).replace("$", r"\$")


def new_figure(width: float, height: float) -> Any:
    return require("matplotlib.figure", "metrics").Figure((width, height), layout="constrained")


def saved(figure: Any, path: StrPath | None) -> Any:
    if path is not None:
        with atomic_write(path) as file:
            figure.savefig(file, format=os.path.splitext(path)[1][1:] or "png", dpi=120)
    return figure
