"""Rewrite a notebook as the source files that myst-nb reads."""

import base64
import copy
import hashlib
import mimetypes
import re
from collections.abc import Sequence
from urllib.parse import quote, unquote

import nbformat
from nbformat import NotebookNode
from nbformat.v4 import new_markdown_cell, new_notebook

from labkit_teach.course import handouts, headings, markup, pictures
from labkit_teach.course.site.cells import REMOTE, caption

SHOWN_TYPES = ("text/html", *markup.PICTURES, "text/markdown", "text/latex", "text/plain")
TITLE = re.compile(r"\A\s*# .*\n?")
CELL_TITLE = re.compile(r"\A# *@title (.*)")
LINK_WORDS = {"ipynb": "Download the hand-out", "zip": "Download it with the files that it needs"}


def offer(notebook: NotebookNode, name: str, downloads: Sequence[str]) -> None:
    """Put links to these downloads under the notebook's title. The title is `name` if the notebook has none."""
    title = f"# {name}"
    for cell in notebook.cells[:1]:
        if cell.cell_type == "markdown" and (found := TITLE.match(cell.source)):
            title = found[0]
            cell.source = cell.source[found.end() :]
    links = [f"[{LINK_WORDS[file.rpartition('.')[2]]}]({quote(file)})" for file in downloads]
    links.append("[How to run it](../docs/reference/installing.md)")
    notebook.cells.insert(
        0, new_markdown_cell(f"{title}\n\n```{{container}} downloads\n{' '.join(links)}\n```")
    )


def _extract_attachments(cell: NotebookNode) -> dict[str, bytes]:
    """Turn a cell's attachments into files, and point its text at them."""
    addresses = {unquote(name): markup.picture(data) for name, data in cell.pop("attachments", {}).items()}
    files = {}

    def extract(reference: re.Match[str]) -> str:
        if not (address := addresses.get(unquote(reference[1]))):
            return reference[0]
        kind, _, encoded = address.removeprefix("data:").partition(";base64,")
        name = f"diagram-{hashlib.sha256(encoded.encode()).hexdigest()[:16]}{mimetypes.guess_extension(kind)}"
        files[name] = base64.b64decode(encoded)
        return name

    cell.source = pictures.REFERENCE.sub(extract, cell.source)
    return files


def _prepare_code(cell: NotebookNode) -> None:
    """Translate a code cell's metadata for myst-nb, and drop the outputs that need a network."""
    tags = [tag for tag in cell.metadata.get("tags", []) if tag == "remove-input"]
    options = {}
    if handouts.STUB[0] in cell.source:
        tags.append("exercise")
    elif cell.metadata.get("jupyter", {}).get("source_hidden"):
        tags.append("hide-input")
        title = CELL_TITLE.match(cell.source)
        options["code_prompt_show"] = options["code_prompt_hide"] = f"Code: {title[1]}" if title else "Code"
    labels = []
    for output in (each for each in cell.outputs if "data" in each):
        if markup.picture(output.data):
            labels.append(caption(output))
        if REMOTE.search(output.data.get("text/html", "")):
            del output.data["text/html"]
        output.data = {kind: content for kind, content in output.data.items() if kind in SHOWN_TYPES}
    image = {"alt": "; ".join(filter(None, labels)) or "A figure"}
    cell.metadata = {"tags": tags, "mystnb": options | {"image": image}}


def notebook_files(notebook: NotebookNode, name: str) -> dict[str, bytes]:
    """Return the notebook and its pictures, by file name."""
    page = new_notebook(metadata={"language_info": {"name": "python", "pygments_lexer": "ipython3"}})
    page.cells = copy.deepcopy(notebook.cells)
    if not any(cell.cell_type == "markdown" and headings.HEADING.search(cell.source) for cell in page.cells):
        page.cells.insert(0, new_markdown_cell(f"# {name}"))
    files: dict[str, bytes] = {}
    for number, cell in enumerate(page.cells):
        cell.id = f"cell-{number}"
        if cell.cell_type == "code":
            _prepare_code(cell)
        elif not cell.source.strip() and headings.nbgrader_metadata(cell).get("solution"):
            cell.source = "```{container} answer\nWrite your answer in the hand-out.\n```"
        else:
            files |= _extract_attachments(cell)
    return files | {f"{name}.ipynb": nbformat.v4.writes(page).encode(errors="replace")}
