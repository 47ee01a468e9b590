"""Fetching a published file."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from pathlib import Path

from pyconv._files import atomic_write

_TIMEOUT = 60  # seconds of silence


def download(urls: Sequence[str], path: Path, algorithm: str, digest: str, progress: bool = True) -> None:
    """Writes `path` from the first of `urls` that works, and only if it arrives whole and its hash starts with
    `digest`."""
    import http.client
    import urllib.request

    from tqdm.auto import tqdm

    path.parent.mkdir(parents=True, exist_ok=True)
    failures = []
    for url in urls:
        checksum = hashlib.new(algorithm, usedforsecurity=False)
        try:
            with urllib.request.urlopen(url, timeout=_TIMEOUT) as response, atomic_write(path) as file:
                total = int(response.headers.get("Content-Length", 0))
                with tqdm(desc=path.name, total=total or None, unit="B", unit_scale=True, disable=not progress) as bar:
                    while chunk := response.read(1 << 16):
                        file.write(chunk)
                        checksum.update(chunk)
                        bar.update(len(chunk))
                if file.tell() < total:
                    raise ValueError(f"the connection closed after {file.tell()} of {total} bytes")
                if not checksum.hexdigest().startswith(digest):
                    raise ValueError(f"its {algorithm} checksum is {checksum.hexdigest()}, not {digest}")
            return
        except (OSError, ValueError, http.client.HTTPException) as error:
            failures.append(f"\n  {url}: {error}")
    raise RuntimeError(f"could not download {path}:{''.join(failures)}")
