"""Which assignments a set of hand-ins is for. One stray notebook must not change another assignment's grades."""

from collections.abc import Collection, Sequence
from itertools import groupby

from labkit.course import Assignment, Course
from labkit.grading.gradebook.canvas import Canvas, lab_of
from labkit.grading.gradebook.choices import Choices
from labkit.grading.gradebook.grades import Gradebook
from labkit.grading.gradebook.moodle import Moodle
from labkit.grading.gradebook.roster import Roster
from labkit.grading.gradebook.tables import plain
from labkit.grading.rows import Row
from labkit.settings import UsageError


def is_called(assignment: Assignment, name: str) -> bool:
    return plain(name) in (plain(assignment.name), plain(assignment.title), *assignment.parts)


def named(course: Course, names: Sequence[str]) -> list[Assignment]:
    for name in names:
        if not any(is_called(each, name) for each in course.assignments):
            choice = ", ".join(each.name for each in course.assignments)
            raise UsageError(f"There is no assignment {name!r}; choose from {choice}.")
    return [each for each in course.assignments if any(is_called(each, name) for name in names)]


def _people(rows: Sequence[Row], parts: Collection[str]) -> int:
    return len({row.person for row in rows if row.part in parts})


def _family(course: Course, assignment: Assignment) -> str:
    """The parts of a lab that course.toml does not mention may have been set together."""
    return assignment.name if assignment in course.syllabus.assignments else f"Lab {lab_of(assignment.name)}"


def _handed_in(course: Course, rows: Sequence[Row]) -> list[Assignment]:
    counts = {each: _people(rows, each.parts) for each in course.assignments}
    most = max(counts.values(), default=0)
    found = [each for each, count in counts.items() if count and 2 * count >= most]
    if not any(row.origin.system for row in rows):
        return found
    exported = {
        _family(course, each) for each in found if counts[each] == most
    }  # an export is of one assignment
    return [each for each in found if _family(course, each) in exported]


def _joined(assignments: Sequence[Assignment], title: str) -> Assignment:
    parts = tuple(part for each in assignments for part in each.parts)
    return Assignment(title, title, parts) if len(assignments) > 1 else assignments[0]


def _by_column(course: Course, found: Sequence[Assignment], canvas: Canvas) -> list[Assignment]:
    """Parts are joined where Canvas has one column for their lab, and none for each."""
    assignments = []
    for title, members in groupby(found, lambda each: _family(course, each)):
        whole = _joined(family := list(members), title)
        apart = any(canvas.named_after(each.parts) for each in family) or not canvas.candidates(whole)
        assignments += family if apart else [whole]
    return assignments


def marked(
    course: Course, rows: Sequence[Row], roster: Roster | None, choices: Choices, book: Gradebook
) -> list[Assignment]:
    found = named(course, choices.assignments) or _handed_in(course, rows)
    if len(found) > 1 and (isinstance(roster, Moodle) or choices.column):
        titles = " and ".join(each.title for each in found)
        if set(found) & set(course.syllabus.assignments):
            book.problems.append(
                f"There is one column for {titles}, so it is not filled. Choose with --assignment."
            )
            return []
        found = [_joined(found, titles)]
    elif isinstance(roster, Canvas):
        found = _by_column(course, found, roster)
    book.notes += [
        f"{each.title} adds up parts {', '.join(each.parts)}." for each in found if len(each.parts) > 1
    ]
    if not roster:
        return found + [
            each for each in course.assignments if each not in found and _people(rows, each.parts)
        ]
    for part in sorted({row.part for row in rows} - {""} - {part for each in found for part in each.parts}):
        book.problems.append(
            f"Part {part}, which {_people(rows, [part])} handed in, counts towards no grade here. "
            "If it should, name it with --assignment."
        )
    return found
