"""Read written.csv, and any copy beside it, as a spreadsheet may have saved them."""

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path

from labkit.settings import LabkitError
from labkit.support import sheets
from labkit_teach.grading.gradebook import tables

FORMAT = "1"
_HEADER = "part question student answer mark max comment key marked_answer format rubric_items other_text"
COLUMNS = [*_HEADER.split(), "labkit_says", "stamp"]


@dataclass(frozen=True)
class Line:
    path: Path
    row: int  # as a spreadsheet counts them, whatever line breaks the cells hold
    cells: dict[str, str]

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")

    def error(self, message: str) -> LabkitError:
        owner = f" ({self['student']}, {self['part']}, question {self['question']})"
        return LabkitError(f"{self.path}, row {self.row}{owner if self['student'] else ''}: {message}")


def number(text: str) -> float | None:
    return tables.number(text.removeprefix("+"))


def _names(header: list[str], width: int) -> list[str]:
    """Give each column a unique name: "mark (2)" for a repeated one, and "column 12" for an unnamed one."""
    names: list[str] = []
    for position, cell in enumerate(header + [""] * (width - len(header)), 1):
        name = cell.lower() if cell.lower() in COLUMNS else cell or f"column {position}"
        choices = [name, *(f"{name} ({number})" for number in range(2, position + 1))]
        names.append(next(each for each in choices if each not in names))
    return names


def content(path: Path) -> bytes:
    try:
        return path.read_bytes() if path.exists() else b""
    except PermissionError:
        raise LabkitError(f"{path} cannot be read. If it is open in a spreadsheet, close it.") from None


@sheets.cells_of_any_length()
def read(path: Path) -> list[Line]:
    text = re.sub(r"\r\n?", "\n", tables.decode(path, content(path)).removeprefix(tables.BOM))
    heading = re.search(r"(?im)^(?=.*\bkey\b)(?=.*\bmark\b).*", text)
    if not heading:
        if path.name == "written.csv" and text.strip():
            raise LabkitError(f"{path}, row 1: the header needs the columns 'key' and 'mark'.")
        return []
    delimiter = max(",;\t|", key=heading[0].count)
    table = csv.reader(io.StringIO(text[heading.start() :]), delimiter=delimiter, skipinitialspace=True)
    header, *rows = ([sheets.unescape(cell).strip() for cell in cells] for cells in table)
    names = _names(header, max(map(len, [header, *rows])))
    lines = []
    for row, cells in enumerate(rows, text.count("\n", 0, heading.start()) + 2):
        if not any(cells) or cells == header:
            continue
        line = Line(path, row, dict(zip(names, cells + [""] * (len(names) - len(cells)), strict=True)))
        if not re.fullmatch(r"k[0-9a-f]{12}", line["key"]):
            raise line.error(
                "the key is missing or changed, or cells have shifted. Restore or delete the row."
            )
        if line["format"] and number(line["format"]) != float(FORMAT):
            raise line.error(f"the format is {line['format']!r}, and this labkit reads format {FORMAT}.")
        lines.append(line)
    return lines


def paths(out: Path) -> list[Path]:
    """List written.csv, then copies such as "written (1).csv". Editors' lock files are left out."""
    found = (path for path in out.glob("*[Ww]ritten*.csv") if not path.name.startswith((".", "~")))
    return sorted(found, key=lambda path: (path.name != "written.csv", path.name))


def read_all(out: Path) -> list[Line]:
    return [line for path in paths(out) for line in read(path)]
