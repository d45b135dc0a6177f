"""CSV files that open properly in a spreadsheet."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

from labkit import files

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


def _is_risky(text: str) -> bool:
    return text.startswith(FORMULA_STARTS) or text.lstrip().startswith(FORMULA_STARTS)


def write(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """UTF-8 with the mark that Excel needs. Text that could be taken for a formula gets an apostrophe first."""

    def inert(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and _is_risky(cell) else cell

    with (
        files.replacing(path) as draft,
        draft.open("w", encoding="utf-8-sig", errors="replace", newline="") as file,
    ):
        csv.writer(file).writerows([header, *(map(inert, row) for row in rows)])


def unescape(cell: str) -> str:
    """Undo the apostrophe that `write` adds."""
    return cell[1:] if cell.startswith("'") and _is_risky(cell[1:]) else cell
