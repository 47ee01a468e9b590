"""The two parts of a data set of `pyconv.vision`, as arrays."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from pyconv import hub
from pyconv._files import StrPath

Parts = tuple[tuple[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def load(kind: Any, root: StrPath | None, label_shape: tuple[int, ...]) -> Parts:
    """What is missing from `root`, by default `$PYCONV_HOME/datasets`, is downloaded."""
    root = root or Path(hub.get_dir()).with_name("datasets")
    train, test = (
        (np.asarray(part.data), np.asarray(part.targets).astype(np.uint8).reshape(label_shape))
        for part in (kind(root, train, download=True) for train in (True, False))
    )
    return train, test
