"""Find the instructor's modules, data and pictures that a notebook uses, and deliver them with the hand-outs."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from nbformat import NotebookNode

from labkit.settings import LabkitError
from labkit.support import files
from labkit_teach.course.parts import Part
from labkit_teach.saved_notebooks.reader import defines

AGENTS = "AGENTS.md"
RECORD = ".handed-out/files.json"  # the hash of each file as it was delivered
FORMAT = 1
PRIVATE = re.compile(r"(editions|results|lesson|checks)/.*|(.*/)?(\.|__pycache__).*|.*\.ipynb|course\.toml")
IMPORT = re.compile(r"^[ \t]*(?:from +([\w.]+) +import +(\([^)]*|[^#\n]*)|(?:import|%run) +([^#\n]*))", re.M)


def available(folder: Path) -> list[PurePosixPath]:
    """Return the files that a notebook in this folder may hand out. A link to a private file is private too."""

    def is_private(path: Path) -> bool:
        is_check = path.resolve().is_relative_to((folder.parent / "checks").resolve())
        return is_check or bool(PRIVATE.fullmatch(path.relative_to(folder).as_posix()))

    paths = (path for path in sorted(folder.rglob("*")) if path.is_file() and not is_private(path))
    return [PurePosixPath(path.relative_to(folder).as_posix()) for path in paths]


def imported_files(code: str, package: tuple[str, ...] = ()) -> Iterator[str]:
    """Yield the files that the code's import statements could run. `package` is the folder of the code."""
    for source, members, plain in IMPORT.findall(code):
        dots = len(source) - len(source.lstrip("."))
        base = [*(package[: len(package) + 1 - dots] if dots else ()), *source.split(".")]
        for name in re.findall(r"[\w.*]+", re.sub(r"\bas +\w+", "", members or plain)):
            steps = list(filter(None, [*base, *name.split(".")]))
            for end in range(1, len(steps) + 1):
                yield from ("/".join(steps[:end]) + ending for ending in (".py", "/__init__.py"))


def _is_named(name: PurePosixPath, text: str) -> bool:
    """Return whether the text has a file's path, its name and folders as separate strings, or a link to a folder."""
    if re.search(rf"""["'`(](\./)?{re.escape(str(name))}["'`) #]""", text):
        return True
    is_linked = any(f"]({folder}/)" in text for folder in name.parents[:-1])
    return is_linked or all(re.search(rf"""["'/]{re.escape(step)}/?["']""", text) for step in name.parts)


def used_by(notebooks: Iterable[NotebookNode], folder: Path) -> dict[str, bytes]:
    """Return the files that these notebooks import or name, and those that the modules among them use in turn."""
    candidates, found = available(folder), dict[str, bytes]()
    text = unquote("\n".join(cell.source for notebook in notebooks for cell in notebook.cells))
    waiting: list[tuple[str, tuple[str, ...]]] = [(text, ())]
    while waiting:
        text, package = waiting.pop()
        modules = set(imported_files(text, package))
        for name in candidates:
            if str(name) not in found and (str(name) in modules or _is_named(name, text)):
                found[str(name)] = (folder / name).read_bytes()
                if name.suffix == ".py":
                    waiting.append((found[str(name)].decode("utf-8-sig", "replace"), name.parent.parts))
    return found


def refuse_answers(part: Part, folder: Path) -> None:
    """Raise LabkitError if one of the part's files has a solution marker, or defines an exercise's answer."""
    for name, content in used_by([part.handout], folder).items():
        code = content.decode(errors="replace") if name.endswith(".py") else ""
        if b"BEGIN SOLUTION" in content or any(t.points and defines(code, t.answer) for t in part.tasks):
            raise LabkitError(f"{name} would be handed out with {part.name}, but it contains an answer.")


def agents_file(folder: Path) -> bytes:
    """Return the course's instructions to coding assistants, or else labkit's."""
    path = folder / AGENTS if (folder / AGENTS).exists() else Path(__file__).with_name("tutor.md")
    return path.read_bytes()


def read_record(path: Path) -> dict[str, Any]:
    """Read a record of what was handed out to a folder. It is empty if nothing was."""
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError):
        raise LabkitError(f"{path} is damaged. Delete it, and run the command again.") from None


def _record(folder: Path) -> dict[str, str]:
    return read_record(folder / RECORD).get("files", {})


def delivered(folder: Path) -> dict[str, bool]:
    """Return the files that were delivered to a folder and are still there, and whether each has been edited."""
    return {
        name: hashlib.sha256((folder / name).read_bytes()).hexdigest() != digest
        for name, digest in _record(folder).items()
        if (folder / name).is_file()
    }


def supply(notebook: NotebookNode, source: Path, folder: Path) -> dict[str, bytes]:
    """Copy the files that a worked notebook uses into the folder in which it will run, and return them."""
    if used := used_by([notebook], source):
        list(deliver(used, folder))
    return used


def deliver(contents: Mapping[str, bytes], folder: Path) -> Iterator[str]:
    """Write the files that are new or changed, and yield a line for each. An edited file is never replaced."""
    record, is_edited = _record(folder), delivered(folder)
    for name, content in contents.items():
        path, digest = folder / name, hashlib.sha256(content).hexdigest()
        if not path.exists() or (path.read_bytes() != content and not is_edited.get(name, True)):
            yield f"{name}: {'updated' if path.exists() else 'new'}"
            with files.replacing(path) as draft:
                draft.write_bytes(content)
        elif path.read_bytes() != content and record.get(name) != digest:
            yield f"{name}: yours is kept; delete it to get the course's new version"
        record[name] = digest
    files.write_text(folder / RECORD, json.dumps({"format": FORMAT, "files": record}))
