"""A student's progress in one part: each exercise's verdict, the questions left, and what to do next."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from labkit.support import outputs
from labkit.support.source_hashes import digest
from labkit_teach.saved_notebooks import reader
from labkit_teach.saved_notebooks.answers import written_answers
from labkit_teach.saved_notebooks.outline import Outline
from labkit_teach.saved_notebooks.reader import Node
from labkit_teach.saved_notebooks.tasks import OFF_SPEC, STUB, Question, Task

BORROWED = re.compile(r"(?:Going on with |\[|; )(?:labkit\\?'s own|a stand-in for) ([\w-]+)")  # in an output
SHARES = {"correct": 1, "off-spec": OFF_SPEC}
STATES = {  # the symbol, the description and the next step
    "correct": ("✓", "correct", ""),
    "off-spec": ("△", "off-spec", "read what the check of {} says, and bring it in line with the exercise"),
    "wrong": ("✗", "wrong", "read what the check of {} says, and correct it"),
    "unanswered": ("○", "unanswered", "answer {}"),
    "unchecked": ("?", "not checked yet", "run the cell that defines {}, then its check"),
    "stale": ("?", "edited since its check", "run the cell that defines {} again, then its check"),
    "failed": ("!", "the course's check did not work", "tell your instructor that the check of {} is broken"),
}


@dataclass(frozen=True)
class Item:
    task: Task
    state: str  # one of STATES
    note: str = ""

    @property
    def points(self) -> float:
        return self.task.points * SHARES.get(self.state, 0)

    def __str__(self) -> str:
        sign, words, _ = STATES[self.state]
        note = f" ({self.note})" if self.note else ""
        return f"{sign} {self.task.exercise}: {words}, {self.points:g} of {self.task.points:g}{note}"


@dataclass(frozen=True)
class Progress:
    items: list[Item]
    questions: list[Question]
    blank: list[Question] | None  # None, if the written answers could not be read
    notes: list[str] = field(default_factory=list)

    @property
    def points(self) -> float:
        return sum(item.points for item in self.items)

    @property
    def most(self) -> float:
        return sum(item.task.points for item in self.items)

    @property
    def is_begun(self) -> bool:
        return any(item.state != "unanswered" for item in self.items) or self.blank != self.questions

    def title(self, question: Question) -> str:
        stated = re.match(r"\W*(Question \d+)", question.text)
        return stated[1] if stated else f"Question {self.questions.index(question) + 1}"

    def summary(self) -> str:
        code = f"{self.points:g} of {self.most:g} points for code"
        if not self.questions:
            return code
        worth = f"worth {sum(question.points for question in self.questions):g}, graded by a person"
        asked = f"{len(self.questions)} written question(s)"
        if self.blank is not None:
            asked = f"{len(self.questions) - len(self.blank)} of {asked} answered"
        return f"{code}; {asked} ({worth})"

    def details(self, everything: bool = True) -> Iterator[str]:
        yield from (str(item) for item in self.items if everything or item.state != "correct" or item.note)
        if self.blank:
            yield f"○ Unanswered: {', '.join(map(self.title, self.blank))}"
        yield from self.notes

    def next_step(self) -> str:
        """Return the first thing left to do that earns points, or an empty string."""
        left = [item for item in self.items if item.state != "correct"]
        if item := next((item for item in left if item.task.points), None):
            return STATES[item.state][2].format(f"{item.task.answer} ({item.task.exercise})")
        return f"answer {self.title(self.blank[0])}, and save" if self.blank else ""


def last_check(notebook: Node, exercise: str) -> tuple[int, dict[str, Any]]:
    """Return the execution count of the latest saved check of this exercise, and the data in its output."""
    found: list[tuple[int, dict[str, Any]]] = [(0, {})]
    for cell, facts, _ in reader.declared_in(notebook.cells):
        if facts.get("exercise") == exercise and str(facts.get("verdict")) in outputs.VERDICTS:
            found.append((reader.execution_count(cell), facts))
    return max(reversed(found), key=lambda each: each[0])


def _is_stub(source: str, given: Sequence[str]) -> bool:
    if STUB[1] not in source:
        return False
    stubs = [each for each in given if STUB[1] in each]
    return not stubs or digest(source) in map(digest, stubs)


def as_saved(notebook: Node, outline: Outline, task: Task) -> Item:
    """Return the verdict of the check that is saved in the file, unless the answer has changed since."""
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    given = reader.code_in(outline.handout)
    answer_cells = [cell for cell in code if reader.defines(cell.source, task.answer)]
    count, facts = last_check(notebook, task.exercise)
    checked_hashes = facts.get("cells") if isinstance(facts.get("cells"), list) else None
    hashes = [digest(cell.source) for cell in code]
    is_intact = checked_hashes and all(each in hashes for each in checked_hashes)
    if not is_intact and answer_cells and all(_is_stub(cell.source, given) for cell in answer_cells):
        return Item(task, "unanswered")
    if not facts:
        is_untouched = all(cell.source in given and STUB[1] in "".join(given) for cell in answer_cells)
        return Item(task, "unanswered" if is_untouched else "unchecked")
    later = [cell.source for cell in answer_cells if reader.execution_count(cell) > count]
    rerun = [source for source in later if ".use(" not in source]
    if checked_hashes:
        is_stale = not is_intact or any(digest(source) not in checked_hashes for source in rerun)
    else:
        is_filled = answer_cells and STUB[1] not in answer_cells[-1].source
        is_stale = bool(rerun or (is_filled and facts["verdict"] == "unanswered"))
    return Item(task, "stale", f"it was {facts['verdict']}") if is_stale else Item(task, facts["verdict"])


def of_file(notebook: Node, outline: Outline) -> Progress:
    items = [as_saved(notebook, outline, task) for task in outline.tasks]
    shown = "\n".join(str(cell.outputs) for cell in notebook.cells)
    notes = borrowing_notes(BORROWED.findall(shown), items)
    return Progress(items, outline.questions, written_answers(notebook, outline).blank, notes)


def borrowing_notes(exercises: Sequence[str], items: list[Item]) -> list[str]:
    earning = {item.task.exercise for item in items if item.points}
    notes = {
        "Borrowed in the results: {}. A borrowed part earns no points.": set(exercises) - earning,
        "Borrowed in the results, though your own answer earns points: {}.": set(exercises) & earning,
    }
    return [words.format(", ".join(sorted(names))) for words, names in notes.items() if names]
