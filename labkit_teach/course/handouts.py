"""Derive the student's notebooks from the worked ones."""

import copy
import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches

from nbformat import NotebookNode

from labkit.session import lesson_copy
from labkit.settings import LabkitError
from labkit_teach.course import headings, pictures
from labkit_teach.saved_notebooks.tasks import BEGIN, END, STUB, encode_handout

NBGRADER_SECRETS = re.compile(r"\W*BEGIN (HIDDEN TESTS|MARK SCHEME)")
# Any other metadata may hold an answer: a widget's state, a grader's note, the measured figures.
NOTEBOOK_KEYS = ("kernelspec", "language_info", "accelerator", "labkit")
LABKIT_KEYS = ("format", "part", "hub")
CELL_KEYS = ("nbgrader", "labkit", "tags", "jupyter", "editable", "deletable", "slideshow", "cellView")


def _resembles_a_marker(line: str) -> bool:
    letters = re.sub("[^a-z]", "", line.lower())
    if len(letters) < 20 and get_close_matches(letters, ("beginsolution", "endsolution"), cutoff=0.851):
        return True
    return bool(re.search(r"#\W*(begin|start|end)[\W_]*solution", line, re.IGNORECASE))


def _without_answers(cell: NotebookNode, where: str) -> str:
    kept: list[str] = []
    opened, answers = None, 0
    for number, line in enumerate(cell.source.split("\n"), 1):
        if line.strip() == BEGIN and opened is None:
            opened, answers = number, answers + 1
            if cell.cell_type == "code":
                kept += [line[: line.index("#")] + stub for stub in STUB]
        elif line.strip() == END and opened is not None:
            opened = None
        elif _resembles_a_marker(line):
            fault = "is out of turn" if line.strip() in (BEGIN, END) else "looks like a mistyped marker"
            raise LabkitError(f"{where}, line {number}: {line.strip()!r} {fault}.")
        elif opened is None and NBGRADER_SECRETS.match(line):
            raise LabkitError(
                f"{where}, line {number}: students would see this. Put it in a solution or hold it back."
            )
        elif opened is None:
            kept.append(line)
    if opened is not None:
        raise LabkitError(f"{where}, line {opened}: {BEGIN} has no {END}.")
    nbgrader = headings.nbgrader_metadata(cell)
    if not answers and (nbgrader.get("solution") or (cell.cell_type == "markdown" and "points" in nbgrader)):
        raise LabkitError(f"{where}: this is an answer cell, but it has no {BEGIN}.")
    return "\n".join(kept)


def fingerprint(cells: Sequence[NotebookNode]) -> str:
    content = [(cell.cell_type, cell.source, cell.get("outputs"), cell.get("attachments")) for cell in cells]
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:8]


def derive(worked: NotebookNode, name: str) -> NotebookNode:
    """Return the hand-out: stubs for code, empty cells for written answers, and no outputs or measured figures."""
    handout = copy.deepcopy(worked)
    headings.restate(handout.cells)
    for number, cell in enumerate(handout.cells, 1):
        cell.source = _without_answers(cell, f"{name}, cell {number}")
        cell.metadata = _only(cell.metadata, CELL_KEYS)
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = [], None
            continue
        cell.source = link_to_copy(cell.source)
        if kept := pictures.shown(cell.pop("attachments", {}), cell.source):
            cell.attachments = kept
    handout.metadata = _only(handout.metadata, NOTEBOOK_KEYS)
    handout.metadata.labkit = _only(handout.metadata.get("labkit") or {}, LABKIT_KEYS)
    points = [each["points"] for each in map(headings.nbgrader_metadata, handout.cells) if "points" in each]
    handout.metadata.labkit.update(handout=fingerprint(handout.cells), points=points)
    handout.metadata.labkit.given = encode_handout(handout.cells)
    return handout


def _only(metadata: Mapping[str, object], keys: tuple[str, ...]) -> NotebookNode:
    return NotebookNode({key: value for key, value in metadata.items() if key in keys})


def link_to_copy(markdown: str) -> str:
    """Point the links to labkit's lesson code at the copy that lies beside the hand-outs."""
    packages = "|".join(lesson_copy.PACKAGES)
    return re.sub(rf"\]\(\.\./labkit/(?=({packages})/\w+\.py)", f"]({lesson_copy.FOLDER}/", markdown)
