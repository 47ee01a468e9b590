"""How a command reports what the user can put right: in a line, with no traceback."""

from __future__ import annotations

import sys

EXPECTED = OSError, ValueError, ModuleNotFoundError


def printable(text: str) -> str:
    """A file's or class's name with its control characters escaped, so that it cannot steer the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def report(command: str, error: object) -> int:
    print(f"pyconv {command}: {printable(str(error))}", file=sys.stderr)
    return 1
