"""Read the instructor's files: people, times, extensions, excuses and overrides. labkit never rewrites them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from labkit.settings import LabkitError
from labkit.support import sheets
from labkit_teach.grading.final_grades import Item
from labkit_teach.grading.gradebook import tables, times
from labkit_teach.grading.gradebook.tables import normalize, number
from labkit_teach.grading.rows import digest

COLUMNS = {
    "people": ("hand_in", "student"),
    "times": ("student", "assignment", "time"),
    "extensions": ("student", "assignment", "until", "days", "reason"),
    "excuses": ("student", "assignment", "part", "reason"),
    "overrides": ("student", "assignment", "part", "exercise", "points", "reason"),
}
REQUIRED = {"people": ("hand_in",), "times": ("time",), "overrides": ("points", "reason")}
NOTE_HEADERS = ("note", "remark", "name")
WAIVED = "waived"


@dataclass(frozen=True)
class Entry:
    """One decision: a line of one of the files, or a submission time in Moodle's worksheet."""

    kind: str  # the file's name, or "roster"
    where: str
    student: str
    hand_in: str = ""
    assignment: str = ""
    part: str = ""
    exercise: str = ""
    time: str = ""
    until: str = ""  # a time, or WAIVED
    days: float = 0
    points: float = 0
    out_of: float = 0  # what `points` is out of; 100 for a percentage
    reason: str = ""
    note: str = ""  # the reason and the cells of any notes columns
    key: str = ""  # a digest of the decision, whatever its note and however a spreadsheet formats it
    stale: str = ""  # what has changed since the decision was made
    error: str = ""  # why it cannot be applied

    @property
    def sets_points(self) -> bool:
        return self.kind in ("excuses", "overrides")

    def covers(self, item: Item) -> bool:
        return self.part in ("", item.part) and self.exercise in ("", normalize(item.name))

    def points_of(self, maximum: float) -> float:
        return self.points * maximum / self.out_of if maximum and self.out_of else self.points


def create_files(folder: Path) -> None:
    """Create each missing file, with only its header."""
    for kind, columns in COLUMNS.items():
        if not (folder / f"{kind}.csv").exists():
            sheets.write(folder / f"{kind}.csv", columns, [])


def _parse(kind: str, cells: dict[str, str], date_order: str) -> dict:
    """Validate a line's cells, and return those that make up the decision in a normalized form."""
    for name in ("student", *REQUIRED.get(kind, ())):
        if not cells[name]:
            raise ValueError(f"the cell under {name!r} is empty")
    if kind == "extensions" and bool(cells["until"]) == bool(cells["days"]):
        raise ValueError("fill in either 'until' or 'days'")
    values: dict = {name: normalize(cell) for name, cell in cells.items() if cell and name != "reason"}
    if points := values.get("points"):
        values |= {"points": number(points.removesuffix("%")), "out_of": 100 if points.endswith("%") else 0}
        if values["points"] is None:
            raise ValueError(
                f"the points {points!r} must be the new points, without a sign, or a share such as 80%"
            )
    if days := values.get("days"):
        values["days"] = number(days) or 0
        if not 0 < values["days"] < 1000:
            raise ValueError(f"the days {days!r} are not a number between 0 and 1000")
    for name in ("time", "until"):
        if name in values and (name, values[name]) != ("until", WAIVED):
            values[name] = times.read(cells[name], None, date_order, whole_day=name == "until").isoformat()
    return values


def _read_file(path: Path, kind: str, date_order: str) -> Iterator[Entry]:
    columns = COLUMNS[kind]
    table = tables.read(path, lambda cells: "student" in cells, f"the header must be {','.join(columns)}.")
    headers = list(map(normalize, table.header.cells))
    for header in headers:
        if header not in columns and not header.startswith(NOTE_HEADERS):
            raise LabkitError(
                f"{table.header.where}: {header!r} is none of {', '.join(columns)}. Call a column of your own 'notes'."
            )
    for line in table.lines:
        cells = {name: sheets.unescape(table.cell(line, name)) for name in columns}
        try:
            values = _parse(kind, cells, date_order)
        except ValueError as error:
            raise LabkitError(f"{line.where}: {error}.") from None
        pairs = zip(headers, line.cells, strict=True)
        notes = [cell for header, cell in pairs if header.startswith(("reason", "note", "remark"))]
        key = digest(kind, repr(values))
        values |= {name: cells[name] for name in ("student", "hand_in", "reason") if name in cells}
        yield Entry(kind, line.where, note=normalize(" ".join(notes)), key=key, **values)


def read(folder: Path, date_order: str) -> Iterator[Entry]:
    for kind in COLUMNS:
        if tables.has_text(path := folder / f"{kind}.csv"):
            yield from _read_file(path, kind, date_order)
