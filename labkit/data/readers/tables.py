"""Read two columns of a table, after finding its title, its header and the columns that are meant."""

import re
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from labkit.data.readers.cells import SAMPLE, Row, split_rows
from labkit.data.readers.headers import LANGUAGES, heads_labels, heads_pairs, is_number
from labkit.data.readers.lines import BadFile, read_lines

Columns = tuple[int | str, int | str]
TITLE_ROWS = 10


class Kind(NamedTuple):
    """What the two columns hold, and the names that a header may give to each, or to either."""

    nouns: tuple[str, str]
    first: str
    second: str
    either: str = ""


LABELLED = Kind(
    ("label", "text"),
    "label labels class category sentiment polarity speaker author target tag topic rating stars intent y",
    "text texts sentence sentences input review utterance content message comment tweet document body quote x",
)
PARALLEL = Kind(
    ("source", "target"),
    "source src input original",
    "target tgt trg output translation reference",
    LANGUAGES,
)


def given_columns(
    path: str | Path, rows: Sequence[Row], columns: Columns | None, header: bool | None
) -> tuple[int, list[int]]:
    """Return the number of rows up to a header that names the `columns` (0 for numbers), and their indices."""
    given = [each.lower() if isinstance(each, str) else each - 1 for each in columns or ()]
    indices = [each for each in given if not isinstance(each, str)]
    if any(index < 0 for index in indices):
        raise BadFile(f"{path}: columns are counted from 1.")
    if indices == given:
        return 0, indices
    for start, row in enumerate(rows[:TITLE_ROWS], 1):
        names = [cell.lower() for cell in row.cells]
        if header is not False and set(given) <= {*names, *indices}:
            return start, [names.index(each) if isinstance(each, str) else each for each in given]
    raise BadFile(f"{path}, line {rows[0].line}: no header names the columns {columns}.")


def _named(cells: Sequence[str], names: str) -> list[int]:
    """Return the indices of the cells that match one of `names`, alone or as in "Source text"."""
    plain = (re.sub(r"(?<=.)[ _-](text|sentence|name)$", "", cell.lower()) for cell in cells)
    return [index for index, cell in enumerate(plain) if cell in names.split()]


def _known_header(rows: Sequence[Row], kind: Kind) -> tuple[int, list[int]]:
    """Like `given_columns`, for a header of known names. More than two indices mean that it is ambiguous."""
    for start, (_, cells) in enumerate(rows[:TITLE_ROWS], 1):
        first, second, either = (_named(cells, names) for names in kind[1:])
        if first and second:
            return start, first + second
        indices = sorted(first + second + either)
        if either and len({cells[index].lower() for index in indices}) > 1:
            return start, indices
    return 0, []


def _refuse_examples_above(path: str | Path, rows: Sequence[Row], start: int, kind: Kind) -> None:
    *titles, header = rows[:start]
    labels = {row.cells[0] for row in rows[start:]}
    for line, cells in titles:
        if len(cells) == len(header.cells) and all(cells) and (kind is PARALLEL or cells[0] in labels):
            raise BadFile(
                f"{path}, line {header.line}: this looks like a header, but line {line} above it looks like "
                "an example. Remove one of them, or pass header=False."
            )


def _is_header(path: str | Path, rows: Sequence[Row], kind: Kind, chosen: list[int]) -> bool:
    """Tell whether the first of `rows` is a header although its names are not known. Raise BadFile if in doubt."""
    line, cells = rows[0]
    indices = chosen or range(len(cells))
    first, *rest = ([c for i in indices for c in row.cells[i : i + 1] if c] or [""] for row in rows[:SAMPLE])
    is_known = any(_named(first, names) for names in kind[1:])
    if not (heads_labels(first, rest, is_known) if kind is LABELLED else heads_pairs(first, rest)):
        return False
    half_known = _named(cells, kind.first) == [0] or _named(cells, kind.second) == [1]
    sentences = [len(row.cells[0].split()) > 2 for row in rows[1:]]
    if len(cells) == 2 and half_known and (kind is LABELLED or sum(sentences) > 0.9 * len(sentences)):
        return True
    raise BadFile(
        f"{path}, line {line}: {', '.join(map(repr, cells)):.200} could be a header or an example. "
        f"Pass header=True or header=False, or name the columns {kind.nouns[0]!r} and {kind.nouns[1]!r}."
    )


