"""Extract the text that a student added to a cell, as Markdown with its pictures."""

import ast
import hashlib
import json
import re
import textwrap
import warnings
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Any
from urllib.parse import quote

from labkit_teach.saved_notebooks.markdown import fenced
from labkit_teach.saved_notebooks.reader import joined
from labkit_teach.saved_notebooks.tasks import BEGIN, END, Edition

# Strings are matched too, so that a # inside one starts no comment.
REMARK = re.compile(
    r"""#+(.*)|\"\"\"([\s\S]*?)\"\"\"|'''([\s\S]*?)'''|"((?:\\.|[^"\\\n])*)"|'((?:\\.|[^'\\\n])*)'"""
)
STARTS_LIKE_CODE = re.compile(r"\s*(?:(?:for|def|class|while|with|import|from) |[\w.]+(?: *=|[(\[?]))")
PICTURES = ("image/png", "image/jpeg", "image/gif")


def _plain(text: str) -> str:
    return " ".join(text.split())


def _long_lines(source: str) -> set[str]:
    return {line.strip() for line in source.split("\n") if len(line.strip()) > 25 and line[0] != "$"}


def _remarks(code: str) -> list[str]:
    """Return the comments, the strings in triple quotes, and any other string of several words."""
    found = []
    for match in REMARK.finditer(code):
        group = match.lastindex or 0
        if match[group].strip() and (group <= 3 or len(match[group].split()) > 2):
            first, _, rest = match[group].partition("\n")
            found.append(f"{first.strip()}\n{textwrap.dedent(rest)}".strip())
    return found


def _is_python(source: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(re.sub(r"(?m)^[%!].*", "", source))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True


def is_scratch(cell: Any) -> bool:
    """Return whether a cell holds code, as opposed to prose that was typed into a code cell or its comments."""
    if cell.cell_type != "code":
        return False
    has_code = REMARK.sub("", cell.source).strip()
    texts = [cell.source] if has_code else _remarks(cell.source)
    return all(_is_python(text) or STARTS_LIKE_CODE.match(text) for text in texts)


def _inserted(source: str, original: str) -> str:
    """Return the lines that the original lacks. For a line that was only lengthened, return the new words."""
    old, new, kept = original.split("\n"), source.split("\n"), []
    matcher = SequenceMatcher(None, [_plain(x) for x in old], [_plain(x) for x in new], autojunk=False)
    for change, start, end, first, last in matcher.get_opcodes():
        if change in ("insert", "replace"):
            text = "\n".join(new[first:last])
            for line in old[start:end]:
                text = text.replace(line.strip(), "", 1) if len(line.strip()) > 10 else text
            kept.append(text)
    return "\n\n".join(kept)


class StudentText:
    """Takes a notebook's cells in order, and collects the student's pictures in `attachments`."""

    def __init__(self, parts: Sequence[Edition]) -> None:
        self.attachments: dict[str, Any] = {}
        self.given = [(cell, _long_lines(cell.source)) for part in parts for cell in part.handout.cells]
        ours = [cell for part in parts for cell in (*part.handout.cells, *part.worked.cells)]
        self.sources = {_plain(cell.source): cell for cell in ours if BEGIN not in cell.source}
        self.remarks = {line for cell in ours if cell.cell_type == "code" for line in _remarks(cell.source)}
        self.pictures = [bundle for cell in ours for bundle in cell.get("attachments", {}).values()]
        self.matched: set[int] = set()

    def original(self, cell: Any) -> Any:
        """Return the course's cell that this one was made from, if any. A later cell that quotes it has none."""
        if not cell.source.strip():
            return None
        same_id = (given for given, _ in self.given if given.get("id", 0) == cell.get("id"))
        found = self.sources.get(_plain(cell.source)) or next(same_id, None)
        if not found:
            shared = [
                (sum(line in cell.source for line in lines), given)
                for given, lines in self.given
                if id(given) not in self.matched
            ]
            count, best = max(shared, key=lambda pair: pair[0], default=(0, None))
            found = best if count else None
        self.matched.add(id(found))
        return found

    def text(self, cell: Any, original: Any, is_answer: bool) -> str:
        source = cell.source.replace(BEGIN, "").replace(END, "")
        if original and _plain(source) == _plain(original.source):
            return ""
        if cell.cell_type == "code" and (is_answer or _is_python(source) or original):
            return self._from_code(cell, source, is_answer)
        return self._with_pictures(_inserted(source, original.source) if original else source, cell)

    def _from_code(self, cell: Any, source: str, is_answer: bool) -> str:
        if not is_answer:
            return "\n".join(remark for remark in _remarks(source) if remark not in self.remarks)
        if not REMARK.sub("", source).strip():
            return "\n".join(_remarks(source)) or source
        if not _is_python(source):
            return source
        shown = [fenced(source.strip(), "python")]
        for output in (each for each in cell.get("outputs", []) if isinstance(each, dict)):
            data = output["data"] if isinstance(output.get("data"), dict) else {}
            if kind := next((kind for kind in PICTURES if kind in data), None):
                shown.append(f"![output]({self._attach({kind: data[kind]})})")
            elif printed := joined(output.get("text") or data.get("text/plain")):
                shown.append(fenced(printed[:5000].strip()))
        return "\n\n".join(shown)

    def _with_pictures(self, text: str, cell: Any) -> str:
        for name, bundle in cell.get("attachments", {}).items():
            if isinstance(bundle, dict) and bundle not in self.pictures:
                address = self._attach(bundle)
                mention = rf"attachment:(?:{re.escape(name)}|{re.escape(quote(name))})(?![\w.-])"
                text, mentions = re.subn(mention, address, text)
                text += "" if mentions else f"\n\n![pasted picture]({address})"
        return text

    def _attach(self, bundle: dict[str, Any]) -> str:
        """Store a picture under a hash of its content, because every pasted picture is called image.png."""
        bundle = {kind: "".join(joined(content).split()) for kind, content in bundle.items()}
        name = "picture-" + hashlib.sha256(json.dumps(bundle, sort_keys=True).encode()).hexdigest()[:12]
        self.attachments[name] = bundle
        return f"attachment:{name}"
