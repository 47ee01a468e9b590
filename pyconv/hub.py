"""Checkpoints from the web."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import pyconv
from pyconv._download import download
from pyconv._files import StrPath


def get_dir() -> str:
    """The folder that downloads are kept in: `$PYCONV_HOME/hub`, by default under the user's cache."""
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return os.path.expanduser(os.path.join(os.environ.get("PYCONV_HOME") or os.path.join(cache, "pyconv"), "hub"))


def load_state_dict_from_url(
    url: str,
    model_dir: StrPath | None = None,
    map_location: Any = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = True,
) -> Any:
    """Loads a checkpoint, downloading it once. With `check_hash` its name must be `name-HASH.ext`, where HASH starts
    its SHA-256. No code in the file is ever run, whatever `weights_only` says."""
    name = file_name or os.path.basename(urlparse(url).path)
    path = Path(model_dir or Path(get_dir(), "checkpoints"), name)
    if not path.is_file():
        stamp = re.search(r"-([0-9a-f]{8,})\.", name)
        if check_hash and not stamp:
            raise ValueError(f"check_hash needs a file name such as model-0123abcd.pth, got {name}")
        download([url], path, "sha256", stamp[1] if check_hash and stamp else "", progress)
    return pyconv.load(path, map_location=map_location)