def _find_header(
    path: str | Path, rows: list[Row], kind: Kind, columns: Columns | None, header: bool | None
) -> tuple[int, list[int]]:
    """Return the number of rows before the examples, and the indices that `columns` or a header gives, if any."""
    start, chosen = given_columns(path, rows, columns, header)
    if header is False:
        return 0, chosen
    start, named = (start, chosen) if start else _known_header(rows, kind)
    if start:
        _refuse_examples_above(path, rows, start, kind)
        return start, chosen or named
    top = next((index for index, row in enumerate(rows) if sum(map(bool, row.cells)) > 1), 0)
    return top + 1 if header or _is_header(path, rows[top:], kind, chosen) else 0, chosen


def _has_text(rows: Sequence[Row], column: int) -> bool:
    """Tell whether a column holds anything but ids, scores or Tatoeba's attributions."""
    cells = (row.cells[column] for row in rows if column < len(row.cells))
    return not all(is_number(cell) or cell.startswith("CC-BY") for cell in cells)


def read_pairs(
    path: str | Path, kind: Kind, columns: Columns | None, header: bool | None, delimiter: str | None
) -> list[Row]:
    """Return the two wanted cells of each example."""
    rows = [row for row in split_rows(path, read_lines(path), delimiter) if any(row.cells)]
    start, indices = _find_header(path, rows, kind, columns, header) if rows else (0, [])
    if not rows[start:]:
        raise BadFile(f"{path}, line {rows[-1].line if rows else 1}: the table is empty; it has no examples.")
    widths = [max(n for n, cell in enumerate(row.cells, 1) if cell) for row in rows]  # up to the last text
    usual = widths[start - 1] if start else statistics.mode(widths)
    if kind is PARALLEL and not indices and usual <= 10:
        texts = [column for column in range(usual) if _has_text(rows[start:], column)]
        if len(texts) == 2 < usual:
            indices = texts
        elif len(texts) < 2 == usual and len(rows) > 2:
            raise BadFile(
                f"{path}, line {rows[start].line}: one of the two columns holds only numbers, like ids or scores. "
                "If they are to be translated, pass columns=(1, 2)."
            )
    if usual > 2 and len(indices) != 2:
        raise BadFile(
            f"{path}, line {rows[widths.index(usual)].line}: {usual} columns, so it is unclear which are the "
            f"{kind.nouns[0]} and the {kind.nouns[1]}. Choose them by number or name, as in columns=(1, 2), "
            "or quote any text that holds the separator."
        )
    if not start and widths[0] == 1 < len(rows):
        raise BadFile(
            f"{path}, line {rows[0].line}: only one cell. If this is a title, remove it, or put a header row below it."
        )
    width = usual if start or indices else 2
    if columns:  # the other columns may hold anything, even those that the header leaves unnamed
        width = (
            len(rows[start - 1].cells) if start else max(usual, statistics.mode(len(r.cells) for r in rows))
        )
    indices = indices or [0, 1]
    needed = max(usual, max(indices) + 1)
    for row, filled in zip(rows[start:], widths[start:], strict=True):
        where = f"{path}, line {row.line}"
        if filled > width or len(row.cells) < needed:
            found, wanted = (filled, width) if filled > width else (len(row.cells), needed)
            advice = " Quote any text that holds the separator." if found > wanted else ""
            raise BadFile(f"{where}: a ragged row of {found} column(s), where {wanted} are expected.{advice}")
        if start and row.cells == rows[start - 1].cells:
            raise BadFile(f"{where}: the header is repeated. Remove this line.")
        for noun, index in zip(kind.nouns, indices, strict=True):
            if not row.cells[index]:
                raise BadFile(f"{where}: the {noun} is empty.")
        row.cells[:] = [row.cells[index] for index in indices]
    return rows[start:]
