"""Prepare a part for the site: its hand-out, with the stored outputs that reveal no answer."""

import copy
import re
from collections import defaultdict, deque
from collections.abc import Collection, Iterable
from html import unescape

from nbformat import NotebookNode

from labkit.session import lesson_copy
from labkit_teach.course import handouts, notebooks
from labkit_teach.course.parts import Part
from labkit_teach.course.site.cells import COLOUR

SOLUTION = re.compile(rf"{handouts.BEGIN}(.*?){handouts.END}", re.DOTALL)
LEAST_TELLING = 16  # characters of an answer's line, without spaces
HIDING_TAGS = {"remove-output", "hide-output"}
REVEALING_CELLS = {"3089cbed"}  # by id: this figure of part 1a shows the gates of the worked answer
PROGRESS = re.compile(r"^\s*lab\.(status|hand_in)\(", re.MULTILINE)


def _squashed(text: str) -> str:
    return "".join(text.split())


def secrets(parts: Collection[Part]) -> set[str]:
    """Return the lines of the answers, except those that are too short to matter or are handed out anyway."""
    worked = "\n".join(cell.source for part in parts for cell in part.worked.cells)
    lines = {_squashed(line) for answer in SOLUTION.findall(worked) for line in answer.split("\n")}
    given = {_squashed(line) for part in parts for text in part.text for line in text.split("\n")}
    return {line for line in lines - given if len(line) >= LEAST_TELLING}


def _tells(output: NotebookNode, secret: Iterable[str]) -> bool:
    """Tell whether an output could reveal an answer, as a traceback or a check's verdict could."""
    data = output.get("data", {})
    if output.output_type == "error" or notebooks.declared(output).get("kind") == "check":
        return True
    texts = [text for kind, text in data.items() if kind.startswith("text/") or kind == "image/svg+xml"]
    text = COLOUR.sub("", output.get("text", "") + "".join(texts))
    text = _squashed(text.replace("\\n", "") + unescape(re.sub(r"<[^>]*>", "", text)))
    return any(line in text for line in secret)


def for_readers(part: Part, secret: Collection[str]) -> NotebookNode:
    """Add the safe outputs to the hand-out. An answer cell differs in the hand-out, so it gets none."""
    stored: dict[str, deque[list[NotebookNode]]] = defaultdict(deque)
    for cell in part.worked.cells:
        is_hidden = HIDING_TAGS & set(cell.metadata.get("tags", ())) or PROGRESS.search(cell.source)
        if cell.cell_type == "code":
            stored[cell.source].append([] if is_hidden or cell.get("id") in REVEALING_CELLS else cell.outputs)
    shown = copy.deepcopy(part.handout)
    for cell in shown.cells:
        if cell.cell_type == "code" and stored[cell.source]:
            cell.outputs = [each for each in stored[cell.source].popleft() if not _tells(each, secret)]
        elif cell.cell_type == "markdown":
            cell.source = cell.source.replace(f"]({lesson_copy.FOLDER}/", "](labkit/")
    return shown
