"""Add up one student's grade for one assignment, with its excuses and overrides."""

from collections.abc import Sequence

from labkit_teach.course import Assignment, Course
from labkit_teach.grading.final_grades import Adjustment, Grade, Item, format_share
from labkit_teach.grading.gradebook.entries import Entry
from labkit_teach.grading.rows import Row, digest

ADVICE = "Fix that and grade again, or give the points in gradebook/overrides.csv."
CONFIRM = "Correct or delete the line, or edit its reason to confirm it."
GRANTED = "granted by your instructor"


def _items(row: Row) -> list[Item]:
    items = []
    for task in row.tasks:
        result = row.exercises.get(task.exercise, {})
        verdict = result.get("verdict", "")
        if verdict == "wrong" and result.get("share"):
            verdict = f"{result['share']:.0%} correct"
        earned = result.get("points", 0)
        items.append(Item(row.part, task.exercise, earned, task.points, row.version, verdict))
    for question in row.questions:
        answer = row.written.get(question.name) or row.extra
        earned = row.score(question.name).points or 0
        items.append(Item(row.part, question.name, earned, question.points, answer and digest(answer), ""))
    return items


def select_parts(grade: Grade, course: Course, assignment: Assignment, rows: Sequence[Row]) -> list[Row]:
    """Fill in the grade's rows, items and maximum. Return a row for each part, "missing" if it was not submitted."""
    counted = [row for row in rows if row.part in assignment.parts and row.status != "superseded"]
    present = {row.part for row in counted if not row.is_gone}
    grade.rows = [row for row in counted if not (row.is_gone and row.part in present)]
    submitted = {row.part: row for row in grade.rows}
    parts = [
        submitted.get(name) or Row("", "", course.editions[name][0], "missing") for name in assignment.parts
    ]
    grade.items = [item for row in parts for item in _items(row)]
    grade.out_of = assignment.points or sum(row.max_total for row in parts)
    return parts


def _override(grade: Grade, entry: Entry, what: str, earned: float, maximum: float, scale: float) -> float:
    """Apply an override, and return the change in unscaled points."""
    points = entry.points_of(maximum)
    if entry.stale and round(points - earned, 2):
        grade.hold(f"{entry.stale} {CONFIRM}")
    grade.adjust(f"{what} set to {format_share(points, maximum)}", entry.reason, (points - earned) * scale)
    return points - earned


def _add_part(
    grade: Grade, row: Row, overrides: Sequence[Entry], scale: float, unread: Sequence[Row]
) -> None:
    earned = row.total
    grade.earned += earned * scale
    grade.points = (grade.points or 0) + earned * scale
    overridden = set()
    for item in _items(row):
        if entry := next((each for each in overrides if each.exercise and each.covers(item)), None):
            what = f"{item.name} in part {row.part}"
            earned += _override(grade, entry, what, item.earned, item.out_of, scale)
            overridden.add(item.name)
    if entry := next((each for each in overrides if each.part == row.part and not each.exercise), None):
        _override(grade, entry, f"Part {row.part}", earned, row.max_total, scale)
        return
    grade.unscored += len(set(row.unscored) - overridden)
    if reason := _doubt(row, overridden, unread):
        grade.hold(reason)
    elif row.status == "missing":
        grade.adjustments.append(Adjustment(f"Part {row.part} earns nothing", "it was not handed in"))


def _doubt(row: Row, overridden: set[str], unread: Sequence[Row]) -> str:
    """Say why a person must decide on a part's points, or return "" if they are certain."""
    if row.status == "missing":
        if not unread:
            return ""
        return f"Part {row.part} is missing, and {unread[0].file} was not graded: {unread[0].remark} {ADVICE}"
    failed = {name for name, result in row.exercises.items() if result["verdict"] == "failed"}
    if row.status != "graded" and (not failed or failed - overridden):
        return f"The grader failed on part {row.part}. {row.remark} {ADVICE}".replace("  ", " ")
    if row.outdated:
        return f"The check of {row.outdated[0]} was edited after {row.file} was run. Grade its batch again."
    undecided = {name for name, result in row.exercises.items() if result.get("review") == "undecided"}
    if undecided := undecided - overridden:
        return f"The check cannot tell whether {min(undecided)} is right. Give its points in overrides.csv."
    if stale := [name for name, score in row.scores.items() if score.is_stale and name not in overridden]:
        return f"The answer to {stale[0]} changed after it was scored. Score it again, or keep the score."
    damaged = [each for each in unread if each.status == "unreadable"]
    if damaged and row.points < row.max_points:
        return f"{damaged[0].file} could be a better attempt: {damaged[0].remark} {ADVICE}"
    return ""


def add_up(grade: Grade, parts: Sequence[Row], unread: Sequence[Row], entries: Sequence[Entry]) -> None:
    """Compute the grade before lateness. `unread` are the student's files that belong to no known part."""
    excuses = {entry.part: entry for entry in entries if entry.kind == "excuses"}
    overrides = [entry for entry in entries if entry.kind == "overrides"]
    for name, entry in excuses.items():
        what = f"Part {name} is excused, and the others count for more" if name else "Excused"
        grade.adjustments.append(Adjustment(what, entry.reason or GRANTED))
    parts = [row for row in parts if row.part not in excuses]
    if "" in excuses or not parts:
        grade.excused = True
        return
    maximum = sum(row.max_total for row in parts)
    for row in parts:
        _add_part(grade, row, overrides, grade.out_of / maximum if maximum else 0, unread)
        if len(duplicates := [each.file for each in grade.rows if each.part == row.part]) > 1:
            grade.hold(f"Both {duplicates[0]} and {duplicates[1]} are their part {row.part}. Remove one.")
    if not grade.rows and not overrides:
        grade.hold("No part of it was handed in.")
    for entry in overrides:
        if entry.exercise and (count := sum(map(entry.covers, grade.items))) != 1:
            cause = "is in several parts; name one" if count else "is not there"
            names = ", ".join(dict.fromkeys(item.name for item in grade.items))
            grade.hold(f"{entry.where}: {entry.exercise!r} {cause}. Choose from {names}.")


def finalize(grade: Grade, entries: Sequence[Entry], errors: Sequence[str]) -> None:
    """Apply any override of the whole grade, which also ends a hold. A grade that is still held has no points."""
    errors = list(errors)
    seen: dict[tuple[str, ...], Entry] = {}
    for entry in entries:
        first = seen.setdefault((entry.kind, entry.part, entry.exercise), entry)
        if first is not entry:
            errors.append(
                f"{entry.where} is about the same thing as {first.where}. Remove one of the two lines."
            )
    final = seen.get(("overrides", "", ""))
    if errors:
        grade.held = errors[0]
    elif final and grade.excused:
        grade.hold(f"{final.where} overrides a grade that is excused. Remove one of the two lines.")
    elif final:
        if grade.held:
            grade.adjustments.clear()
            grade.held = f"{final.stale} {CONFIRM}" if final.stale else ""
        _override(grade, final, "Grade", grade.points or 0, grade.out_of, 1)
        grade.unscored = 0
        grade.overridden = True
    if grade.held:
        grade.points = None
        grade.excused = False
        grade.adjustments.clear()
