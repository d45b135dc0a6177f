"""The base class of Canvas's gradebook export and Moodle's grading worksheet."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from labkit.settings import LabkitError
from labkit_teach.course import Assignment
from labkit_teach.grading.final_grades import Grade, Gradebook
from labkit_teach.grading.gradebook.tables import Line, Table


@dataclass(frozen=True)
class Student:
    id: str
    name: str
    keys: tuple[str, ...]  # every id, login and e-mail address
    line: Line | None = field(default=None, compare=False)
    group: str = ""
    submitted: str | None = None  # the time as Moodle prints it; None if the roster has no such column
    deadlines: tuple[str, ...] = ()  # the student's own, from Moodle's extensions and overrides
    is_draft: bool = False
    is_real: bool = True  # Canvas adds a test student

    def __str__(self) -> str:
        return self.name if self.name == self.id else f"{self.name} ({self.id})"


Grades = Mapping[Student, Grade]
Results = Mapping[Assignment, Grades]


class Roster(ABC):
    system: str

    def __init__(self, table: Table, students: list[Student]) -> None:
        self.table = table
        self.students = students
        seen = set()
        for student in students:
            if student.line and student.id in seen:
                raise LabkitError(f"{student.line.where}: the id {student.id} is on an earlier line too.")
            seen.add(student.id)
        if not students:
            raise LabkitError(f"{table.header.where}: there is no student below the header.")

    @abstractmethod
    def write(self, path: Path, results: Results, book: Gradebook) -> None:
        """Write the sheet to import, and note in `book` what was filled in and what was left unchanged."""
