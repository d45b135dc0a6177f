"""Tie each of the instructor's decisions to what it was about, and compare that on every run.

When labkit first reads a decision, it records the assignment and the relevant facts as the decision's `Basis`. The
decision stays with that assignment. If a maximum changes, an override is rescaled. If any other fact changes, the
decision is stale, and a grade that depends on it is held.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from labkit_teach.course import Assignment, Course
from labkit_teach.grading.final_grades import Grade, Item
from labkit_teach.grading.gradebook import scope
from labkit_teach.grading.gradebook.entries import WAIVED, Entry
from labkit_teach.grading.gradebook.history import Basis, History
from labkit_teach.grading.gradebook.matching import Register
from labkit_teach.grading.gradebook.roster import Student
from labkit_teach.grading.gradebook.tables import normalize
from labkit_teach.grading.rows import Row, digest


def _candidates(entry: Entry, assignments: Sequence[Assignment], course: Course) -> list[Assignment]:
    """Return the assignments that a line's own cells could refer to."""
    named = [each for each in assignments if not entry.assignment or scope.is_called(each, entry.assignment)]
    named = [each for each in named if entry.part in ("", *each.parts)]
    parts = {name for name, part in course.parts.items() if entry.exercise in map(normalize, part.asks)}
    return [each for each in named if parts & set(each.parts)] or named


def _narrowed(entry: Entry, assignment: Assignment, basis: Basis) -> Entry:
    """Limit an excuse or override of one part, such as "2a", to that part of a larger assignment."""
    parts = [entry.assignment] if entry.assignment in assignment.parts else basis.parts
    is_one_part = len(parts) == 1 < len(assignment.parts) and entry.assignment != normalize(assignment.name)
    return replace(entry, part=parts[0]) if is_one_part and not entry.part and entry.sets_points else entry


def allocate(
    entries: Sequence[Entry],
    assignments: Sequence[Assignment],
    uploaded: Sequence[Assignment],
    course: Course,
    register: Register,
    history: History,
) -> dict[tuple[Assignment, Student], list[Entry]]:
    """Group the decisions by grade. One that could be about several grades gets an `error` in each."""
    history.bases = {entry.key: history.bases[entry.key] for entry in entries if entry.key in history.bases}
    allocated = defaultdict(list)
    for entry in entries:
        if entry.kind == "people" or not (student := register.find(entry)):
            continue
        if basis := history.bases.get(entry.key):
            found = [each for each in assignments if set(each.parts) & set(basis.parts)]
            found = _candidates(entry, found, course)
        else:
            found = _candidates(entry, uploaded if entry.kind == "roster" else assignments, course)
        if len(found) == 1:
            basis = history.bases.setdefault(entry.key, Basis(list(found[0].parts), note="\0"))
            allocated[found[0], student].append(_narrowed(entry, found[0], basis))
        elif entry.kind != "roster":
            names = ", ".join(each.name for each in found or assignments) or "none"
            cause = "name the assignment" if found else "its assignment or part is not graded here"
            error = f"{entry.where}: {cause} (choose from {names}). The line is not used."
            register.book.problems.append(error)
            for assignment in found:
                allocated[assignment, student].append(replace(entry, error=error))
    return allocated


def _uploads(rows: Sequence[Row]) -> dict[str, str]:
    uploads = sorted({row.origin.attachment or row.version for row in rows if row.status != "superseded"})
    return {"the submission": digest(*uploads)} if uploads else {}


def _override_facts(entry: Entry, items: Sequence[Item]) -> dict[str, str]:
    facts = {}
    for item in filter(entry.covers, items):
        facts[f"the work submitted for {item.name} in part {item.part}"] = item.work
        facts[f"the check's verdict on {item.name} in part {item.part}"] = item.verdict
    return facts


def _rescaled(entry: Entry, basis: Basis, grade: Grade, reported_adjustments: str) -> Entry:
    """Turn an override's points into a fraction of the maximum that they were given for."""
    is_partial = entry.part or entry.exercise
    maximum = sum(item.out_of for item in grade.items if entry.covers(item)) if is_partial else grade.out_of
    # If the last report shows this override, as it does after an upgrade from 0.3.0, it has the original maximum.
    subject = re.escape(entry.exercise or entry.part or "grade")
    pattern = rf"(?i)\b{subject}(?: in part \w+)? set to {entry.points:g} of ([\d.]+)"
    shown = re.search(pattern, reported_adjustments)
    basis.out_of = basis.out_of or (float(shown[1]) if shown else maximum)
    return replace(entry, out_of=entry.out_of or basis.out_of)


def compare(entries: Sequence[Entry], grade: Grade, rows: Sequence[Row], history: History) -> Iterator[Entry]:
    """Yield one grade's decisions, rescaled or marked as stale according to what has changed."""
    reported = history.reported.get((grade.person, grade.assignment))
    for entry in entries:
        if entry.error:
            continue
        basis = history.bases[entry.key]
        facts = seen = {}
        if entry.kind == "overrides":
            facts = _override_facts(entry, grade.items)
            # A new override is about the work that the instructor has seen, not work that arrives in the same run.
            seen = _override_facts(entry, reported.items if reported else []) or facts
            entry = _rescaled(entry, basis, grade, reported.adjustments if reported else "")
        elif entry.kind in ("times", "roster"):
            facts = seen = _uploads(rows)
        elif entry.until == WAIVED:
            facts = seen = _uploads(grade.rows)
        if basis.note != entry.note or not basis.facts:
            basis.note = entry.note
            basis.facts = seen
        changed = [name for name in basis.facts | facts if basis.facts.get(name) != facts.get(name)]
        if changed:
            entry = replace(entry, stale=f"{entry.where} was written before {changed[0]} changed.")
        yield entry
