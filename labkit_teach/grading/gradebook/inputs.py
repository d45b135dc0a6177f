"""Read and save the `gradebook` folder: the roster, the flags given with it, and the instructor's own files."""

from dataclasses import replace
from pathlib import Path

from labkit.settings import LabkitError, UsageError
from labkit.support import files
from labkit_teach.course import Course
from labkit_teach.grading.gradebook import canvas, entries, moodle, scope, tables
from labkit_teach.grading.gradebook.choices import Choices
from labkit_teach.grading.gradebook.roster import Roster
from labkit_teach.grading.rows import digest

FOLDER = "gradebook"
ROSTER, CHOICES = f"{FOLDER}/roster.csv", f"{FOLDER}/choices.json"
UNKNOWN_FORMAT = (
    "this is neither Canvas's gradebook export, which starts Student,ID or LastName,FirstName,ID, "
    "nor Moodle's grading worksheet, whose rows start like 'Participant 771'."
)


def _table(out: Path, given: Path | None) -> tables.Table | None:
    """Read the given roster, or else the stored one."""
    if given and not given.is_file():
        raise UsageError(f"The roster {given} is not a file.")
    path = given or out / ROSTER
    if not path.exists():
        return None
    return tables.read(path, lambda cells: sum(map(bool, cells)) > 2, UNKNOWN_FORMAT)


def _roster(table: tables.Table | None, choices: Choices) -> Roster | None:
    if not table:
        return None
    if canvas.is_export(table):
        return canvas.Canvas(table, choices.column)
    if not moodle.is_worksheet(table):
        raise LabkitError(f"{table.header.where}: {UNKNOWN_FORMAT}")
    named = [f"Grade={choices.column}"] if choices.column else []
    return moodle.Moodle(table, moodle.translations([*named, *choices.headers]))


def load(out: Path) -> tuple[Choices, Roster | None, list[entries.Entry]]:
    """Return the stored flags, the roster and the decisions, which include the roster's submission times."""
    choices = Choices.load(out / CHOICES)
    roster = _roster(_table(out, None), choices)
    lines = list(entries.read(out / FOLDER, choices.date_order))
    for student in roster.students if roster and roster.system == "moodle" else []:
        time = student.submitted or ""
        lines.append(entries.Entry("roster", ROSTER, student.id, time=time, key=digest(student.id, time)))
    return choices, roster, lines


def canvas_ids(out: Path, roster: Path | None) -> set[str]:
    table = _table(out, roster)
    return {each.id for each in canvas.Canvas(table).students} if table and canvas.is_export(table) else set()


def assigned_parts(course: Course, out: Path, given: Choices) -> set[str]:
    """Return the parts of the assignments that --assignment names, now or on an earlier run."""
    names = given.assignments or Choices.load(out / CHOICES).assignments
    return {part for each in scope.called(course, names) for part in each.parts}


def validate(
    course: Course, out: Path, roster: Path | None, given: Choices, is_new_assignment: bool
) -> Choices:
    """Check every input without writing anything, and return the stored flags updated with those given."""
    stored = Choices.load(out / CHOICES)
    if roster and is_new_assignment:
        stored = replace(stored, assignments=[], column="", filled=[])
    choices = stored.updated(given)
    scope.require_known(course, choices.assignments)
    choices.zone  # noqa: B018
    if not _roster(_table(out, roster), choices) and (choices.column or choices.headers):
        raise UsageError("--column and --header need --roster.")
    list(entries.read(out / FOLDER, choices.date_order))
    return replace(choices, filled=[]) if roster else choices


def save(out: Path, roster: Path | None, choices: Choices) -> None:
    if roster:
        with files.replacing(out / ROSTER) as draft:
            draft.write_bytes(roster.read_bytes())
    choices.save(out / CHOICES)
