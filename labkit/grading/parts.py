"""Read a submitted notebook: which part it is, and what the student wrote in it."""

import json
import re
from collections import Counter
from typing import Any

import nbformat
from nbformat import NotebookNode

from labkit.course import Course, handouts
from labkit.course.parts import Part
from labkit.grading import damage
from labkit.settings import LabkitError

LEAST_LIKENESS = 8


def _upgraded(cell: dict[str, Any]) -> dict[str, Any]:
    """A cell of nbformat 3, which nbformat itself refuses for the least stray field."""
    kind = "markdown" if cell["cell_type"] == "heading" else cell["cell_type"]
    return cell | {"cell_type": kind, "source": cell.get("input") or cell.get("source"), "outputs": []}


def parse(content: bytes) -> NotebookNode:
    """Only cell types and sources must be in order: a stray field or a missing id is no reason to refuse work."""
    try:
        raw = json.loads(content, strict=False)
        if "worksheets" in raw:
            raw = {"cells": [_upgraded(cell) for sheet in raw["worksheets"] for cell in sheet["cells"]]}
        cells = [
            {
                "cell_type": str(cell["cell_type"]),
                "source": "".join(cell.get("source") or "").replace("\r\n", "\n"),
                "id": str(cell.get("id")),
                "metadata": cell["metadata"] if isinstance(cell.get("metadata"), dict) else {},
                "attachments": cell["attachments"] if isinstance(cell.get("attachments"), dict) else {},
                "outputs": cell["outputs"] if isinstance(cell.get("outputs"), list) else [],
                "execution_count": cell.get("execution_count"),
            }
            for cell in raw["cells"]
        ]
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise LabkitError(damage.cause(content, error)) from None
    except (KeyError, TypeError, AttributeError, ValueError, RecursionError):
        raise LabkitError("line 1: the file is JSON, but it has no list of notebook cells.") from None
    return nbformat.from_dict({"cells": cells})


def defines(source: str, name: str) -> bool:
    forms = rf"^\s*(class|def)\s+{name}\b|^{name}\s*(:[^=\n]+)?=(?!=)|^\s*from\s.*\simport\s.*\b{name}\b"
    return bool(re.search(forms, source, re.MULTILINE))


def lines_of(notebook: NotebookNode) -> set[str]:
    return {
        line.strip() for cell in notebook.cells for line in cell.source.split("\n") if len(line.strip()) > 25
    }


def _unique(sets: list[set[str]]) -> list[set[str]]:
    """Of each set, what no other has."""
    counts = Counter(item for each in sets for item in each)
    return [{item for item in each if counts[item] == 1} for each in sets]


class Recogniser:
    """What sets each part and edition of a course apart, worked out once. Names and metadata play no part."""

    def __init__(self, course: Course) -> None:
        self.editions = course.editions
        lines = {name: [lines_of(each.handout) for each in own] for name, own in self.editions.items()}
        self.texts = dict(zip(lines, _unique([set().union(*own) for own in lines.values()]), strict=True))
        self.edition_texts = {name: _unique(own) for name, own in lines.items()}
        self.guide_cells = {cell.get("id") for guide in course.guides.values() for cell in guide.cells}

    def parts_in(self, notebook: NotebookNode) -> list[Part]:
        """The part whose answers it defines or checks, and whose text it shares; then any other that it holds."""
        lines, code = lines_of(notebook), "\n".join(cell.source for cell in notebook.cells)
        tasks = {task for own in self.editions.values() for each in own for task in each.tasks}
        defined = {name for name in {task.answer for task in tasks} if name in code and defines(code, name)}
        checked = set(re.findall(r"""["']([\w-]+)["']""", code))
        scores = {
            name: len(self.texts[name] & lines)
            + 10 * max(sum((t.answer in defined) + (t.exercise in checked) for t in x.tasks) for x in own)
            for name, own in self.editions.items()
        }
        found: list[Part] = []
        for name in sorted(scores, key=lambda name: -scores[name]):
            if scores[name] >= LEAST_LIKENESS:
                part = self._edition(name, lines, checked)
                if not found or self._is_also_held(part, found, lines, defined):
                    found.append(part)
        return found

    def _edition(self, name: str, lines: set[str], checked: set[str]) -> Part:
        editions = self.editions[name]
        exercises = _unique([{task.exercise for task in edition.tasks} for edition in editions])
        scores = [
            len(text & lines) + 10 * len(own & checked)
            for text, own in zip(self.edition_texts[name], exercises, strict=True)
        ]
        best = [each for each, score in zip(editions, scores, strict=True) if score == max(scores)]
        # An edition that a later one only added to has nothing of its own, so it is known by what it lacks.
        # Answers that were handed in without their text lack everything, and are taken for the latest.
        nearest = min(best, key=lambda each: len(lines_of(each.handout) ^ lines))
        text = lines_of(nearest.handout)
        return nearest if 2 * len(text & lines) >= len(text) else best[0]

    def _is_also_held(self, part: Part, found: list[Part], lines: set[str], defined: set[str]) -> bool:
        """An earlier answer that was pasted in because this part builds on it is no second hand-in."""
        text = self.texts[part.name] & lines_of(part.handout)
        if len(text & lines) >= max(LEAST_LIKENESS, len(text) / 4):
            return True
        code = (cell.source for each in found for cell in each.worked.cells if cell.cell_type == "code")
        own = {task.answer for task in part.tasks} - set(re.findall(r"\w+", "\n".join(code)))
        return 2 * len(own & defined) >= max(1, len(part.tasks))

    def is_guide(self, notebook: NotebookNode) -> bool:
        """Whether this is the course's own index, say, which a student may well hand in beside their work."""
        return 2 * sum(cell.id in self.guide_cells for cell in notebook.cells) >= max(1, len(notebook.cells))


def recognise(notebook: NotebookNode, course: Course) -> Part | None:
    """The part that one notebook is most like. For a class, keep a `Recogniser`."""
    return next(iter(Recogniser(course).parts_in(notebook)), None)


def is_untouched(notebook: NotebookNode, part: Part) -> bool:
    """Whether every exercise is still a stub, as in a fresh edition that was handed in beside the real work."""
    sources = [cell.source for cell in notebook.cells]
    stubs = [handouts.STUB[1] in s for task in part.tasks for s in sources if defines(s, task.answer)]
    return bool(stubs) and all(stubs)
