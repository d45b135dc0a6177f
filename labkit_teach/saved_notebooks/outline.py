"""Work out which part a student's notebook is, and what it asks, without the instructor's course folder."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from labkit import settings
from labkit_teach.saved_notebooks import reader
from labkit_teach.saved_notebooks.reader import Node
from labkit_teach.saved_notebooks.tasks import BEGIN, STUB, Question, Task, checked_in, decode_handout


@dataclass(frozen=True)
class Outline:
    """The exercises, questions and given cells of one edition of a part."""

    name: str  # such as "2a"; empty if unknown
    tasks: list[Task]
    questions: list[Question]
    handout: Node
    release: str = ""  # the version of labkit that handed it out, if that is an earlier one

    @property
    def worked(self) -> Node:
        return self.handout


def _graded(cell: Node) -> dict[str, Any]:
    """Return the cell's nbgrader metadata, if that gives it points."""
    graded = cell.metadata.get("nbgrader")
    return graded if isinstance(graded, dict) and isinstance(graded.get("points"), int | float) else {}


def from_cells(notebook: Node, name: str) -> Outline:
    """Read the outline from the notebook's own cells, leaving out its written answers."""
    tasks, questions, cells = dict[str, Task](), dict[str, Question](), list[Node]()
    for cell in notebook.cells:
        graded, before = _graded(cell), cells[-1].source if cells else ""
        if graded and (checks := checked_in(cell)):
            tasks.setdefault(checks[0][0], Task(*checks[0], graded["points"]))
        elif graded and "**Question" in before:
            called, text = str(graded.get("grade_id")), before[before.rindex("**Question") :]
            questions.setdefault(called, Question(called, text, "", graded["points"], cell.id))
            is_stub = cell.cell_type == "code" and STUB[0] in cell.source and BEGIN not in cell.source
            cell = cell if is_stub else Node(cell, source="", attachments={})
        cells.append(cell)
    return Outline(name, list(tasks.values()), list(questions.values()), Node(cells=cells))


def readable(paths: Iterable[Path]) -> dict[Path, Node]:
    """Parse these notebooks, skipping any that cannot be read."""
    found = {}
    for path in sorted(paths):
        with suppress(OSError, settings.LabkitError):
            found[path] = reader.parse(path.read_bytes())
    return found


def shipped(part: str = "") -> dict[Path, Node]:
    """Return labkit's own editions of one part, or of every part, with the current edition first."""
    folder = settings.ROOT / "notebooks"
    pattern = f"{part}_*.ipynb" if part.isalnum() else "[0-9]*.ipynb"
    return readable(folder.glob(pattern)) | readable(folder.glob(f"editions/*/{pattern}"))


def of_shipped(path: Path, notebook: Node) -> Outline:
    release = path.parent.name if path.parent.parent.name == "editions" else ""
    return replace(from_cells(notebook, path.stem.partition("_")[0]), release=release)


def outline_of(notebook: Node, path: Path) -> Outline | None:
    """Use the hand-out in the notebook's metadata or, without one, the most similar of labkit's own editions."""
    stated, named = str(notebook.labkit.get("part") or ""), path.stem.partition("_")[0]
    if given := decode_handout(notebook.labkit.get("given")):
        handout = reader.parse(given)
        title = next((cell.source for cell in handout.cells if cell.source.startswith("# ")), "")
        titled = title[2:].partition(".")[0]
        is_part = titled[:-1].isdecimal() and titled[-1].isalpha()
        outline = from_cells(handout, (titled if is_part else stated or named).lower())
        return outline if outline.tasks or outline.questions else None
    own = from_cells(notebook, stated or named)
    if (own.tasks or own.questions) and any(BEGIN in cell.source for cell in notebook.cells):
        return own
    lines, editions = reader.lines_of(notebook), shipped(stated)
    texts = {
        each: reader.lines_of(Node(cells=[cell for cell in edition.cells if BEGIN not in cell.source]))
        for each, edition in editions.items()
    }
    best = max(texts, key=lambda each: len(texts[each] & lines) / len(texts[each] | lines), default=None)
    if best is None or 4 * len(texts[best] & lines) < len(texts[best]):
        return own if own.tasks or own.questions else None
    outline = of_shipped(best, editions[best])
    points = {t.exercise: t.points for t in own.tasks} | {q.name: q.points for q in own.questions}
    return replace(
        outline,
        tasks=[replace(t, points=points.get(t.exercise, t.points)) for t in outline.tasks],
        questions=[replace(q, points=points.get(q.name, q.points)) for q in outline.questions],
    )
