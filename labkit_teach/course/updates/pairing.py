"""Match the cells of one notebook with those of another, whether or not their ids survived."""

import re
from collections.abc import Callable, Sequence

from nbformat import NotebookNode

from labkit_teach.course import headings
from labkit_teach.course.handouts import STUB

Cells = Sequence[NotebookNode]
MIN_SIMILARITY = 0.5


def is_answer(cell: NotebookNode) -> bool:
    """Return whether a cell of a hand-out is for the student's answer."""
    if cell.cell_type == "code":
        return STUB[1] in cell.source
    nbgrader = headings.nbgrader_metadata(cell)
    return bool(nbgrader.get("solution") or "points" in nbgrader)


def _name(cell: NotebookNode) -> object:
    return headings.nbgrader_metadata(cell).get("grade_id")


def defined(cell: NotebookNode) -> list[str]:
    """List a cell's top-level functions and classes, even if it has a syntax error."""
    return re.findall(r"^(?:def|class) +(\w+)", cell.source, re.MULTILINE)


def _bigrams(cell: NotebookNode) -> set[tuple[str, str]]:
    words = re.findall(r"\w+", cell.source)
    return set(zip(["", *words], words, strict=False))


def _similarity(given: set[tuple[str, str]], other: set[tuple[str, str]]) -> float:
    """Score the similarity of two cells, so that one with a long note added still matches its original."""
    shared = len(given & other)
    return max(2 * shared / (len(given) + len(other) or 1), 0.7 * shared / len(given) if shared > 5 else 0)


def pair(given: Cells, others: Cells, by_course: bool = False) -> dict[int, int]:
    """Map the index of each of `others` to that of the given cell it came from, using the best evidence first."""
    found: dict[int, int] = {}
    ours, theirs = list(map(_bigrams, given)), list(map(_bigrams, others))

    def take(sign: Callable[[int, int], object]) -> None:
        free = set(range(len(given))) - set(found.values())
        fits = [(i, j) for i in free for j in range(len(others)) if j not in found and sign(i, j)]
        for i, j in sorted(fits, key=lambda fit: (-_similarity(ours[fit[0]], theirs[fit[1]]), fit)):
            if i in free and j not in found:
                found[j] = i
                free.remove(i)

    def same_id(i: int, j: int) -> bool:
        """Compare ids, unless the author has put another task into the old cell."""
        is_replaced = by_course and is_answer(given[i]) and _name(given[i]) != _name(others[j])
        ids = others[j].get("id"), others[j].metadata.get("id")
        return given[i].get("id", 0) in ids and not is_replaced

    def same_type(i: int, j: int) -> bool:
        return bool(given[i].cell_type == others[j].cell_type)

    def same_definition(i: int, j: int) -> bool:
        is_code = given[i].cell_type == others[j].cell_type == "code"
        return is_code and not set(defined(given[i])).isdisjoint(defined(others[j]))

    def is_alike(i: int, j: int) -> bool:
        is_stub = by_course and (is_answer(given[i]) or is_answer(others[j]))  # all stubs are alike
        return same_type(i, j) and not is_stub and _similarity(ours[i], theirs[j]) >= MIN_SIMILARITY

    def follows_its_question(i: int, j: int) -> bool:
        if found.get(j - 1) != i - 1 or not is_answer(given[i]) or not same_type(i, j):
            return False
        is_same = _similarity(ours[i - 1], theirs[j - 1]) >= MIN_SIMILARITY
        return is_answer(others[j]) and is_same if by_course else given[i].cell_type == "markdown"

    take(same_id)
    take(lambda i, j: _name(given[i]) and _name(given[i]) == _name(others[j]))
    take(lambda i, j: given[i].source.strip() and given[i].source.strip() == others[j].source.strip())
    take(same_definition)
    take(is_alike)
    take(follows_its_question)
    return found


def distance(given: Cells, others: Cells) -> int:
    """Count the lines that only one of the two notebooks has."""
    ours = {line.strip() for cell in given for line in cell.source.split("\n")}
    theirs = {line.strip() for cell in others for line in cell.source.split("\n")}
    return len(ours ^ theirs)
