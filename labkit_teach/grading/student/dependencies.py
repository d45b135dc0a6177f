"""Find the files that a notebook needs: what it imports, runs and opens, and its earlier notebooks."""

import ast
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from labkit import settings
from labkit.session import lesson_copy
from labkit.session.earlier import copies_of
from labkit_teach.course import extra_files
from labkit_teach.grading import cells
from labkit_teach.grading.collect.unpack import IGNORED
from labkit_teach.saved_notebooks import reader
from labkit_teach.saved_notebooks.outline import outline_of

LARGEST = 10e6  # bytes of data
NEVER = (".safetensors", ".pt", ".pth", ".ckpt", ".zip")


def _words(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """Yield each string that could be a path, and each word after `%run` or `!`."""
    for node in nodes:
        match node:
            case ast.Constant(str(text)) if 0 < len(text) < 250 and "\n" not in text:
                yield text.replace("\\", "/")
            case ast.Call(ast.Attribute(attr="run_line_magic" | "system"), [*_, ast.Constant(str(line))]):
                words = [word.strip("\"'") for word in line.split()]
                yield from (word + ending for word in words for ending in ("", ".py"))


def _imports(nodes: Iterable[ast.AST]) -> Iterator[tuple[int, str]]:
    """Yield each module that may be imported, with the number of dots before its name."""
    for node in nodes:
        match node:
            case ast.Import(names):
                yield from ((0, alias.name) for alias in names)
            case ast.ImportFrom(module, names, level):
                yield from ((level, f"{module or ''}.{alias.name}") for alias in names)
            case ast.Call(
                ast.Attribute(attr="import_module") | ast.Name("import_module" | "__import__"),
                [ast.Constant(str(name)), *_],
            ):
                yield 0, name


class Dependencies:
    def __init__(self, notebook: Path) -> None:
        self.notebook, self.folder = notebook, notebook.parent
        self.files: dict[str, bytes] = {}  # by their paths from the notebook
        self.left_out: dict[str, str] = {}  # and why
        self.search = [self.folder]  # where an import may look
        self.ours = (self.folder / lesson_copy.FOLDER, *settings.PACKAGES, settings.downloads().resolve())
        self._read_notebook(notebook)
        self.given: dict[str, bytes] = {}  # the course's own files, which the grader already has
        for name, is_edited in extra_files.delivered(self.folder).items():
            if is_edited and name != extra_files.AGENTS:
                self._add(self.folder / name)
            elif not is_edited:
                self.given[name] = (self.folder / name).read_bytes()
                self.left_out.pop(name, None)

    def _read_notebook(self, path: Path) -> None:
        notebook = reader.parse(path.read_bytes())
        part, code = outline_of(notebook, path), reader.code_in(notebook)
        given = reader.code_in(part.handout) if part and "given" in notebook.labkit else []
        self._read([source for source in code if source not in given], self.folder)
        for name, exercise in cells.EARLIER_CALL.findall("\n".join(code)):
            for copy in copies_of(self.folder, name):
                if exercise.encode() in copy.read_bytes():
                    self._add(copy)

    def _read(self, code: list[str], home: Path) -> None:
        nodes = [node for source in code for each in cells.readable(source) for node in ast.walk(each)]
        words = list(dict.fromkeys(_words(nodes)))
        places = list(dict.fromkeys([self.folder, home]))
        paths = (path for place in places for word in words for path in _at(place, word))
        named = list(filter(os.path.isdir, paths))
        if any("sys.path" in source for source in code):
            self.search += named
        for level, module in _imports(nodes):
            for root in [home, *home.parents][level - 1 : level] if level else [*self.search, home]:
                for step in filter(None, module.split(".")):
                    root /= step
                    self._add(root.with_name(f"{step}.py"))
                    self._add(root / "__init__.py")
        inner = [folder for folder in named if folder != self.folder and folder.is_relative_to(self.folder)]
        for place in dict.fromkeys([*places, *inner]):
            for path in (path for word in words for path in _at(place, word)):
                self._add(path)
        if re.search(r"listdir|iterdir|glob\(|walk\(|f[\"'][\w./-]+/\w*\{", "\n".join(code)):
            for path in (path for folder in inner for path in _entries(folder)):
                self._add(path)

    def _add(self, path: Path) -> None:
        if not os.path.isfile(path) or path == self.notebook or any(map(path.is_relative_to, self.ours)):
            return
        if not path.is_relative_to(self.folder.parent):
            self.left_out[str(path)] = "it is too far from the notebook; move it into the same folder"
            return
        name = Path(os.path.relpath(path, self.folder)).as_posix()
        if name in self.files:
            return
        if any(map(IGNORED.fullmatch, name.split("/"))) or path.suffix.lower() in NEVER:
            self.left_out[name] = "hidden files, weights and archives are not handed in"
        elif path.suffix not in (".py", ".ipynb") and path.stat().st_size > LARGEST:
            self.left_out[name] = f"it is larger than {LARGEST / 1e6:g} MB"
        else:
            self.files[name] = path.read_bytes()
            if path.suffix == ".py":
                source = self.files[name].decode("utf-8-sig", "replace").replace("\r\n", "\n")
                self._read([source], path.parent)
            elif path.suffix == ".ipynb":
                try:
                    self._read_notebook(path)
                except settings.LabkitError as error:
                    del self.files[name]
                    self.left_out[name] = str(error).rstrip(".")


def _entries(folder: Path) -> list[Path]:
    """List a folder, if possible. Windows takes strings such as "..." and "data " for folders, but cannot list them."""
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []


def _at(folder: Path, word: str) -> Iterator[Path]:
    with suppress(OSError, ValueError, NotImplementedError):
        if re.search(r"\*.*\.\w+$", word):
            yield from (Path(os.path.normpath(path)) for path in sorted(folder.glob(word)))
        elif word.strip("/ "):  # on Windows, " " names the folder itself, but cannot be listed
            yield Path(os.path.normpath(folder / word))
