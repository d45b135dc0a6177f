"""Moodle's grading worksheet. It is returned whole, with only the grades changed, so that its comments survive."""

import re
from collections.abc import Sequence
from pathlib import Path

from labkit.settings import LabkitError, UsageError
from labkit_teach.grading.final_grades import Grade, Gradebook, format_points
from labkit_teach.grading.gradebook import tables
from labkit_teach.grading.gradebook.roster import Results, Roster, Student
from labkit_teach.grading.gradebook.tables import Line, Table, normalize, number

KEYS = ("Email address", "ID number", "Username")
SUBMITTED = "Last modified (submission)"
EDITABLE = "Grade can be changed"
HEADERS = ["Identifier", "Full name", *KEYS, "Status", "Group", "Grade", "Maximum Grade", "Due date"]
HEADERS += [EDITABLE, SUBMITTED]
DRAFT = ("draft", "entwurf", "brouillon", "borrador", "bozza", "rascunho", "concept")
PARTICIPANT = re.compile(r"\D+(\d+)")


def translations(pairs: Sequence[str]) -> dict[str, str]:
    """Map each of Moodle's English headers to its local name, from flags such as "Grade=Bewertung"."""
    names = {name: name for name in HEADERS}
    for pair in pairs:
        english, _, local = pair.partition("=")
        name = next((name for name in HEADERS if normalize(name) == normalize(english)), None)
        if not name or not local.strip():
            raise UsageError(
                f"--header {pair!r} must be ENGLISH=YOURS, where ENGLISH is one of {', '.join(HEADERS)}."
            )
        names[name] = local.strip()
    return names


def is_worksheet(table: Table) -> bool:
    """Recognize a worksheet in any language: each row starts with a word and a number."""
    if table.index("Identifier") is not None:
        return True
    return bool(table.lines) and all(re.fullmatch(r"\D+\d+", line.cells[0].strip()) for line in table.lines)


class Moodle(Roster):
    system = "moodle"

    def __init__(self, table: Table, names: dict[str, str]) -> None:
        self.table = table
        self.names = names
        where = table.header.where
        headers = ", ".join(map(repr, table.header.cells))
        for name, local in names.items():
            if name != local and table.index(local) is None:
                raise UsageError(f"{where}: no column is called {local!r}; there are {headers}.")
        in_english = table.index("Identifier") is not None
        if table.index("Scale") is not None:
            raise LabkitError(f"{where}: this assignment is graded on a scale. Give it points in Moodle.")
        if in_english and table.index("Last modified (grade)") is None and names["Grade"] == "Grade":
            raise LabkitError(
                f"{where}: Moodle needs the column 'Last modified (grade)'. Download the worksheet again."
            )
        needed = ["Grade"] if in_english else ["Grade", "Maximum Grade"]
        if missing := [name for name in needed if not self._has(name)]:
            flags = " ".join(f'--header "{name}=..."' for name in missing)
            raise LabkitError(
                f"{where}: no column is called {missing[0]!r}. If this is Moodle's worksheet in another language, "
                f"name its columns with {flags}. It has {headers}."
            )
        super().__init__(table, [self._student(line) for line in table.lines])

    def _cell(self, line: Line, name: str) -> str:
        return self.table.cell(line, self.names[name])

    def _has(self, name: str) -> bool:
        return self.table.index(self.names[name]) is not None

    def _student(self, line: Line) -> Student:
        identifier = self._cell(line, "Identifier") or line.cells[0].strip()
        if not (found := PARTICIPANT.fullmatch(identifier)):
            raise LabkitError(f"{line.where}: the identifier {identifier!r} is not like 'Participant 771'.")
        maximum = self._cell(line, "Maximum Grade")
        if self._has("Maximum Grade") and not number(maximum):
            raise LabkitError(f"{line.where}: the maximum grade {maximum!r} is not a positive number.")
        addresses = [cell.strip() for cell in line.cells[:5] if re.fullmatch(r"\S+@\S+", cell.strip())]
        keys = (found[1], identifier, *addresses, *(self._cell(line, key) for key in KEYS))
        # In any language, an extension is the only date in a status: "... - Extension granted until: Friday, ...".
        states = self._cell(line, "Status").split(" - ")
        dated = [state for state in states if re.search(r"\d{4}|\d[/.]\d+[/.]\d", state)]
        deadlines = [*(state.split(": ", 1)[-1] for state in dated), self._cell(line, "Due date")]
        return Student(
            id=found[1],
            name=self._cell(line, "Full name") or identifier,
            keys=tuple(filter(None, keys)),
            line=line,
            group=self._cell(line, "Group"),
            submitted=self._cell(line, SUBMITTED).strip("- ") if self._has(SUBMITTED) else None,
            deadlines=tuple(text.strip("- ") for text in deadlines if text.strip("- ")),
            is_draft=normalize(states[0]).startswith(DRAFT),
        )

    def _grade(self, student: Student, line: Line, grade: Grade | None, book: Gradebook) -> str | None:
        if grade and grade.excused:
            book.problems.append(
                f"{student} is excused, which a worksheet cannot say. Exclude the grade in Moodle."
            )
        if not grade or grade.points is None:
            return None
        if normalize(self._cell(line, EDITABLE)) == "no":
            book.problems.append(f"{student}: Moodle has locked this grade, so it is unchanged.")
            return None
        maximum = self._cell(line, "Maximum Grade")
        present = self._cell(line, "Grade")
        limit = number(maximum)
        points = grade.scaled(limit)
        if limit and round(points, 2) > limit:
            book.problems.append(
                f"{student}: Moodle skips a grade above {maximum}, so that is written instead of {points:g}."
            )
            points = limit
        cell = format_points(points, tables.decimal_mark([maximum]))
        if present and number(present) != number(cell):
            book.notes.append(f"{student}: {cell} replaces {present}.")
        return cell

    def write(self, path: Path, results: Results, book: Gradebook) -> None:
        grades = next(iter(results.values()), {})  # a worksheet has at most one assignment
        for assignment in results:
            limit = self._cell(self.table.lines[0], "Maximum Grade")
            scale = f"scaled to {limit}" if limit else "in labkit's points, as the worksheet gives no maximum"
            book.notes.append(f"{assignment.title} goes in the column {self.names['Grade']!r}, {scale}.")
        rows = [self.table.header.cells]
        graded, named = (self.table.index(self.names[name]) for name in ("Grade", "Full name"))
        for student, line in zip(self.students, self.table.lines, strict=True):
            rows.append(cells := list(line.cells))
            if graded is not None and (cell := self._grade(student, line, grades.get(student), book)):
                cells[graded] = cell
            if named is not None:
                cells[named] = tables.escape_formula(cells[named])
        self.table.write(path, rows, ",")
