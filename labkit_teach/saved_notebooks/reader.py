"""Parse a notebook file as leniently as possible."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from labkit.settings import LabkitError
from labkit.support import outputs
from labkit_teach.saved_notebooks import parse_errors

# What labkit itself writes into a hand-out: the cell that installs it, and an update's notes.
OPENING = "# @title This cell installs labkit where it is missing, as on Colab or Kaggle"
GENERATED = re.compile(
    rf"^{re.escape(OPENING)}\n(.*?)^if globals\(\)\.get\(.half_installed.*?^ +half_installed = False",
    re.MULTILINE | re.DOTALL,
)
UPDATE = "> **Course update.**"
NOTE = re.compile(rf"\A{re.escape(UPDATE)}.*(\n>.*)*")


class Node(dict[str, Any]):
    """A notebook or a cell. As in nbformat, its keys can also be read as attributes."""

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(key)
        return self[key]


def _upgraded(cell: dict[str, Any]) -> dict[str, Any]:
    """Convert a cell of nbformat 3. The nbformat package refuses one that has any unexpected field."""
    kind = "markdown" if cell["cell_type"] == "heading" else cell["cell_type"]
    return cell | {"cell_type": kind, "source": cell.get("input") or cell.get("source"), "outputs": []}


def without_installer(source: str) -> str:
    """Remove labkit's installation code from a cell, and keep whatever the student typed around it."""
    left, count = GENERATED.subn(lambda found: found[1].replace("import importlib.util\n", "", 1), source)
    return left.strip() if count else source


def parse(content: bytes) -> Node:
    """Read a notebook. Only the cells' types and sources must be valid, so a missing id does not lose any work."""
    try:
        raw = json.loads(content, strict=False)
        if "worksheets" in raw:
            raw = {"cells": [_upgraded(cell) for sheet in raw["worksheets"] for cell in sheet["cells"]]}
        cells: list[dict[str, Any]] = [
            {
                "cell_type": str(cell["cell_type"]),
                "source": "".join(cell.get("source") or "").replace("\r\n", "\n"),
                "id": str(cell.get("id")),
                "metadata": cell["metadata"] if isinstance(cell.get("metadata"), dict) else {},
                "attachments": cell["attachments"] if isinstance(cell.get("attachments"), dict) else {},
                "outputs": cell["outputs"] if isinstance(cell.get("outputs"), list) else [],
                "execution_count": cell.get("execution_count"),
            }
            for cell in raw["cells"]
        ]
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise LabkitError(parse_errors.explain(content, error)) from None
    except (KeyError, TypeError, AttributeError, ValueError, RecursionError):
        raise LabkitError("line 1: the file is JSON, but it has no list of notebook cells.") from None
    for cell in cells:  # what labkit itself wrote there is not the student's
        cell["source"], cell["is_note"] = NOTE.subn("", without_installer(cell["source"]))
    facts = raw.get("metadata")
    facts = facts.get("labkit") if isinstance(facts, dict) else None
    return Node(cells=[Node(cell) for cell in cells], labkit=facts if isinstance(facts, dict) else {})


def defines(source: str, name: str) -> bool:
    """Return whether a cell defines `name`, even if it has a syntax error. `name = lab.use(...)` does not."""
    assignment = rf"^{name}\s*(:[^=\n]+)?=(?!=|\s*lab\.use\()"
    forms = rf"^\s*(class|def)\s+{name}\b|{assignment}|^\s*from\s.*\simport\s.*\b{name}\b"
    return bool(re.search(forms, source, re.MULTILINE))


def lines_of(notebook: Any) -> set[str]:
    """Return the lines that are long enough to identify a notebook."""
    return {
        line.strip() for cell in notebook.cells for line in cell.source.split("\n") if len(line.strip()) > 25
    }


def code_in(notebook: Any) -> list[str]:
    return [cell.source for cell in notebook.cells if cell.cell_type == "code"]


def declared_in(cells: Iterable[Any]) -> Iterator[tuple[Any, dict[str, Any], str]]:
    """Yield the cell, the declared facts and the text of each of labkit's outputs. Any other output is skipped."""
    for cell in cells:
        for output in cell.get("outputs") or []:
            match output:
                case {"data": {outputs.MIME: dict(facts)} as data}:
                    yield cell, facts, joined(data.get("text/plain"))


def joined(value: object) -> str:
    """Join a text that the notebook stores as a list of lines."""
    return "".join(map(str, value)) if isinstance(value, list) else str(value or "")


def execution_count(cell: Node) -> int:
    return cell.execution_count if isinstance(cell.execution_count, int) else 0
