"""Canvas's gradebook export. A blank cell erases a grade, so only the filled rows and columns are returned."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from labkit.settings import LabkitError, UsageError
from labkit_teach.course import Assignment
from labkit_teach.grading.final_grades import Gradebook, format_points
from labkit_teach.grading.gradebook import tables
from labkit_teach.grading.gradebook.roster import Grades, Results, Roster, Student
from labkit_teach.grading.gradebook.tables import Line, Table, normalize, number

KEYS = ("ID", "SIS User ID", "SIS Login ID", "Integration ID")
LABELS = ("student", "lastname", "firstname", "section")
RESERVED = re.compile(r"(current|final|override) (score|points|grade|status)", re.IGNORECASE)
PART = re.compile(r"(?<![\d.])0?(\d+[a-z])\b")
LAB = re.compile(r"\blab(?:kit|oratory)?[ _#-]*0?(\d+)(?![^\W_]|[.-]\d| [a-z]\b)")
OTHER_WORK = re.compile(r"\b(quiz|exam|test|midterm|pre|post|report|reading|survey|attendance|review|bonus)")


def is_export(table: Table) -> bool:
    cells = list(map(normalize, table.header.cells))
    return cells[:2] == ["student", "id"] or cells[:3] == ["lastname", "firstname", "id"]


def lab_of(part: str) -> str:
    return re.sub(r"\D+$", "", part)


@dataclass(frozen=True)
class Column:
    header: str
    possible: str
    index: int | None = None  # None for a new column

    @property
    def title(self) -> str:
        return re.sub(r" ?\(\d+\)$", "", normalize(self.header))

    def is_called(self, name: str) -> bool:
        is_its_id = self.header.strip().endswith(f"({name})")
        return is_its_id or normalize(name) in (self.title, normalize(self.header))


class Canvas(Roster):
    system = "canvas"

    def __init__(self, table: Table, chosen: str = "") -> None:
        if (section := table.index("Section")) is None:
            raise LabkitError(
                f"{table.header.where}: Canvas needs the column 'Section'. Export the gradebook again."
            )
        self.identity = section + 1
        possible = (line for line in table.lines if "points possible" in normalize(line.cells[0]))
        self.possible = next(possible, None)
        lines = [line for line in table.lines if line is not self.possible and not _is_posting(line)]
        super().__init__(table, [_student(table, line) for line in lines])
        maxima = self.possible.cells if self.possible else [""] * len(table.header.cells)
        self.columns = [
            Column(header, maximum, index)
            for index, (header, maximum) in enumerate(zip(table.header.cells, maxima, strict=True))
            if index >= self.identity and not _is_total(header, maximum)
        ]
        self.decimal = tables.decimal_mark(maxima[self.identity :])
        self.chosen = [column for column in self.columns if chosen and column.is_called(chosen)]
        if chosen and len(self.chosen) != 1:
            raise UsageError(
                f"--column {chosen!r} names {len(self.chosen) or 'none'} of the assignments in the roster. "
                f"Choose from {', '.join(repr(column.header) for column in self.columns)}."
            )

    def named_after(self, parts: Collection[str]) -> list[Column]:
        """Return the columns whose titles name exactly these parts, as in "Lab 2a: the cell"."""
        return [column for column in self._labs() if set(PART.findall(column.title)) == set(parts)]

    def _labs(self) -> list[Column]:
        return [column for column in self.columns if not OTHER_WORK.search(column.title)]

    def candidates(self, assignment: Assignment) -> list[Column]:
        labs = set(map(lab_of, assignment.parts))
        return (
            self.chosen
            or [column for column in self.columns if column.is_called(assignment.title)]
            or self.named_after(assignment.parts)
            or [c for c in self._labs() if set(LAB.findall(c.title)) == labs and not PART.search(c.title)]
        )

    def _column(self, assignment: Assignment, results: Results, book: Gradebook) -> Column:
        found = self.candidates(assignment)
        taken = [each for other in results if other is not assignment for each in self.candidates(other)]
        if len(found) == 1 and found[0] not in taken:
            column = found[0]
            possible = column.possible.strip()
            if self.possible and possible and (number(possible) is None or re.search(r",\d{3}$", possible)):
                raise LabkitError(
                    f"{self.possible.where}: the points possible in {column.header!r} are {possible!r}, "
                    "which is not a number such as 1000.00."
                )
            scale = f"scaled to {possible}" if number(possible) else "in labkit's points"
            book.notes.append(f"{assignment.title} goes in the column {column.header!r}, {scale}.")
            return column
        title = assignment.title
        while any(column.is_called(title) for column in self.columns):
            title = f"{title} - labkit"
        names = " or ".join(repr(column.header) for column in found)
        book.problems.append(
            f"No column is certainly {assignment.title}'s{f' (it could be {names})' if names else ''}, so the sheet "
            f"has a NEW column, {title!r}, and Canvas will offer to create it. To fill one of yours, use --column."
        )
        maximum = max((grade.out_of for grade in results[assignment].values()), default=0)
        return Column(tables.escape_formula(title), format_points(maximum, self.decimal))

    def _warn_of_dropped_grades(self, column: Column, book: Gradebook) -> None:
        if reserved := RESERVED.search(column.header):
            book.problems.append(
                f"Canvas's import drops the column {column.header!r}, because its title contains {reserved[0]!r}. "
                "Rename the assignment."
            )
        cells = (_present(column, student).strip() for student in self.students)
        if word := next((c for c in cells if re.match(r"(?i)(?!ex$|n/a$)[a-z]", c)), None):
            book.problems.append(
                f"The column {column.header!r} has grades such as {word!r}, so Canvas may drop partial scores. "
                "Set the assignment to display its grade as points."
            )

    def _cell(self, column: Column, student: Student, grades: Grades, book: Gradebook) -> str | None:
        """Return the cell to write, or None to leave Canvas's grade as it is."""
        grade = grades.get(student)
        present = _present(column, student).strip()
        if grade and grade.excused:
            return "EX"
        if not grade or grade.points is None:
            return None
        if normalize(present) == "ex" and not grade.overridden:
            book.problems.append(
                f"{student} is excused in Canvas, and stays so unless you override the grade."
            )
            return None
        cell = format_points(grade.scaled(number(column.possible)), self.decimal)
        if present and number(present) != number(cell):
            book.notes.append(f"{student}: {cell} replaces {present} in {column.header!r}.")
        return cell

    def write(self, path: Path, results: Results, book: Gradebook) -> None:
        columns = [(self._column(each, results, book), grades) for each, grades in results.items()]
        for column, _ in columns:
            self._warn_of_dropped_grades(column, book)
        header = self.table.header.cells[: self.identity]
        possible = self.possible.cells if self.possible else ["    Points Possible", *[""] * self.identity]
        rows = [
            [*header, *(column.header for column, _ in columns)],
            [*possible[: self.identity], *(column.possible for column, _ in columns)],
        ]
        for student in self.students:
            cells = {column: self._cell(column, student, grades, book) for column, grades in columns}
            if student.line and any(cells.values()):
                pairs = zip(header, student.line.cells, strict=False)
                identity = [tables.escape_formula(c) if normalize(name) in LABELS else c for name, c in pairs]
                rows.append(identity + [cell or _present(column, student) for column, cell in cells.items()])
        self.table.write(path, rows, ";" if self.table.delimiter == ";" else ",")


def _present(column: Column, student: Student) -> str:
    return student.line.cells[column.index] if student.line and column.index is not None else ""


def _is_total(header: str, maximum: str) -> bool:
    has_id = re.search(r"\(\d+\)\s*$", header)
    return "read only" in normalize(maximum) or bool(RESERVED.search(header) and not has_id)


def _is_posting(line: Line) -> bool:
    return all(re.fullmatch(r"(muted|manual posting.*)?", normalize(cell)) for cell in line.cells)


def _student(table: Table, line: Line) -> Student:
    user, *others = (table.cell(line, key) for key in KEYS)
    if not user.isdecimal():
        raise LabkitError(f"{line.where}: the ID {user!r} is not a whole number. Export the gradebook again.")
    name = table.cell(line, "Student") or f"{table.cell(line, 'LastName')}, {table.cell(line, 'FirstName')}"
    is_test = normalize(name) in ("student, test", "test student") and not others[0]
    return Student(user, name, (user, *filter(None, others)), line, is_real=not is_test)
