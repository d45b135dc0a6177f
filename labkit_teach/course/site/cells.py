"""A notebook's cells and outputs, as the blocks of a page."""

import base64
import mimetypes
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from markupsafe import Markup, escape
from nbformat import NotebookNode
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from labkit_teach.course import handouts, headings, markup, notebooks

MARKER = re.compile(rf"^.*(?:{handouts.BEGIN}|{handouts.END})[ \t]*(?:\n|\Z)", re.MULTILINE)
COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
REMOTE = re.compile(r"""(\bsrc\s*=|<link\b[^>]*\bhref\s*=|\burl\(|@import)\s*["']?(https?:)?//""", re.I)


@dataclass(frozen=True)
class Block:
    kind: str  # "prose", "answer", "code" or "exercise"; or an output's "rich", "picture", "text" or "error"
    html: Markup
    alt: str = ""  # for a picture, whose `html` is its address
    width: int | None = None


def caption(output: NotebookNode) -> str:
    return notebooks.declared(output).get("label", "").partition(": ")[2]


def _output(output: NotebookNode) -> Block | None:
    """Render an output. Its HTML is the author's and may run scripts, as the viewer does, but may fetch nothing."""
    data = output.get("data", {})
    if output.output_type == "error":
        return Block("error", escape(MARKER.sub("", COLOUR.sub("", "\n".join(output.traceback)))))
    if "text/html" in data and not REMOTE.search(data["text/html"]):
        return Block("rich", Markup(data["text/html"]))
    if address := markup.picture(data):
        width = output.metadata.get("image/png", {}).get("width")
        return Block("picture", escape(address), caption(output) or data.get("text/plain", "A figure"), width)
    if written := data.get("text/markdown") or data.get("text/latex"):
        return Block("rich", markup.to_html(written))
    text = COLOUR.sub("", output.get("text") or data.get("text/plain", "")).rstrip()
    last_drawn = (line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))  # as by a progress bar
    return Block("text", escape("\n".join(last_drawn))) if text else None


def blocks(notebook: NotebookNode, files: Mapping[str, bytes]) -> Iterator[Block]:
    """Yield the notebook's blocks. A picture that its text links to is taken from `files`, by its path."""
    linked = {
        name: {kind: base64.b64encode(content).decode()}
        for name, content in files.items()
        if (kind := mimetypes.guess_type(name)[0]) in markup.PICTURES
    }
    for cell in notebook.cells:
        source = MARKER.sub("", cell.source).rstrip()
        is_answer = source != cell.source.rstrip() or headings.nbgrader_metadata(cell).get("solution")
        if cell.cell_type == "markdown" and (source or is_answer):
            html = markup.to_html(source, linked | cell.get("attachments", {}))
            yield Block("answer" if is_answer else "prose", html)
        elif source:
            code = Markup(highlight(source, PythonLexer(), HtmlFormatter(nowrap=True)))
            yield Block("exercise" if is_answer or handouts.STUB[0] in source else "code", code)
        yield from filter(None, map(_output, cell.get("outputs", [])))
