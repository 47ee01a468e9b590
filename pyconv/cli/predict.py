"""Label images with a model from `pyconv train`."""

from __future__ import annotations

import argparse
import csv
import json
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import pyconv
from pyconv._csv import as_text
from pyconv.cli.failures import EXPECTED, printable, report
from pyconv.cli.train import positive

_BATCH = 32

Guesses = list[tuple[str, float]]  # labels and their probabilities, best first


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="a model.h5, or the folder that holds it")
    parser.add_argument("images", nargs="+", help="files, or folders to search")
    parser.add_argument("--format", choices=("text", "csv", "json"), default="text")
    parser.add_argument("--top", type=positive, default=1, metavar="K", help="give the K most probable labels")


def main(args: argparse.Namespace) -> int:
    """An image that cannot be read is reported, the others are labelled, and the status is 1."""
    failures: list[OSError] = []
    try:
        results = _label(_load(args.model), _paths(args.images), args.top, failures)
        {"text": _print_text, "csv": _print_csv, "json": _print_json}[args.format](results)
    except BrokenPipeError:  # as under `head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except EXPECTED as error:
        return report("predict", error)
    return max((report("predict", error) for error in failures), default=0)


def _load(path: Path) -> Any:
    model = pyconv.keras.models.load_model(path / "model.h5" if path.is_dir() else path, compile=False)
    if not model.class_names:
        raise ValueError(
            f"{path} has no class names, so it is not from `pyconv train`, and its input's scale is unknown"
        )
    shape = model.input_shape[1:]
    if len(shape) != 3 or None in shape or model.output_shape[1:] != (len(model.class_names),):
        raise ValueError(f"{path} does not take images of one size to a score for each of its classes")
    return model


def _paths(names: list[str]) -> list[str]:
    from pyconv.vision.datasets.folder import images_below

    def images_in(folder: str) -> list[str]:
        if found := images_below(folder):
            return found
        raise FileNotFoundError(f"found no image in {folder}")

    return [path for name in names for path in (images_in(name) if os.path.isdir(name) else [name])]


def _label(model: Any, paths: list[str], top: int, failures: list[OSError]) -> Iterator[tuple[str, Guesses]]:
    from pyconv.cli.pictures import as_model_sees

    def read(row: int) -> Any:
        try:
            return files[row][0]
        except OSError as error:
            failures.append(error)
            return None

    files = as_model_sees(paths, None, model.input_shape[1:])
    with ThreadPoolExecutor(pyconv.get_num_threads()) as pool:
        for start in range(0, len(paths), _BATCH):
            rows = range(len(paths))[start : start + _BATCH]
            images = {row: pixels for row, pixels in zip(rows, pool.map(read, rows)) if pixels is not None}
            for row, scores in zip(images, model.predict_on_batch(np.stack([*images.values()])) if images else ()):
                best = np.argsort(-scores, kind="stable")[:top]
                yield paths[row], [(model.class_names[number], round(float(scores[number]), 6)) for number in best]


def _print_text(results: Iterator[tuple[str, Guesses]]) -> None:
    for path, guesses in results:
        print(printable(f"{path}: " + ", ".join(f"{label} ({chance:.1%})" for label, chance in guesses)))


def _print_csv(results: Iterator[tuple[str, Guesses]]) -> None:
    writer = csv.writer(sys.stdout)
    writer.writerow(["file", "label", "probability"])
    writer.writerows([as_text(path), as_text(label), chance] for path, guesses in results for label, chance in guesses)


def _print_json(results: Iterator[tuple[str, Guesses]]) -> None:
    rows = [
        {"file": path, "label": label, "probability": chance} for path, guesses in results for label, chance in guesses
    ]
    print(json.dumps(rows, indent=2))
