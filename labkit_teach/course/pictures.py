"""Embed the diagrams that a notebook's text refers to as attachments."""

import base64
import io
import re
from collections.abc import Callable, Iterator, Mapping
from difflib import get_close_matches
from typing import Any
from urllib.parse import unquote

from nbformat import NotebookNode, from_dict
from PIL import Image

SIGNATURE = "labkit draw"  # in each PNG, to tell it from a picture that an author pasted
REFERENCE = re.compile(r"\battachment:([^\s)\"'>]+)")


def _known() -> dict[str, Callable[[], Any]]:
    # Imported only now, since the grader imports this file and has no use for torch.
    from labkit_exercises.shared import diagrams

    return {f"{name}.png": draw for name, draw in diagrams.catalogue().items()}


def _is_pasted(attachment: NotebookNode) -> bool:
    if "image/png" not in attachment:
        return True
    try:
        with Image.open(io.BytesIO(base64.b64decode(attachment["image/png"]))) as image:
            return image.info.get("Software") != SIGNATURE
    except (OSError, ValueError):
        return True


def shown(attachments: Mapping[str, Any], text: str) -> dict[str, Any]:
    """Return the attachments that the text refers to."""
    wanted = set(map(unquote, REFERENCE.findall(text)))
    return {file: data for file, data in attachments.items() if unquote(file) in wanted}


def embed(notebook: NotebookNode) -> None:
    """Add or redraw each diagram that a cell refers to, and remove the others. Pasted pictures are kept."""
    known = _known()
    for cell in notebook.cells:
        if cell.cell_type != "markdown":
            continue
        kept = {file: data for file, data in cell.pop("attachments", {}).items() if _is_pasted(data)}
        for file in REFERENCE.findall(cell.source):
            if file in known and file not in kept:
                kept[file] = {"image/png": base64.b64encode(known[file]().png(SIGNATURE)).decode()}
        if kept:
            cell.attachments = from_dict(kept)


def missing(notebook: NotebookNode) -> Iterator[str]:
    """Yield a sentence for each picture that a cell refers to but does not contain."""
    for number, cell in enumerate(notebook.cells, 1):
        for file in REFERENCE.findall(cell.source) if cell.cell_type == "markdown" else ():
            if unquote(file) in map(unquote, cell.get("attachments", {})):
                continue
            close = get_close_matches(file, _known(), 1, 0.8)
            if file in close:
                yield f"cell {number} lacks its diagram {file}; run `labkit draw`"
            else:
                hint = f"; did you mean {close[0]}?" if close else "."
                yield f"cell {number} refers to {file}, but there is no such diagram{hint}"
