"""Decide which assignments a batch is for. A stray notebook must not change another assignment's grades."""

from collections.abc import Collection, Sequence
from itertools import groupby

from labkit.settings import UsageError
from labkit_teach.course import Assignment, Course
from labkit_teach.course.parts import part_order
from labkit_teach.grading.final_grades import Gradebook
from labkit_teach.grading.gradebook.canvas import Canvas, lab_of
from labkit_teach.grading.gradebook.choices import Choices
from labkit_teach.grading.gradebook.moodle import Moodle
from labkit_teach.grading.gradebook.roster import Roster
from labkit_teach.grading.gradebook.tables import normalize
from labkit_teach.grading.rows import Row


def is_called(assignment: Assignment, name: str) -> bool:
    return normalize(name) in (normalize(assignment.name), normalize(assignment.title), *assignment.parts)


def concerns(row: Row, assignment: Assignment) -> bool:
    """Tell whether a row may belong to an assignment. An unrecognized file may be any part of its batch."""
    return bool(set([row.part] if row.part else row.among or assignment.parts) & set(assignment.parts))


def called(course: Course, names: Sequence[str]) -> list[Assignment]:
    return [each for each in course.assignments if any(is_called(each, name) for name in names)]


def require_known(course: Course, names: Sequence[str]) -> None:
    for name in names:
        if not called(course, [name]):
            choice = ", ".join(each.name for each in course.assignments)
            raise UsageError(f"There is no assignment {name!r}; choose from {choice}.")


def _student_count(rows: Sequence[Row], parts: Collection[str]) -> int:
    return len({row.person for row in rows if row.part in parts})


def _family(course: Course, assignment: Assignment) -> str:
    """Name the assignment, or its lab if course.toml does not list it, because those parts may be set together."""
    return assignment.name if assignment in course.syllabus.assignments else f"Lab {lab_of(assignment.name)}"


def _common(assignments: Sequence[Assignment], rows: Sequence[Row], share: float = 0.5) -> list[Assignment]:
    """Return the assignments with at least `share` times as many students as the most common one."""
    counts = {each: _student_count(rows, each.parts) for each in assignments}
    return [each for each, count in counts.items() if count and count >= share * max(counts.values())]


def _latest(course: Course, rows: Sequence[Row]) -> list[Assignment]:
    """Return the assignments of the last batch. An export has one, and a plain folder may have several."""
    recent = [row for row in rows if row.is_recent and row.part] or rows
    leading = _common(course.assignments, recent, 1 if any(row.origin.system for row in recent) else 0.5)
    return [
        each
        for family in dict.fromkeys(_family(course, each) for each in leading)
        for each in _common([each for each in course.assignments if _family(course, each) == family], rows)
    ]


def _joined(assignments: Sequence[Assignment], title: str) -> Assignment:
    parts = tuple(part for each in assignments for part in each.parts)
    return Assignment(title, title, parts) if len(assignments) > 1 else assignments[0]


def _by_column(course: Course, found: Sequence[Assignment], canvas: Canvas) -> list[Assignment]:
    """Join the parts of a lab if Canvas has one column for the lab, and none for the parts."""
    assignments = []
    for title, members in groupby(found, lambda each: _family(course, each)):
        whole = _joined(family := list(members), title)
        apart = any(canvas.named_after(each.parts) for each in family) or not canvas.candidates(whole)
        assignments += family if apart else [whole]
    return assignments


def _in_one_column(course: Course, found: Sequence[Assignment], book: Gradebook) -> list[Assignment]:
    titles = " and ".join(each.title for each in found)
    if len(found) > 1 and set(found) & set(course.syllabus.assignments):
        book.problems.append(
            f"There is one column for {titles}, so it is not filled. Choose with --assignment."
        )
        return []
    return [_joined(found, titles)] if found else []


def uploaded(
    course: Course, rows: Sequence[Row], roster: Roster | None, choices: Choices, book: Gradebook
) -> tuple[list[Assignment], list[str]]:
    """Return the assignments to upload, and the names that a single-column roster is tied to from now on."""
    require_known(course, choices.assignments)
    found = called(course, choices.assignments) or _latest(course, rows)
    if not (isinstance(roster, Moodle) or choices.column):
        return _by_column(course, found, roster) if isinstance(roster, Canvas) else found, []
    families = sorted({_family(course, each) for each in found})
    if choices.filled and not set(choices.filled) & set(families):
        book.problems.append(
            f"The roster's column was for {' and '.join(choices.filled)}, so it is not filled. Give --roster again."
        )
        return [], choices.filled
    return _in_one_column(course, found, book), families


def others(
    course: Course, rows: Sequence[Row], chosen: Sequence[Assignment], book: Gradebook
) -> list[Assignment]:
    """Return the assignments of earlier batches, which keep their grades, and report any stray part."""
    taken = {part for each in chosen for part in each.parts}
    earlier = _common(course.assignments, [row for row in rows if not row.is_recent])
    for each in (each for each in chosen if len(each.parts) > 1):
        book.notes.append(f"{each.title} adds up parts {', '.join(each.parts)}.")
    recent = [row for row in rows if row.is_recent]
    for part in sorted({row.part for row in recent} - {""} - taken, key=part_order):
        book.problems.append(
            f"Part {part}, which {_student_count(recent, [part])} handed in, is not "
            "part of this batch's assignment, and is not uploaded. If it should be, name it with --assignment."
        )
    return [each for each in earlier if not taken & set(each.parts)]
