"""Write the notes that a merge adds to a notebook: what has changed, and what became of the student's work."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence

from nbformat import NotebookNode
from nbformat.v4 import new_markdown_cell

from labkit_teach.course import headings
from labkit_teach.course.updates.pairing import Cells, defined, is_answer
from labkit_teach.saved_notebooks.markdown import fenced
from labkit_teach.saved_notebooks.reader import UPDATE, without_installer

NO_CHANGES = "No exercise, question or text is new or changed."
TO_LOOK_AT = "To look at:"
OUTPUTS_KEPT = "No code has changed, so your outputs are kept."
OUTPUTS_CLEARED = (
    "Run the cells from the top, because outputs were cleared from the first changed code cell on."
)


def note(words: str, code: str = "") -> NotebookNode:
    """Return a note, which the grader ignores. Any `code` is the student's, and is shown but not run."""
    quoted = f"{UPDATE} " + "\n> ".join(words.split("\n"))
    return new_markdown_cell(f"{quoted}\n\n{fenced(code, 'python')}" if code else quoted)


def _news_id(cell: NotebookNode) -> str:
    return "news-" + hashlib.sha256(cell.source.encode(errors="replace")).hexdigest()[:8]


def news(changes: Sequence[str], kept: str, has_outputs: bool, before: Cells) -> NotebookNode:
    """Return the note that lists an update's changes, followed by those that the notebook `before` it listed."""
    old_news = "\n".join(cell.source for cell in before if is_old_news(cell))
    earlier = (line for line in re.findall(r"(?m)^> - (.*)", old_news) if line not in changes)
    listed = [line for line in earlier if not line.startswith((NO_CHANGES, TO_LOOK_AT))]
    outputs = OUTPUTS_KEPT if has_outputs else OUTPUTS_CLEARED
    lines = [f"Your work has moved into this new edition. {outputs} Your previous notebook is `{kept}`.", ""]
    lines += [f"- {line}" for line in changes]
    if listed:
        lines += ["", "From earlier updates:", "", *(f"- {line}" for line in dict.fromkeys(listed))]
    cell = note("\n".join(lines))
    cell.id = _news_id(cell)
    return cell


def is_old_news(cell: NotebookNode) -> bool:
    """Return whether a cell is an earlier update's list of changes, which the student has not edited."""
    return cell.get("id") == _news_id(cell)


def prompt(cells: Cells, index: int) -> str:
    """Return the text of the question or exercise above an answer cell."""
    above = next((cell.source for cell in reversed(cells[:index]) if cell.cell_type == "markdown"), "")
    starts = [above.rfind("**Question"), *(found.start() for found in headings.HEADING.finditer(above))]
    return above[max(0, *starts) :]


def title(cells: Cells, index: int) -> str:
    words = prompt(cells, index).partition("\n")[0].replace("**", "").strip("# ")
    if cells[index].cell_type != "code":
        return words if len(words) <= 90 else words[:90].rpartition(" ")[0] + " ..."
    names = ", ".join(defined(cells[index]))
    if not words.lower().startswith("exercise"):
        return f"Exercise: {names or words[:90]}"
    return re.sub(r" \([^()]*\)$", "", words) + (f" (`{names}`)" if names else "")


def _sections(cells: Cells) -> dict[str, list[str]]:
    """Return the lines of text and code under each heading."""
    sections: dict[str, list[str]] = {}
    heading = "the opening"
    for cell in cells:
        is_fenced = cell.cell_type != "markdown"
        for line in filter(str.strip, without_installer(cell.source).split("\n")):
            is_fenced ^= cell.cell_type == "markdown" and line.startswith("```")
            if not is_fenced and re.match(r"#+ ", line):
                heading = f'"{line.strip("# ")}"'
            sections.setdefault(heading, []).append(line.rstrip())
    return sections


def changes(base: Cells, new: Cells, was: Mapping[int, int]) -> Iterator[str]:
    """Yield a line for each change between two editions. `was` maps a new cell's index to its old one."""

    def asked(cells: Cells, index: int) -> tuple[str, str]:
        return re.sub(r"\*\*Question \d+", "", prompt(cells, index)), cells[index].source

    for index in (index for index, cell in enumerate(new) if is_answer(cell)):
        if index not in was or not is_answer(base[was[index]]):
            yield f"New: {title(new, index)}"
        elif asked(new, index) != asked(base, was[index]):
            yield f"Changed, so read it again: {title(new, index)}"
    still = {old for index, old in was.items() if is_answer(new[index])}
    for index, cell in enumerate(base):
        if is_answer(cell) and index not in still:
            yield f"No longer asked: {title(base, index)}"
    before, after = _sections(base), _sections(new)
    if changed := [heading for heading in after if after[heading] != before.get(heading)]:
        yield f"Text or given code has changed in: {', '.join(changed)}"
    if removed := [heading for heading in before if heading not in after]:
        yield f"Removed or renamed: {', '.join(removed)}"
