"""Work out how late a submission was, and deduct the penalty."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta, tzinfo

from labkit_teach.course import Assignment, LateRule
from labkit_teach.grading.final_grades import Adjustment, Grade
from labkit_teach.grading.gradebook import times
from labkit_teach.grading.gradebook.entries import WAIVED, Entry
from labkit_teach.grading.gradebook.roster import Student
from labkit_teach.grading.gradebook.scoring import CONFIRM, GRANTED

ADVICE = "Give the time in gradebook/times.csv, or an extension until 'waived'."
NEW_WORKSHEET = "Download Moodle's worksheet again and pass it as --roster, or use gradebook/times.csv."


def _format(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M %Z}".strip()


def cost(rule: LateRule, deadline: datetime, time: datetime) -> tuple[float, str, str]:
    """Return the share of the points that is lost, a summary and an explanation. On time, the texts are empty."""
    late = time.astimezone(UTC) - deadline.astimezone(UTC)
    if late <= timedelta(minutes=rule.grace_minutes):
        return 0, "", ""
    days = math.ceil(late / timedelta(days=1))
    share = min(days * rule.per_day, rule.most)
    reason = f"handed in at {_format(time)}, and due at {_format(deadline)}"
    reason += f"; that costs {share * 100:g}% of the points earned"
    return share, f"Late by {days} day{'s' * (days != 1)}", reason


def _extend(grade: Grade, deadline: datetime | None, entry: Entry, zone: tzinfo | None) -> datetime | None:
    """Record an extension, and return the student's own deadline. An extension never shortens it."""
    if entry.until == WAIVED:
        what = "Lateness waived"
        deadline = None
    elif entry.until:
        until = times.read(entry.until, zone)
        what = f"Extension until {_format(until)}"
        deadline = deadline and max(deadline, until)
    else:
        what = f"Extension of {entry.days:g} day{'s' * (entry.days != 1)}"
        deadline = deadline and deadline.astimezone(zone) + timedelta(entry.days)
    grade.adjustments.append(Adjustment(what, entry.reason or GRANTED))
    return deadline


def deduct(
    grade: Grade,
    assignment: Assignment,
    student: Student,
    entries: Sequence[Entry],
    zone: tzinfo | None,
    date_order: str,
) -> bool:
    """Apply the late rule, or hold the grade. Return False if nothing says when the work was submitted."""
    deadline = assignment.deadline
    zone = zone or (deadline.tzinfo if deadline else None)
    valid = {entry.kind: entry for entry in entries if not entry.stale}
    stale = {entry.kind: entry.stale for entry in entries if entry.stale}
    if "extensions" in valid:
        deadline = _extend(grade, deadline, valid["extensions"], zone)
    if not (deadline and assignment.late and grade.points is not None and grade.rows):
        return True
    entry = valid.get("times") or valid.get("roster")
    if not (entry and entry.time):
        is_canvas = all(row.origin.system == "canvas" for row in grade.rows)
        is_exported = any(row.origin.system for row in grade.rows)
        if "times" in stale:
            grade.hold(
                f"{stale['times']} Enter the new time, or confirm this one with a note in a 'notes' column."
            )
        elif is_canvas and not any(row.origin.late for row in grade.rows):
            return True
        elif is_canvas:
            grade.hold(f"Canvas marks it LATE, but does not say by how much. {ADVICE}")
        elif "roster" in stale or (student.submitted is not None and is_exported):
            grade.hold(f"The worksheet does not say when this submission arrived. {NEW_WORKSHEET}")
        return bool(grade.held)
    try:
        time = times.read(entry.time, zone, date_order)
        for text in student.deadlines if "roster" in valid | stale else ():
            if (until := times.read(text, zone, date_order)) > deadline:
                grade.adjustments.append(Adjustment(f"Extension until {_format(until)}", "granted in Moodle"))
                deadline = until
    except ValueError as error:
        grade.hold(f"{student.line.where if student.line else entry.where}: {error}. {ADVICE}")
        return True
    share, what, reason = cost(assignment.late, deadline, time)
    if what and "extensions" in stale:
        grade.hold(f"{stale['extensions']} {CONFIRM}")
    elif what:
        grade.adjust(what, reason, -share * grade.points)
    return True
