"""Make the site's front page, table of contents and glossary from the course's index notebook."""

import re
from collections.abc import Mapping
from itertools import groupby
from pathlib import Path
from urllib.parse import unquote

from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from labkit.support import templating
from labkit_teach.course import Course, installer
from labkit_teach.course.parts import part_of

LAB_ROW = re.compile(r"^\| \*\*(Lab (\d+)\b.*?)\*\*", re.MULTILINE)
TERM = re.compile(r"^- \[(.*?)\]\(([^#\n]*)\.ipynb#(.*?)\): ", re.MULTILINE)
VIEWER_PARTS = ("3b", "4b", "2c")  # the front page shows the viewer of the first of these that is published
SHOWCASE = (  # a diagram, a title and a sentence
    ("lstm-cell.png", "An LSTM", "Write its gates, derive its gradient, and see why it remembers."),
    ("decoder-step.png", "A translator", "Translate German into English, and inspect its attention."),
    ("head-split.png", "A Transformer", "Build multi-head attention, and then the whole model."),
    ("gpt-block.png", "A GPT from a blank page", "Write its tokenizer, its optimizer and its KV cache."),
    ("induction-circuit.png", "A look inside a model", "Find the heads that copy, and test them."),
    ("lora-adapter.png", "A post-trained model", "Fine-tune a pretrained model with your own LoRA and DPO."),
    ("llama-changes.png", "A Llama", "Load real weights into your own model, talk to it, and quantize it."),
    ("assistant-pipeline.png", "Your own assistant", "Train a chat model that calls tools, from scratch."),
)


def glossary_terms(index: NotebookNode) -> list[tuple[str, str, str]]:
    """Return each term of the glossary, with the page and the anchor of the section that teaches it."""
    text = "\n".join(cell.source for cell in index.cells)
    return [(term, unquote(page), unquote(anchor)) for term, page, anchor in TERM.findall(text)]


def install_address(course: Course) -> str:
    """Return the address from which the hand-outs install labkit, or "" if other computers have none to use."""
    source = installer.source(course.syllabus.install)
    return source[0] if source and (course.syllabus.install or "file://" not in source[0]) else ""


def _text(template: str, **values: object) -> NotebookNode:
    return new_markdown_cell(templating.render(__package__, template, **values))


def _pitch(course: Course, parts: Mapping[str, NotebookNode]) -> list[NotebookNode]:
    """Return the opening of the built-in course's front page, with diagrams and a viewer from these parts."""
    diagrams = {
        file: (name, data)
        for name, notebook in reversed(list(parts.items()))
        for cell in notebook.cells
        for file, data in cell.get("attachments", {}).items()
    }
    cards = [(file, diagrams[file][0], title, words) for file, title, words in SHOWCASE if file in diagrams]
    opening = _text("pitch.md", title=course.title, cards=cards, first=next(iter(parts)))
    opening.attachments = {file: diagrams[file][1] for file, *_ in cards}
    viewers = (
        (name, output)
        for wanted in VIEWER_PARTS
        for name, notebook in parts.items()
        if part_of(Path(name)) == wanted
        for cell in notebook.cells
        for output in cell.get("outputs", [])
        if "labkit-viewer" in output.get("data", {}).get("text/html", "")
    )
    if not (found := next(viewers, None)):
        return [opening]
    viewer = new_code_cell("plots.viewer(...)", outputs=[found[1]], metadata={"tags": ["remove-input"]})
    return [opening, _text("viewer.md", part=found[0]), viewer]


def pages(
    course: Course, guides: Mapping[str, NotebookNode], parts: Mapping[str, NotebookNode]
) -> dict[str, NotebookNode]:
    """Return the pages that are not parts. An instructor's front page is their own index notebook."""
    found = dict(guides)
    cells = found.pop("index").cells
    for cell in [cell for cell in cells if cell.get("id") == "glossary"]:
        cells.remove(cell)
        found["glossary"] = new_notebook(cells=[new_markdown_cell(re.sub(r"\A#+", "#", cell.source))])
    lab_names = {number: name for cell in cells for name, number in LAB_ROW.findall(cell.source)}
    if course.is_built_in:
        cells[0].source = re.sub(r"\A# .*", "# Course overview", cells[0].source)
        found = {"overview": new_notebook(cells=cells)} | found
        cells = _pitch(course, parts)
    menu = {"The course": list(found)} if found else {}
    for lab, names in groupby(parts, lambda name: part_of(Path(name))[:-1]):
        menu[lab_names.get(lab, f"Lab {lab}")] = list(names)
    repository = re.match(r"git\+(https?://[^@]+)", install_address(course))
    start = _text("start.md", course=course, menu=menu, first=next(iter(parts)), repository=repository)
    return found | {"index": new_notebook(cells=[*cells, start])}
