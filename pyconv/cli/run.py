"""Run an unedited PyTorch script, with torch and torchvision resolved to pyconv."""

from __future__ import annotations

import argparse
import os
import runpy
import sys
import traceback

from pyconv.cli import aliases


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "pyconv run [-h] script [arguments ...]"
    # One list for both, or argparse would drop a "--" that is meant for the script.
    parser.add_argument("script", nargs=argparse.REMAINDER, help="a Python file, and the arguments that it is given")


def main(args: argparse.Namespace) -> int:
    if not args.script or not os.path.isfile(args.script[0]):
        print(f"pyconv run: {f'no file {args.script[0]!r}' if args.script else 'name a script'}", file=sys.stderr)
        return 2
    script = args.script[0]
    from pyconv.distributed import failure, launcher  # the other commands should start at once

    launcher.publish_announced()
    aliases.install()
    sys.argv = args.script
    sys.path[0] = os.path.dirname(os.path.realpath(script))
    try:
        runpy.run_path(script, run_name="__main__")
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != script:  # the traceback starts in the script
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        if (name := aliases.missing_name(error)) is not None:
            print(f"\npyconv does not have {name}. docs/from-pytorch.md lists what it has and lacks.", file=sys.stderr)
        failure.end_job(error)
        return 1
    return 0
