"""Work out every grade, and write the final sheet and the uploads."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from labkit import sheets
from labkit.course import Assignment, Course
from labkit.grading.gradebook import feedback, inputs, lateness, policies, scope, scoring
from labkit.grading.gradebook.grades import Grade, Gradebook
from labkit.grading.gradebook.matching import Register
from labkit.grading.gradebook.policies import Entry
from labkit.grading.gradebook.roster import Marked, Student
from labkit.grading.gradebook.tables import plain, spell
from labkit.grading.rows import Row

FORMAT = 1
COLUMNS = "student id assignment earned grade out_of unmarked adjustments held format"
SHEET, ZIP = "upload/grades.csv", "upload/feedback.zip"


def apply(course: Course, out: Path, rows: Sequence[Row]) -> Gradebook:
    """The rows must have their written marks. If an input is bad, no outdated upload is left to be imported."""
    for name in (SHEET, ZIP):
        (out / name).unlink(missing_ok=True)
    book, (choices, roster, entries) = Gradebook(), inputs.load(out)
    policies.start(out / inputs.FOLDER)
    register = Register(roster, rows, entries, book)
    assignments = scope.marked(course, rows, roster, choices, book)
    own = _share_out(course, assignments, entries, register, book)
    marked: list[tuple[Assignment, dict[Student, Grade]]] = []
    for assignment in assignments:
        grades, untimed = {}, 0
        for student in register.students:
            theirs, lines = register.rows.get(student, []), own[assignment, student]
            if not (lines or any(row.part in (*assignment.parts, "") for row in theirs)):
                if theirs and roster:
                    book.problems.append(f"{student} handed in no part of {assignment.title}.")
                continue
            grade = Grade(student.id, student.name, assignment.title, senders={row.person for row in theirs})
            scoring.add_up(grade, course, assignment, theirs, lines)
            untimed += not lateness.deduct(grade, assignment, student, lines, choices.zone or course.timezone)
            scoring.settle(grade, lines)
            grades[student] = grade
        marked.append((assignment, grades))
        if untimed:
            book.problems.append(
                f"{assignment.title}: nothing says when {untimed} hand-in(s) came, so they lose nothing for "
                "lateness. Give times in gradebook/times.csv."
            )
    _conclude(book, marked, bool(roster))
    sheets.write(out / "final-grades.csv", COLUMNS.split(), map(_line, book.grades))
    if roster:
        roster.write(out / SHEET, marked, book)
        feedback.write(out / ZIP, out, roster.system, marked, book)
        book.notes.append(f"Anyone without a certain grade keeps what they have in {roster.system.title()}.")
    return book


def _meant(course: Course, assignments: Sequence[Assignment], entry: Entry) -> list[Assignment]:
    def fits(each: Assignment) -> bool:
        parts = [course.parts[name] for name in each.parts]
        asked = [
            plain(n) for p in parts for n in (*(t.exercise for t in p.tasks), *(q.name for q in p.questions))
        ]
        return (
            (not entry.assignment or scope.is_called(each, entry.assignment))
            and (not entry.part or plain(entry.part) in each.parts)
            and (len(assignments) == 1 or not entry.exercise or plain(entry.exercise) in asked)
        )

    return [each for each in assignments if fits(each)]


def _share_out(
    course: Course,
    assignments: Sequence[Assignment],
    entries: Sequence[Entry],
    register: Register,
    book: Gradebook,
) -> dict[tuple[Assignment, Student], list[Entry]]:
    """The lines that concern each grade."""
    own = defaultdict(list)
    for entry in entries:
        if entry.kind == "people" or not (student := register.find(entry)):
            continue
        meant = _meant(course, assignments, entry)
        if not meant or (len(meant) > 1 and entry.kind in ("excuses", "overrides")):
            what = " ".join(filter(None, (entry.assignment, entry.part, entry.exercise)))
            cause = "name the assignment, as there are several" if meant else f"{what!r} is not graded here"
            graded = "; ".join(f"{each.name}, of {' and '.join(each.parts)}" for each in assignments)
            book.problems.append(f"{entry.where}: {cause} ({graded}), so the line is not used.")
            continue
        for each in meant:
            names_a_part = len(each.parts) > 1 and plain(entry.assignment) in set(each.parts) - {
                plain(each.name)
            }
            part = entry.part or (
                entry.assignment if names_a_part and entry.kind in ("excuses", "overrides") else ""
            )
            if entry.kind in ("excuses", "overrides") or register.rows.get(student):
                own[each, student].append(replace(entry, part=part))
    return own


def _conclude(book: Gradebook, marked: Marked, is_uploaded: bool) -> None:
    """Gather the grades, and say which of them need a person."""
    for assignment, grades in marked:
        owners = Counter(person for grade in grades.values() for person in grade.senders)
        for student, grade in grades.items():
            grade.shared = any(owners[person] > 1 for person in grade.senders)
            book.grades.append(grade)
            if grade.held and (is_uploaded or grade.rows):
                book.problems.append(f"{student} has no grade for {assignment.title} yet. {grade.held}")
            elif grade.points and round(grade.points, 2) > grade.out_of:
                book.problems.append(
                    f"{student} has {spell(grade.points)} of {spell(grade.out_of)} for {assignment.title}, "
                    "by an override. If you meant the gradebook's points, write a share such as 85%."
                )
    given = [grade for grade in book.grades if grade.points is not None and is_uploaded]
    if waiting := sum(grade.unmarked for grade in given):
        book.problems.append(
            f"PROVISIONAL: {waiting} written answer(s) are not marked, and earn nothing in {SHEET} until they are. "
            "Mark them, and upload after that."
        )
    if doubted := [g.student for g in given if not g.overridden and any(row.looks for row in g.rows)]:
        book.problems.append(f"Before you upload, see why these need a look: {'; '.join(doubted)}.")


def _line(grade: Grade) -> list[object]:
    points = "EX" if grade.excused else "" if grade.points is None else spell(grade.points)
    earned = "" if grade.points is None else spell(grade.earned)
    adjustments = "; ".join(map(str, grade.adjustments))
    who = [grade.student, grade.person, grade.assignment]
    return [*who, earned, points, spell(grade.out_of), grade.unmarked, adjustments, grade.held, FORMAT]
