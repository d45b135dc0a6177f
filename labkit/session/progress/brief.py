"""Which part a student's notebook is and what it asks, with no course folder to go by."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from labkit import settings
from labkit.session.progress import saved
from labkit.session.progress.asks import BEGIN, Question, Task, checked_in, unsealed
from labkit.session.progress.saved import Node


@dataclass(frozen=True)
class Brief:
    name: str  # of the part; "" if nothing says
    tasks: list[Task]
    questions: list[Question]
    handout: Node
    release: str = ""  # that handed it out, if that was an earlier one

    @property
    def worked(self) -> Node:
        return self.handout


def _marks(cell: Node) -> dict[str, Any]:
    """Its nbgrader metadata, if that gives it points."""
    marks = cell.metadata.get("nbgrader")
    return marks if isinstance(marks, dict) and isinstance(marks.get("points"), int | float) else {}


def read_off(notebook: Node, name: str) -> Brief:
    """What its own cells ask. Written answers are taken out of them."""
    tasks, questions, cells = dict[str, Task](), dict[str, Question](), list[Node]()
    for cell in notebook.cells:
        marks, before = _marks(cell), cells[-1].source if cells else ""
        if marks and (checks := checked_in(cell)):
            tasks.setdefault(checks[0][0], Task(*checks[0], marks["points"]))
        elif marks and "**Question" in before:
            called, text = str(marks.get("grade_id")), before[before.rindex("**Question") :]
            questions.setdefault(called, Question(called, text, "", marks["points"], cell.id))
            cell = Node(cell, source="", attachments={})
        cells.append(cell)
    return Brief(name, list(tasks.values()), list(questions.values()), Node(cells=cells))


def readable(paths: Iterator[Path]) -> dict[Path, Node]:
    found = {}
    for path in sorted(paths):
        with suppress(OSError, settings.LabkitError):
            found[path] = saved.parse(path.read_bytes())
    return found


def shipped(part: str = "") -> dict[Path, Node]:
    """labkit's own editions of a part, or of every part; today's first."""
    folder = settings.ROOT / "notebooks"
    pattern = f"{part}_*.ipynb" if part.isalnum() else "[0-9]*.ipynb"
    return readable(folder.glob(pattern)) | readable(folder.glob(f"editions/*/{pattern}"))


def of_shipped(path: Path, notebook: Node) -> Brief:
    release = path.parent.name if path.parent.parent.name == "editions" else ""
    return replace(read_off(notebook, path.stem.partition("_")[0]), release=release)


def brief_of(notebook: Node, path: Path) -> Brief | None:
    """By the hand-out sealed in its metadata, else by the edition of labkit's that it is most like."""
    stated = str(notebook.labkit.get("part") or "")
    if given := unsealed(notebook.labkit.get("given")):
        handout = saved.parse(given)
        title = next((cell.source for cell in handout.cells if cell.source.startswith("# ")), "")
        titled, named = title[2:].partition(".")[0], path.stem.partition("_")[0]
        is_part = titled[:-1].isdecimal() and titled[-1].isalpha()
        brief = read_off(handout, (titled if is_part else stated or named).lower())
        return brief if brief.tasks or brief.questions else None
    own = read_off(notebook, stated or path.stem.partition("_")[0])
    if (own.tasks or own.questions) and any(BEGIN in cell.source for cell in notebook.cells):
        return own
    lines, editions = saved.lines_of(notebook), shipped(stated)
    texts = {
        each: saved.lines_of(Node(cells=[cell for cell in edition.cells if BEGIN not in cell.source]))
        for each, edition in editions.items()
    }
    best = max(texts, key=lambda each: len(texts[each] & lines) / len(texts[each] | lines), default=None)
    if best is None or 4 * len(texts[best] & lines) < len(texts[best]):
        return own if own.tasks or own.questions else None
    brief = of_shipped(best, editions[best])
    points = {t.exercise: t.points for t in own.tasks} | {q.name: q.points for q in own.questions}
    return replace(
        brief,
        tasks=[replace(t, points=points.get(t.exercise, t.points)) for t in brief.tasks],
        questions=[replace(q, points=points.get(q.name, q.points)) for q in brief.questions],
    )
