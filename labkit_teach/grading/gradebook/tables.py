"""Read and write the CSV files of the gradebook, keeping every cell as it is."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from labkit.settings import LabkitError
from labkit.support import files, sheets

BOM = "\ufeff"
TITLE_ROWS = 10


@cache
def normalize(text: str) -> str:
    """Return the form in which names, ids and headers are compared."""
    return " ".join(unicodedata.normalize("NFKC", text).replace(BOM, "").casefold().split())


def number(text: str) -> float | None:
    """Parse an unsigned number with a decimal point or comma. Canvas writes 1,000.00 or 1.000,00."""
    text = re.sub(r"(?<=\d)[., ](?=\d{3}[.,]\d+$)", "", normalize(text)).replace(",", ".")
    return float(text) if re.fullmatch(r"(\d{1,9}(\.\d*)?|\.\d+)(e[+-]?0?\d)?", text) else None


def decimal_mark(numbers: Iterable[str]) -> str:
    """Return the decimal mark that these numbers use. The comma in 1,000.00 is not one."""
    return "," if any(re.search(r",(\d\d?|\d{4,})$", each.strip()) for each in numbers) else "."


class Line(NamedTuple):
    where: str  # the file and line
    cells: list[str]


@dataclass(frozen=True)
class Table:
    header: Line
    lines: list[Line]
    delimiter: str
    bom: bool

    def index(self, name: str) -> int | None:
        indices = [i for i, cell in enumerate(self.header.cells) if normalize(cell) == normalize(name)]
        if len(indices) > 1:
            raise LabkitError(f"{self.header.where}: two columns are called {name!r}.")
        return indices[0] if indices else None

    def cell(self, line: Line, name: str) -> str:
        index = self.index(name)
        return "" if index is None else line.cells[index].strip()

    def write(self, path: Path, rows: Iterable[Sequence[str]], delimiter: str) -> None:
        """Write cells unescaped, because the import would keep the apostrophe that `sheets.write` adds."""
        encoding = "utf-8-sig" if self.bom else "utf-8"
        with files.replacing(path) as draft, draft.open("w", encoding=encoding, newline="") as file:
            csv.writer(file, delimiter=delimiter).writerows(rows)


def escape_formula(label: str) -> str:
    """Stop a spreadsheet from running a cell as a formula. Use it only for cells that the import ignores."""
    return f"'{label}" if label.lstrip().startswith(("=", "+", "-", "@")) and label.strip() != "-" else label


def _lines(path: Path, text: str, delimiter: str) -> Iterator[Line]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True)
    where = f"{path}, line 1"
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield Line(where, cells)
            where = f"{path}, line {reader.line_num + 1}"
    except csv.Error:
        raise LabkitError(
            f"{where}: a quotation mark is out of place. Put the whole cell in quotation marks, "
            'and double those inside it ("").'
        ) from None


def decode(path: Path, content: bytes) -> str:
    try:
        return content.decode("utf-8")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise LabkitError(f'{path}, line {line}: this is not UTF-8. Save it as "CSV UTF-8".') from None


def has_text(path: Path) -> bool:
    return path.exists() and bool(path.read_bytes().removeprefix(BOM.encode()).strip())


@sheets.cells_of_any_length()
def read(path: Path, is_header: Callable[[list[str]], bool], header_error: str) -> Table:
    """Read a file separated by commas, semicolons or tabs. Skip blank rows, and any title above the header."""
    text = decode(path, path.read_bytes())
    rows = io.StringIO(text.removeprefix(BOM), newline="").readlines()
    for start, row in enumerate(rows[:TITLE_ROWS]):
        delimiter = max(",;\t", key=lambda each: len(next(csv.reader([row], delimiter=each), [])))
        if is_header([normalize(cell) for cell in next(csv.reader([row], delimiter=delimiter), [])]):
            header, *lines = _lines(path, "\n" * start + "".join(rows[start:]), delimiter)
            break
    else:
        raise LabkitError(f"{path}, line 1: {header_error}")
    while not header.cells[-1].strip():
        header.cells.pop()
    width = len(header.cells)
    for where, cells in lines:
        if any(cell.strip() for cell in cells[width:]):
            raise LabkitError(
                f"{where}: more cells than the header has. Put quotation marks around a cell that holds {delimiter!r}."
            )
        cells[:] = [*cells, *[""] * width][:width]
    return Table(header, lines, delimiter, text.startswith(BOM))
