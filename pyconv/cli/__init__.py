"""The `pyconv` command. Each subcommand is a module with `add_arguments(parser)` and `main(args)`."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

import pyconv
from pyconv.cli import info, predict, run, train

_COMMANDS = {"train": train, "predict": predict, "run": run, "info": info}


def main(argv: Sequence[str] | None = None) -> int:
    """Carry out one command line, and return the exit status."""
    parser = argparse.ArgumentParser(prog="pyconv", description="Train convolutional networks, fast.")
    parser.add_argument("--version", action="version", version=f"pyconv {pyconv.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in _COMMANDS.items():
        command.add_arguments(commands.add_parser(name, help=command.__doc__, description=command.__doc__))
    args = parser.parse_args(argv)
    return _COMMANDS[args.command].main(args)
