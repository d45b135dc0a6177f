"""Find what a student wrote in a notebook: the answer to each question, and any other text that they added."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from labkit_teach.saved_notebooks.student_text import StudentText, is_scratch
from labkit_teach.saved_notebooks.tasks import Edition, Question

LABEL = re.compile(
    r"^[ \t#*_>(-]*(?:(?:my )?answers? (?:to|for) )?(?:question|answer|ans|q|a(?=\d))[ .#]*(\d{1,3})(?!\d)"
    r"(?=[*_ \t]*(?:[-–—:.)(]|$|(?-i:[A-Z$])))",  # not "Question 2 showed that"
    re.IGNORECASE | re.MULTILINE,
)


@dataclass(frozen=True)
class Written:
    answers: dict[str, str]  # Markdown, by question
    extra: str  # added text that belongs to no question
    attachments: dict[str, Any]  # the pictures that those refer to, as a cell holds them
    blank: list[Question]  # those that have no answer, or only scratch code under them


def _labelled(text: str, part: Edition) -> Iterator[tuple[Question | None, str]]:
    """Split the text before each line that starts like "Q2" or "Answer 2", and pair each piece with its question."""
    numbered = {
        int(label[1]) if (label := LABEL.match(question.text)) else position: question
        for position, question in enumerate(part.questions, 1)
    }
    start, question = 0, None
    for label in LABEL.finditer(text):
        if int(label[1]) in numbered:
            yield question, text[start : label.start()]
            start, question = label.start(), numbered[int(label[1])]
    yield question, text[start:]


def _joined(texts: Sequence[str]) -> str:
    return "\n\n".join(dict.fromkeys(text.strip() for text in texts if text.strip()))


def written_answers(notebook: Any, part: Edition, others: Sequence[Edition] = ()) -> Written:
    """Find each answer: in its own cell, in or under the question's cell, or anywhere with the question's number.

    `others` are further parts in the same notebook, whose text and answers are left out.
    """
    student_text = StudentText([part, *others])
    part_of = {question: each for each in (part, *others) for question in each.questions}

    def answered_in(cell: Any) -> Question | None:
        nbgrader = cell.metadata.get("nbgrader")
        named = nbgrader.get("grade_id") if isinstance(nbgrader, dict) else None
        by_id = [question for question in part_of if question.cell_id == cell.get("id")]
        return next(iter(by_id or [question for question in part_of if question.name == named]), None)

    def asked_in(cell: Any) -> Question | None:
        return next((question for question in part_of if question.text[:60] in cell.source), None)

    texts: dict[Question | None, list[str]] = defaultdict(list)
    answered: set[Question | None] = set()
    within, current = part, None
    for cell in notebook.cells:
        owned, original = answered_in(cell), student_text.original(cell)
        if found := owned or asked_in(cell) or (original and asked_in(original)):
            within, current = part_of[found], found
        elif original or cell.get("is_note"):  # what follows does not answer the question above
            current = None
        text = student_text.text(cell, original, is_answer=current is not None)
        (_, opening), *labelled = _labelled(text, within)
        under = current if found or opening.strip() else None
        texts[under].append(text if under else opening)  # whole, in case a label is only a reference
        if text.strip() and (not is_scratch(cell) or (owned and original and original.cell_type == "code")):
            answered.add(under)
        for named, piece in labelled:
            if named is not under:
                answered.add(named)
                texts[named].append(piece)
        if labelled and not found and not original:
            current = labelled[-1][0]
    answers = {question.name: _joined(texts[question]) for question in part.questions}
    blank = [question for question in part.questions if question not in answered]
    return Written(answers, _joined(texts[None]), student_text.attachments, blank)
