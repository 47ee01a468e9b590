"""Train a classifier on a folder of pictures, with a subfolder for each class."""

from __future__ import annotations

import argparse
from pathlib import Path

from pyconv.cli.failures import EXPECTED, report


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive integer, got {text}")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, help="holds CLASS/ folders, or train/CLASS/ beside val/ or test/")
    add("--out", type=Path, help="where the model and the pictures go (default: runs/ and the folder's name)")
    add("--model", choices=("small", "resnet18"), help="default: pretrained resnet18 for photographs, else small")
    add("--size", type=positive, help="the side that images are resized to")
    add("--epochs", type=positive, help="the most passes over the images")
    add("--patience", type=positive, help="stop after this many epochs with no gain")
    add("--batch-size", type=positive)
    add("--flip", action=argparse.BooleanOptionalAction, help="mirror at random (default: if the images have colour)")
    add("--seed", type=int, help="default: 0")
    add("--skip-broken", action="store_true", default=None, help="leave out files that cannot be read")
    start = parser.add_mutually_exclusive_group()
    start.add_argument("--resume", action="store_true", help="carry on from the last whole epoch")
    start.add_argument("--overwrite", action="store_true", help="replace an earlier run in the same place")


def main(args: argparse.Namespace) -> int:
    from pyconv.cli.train_run import train  # slow to import, and the other commands should start at once

    try:
        train(args)
    except EXPECTED as error:
        return report("train", error)
    except KeyboardInterrupt:
        report("train", "interrupted; to carry on, run the same command with --resume")
        return 130
    return 0
