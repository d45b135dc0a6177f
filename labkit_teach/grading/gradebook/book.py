"""Compute every grade, and write final-grades.csv and the uploads."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from labkit.support import sheets
from labkit_teach.course import Assignment, Course
from labkit_teach.grading.final_grades import Grade, Gradebook, format_points
from labkit_teach.grading.gradebook import decisions, entries, feedback, inputs, lateness, scope, scoring
from labkit_teach.grading.gradebook.choices import Choices
from labkit_teach.grading.gradebook.history import History
from labkit_teach.grading.gradebook.matching import Register
from labkit_teach.grading.gradebook.roster import Results, Student
from labkit_teach.grading.rows import Row

FORMAT = 1
COLUMNS = "student id assignment earned grade out_of unmarked adjustments held format"
SHEET, ZIP = "upload/grades.csv", "upload/feedback.zip"


def apply(course: Course, out: Path, rows: Sequence[Row], history: History) -> Gradebook:
    """Grade rows that already have their written scores. After an error, no outdated upload remains."""
    for name in (SHEET, ZIP):
        (out / name).unlink(missing_ok=True)
    book = Gradebook()
    choices, roster, lines = inputs.load(out)
    entries.create_files(out / inputs.FOLDER)
    uploaded, filled = scope.uploaded(course, rows, roster, choices, book)
    if filled != choices.filled:
        replace(choices, filled=filled).save(out / inputs.CHOICES)
    assignments = [*uploaded, *scope.others(course, rows, uploaded, book)]
    register = Register(roster, rows, lines, book)
    allocated = decisions.allocate(lines, assignments, uploaded, course, register, history)
    results = {each: _grades(course, each, register, allocated, choices, history) for each in assignments}
    book.grades = [grade for grades in results.values() for grade in grades.values()]
    book.changes = list(history.changes(book.grades))
    history.save()
    sheets.write(out / "final-grades.csv", COLUMNS.split(), map(_line, book.grades))
    _warn_of_grades(book, results)
    if roster:
        results = {each: results[each] for each in uploaded}
        _warn_before_upload(book, results, register)
        roster.write(out / SHEET, results, book)
        feedback.write(out / ZIP, out, roster.system, results, book)
        book.notes.append(
            f"Import {out / SHEET} and {out / ZIP} into {roster.system.title()}. "
            "A student whose grade is held keeps what they have there."
        )
    return book


def _grades(
    course: Course,
    assignment: Assignment,
    register: Register,
    allocated: Mapping[tuple[Assignment, Student], Sequence[entries.Entry]],
    choices: Choices,
    history: History,
) -> dict[Student, Grade]:
    grades = {}
    untimed = 0
    zone = choices.zone or course.timezone
    for student in register.students:
        submitted = register.rows.get(student, [])
        rows = [row for row in submitted if scope.concerns(row, assignment)]
        lines = allocated.get((assignment, student), [])
        if rows or any(line.sets_points and not line.error for line in lines):
            grade = Grade(student.id, student.name, assignment.title)
            grade.senders = {row.person for row in submitted}
            parts = scoring.select_parts(grade, course, assignment, rows)
            decided = list(decisions.compare(lines, grade, rows, history))
            scoring.add_up(grade, parts, [row for row in rows if not row.part], decided)
            untimed += not lateness.deduct(grade, assignment, student, decided, zone, choices.date_order)
            scoring.finalize(grade, decided, [line.error for line in lines if line.error])
            grades[student] = grade
    owners = Counter(person for grade in grades.values() for person in grade.senders)
    for grade in grades.values():
        grade.shared = any(owners[person] > 1 for person in grade.senders)
    if untimed:
        register.book.problems.append(
            f"{assignment.title}: nothing says when {untimed} submission(s) arrived, so they have no late penalty. "
            "Give the times in gradebook/times.csv."
        )
    return grades


def _warn_of_grades(book: Gradebook, results: Results) -> None:
    for assignment, grades in results.items():
        for student, grade in grades.items():
            if grade.held:
                book.problems.append(f"{student} has no grade for {assignment.title} yet. {grade.held}")
            elif grade.points and round(grade.points - grade.out_of, 2) > 0:
                book.problems.append(
                    f"{student} has {grade} for {assignment.title}, by an override. "
                    "If you meant the gradebook's points, write a share such as 85%."
                )


def _warn_before_upload(book: Gradebook, results: Results, register: Register) -> None:
    for student in register.students:
        rows = register.rows.get(student, [])
        missing = [each.title for each, grades in results.items() if student not in grades or not rows]
        if student.is_real and len(missing) == len(results) and not any(row.is_recent for row in rows):
            book.absent.append(str(student))
        elif rows and missing:
            book.problems.append(f"{student} handed in something, but no part of {' or '.join(missing)}.")
        if rows and student.is_draft:
            book.problems.append(
                f"{student}'s work is a draft in Moodle, and was not submitted. It is graded anyway."
            )
    given = [grade for grades in results.values() for grade in grades.values() if grade.points is not None]
    if unscored := sum(grade.unscored for grade in given):
        book.problems.append(
            f"The grades are PROVISIONAL: {unscored} written answer(s) have no score yet, and count as 0. "
            "Score them before you upload."
        )
    if flagged := [each.student for each in given if not each.overridden and any(r.looks for r in each.rows)]:
        book.problems.append(
            f"Before you upload, see why these need a look: {'; '.join(dict.fromkeys(flagged))}."
        )


def _line(grade: Grade) -> list[object]:
    points = ["", "EX" if grade.excused else ""]
    if grade.points is not None:
        points = [format_points(grade.earned), format_points(grade.points)]
    notes = [grade.unscored, "; ".join(map(str, grade.adjustments)), grade.held, FORMAT]
    return [grade.student, grade.person, grade.assignment, *points, format_points(grade.out_of), *notes]
