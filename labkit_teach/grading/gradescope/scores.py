"""Turn one student's rows into Gradescope's tests, and into notes that only staff see."""

import json
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from pathlib import Path

from labkit.settings import LabkitError
from labkit_teach.course import Course
from labkit_teach.course.parts import Part
from labkit_teach.grading.gradebook.lateness import cost
from labkit_teach.grading.gradescope.layout import Layout
from labkit_teach.grading.gradescope.results import OUR_FAULT, Facts, summary, test
from labkit_teach.grading.rows import Row
from labkit_teach.grading.running.held_back import may_apply
from labkit_teach.grading.running.results import share_of_points

MEMORY = "If the code is sound, raise the container's memory in the autograder's settings."
ADVICE = {
    "memory": MEMORY,
    "kernel_died": MEMORY,
    "timeout": "If the code is sound, raise the container's CPU, or make the bundle with a larger --cell-seconds.",
}


def _tests(part: Part, row: Row | None, held_back: Collection[str], off_spec: float) -> Iterator[Facts]:
    """Yield each exercise's test. The effect of held-back cases is in a hidden test, which every student has."""
    for task in row.tasks if row else part.tasks:
        name, full = f"{part.name}: {task.exercise}", row.exercises.get(task.exercise) if row else None
        if not full or full["verdict"] == "failed":
            why = f"Not graded. {OUR_FAULT}" if row else "No notebook was graded."
            full = {"verdict": "failed", "message": why, "points": 0}
        shown = full.get("public", full)
        points = task.points * share_of_points(shown, off_spec)
        yield test(name, shown["message"], shown["verdict"] == "correct", points, task.points)
        if task.exercise in held_back:
            passed, change = full["verdict"] == "correct", full["points"] - points
            yield test(f"{name}, with held-back cases", full["message"], passed, change, hidden=True)


def _time(text: str) -> datetime:
    if not (time := datetime.fromisoformat(text)).tzinfo:
        raise ValueError(f"{text} has no offset from UTC")
    return time


def _due(holder: Facts) -> datetime | None:
    text = (holder.get("assignment") or {}).get("due_date")
    return _time(text) if text else None


def _lateness(course: Course, metadata: Path, part: str) -> tuple[float, str]:
    """Return the share of the part's points that is lost, and why. An extension given on Gradescope counts."""
    assignment = next(each for each in course.assignments if part in each.parts)
    if not (assignment.late and assignment.deadline):
        return 0, ""
    try:
        facts = json.loads(metadata.read_bytes())
        time, usual = _time(facts["created_at"]), _due(facts)
        extended = [due for due in map(_due, facts.get("users") or []) if due and usual and due > usual]
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise LabkitError(
            f"{metadata.name} does not say when this came ({error!r}), so nothing was deducted."
        ) from None
    share, what, why = cost(assignment.late, max([assignment.deadline, *extended]), time)
    return share, f"{what}: {why}."


def _penalties(part: Part, tests: Sequence[Facts], share: float, why: str) -> Iterator[Facts]:
    for visibility, name in (("visible", "late"), ("hidden", "late, with held-back cases")):
        if lost := share * sum(each["score"] for each in tests if each["visibility"] == visibility):
            yield test(f"{part.name}: {name}", why, False, -lost, hidden=visibility == "hidden")


def _staff_notes(row: Row) -> Iterator[str]:
    yield from (f"Part {row.part}: {look}" for look in row.looks)
    for exercise, result in row.exercises.items():
        yield from (f"{exercise}: {tag}. {ADVICE[tag]}" for tag in result["mistakes"] if tag in ADVICE)


def _remarks(parts: Sequence[Part], rows: Sequence[Row]) -> Iterator[str]:
    wanted = [part.name for part in parts]
    for row in rows:
        if row.part and row.part not in wanted:
            yield f"{row.file} is part {row.part}, which this assignment does not grade."
        elif row.remark and row.status not in ("failed", "missing"):
            yield f"{row.file}: {row.remark}"


def of(course: Course, layout: Layout, rows: Sequence[Row]) -> Facts:
    """Return the results of the bundle's parts."""
    parts = [course.parts[name] for name in layout.choices.parts]
    tasks = (task for part in parts for each in course.editions[part.name] for task in each.tasks)
    held_back = {task.exercise for task in tasks if may_apply(course.checks, task.exercise)}
    lines, tests = [], []
    notes: list[str] = []
    for part in parts:
        row = next((row for row in rows if row.part == part.name and row.counts), None)
        own = list(_tests(part, row, held_back, layout.choices.off_spec))
        tests += own
        if not row:
            lines.append(f"No readable notebook of part {part.name} was handed in. Hand in its .ipynb file.")
            continue
        notes += _staff_notes(row)
        if row.status == "failed":
            lines.append(f"Part {part.name} was not fully graded. {OUR_FAULT}")
        try:
            share, why = _lateness(course, layout.metadata, part.name)
        except LabkitError as error:
            share = 0
            notes.append(str(error))
        if share:
            tests += _penalties(part, own, share, why)
            lines.append(f"Part {part.name}: {why}")
        if row.questions:
            lines.append(
                f"A person grades the written answers of part {part.name}. They are not in this score."
            )
    if held_back:
        lines.append(
            "These are the checks in your hand-out. Your instructor's further cases may lower the score."
        )
    return summary([*lines, *_remarks(parts, rows)] or ["Your code was graded."], tests, notes)
