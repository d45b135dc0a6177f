"""Keep the points that a notebook's text states equal to those in its cells' metadata."""

import re
from collections.abc import Sequence
from typing import Any

from nbformat import NotebookNode

from labkit_teach.saved_notebooks.tasks import checked_in

STATED = re.compile(r"(?<=\()(\d+(?:\.\d+)?) (?:points?|pts?\b)")
HEADING = re.compile(r"^(#+) .*", re.MULTILINE)


def nbgrader_metadata(cell: NotebookNode) -> dict[str, Any]:
    """Return a cell's nbgrader metadata."""
    nbgrader = cell.metadata.get("nbgrader")
    return nbgrader if isinstance(nbgrader, dict) else {}


def is_hand_graded_code(cell: NotebookNode) -> bool:
    """Return whether a cell is an answer in code that has points but no check, so that a person grades it."""
    facts = nbgrader_metadata(cell)
    is_graded_answer = "points" in facts and bool(facts.get("solution"))
    return cell.cell_type == "code" and is_graded_answer and not checked_in(cell)


def _worth(cells: Sequence[NotebookNode]) -> dict[tuple[int, int], float]:
    """Return the right points for each statement, by cell and offset. Checks under one heading add up."""
    worth: dict[tuple[int, int], float] = {}
    heading, level = None, 0
    for index, cell in enumerate(cells):
        points = nbgrader_metadata(cell).get("points")
        if not isinstance(points, int | float):
            for line in HEADING.finditer(cell.source) if cell.cell_type == "markdown" else ():
                if stated := STATED.search(cell.source, *line.span()):
                    heading, level = (index, stated.start()), len(line[1])
                elif len(line[1]) <= level:
                    heading = None
        elif cell.cell_type == "code" and not is_hand_graded_code(cell):
            if heading:
                worth[heading] = worth.get(heading, 0) + points
        elif index:
            before, label, question = cells[index - 1].source.rpartition("**Question")
            if label and (stated := STATED.search(question.partition("\n")[0])):
                worth[index - 1, len(before + label) + stated.start()] = points
    return worth


def restate(cells: Sequence[NotebookNode]) -> list[str]:
    """Correct each wrong statement of points, and return a sentence about each."""
    remarks = []
    for (index, start), points in sorted(_worth(cells).items(), reverse=True):
        cell = cells[index]
        if (stated := STATED.search(cell.source, start)) and float(stated[1]) != points:
            words = f"{points:g} point{'' if points == 1 else 's'}"
            cell.source = cell.source[:start] + words + cell.source[stated.end() :]
            remark = f"cell {index + 1} says {stated[0]}; the hand-out says {words}, as the metadata does"
            remarks.append(remark)
    return remarks[::-1]
