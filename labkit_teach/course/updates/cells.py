"""Merge three versions of a cell: the one handed out, the new edition's, and the student's."""

import builtins
import copy
import re
from dataclasses import dataclass

from nbformat import NotebookNode

from labkit.support import names
from labkit_teach.course import pictures
from labkit_teach.course.handouts import STUB, link_to_copy
from labkit_teach.course.updates import notes, text
from labkit_teach.course.updates.pairing import is_answer
from labkit_teach.saved_notebooks.markdown import fenced

CLASH = "The course changed the cell above, and so had you. This was yours; copy back what you still want."


@dataclass
class Placed:
    """A cell of the merged notebook."""

    cell: NotebookNode
    theirs: str = ""  # the student's code, if it holds any
    fallback: NotebookNode | None = None  # the course's cell, to be used if theirs cannot run
    is_answer: bool = False


def fresh(cell: NotebookNode, source: str | None = None) -> NotebookNode:
    """Return a copy of a cell without its outputs, optionally with another source."""
    made = NotebookNode(cell_type=cell.cell_type, id=cell.get("id"), metadata=copy.deepcopy(cell.metadata))
    made.source = cell.source if source is None else source
    for timing in ("execution", "executionInfo", "outputId"):
        made.metadata.pop(timing, None)
    if cell.cell_type == "code":
        made.outputs, made.execution_count = [], None
    elif cell.get("attachments"):
        made.attachments = copy.deepcopy(cell.attachments)
    return made


def needed_by(source: str) -> set[str]:
    """Return the variables that a cell's code needs from other cells."""
    used = names.of(source)
    return used.all_reads - used.sets - set(dir(builtins))


def _is_python(source: str) -> bool:
    return names.parse(source) is not None


def own(cell: NotebookNode) -> Placed:
    return Placed(fresh(cell), cell.source if cell.cell_type == "code" else "")


def attached(cell: NotebookNode) -> dict[str, NotebookNode]:
    return cell.get("attachments") or {}


def _pasted(base: NotebookNode, theirs: NotebookNode) -> dict[str, NotebookNode]:
    given = pictures.shown(attached(theirs), base.source)
    return {name: data for name, data in attached(theirs).items() if name not in given}


def is_edited(base: NotebookNode, theirs: NotebookNode) -> bool:
    """Return whether the student changed a cell. The links to the lesson that 0.2.0 wrote do not count."""
    return link_to_copy(theirs.source).strip() != base.source.strip() or bool(_pasted(base, theirs))


def _prose(base: NotebookNode, new: NotebookNode, theirs: NotebookNode) -> NotebookNode:
    cell, pasted = fresh(new), _pasted(base, theirs)
    for name in pasted.keys() & attached(cell).keys():  # every pasted picture is image.png
        cell.attachments[f"course-{name}"] = cell.attachments.pop(name)
        cell.source = cell.source.replace(f"attachment:{name}", f"attachment:course-{name}")
    cell.source = text.prose(base.source, cell.source, link_to_copy(theirs.source))
    if attachments := pictures.shown(attached(theirs), cell.source) | attached(cell) | pasted:
        cell.attachments = attachments
    return cell


def _answer(base: str, new: NotebookNode, theirs: str) -> list[Placed]:
    """Merge an answer cell. The student's answer is the code that runs, whatever else has changed."""

    def defined(source: str) -> set[str]:
        return set(re.findall(r"^\s*(?:def|class) +(\w+)", source, re.MULTILINE))

    merged, clashed = text.code(base, new.source, theirs)
    is_whole = _is_python(merged) and needed_by(merged) <= needed_by(theirs) | needed_by(new.source)
    is_undone = merged.count(STUB[1]) > theirs.count(STUB[1]) and defined(new.source) <= defined(theirs)
    if base == new.source or (is_whole and not clashed and not is_undone):
        return [Placed(fresh(new, merged), theirs, is_answer=True)]
    answer = Placed(fresh(new, theirs), theirs, is_answer=True)
    if names.of(new.source).sets <= names.of(theirs).sets or not _is_python(theirs):
        words = "The cell above is your answer as you left it. The exercise now starts from this:"
        return [answer, Placed(notes.note(f"{words}\n\n{fenced(new.source, 'python')}"))]
    answer.cell.update(id=None, metadata=NotebookNode())
    words = "The exercise now starts from the cell above. The cell below is your answer as you left it."
    return [Placed(fresh(new)), Placed(notes.note(words)), answer]


def _given_code(base: str, new: NotebookNode, theirs: str) -> list[Placed]:
    merged, clashed = text.code(base, new.source, theirs)
    if base != new.source and not (_is_python(merged) and names.of(new.source).sets <= names.of(merged).sets):
        return [Placed(fresh(new)), Placed(notes.note(CLASH, theirs))]
    placed = Placed(fresh(new, merged), theirs, fresh(new))
    return [placed, Placed(notes.note(CLASH, theirs))] if clashed else [placed]


def merge(base: NotebookNode, new: NotebookNode, theirs: NotebookNode, is_sure: bool) -> list[Placed]:
    """Return the cells that replace the student's. Unless `is_sure`, `base` only resembles what they were given."""
    if not is_edited(base, theirs):
        return [Placed(fresh(new))]
    if not base.cell_type == new.cell_type == theirs.cell_type:
        return [Placed(fresh(new)), own(theirs)]
    if not is_sure and not is_answer(base):
        base = fresh(base, text.presumed_base(base.source, theirs.source))
    if new.cell_type != "code":
        return [Placed(_prose(base, new, theirs))]
    return (_answer if is_answer(base) and is_answer(new) else _given_code)(base.source, new, theirs.source)
