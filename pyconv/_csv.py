"""Cells of CSV files."""

from typing import Any


def as_text(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula. Numbers stay as they are."""
    is_formula = isinstance(cell, str) and (cell.lstrip().startswith(tuple("=+-@")) or cell.startswith(tuple("\t\r\n")))
    return f"'{cell}" if is_formula else cell
