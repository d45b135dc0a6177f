"""Collect what a grader needs to ask students about their own work: their figures, their id and their code."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from labkit_teach.course import personal_seeds
from labkit_teach.grading.rows import Row, digest
from labkit_teach.saved_notebooks.markdown import fenced
from labkit_teach.saved_notebooks.reader import Node, declared_in, defines
from labkit_teach.saved_notebooks.tasks import Question


def _texts(cells: Iterable[Any], key: str, value: str) -> list[str]:
    """Return the text of each output that declares this value."""
    return [text for _, facts, text in declared_in(cells) if text and facts.get(key) == value]


def figures(row: Row, submitted: Node) -> str:
    """Return the student's tables of measured figures as Markdown, from the full re-run if there was one."""
    is_rerun = not any("smoke budget" in text for text in _texts(row.cells, "label", "set-up"))
    for cells, origin in (
        (row.cells if is_rerun else [], "From the grader's re-run"),
        (submitted.cells, "As saved in the notebook, and not confirmed by a re-run"),
    ):
        if tables := _texts(cells, "kind", "figures"):
            return "\n\n".join([f"{origin}:", *map(fenced, [*_texts(cells, "label", "set-up"), *tables])])
    return ""


def _code(row: Row) -> list[str]:
    return [cell["source"] for cell in row.cells if cell["kind"] == "code"]


def flag_ids(rows: Sequence[Row]) -> None:
    """Flag each notebook that gives no student id, or one that somebody else also gives."""
    ids = [
        (row, personal_seeds.id_in(_code(row)))
        for row in rows
        if row.counts and row.cells and row.edition and "labkit.start(" in "".join(row.edition.text)
    ]
    users: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for row, student_id in ids:
        if not row.is_gone:
            users[student_id, row.part][row.person] = row.student
    for row, student_id in ids:
        if not student_id:
            row.looks.append(
                "labkit.start has no student id in quotes, so the seed may not be the student's own"
            )
        elif others := [name for person, name in users[student_id, row.part].items() if person != row.person]:
            row.looks.append(f"the student id {student_id!r} was also used by {', '.join(others)}")


@dataclass(frozen=True)
class OralCheck:
    """The material for one student's oral check of one part."""

    row: Row
    student_id: str
    exercise: str  # empty if none was answered
    code: str
    line: str  # one that the student wrote
    question: Question | None


def oral_check(row: Row) -> OralCheck:
    """Choose an exercise, a line of it and a question. The choice differs between students, but not between runs."""

    def choose(names: Iterable[str]) -> str:
        return min(names, key=lambda name: digest(row.person, name), default="")

    given = {line.strip() for text in (row.edition.text if row.edition else []) for line in text.split("\n")}
    answers = {}
    for task in row.tasks:
        for source in (source for source in _code(row) if defines(source, task.answer)):
            lines = [line for line in map(str.strip, source.split("\n")) if line not in given]
            if own := [line for line in lines if line and not line.startswith("#")]:
                answers[task.exercise] = source, choose(sorted(own, key=len)[len(own) // 2 :])
    exercise = choose(answers)
    name = choose(name for name, text in row.written.items() if text)
    question = next((each for each in row.questions if each.name == name), None)
    code, line = answers.get(exercise, ("", ""))
    return OralCheck(row, personal_seeds.id_in(_code(row)), exercise, code, line, question)
