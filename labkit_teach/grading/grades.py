"""Build the rows from the record, at the course's present points, and write grades.csv."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from labkit.settings import LabkitError
from labkit.support import sheets
from labkit_teach.course import Course
from labkit_teach.course.parts import Part, part_order
from labkit_teach.grading import own_work, prose
from labkit_teach.grading.collect import attempts
from labkit_teach.grading.records import HandIn
from labkit_teach.grading.rows import Row, digest
from labkit_teach.grading.running import review
from labkit_teach.grading.running.results import share_of_points

FORMAT = 1
COLUMNS = "student part points max_points status written_points max_written unmarked total max_total"
COLUMNS += " mistakes needs_a_look remark file feedback format edition id"
FEWEST_FAILING, FAILING_SHARE = 3, 0.75  # of the students, for a held-back case to be suspect


def cached(out: Path, key: str) -> Path:
    return out / ".cache" / f"{key}.json"


def check_digests(course: Course, part: Part) -> dict[str, str]:
    """Return, for each exercise, a digest of the course's check files that name it."""
    sources = sorted(data.decode(errors="replace").replace("\r", "") for data in course.checks.files.values())
    return {
        task.exercise: digest(*(each for each in sources if task.exercise in each)) for task in part.tasks
    }


def edition_of(each: HandIn, course: Course) -> Part | None:
    found = (part for part in course.editions.get(each.part, []) if part.edition == each.edition)
    if not (part := next(found, None)) and each.part:
        raise LabkitError(
            f"These grades include part {each.part} (edition {each.edition}), which this course does not have."
            " Give their own course with --course, or choose another folder for the grades."
        )
    return part


def _row(each: HandIn, course: Course, out: Path) -> Row:
    row = Row(each.student, each.file, edition_of(each, course), each.status, list(each.looks), each.remark)
    for name in ("person", "origin", "notebook", "key", "among", "is_recent", "is_gone"):
        setattr(row, name, getattr(each, name))
    for name, copy in each.helpers.items():
        row.helpers[name] = (out / copy).read_bytes().decode(errors="replace")
    texts = {name: prose.of_file(name, (out / copy).read_bytes()) for name, copy in each.texts.items()}
    row.texts = [text for text in texts.values() if text]
    if row.texts:
        row.looks.append(f"written.html shows what they wrote in {', '.join(filter(texts.get, texts))}")
    row.looks += each.result.get("looks", [])
    if each.is_gone:
        row.looks.append("it is no longer among the submissions; its earlier scores are kept")
    if not row.edition:
        return row
    if cached(out, each.key).exists():
        row.cells = json.loads(cached(out, each.key).read_bytes()).get("cells", [])
    results = each.result.get("exercises", {})
    for task in row.tasks:
        message = f"{task.exercise} has not been graded. Grade this hand-in again."
        result = results.get(task.exercise, {"verdict": "failed", "mistakes": [], "message": message})
        points = task.points * share_of_points(result, each.off_spec)
        row.exercises[task.exercise] = result | {"points": points}
    digests = check_digests(course, row.edition)
    row.outdated = [name for name in digests if each.checks.get(name, digests[name]) != digests[name]]
    row.points = sum(result["points"] for result in row.exercises.values())
    if why := row.edition.fault or each.result.get("error"):
        row.status = "failed"
        row.remark = why
        row.looks.append(f"the grader failed, through no fault of the student's: {row.remark}")
    elif any(result["verdict"] == "failed" for result in row.exercises.values()):
        faults = list(review.failures(results))
        row.status = "failed"
        row.remark = "Fix the check, and grade again." if faults else "Grade this hand-in again."
        row.looks += [look for look in faults if look not in row.looks]
        if new := [name for name in row.exercises if name not in results]:
            row.looks.append(f"there is no result yet for {', '.join(new)}")
    elif not (each.is_worked or row.points):
        row.looks.append("no exercise has been attempted; is this the right file?")
    return row


def flag_suspect_cases(rows: Sequence[Row]) -> None:
    """Flag a held-back case that nearly everyone fails, since the fault may then lie with the case or the reference."""
    results = defaultdict(list)
    for row in rows:
        for exercise, result in row.exercises.items() if row.status == "graded" else ():
            for case, passed in result.get("held_back_cases", {}).items():
                results[exercise, case].append((row, passed))
    for (exercise, case), tried in results.items():
        failing = [row for row, passed in tried if not passed]
        if len(failing) >= max(FEWEST_FAILING, FAILING_SHARE * len(tried)):
            for row in failing:
                row.looks.append(
                    f"{exercise} needs a person: {len(failing)} of {len(tried)} students fail the held-back case "
                    f"({case}), so the case or the reference may be wrong"
                )


def _name_students(rows: Sequence[Row]) -> None:
    """Show each person under their latest name, with their id if somebody else has that name."""
    shown = {row.person: row.student for row in rows}
    namesakes = Counter(name.casefold() for name in shown.values())
    for row in rows:
        name = shown[row.person]
        is_shared = namesakes[name.casefold()] > 1 and row.person != name
        row.student = f"{name} ({row.person})" if is_shared else name


def rows(hand_ins: Sequence[HandIn], course: Course, out: Path) -> list[Row]:
    found = [_row(each, course, out) for each in hand_ins]
    attempts.choose(list(zip(hand_ins, found, strict=True)))
    flag_suspect_cases(found)
    _name_students(found)
    if course.syllabus.personal_seeds:
        own_work.flag_ids(found)
    return sorted(found, key=lambda x: (x.student.casefold(), part_order(x.part), x.status, x.file))


def _line(row: Row) -> list[object]:
    unscored = len(row.unscored) if row.counts else 0
    tags = [f"{name}: {', '.join(x['mistakes'])}" for name, x in row.exercises.items() if x["mistakes"]]
    code = [row.student, row.part, "" if row.status == "failed" else f"{row.points:g}", f"{row.max_points:g}"]
    totals = [f"{row.total:g}", f"{row.max_total:g}"] if row.status == "graded" else ["", ""]
    notes = ["; ".join(tags), "; ".join(row.looks), row.remark, row.file, "" if row.is_gone else row.page]
    notes += [str(FORMAT), row.edition.edition if row.edition else "", row.person]
    return [*code, row.status, f"{row.written_points:g}", f"{row.max_written:g}", unscored, *totals, *notes]


def write(out: Path, graded: Sequence[Row]) -> None:
    sheets.write(out / "grades.csv", COLUMNS.split(), map(_line, graded))
