"""Read the exercises and questions of a part from its worked notebook."""

import copy
import hashlib
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from nbformat import NotebookNode

from labkit.settings import LabkitError, UsageError
from labkit_teach.course import handouts, headings
from labkit_teach.saved_notebooks.markdown import fenced
from labkit_teach.saved_notebooks.tasks import CHECK, Question, Task, checked_in

FILE = re.compile(r"(\d+)([a-z])(_.*)?\.ipynb", re.IGNORECASE)


def part_of(path: Path) -> str:
    return path.stem.partition("_")[0].lower()


def part_order(name: str) -> tuple[int, str]:
    """Return the key by which parts' names are sorted, which puts 10a after 9c."""
    return len(name), name


def in_order(paths: Iterable[Path]) -> list[Path]:
    """Sort the paths that are named like a part, with 10a after 9a."""
    parts = (path for path in paths if FILE.fullmatch(path.name))
    return sorted(parts, key=lambda path: (int(part_of(path)[:-1]), path.name.lower()))


def select(paths: Sequence[Path], wanted: Sequence[str]) -> list[str]:
    """Return the names of the parts that `wanted` ("3b", or "3" for the whole lab) refers to."""
    chosen = []
    for word in wanted:
        stem = Path(word.lower()).stem
        matches = [part_of(p) for p in paths if stem in (part_of(p), part_of(p)[:-1], p.stem.lower())]
        if not matches:
            raise UsageError(f"There is no part {word!r}; choose from {', '.join(map(part_of, paths))}.")
        chosen += matches
    return list(dict.fromkeys(chosen))


@dataclass(frozen=True)
class Part:
    """One edition of a part. It refers to no folder, so it can be sent to another machine."""

    name: str
    digest: str  # of the worked notebook
    tasks: list[Task]
    questions: list[Question]
    worked: NotebookNode = field(repr=False)
    handout: NotebookNode = field(repr=False)
    edition: str = "current"  # or the release, or the day, that handed it out
    fault: str = ""  # its author's error; such a part can be recognized, but not handed out or graded

    @classmethod
    def of(cls, worked: NotebookNode, path: Path, edition: str = "current") -> Self:
        faults: list[str] = []
        try:
            handout = handouts.derive(worked, path.name)
        except LabkitError as error:
            handout, faults = worked, [str(error)]
        cells = [copy.copy(cell) for cell in worked.cells]
        headings.restate(cells)  # so that a question reads as it was handed out
        tasks: list[Task] = []
        questions: list[Question] = []
        for index in range(len(cells)):
            try:
                if task := _task(cells, index):
                    tasks.append(task)
                elif question := _question(cells, index):
                    questions.append(question)
            except LabkitError as error:
                faults.append(f"{path.name}, cell {index + 1}: {error}")
        faults += (f"{path.name}, {words}" for words in _repeats(cells))
        digest = hashlib.sha256(json.dumps(worked, sort_keys=True).encode()).hexdigest()
        return cls(part_of(path), digest, tasks, questions, worked, handout, edition, "\n".join(faults))

    @property
    def text(self) -> list[str]:
        return [cell.source for cell in self.handout.cells]

    @property
    def asks(self) -> set[str]:
        return {task.exercise for task in self.tasks} | {question.name for question in self.questions}

    def worth_as(self, current: "Part") -> Self:
        """Return this edition with today's points and model answers for whatever is still asked."""
        points, asked = {t.exercise: t.points for t in current.tasks}, {q.name: q for q in current.questions}
        return replace(
            self,
            tasks=[replace(task, points=points.get(task.exercise, task.points)) for task in self.tasks],
            questions=[replace(asked.get(q.name, q), text=q.text, cell_id=q.cell_id) for q in self.questions],
            edition=current.edition if self.asks == current.asks else self.edition,
            fault=current.fault,
        )


def _points(cell: NotebookNode) -> float:
    points = headings.nbgrader_metadata(cell).get("points")
    if points is None:
        raise LabkitError('it has no points. Put "nbgrader": {"points": 2} in its metadata (0 for practice).')
    if type(points) not in (int, float) or not 0 <= points < math.inf:
        raise LabkitError(f"its points are {points!r}, but must be a number, 0 or more, without quotes.")
    return points


def _has_points(cell: NotebookNode) -> bool:
    return "points" in headings.nbgrader_metadata(cell)


def _task(cells: Sequence[NotebookNode], index: int) -> Task | None:
    cell, checked = cells[index], checked_in(cells[index])
    if not _has_points(cell):
        graded = {name for other in cells if _has_points(other) for name, _ in checked_in(other)}
        if all(name in graded for name, _ in checked):
            return None
    elif cell.cell_type != "code" or headings.is_hand_graded_code(cell):
        return None
    points, calls = _points(cell), CHECK.findall(cell.source)
    if len(checked) != 1:
        raise LabkitError('a code cell with points must make one call like labkit.check("name", answer).')
    if calls and checked[0] not in calls:
        raise LabkitError(
            f"it checks {calls[0][1]} as {calls[0][0]!r}, but its `labkit` metadata says {checked[0][1]} as "
            f"{checked[0][0]!r}. Correct that metadata, or delete it."
        )
    return Task(*checked[0], points)


def _question(cells: Sequence[NotebookNode], index: int) -> Question | None:
    cell, nbgrader = cells[index], headings.nbgrader_metadata(cells[index])
    is_answer = nbgrader.get("solution") or _has_points(cell) or handouts.BEGIN in cell.source
    if not (headings.is_hand_graded_code(cell) or (cell.cell_type == "markdown" and is_answer)):
        return None
    points, before = _points(cell), cells[index - 1].source if index else ""
    if "**Question" not in before:
        raise LabkitError(
            f"this is a written answer, so cell {index} must end with its question, in bold, like "
            '"**Question 1 (2 points).** Why ...?"'
        )
    if not isinstance(nbgrader.get("grade_id"), str) or not nbgrader["grade_id"]:
        raise LabkitError('the answer has no name. Put "grade_id": "a-name" in its `nbgrader` metadata.')
    answer = cell.source.replace(handouts.BEGIN, "").replace(handouts.END, "").strip()
    answer = fenced(answer, "python") if cell.cell_type == "code" else answer
    text = before[before.rindex("**Question") :]
    name = nbgrader["grade_id"]
    return Question(name, text, answer, points, cell.get("id", name), _rubric(cell))


def _rubric(cell: NotebookNode) -> tuple[tuple[str, float], ...]:
    def read(item: object) -> tuple[str, float]:
        match item:
            case {"text": str(text), "points": int(n) | float(n)} if text.strip() and math.isfinite(n):
                return text.strip(), n
        raise LabkitError('its `rubric` must be a list like [{"points": 1, "text": "Names the cause."}].')

    items = cell.metadata.get("rubric", [])
    return tuple(map(read, items if isinstance(items, list) else [None]))


def _repeats(cells: Sequence[NotebookNode]) -> Iterator[str]:
    first: dict[str, int] = {}
    for number, cell in enumerate(cells, 1):
        names = [f"the exercise {name!r}" for name, _ in checked_in(cell) if _has_points(cell)]
        if name := headings.nbgrader_metadata(cell).get("grade_id"):
            names.append(f"the grade_id {name!r}")
        for each in names:
            if first.setdefault(each, number) != number:
                yield f"cell {number}: {each} is in cell {first[each]} already."
