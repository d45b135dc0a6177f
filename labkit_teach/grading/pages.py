"""Write the HTML reports: each student's feedback, and the class page and written answers for the staff."""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from labkit.support.templating import render
from labkit_teach.course import markup
from labkit_teach.course.parts import Question, part_order
from labkit_teach.grading import copying, own_work
from labkit_teach.grading.final_grades import Grade, Gradebook
from labkit_teach.grading.rows import Row

STATUSES = {
    "superseded": "Another attempt counts instead of this one.",
    "unreadable": "This file could not be read.",
    "unrecognised": "This notebook was not recognised.",
    "missing": "No notebook was found.",
    "failed": "The grader could not finish grading this.",
}
FINDING = re.compile(r"(?ms)^[•✗] ((?:(?!^•).)*?) \[([\w-]+)\]$")  # its text and its tag
CELL_FILE = re.compile(r"(?:[^\s\"'(]*[/\\])?(?<![\w-])\d{5,}\.py|<ipython-input-[\w-]+>")
TEMPORARY_FOLDER = re.compile(r"[^\s\"'(]*[/\\]labkit-\w{8}[/\\]")


@dataclass
class Mistake:
    """One named mistake in one exercise, with the rows that have it and the messages that they were given."""

    exercise: str
    tag: str
    rows: list[Row] = field(default_factory=list)
    messages: Counter[str] = field(default_factory=Counter)


def write(out: Path, rows: Sequence[Row], protocol: str, book: Gradebook) -> None:
    """Write every page but copying.html, and delete the feedback of students who are no longer in the class."""
    people = defaultdict(list)
    for row in rows:
        people[row.person].append(row)
    (out / "feedback").mkdir(parents=True, exist_ok=True)
    current = {row.page for row in rows if not row.is_gone}
    for page in (out / "feedback").glob("*-" + "[0-9a-f]" * 6 + ".html"):
        if f"feedback/{page.name}" not in current:
            page.unlink()
    for person, own in people.items():
        for name in {row.page for row in own} & current:
            _save(out / name, feedback(own, book.of(person)))
    counted = [row for row in rows if row.status != "superseded"]
    overview = _render(
        "overview.html",
        protocol=protocol,
        rows=rows,
        book=book,
        alike=copying.count(out),
        flagged=[(row, reasons) for row in rows if (reasons := _review_reasons(row))],
        waiting=sum(len(row.unscored) for row in counted),
        distributions=_distributions(rows),
        mistakes=_mistakes(counted),
    )
    _save(out / "index.html", overview)
    _save(out / "written.html", _render("answers.html", questions=_by_question(counted), rows=counted))
    checks = [own_work.oral_check(row) for row in rows if row.counts and not row.is_gone]
    _save(out / "oral.html", _render("oral.html", checks=checks))


def feedback(rows: Sequence[Row], grades: Iterable[Grade] = ()) -> str:
    """Return one student's page, which is self-contained."""
    ordered = sorted(rows, key=lambda row: (row.status == "superseded", not row.part))
    return _render("feedback.html", student=rows[0].student, rows=ordered, grades=list(grades))


def for_students(message: str) -> str:
    """Remove the tags and the grader's temporary paths from a check's message."""
    message = FINDING.sub(lambda finding: finding[0].removesuffix(f" [{finding[2]}]"), message)
    return TEMPORARY_FOLDER.sub("", CELL_FILE.sub("your cell", message))


def _save(path: Path, page: str) -> None:
    path.write_text(page, encoding="utf-8", errors="replace")


def _render(template: str, **values: Any) -> str:
    helpers = {"markdown": markup.to_html, "picture": markup.picture, "for_students": for_students}
    return render("labkit_teach.grading", template, statuses=STATUSES, **helpers, **values)


def _review_reasons(row: Row) -> list[str]:
    if row.status == "superseded":
        return row.looks
    if row.status != "graded":
        others = [look for look in row.looks if not (row.remark and look.endswith(row.remark))]
        return [f"{STATUSES.get(row.status, '')} {row.remark}", *others]
    no_code = all(result["verdict"] == "unanswered" for result in row.exercises.values())
    if no_code and not (any(row.written.values()) or row.texts) and (row.tasks or row.questions):
        return ["Blank: no exercise or question is answered.", *row.looks]
    return row.looks


def _mistakes(rows: Iterable[Row]) -> list[Mistake]:
    found: dict[tuple[str, str], Mistake] = {}
    for row in rows:
        for exercise, result in row.exercises.items():
            texts = {tag: text for text, tag in FINDING.findall(result["message"])}
            for tag in result["mistakes"]:
                mistake = found.setdefault((exercise, tag), Mistake(exercise, tag))
                mistake.rows.append(row)
                mistake.messages[for_students(texts.get(tag, "")).removeprefix(f"{exercise}: ")] += 1
    return sorted(found.values(), key=lambda mistake: -len(mistake.rows))


def _by_question(rows: Iterable[Row]) -> list[tuple[str, Question, list[Row]]]:
    """Group the rows by question. If editions ask different things under one name, each has its own group."""
    groups: dict[tuple[str, str, str], tuple[str, Question, list[Row]]] = {}
    for row in sorted(rows, key=lambda row: part_order(row.part)):
        for question in row.questions:
            *_, group = groups.setdefault((row.part, question.name, question.text), (row.part, question, []))
            group.append(row)
    return list(groups.values())


def _distributions(rows: Sequence[Row]) -> dict[str, dict[str, Any]]:
    """Summarize each part's totals as percentages, which are comparable between editions."""
    graded = defaultdict(list)
    for row in rows:
        if row.status == "graded" and row.max_total:
            graded[row.part].append(row)
    summaries = {}
    for part, own in graded.items():
        percentages = [round(100 * row.total / row.max_total, 6) for row in own]
        summaries[part] = {
            "mean": statistics.mean(percentages),
            "median": statistics.median(percentages),
            "deciles": Counter(min(int(each // 10), 9) for each in percentages),
            "editions": Counter(row.edition.edition for row in own if row.edition),
        }
    return summaries
