"""`python -m pyconv` is the `pyconv` command."""

import sys

from pyconv.cli import main

if __name__ == "__main__":
    sys.exit(main())
