"""Split lines into cells, after deciding on the delimiter and on whether quotation marks are part of the text."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from labkit.data.readers.lines import BadFile
from labkit.support.sheets import cells_of_any_length

DELIMITERS = {"\t": "tabs", ",": "commas", ";": "semicolons", "|": "bars"}
EXCEL_HINT = re.compile("sep=(.)")  # a first line that names the delimiter
SAMPLE = 2000  # lines from which a file's layout is judged


class Row(NamedTuple):
    line: int
    cells: list[str]


def _literal(lines: Sequence[str], delimiter: str) -> list[Row]:
    return [
        Row(number, [cell.strip() for cell in line.split(delimiter)]) for number, line in enumerate(lines, 1)
    ]


def _unquoted(lines: Sequence[str], delimiter: str) -> tuple[list[Row], list[int]]:
    """Parse the rows by CSV's quoting rules, and list the lines that break those rules."""
    # Spaces after a closing quotation mark would break the rules. Others may be inside a cell.
    trimmed = (line.rstrip(" ") if line.rstrip(" ").endswith('"') else line for line in lines)
    reader = csv.reader(
        (line + "\n" for line in trimmed), delimiter=delimiter, strict=True, skipinitialspace=True
    )
    rows, broken = [], []
    with cells_of_any_length():
        while (number := reader.line_num + 1) <= len(lines):
            try:
                rows.append(Row(number, [cell.strip() for cell in next(reader)]))
            except csv.Error:
                broken.append(number)
    return rows, broken


def _fit(rows: Sequence[Row]) -> int:
    """Count the rows that have the commonest number of cells, from two upward."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1 and any(row.cells))
    return max(widths.values(), default=0)


def find_delimiter(path: str | Path, lines: Sequence[str]) -> str:
    """Choose tabs if most lines have one, and otherwise the delimiter that gives the most rows of equal width."""
    filled = [line for line in lines if line.strip()]
    if not any(line.strip(",;| \t") for line in filled):
        raise BadFile(f"{path}, line 1: the table is empty; it has only separators.")
    rows = {each: _unquoted(filled[:SAMPLE], each)[0] for each in DELIMITERS}
    fits = {each: _fit(rows[each]) for each in DELIMITERS}
    tabs_are_text = "\t" not in filled[0] and any(fits[each] == len(rows[each]) > 0 for each in ",;|")
    if 2 * sum("\t" in line.strip() for line in filled) >= len(filled) and not tabs_are_text:
        return "\t"
    first, second, *_ = sorted(fits, key=lambda each: -fits[each])
    if first != "\t" and fits[first] == fits[second] > 0:
        raise BadFile(
            f"{path}, line {lines.index(filled[0]) + 1}: the columns could be separated by {DELIMITERS[first]} or by "
            f"{DELIMITERS[second]}. Add a header row, or say which with delimiter={second!r}."
        )
    return first


def is_quoted_cell(cell: str) -> bool:
    return len(cell) > 1 and cell[0] == cell[-1] == '"' and '"' not in cell[1:-1].replace('""', "")


def _is_quoted(lines: Sequence[str], rows: Sequence[Row]) -> bool:
    """Tell whether the quotation marks in a tab-separated file were added by a program, not by the author."""
    if any(line.rstrip().count('"') % 2 for line in lines):
        return False
    cells = [cell for row in rows for cell in row.cells if cell]
    quoted = [cell for cell in cells if '"' in cell]
    if not all(map(is_quoted_cell, quoted)):
        return False
    doubled = any('"' in cell[1:-1] for cell in quoted)
    everywhere = all(any('"' in cell for cell in row.cells) for row in rows if any(row.cells))
    for_commas = quoted == [cell for cell in cells if "," in cell]  # as Excel does
    return doubled or len(quoted) == len(cells) or (len(quoted) > 1 and (everywhere or for_commas))


def split_rows(path: str | Path, lines: Sequence[str], delimiter: str | None = None) -> list[Row]:
    """Return every row, including blank ones, with the number of the line on which it starts."""
    if hint := EXCEL_HINT.fullmatch(lines[0]):
        delimiter, lines = delimiter or hint[1], ["", *lines[1:]]
    delimiter = delimiter or find_delimiter(path, lines)
    if not any('"' in line for line in lines):
        return _literal(lines, delimiter)
    rows, broken = _unquoted(lines, delimiter)
    if delimiter == "\t":
        literal = _literal(lines, delimiter)
        # A quoted cell that holds a tab or a line break leaves the literal rows ragged.
        repaired = _misfits(rows) < _misfits(literal)
        return rows if not broken and (repaired or _is_quoted(lines, literal)) else literal
    if broken:
        raise BadFile(
            f"{path}, line {broken[0]}: a cell opens with a quotation mark, but does not close with one. "
            'Put the whole cell in quotation marks, and double those inside it ("").'
        )
    starts = {row.cells[0] for row in rows if row.cells}
    for row, following in zip(rows, [*(row.line for row in rows[1:]), len(lines) + 1], strict=True):
        if following == row.line + 1:
            continue
        spanned = _literal(lines[row.line - 1 : following - 1], delimiter)
        # A line inside a quoted cell is suspect if it begins with a number, or as some other row does.
        inside = spanned[1].cells[0]
        is_aligned = all(len(each.cells) == len(row.cells) for each in spanned)
        if is_aligned and (inside.isdecimal() or inside in starts):
            raise BadFile(
                f"{path}, line {row.line}: a quotation mark opens here and closes on line {following - 1}, "
                'which would join several rows into one. If it is part of the text, write the cell as """like this".'
            )
    return rows


def _misfits(rows: Sequence[Row]) -> int:
    return sum(any(row.cells) for row in rows) - _fit(rows)
