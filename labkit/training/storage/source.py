"""Read the source text of a function, and tell the student's code from installed libraries."""

import __future__

import ast
import linecache
import sys
import warnings
from collections.abc import Iterator
from functools import cache, lru_cache
from importlib import metadata
from pathlib import Path
from types import CodeType, FunctionType
from typing import NamedTuple

from IPython import get_ipython

from labkit import __version__
from labkit.support import names

# The parts of labkit that students read, and may edit. Its other modules count as a library.
LESSON = ("labkit.models", "labkit.data", "labkit.training.loop", "labkit.training.optimisers")


class Untrackable(Exception):
    """Raised for something that cannot be compared or stored. The message names it."""


class Source(NamedTuple):
    text: str  # without comments or layout
    globals: list[str]
    attributes: list[list[str]]  # each attribute access, split at its dots: ["torch", "nn", "Linear"]
    imports: list[str]  # the import statements inside it


def is_library(module: str) -> bool:
    """Return whether a module's code is identified by its name and version, and not by its source."""
    package = module.partition(".")[0]
    if package in ("labkit", "labkit_exercises", "__main__"):
        return package == "labkit" and not module.startswith(LESSON)
    return bool(version_of(module))


def version_of(module: str) -> str:
    """Return the version of the Python or the distribution that a module came with, or "" if there is none."""
    package = module.partition(".")[0]
    if package == "labkit":
        return __version__
    files = (getattr(sys.modules.get(name), "__file__", None) for name in (package, module))
    return _version(package, next(filter(None, files), ""))


@cache
def _version(package: str, file: str) -> str:
    if package in sys.stdlib_module_names:  # unless a file beside the notebook or script has taken the name
        is_local = file and Path(file).resolve().parent in (Path.cwd().resolve(), Path(sys.path[0]).resolve())
        return "" if is_local else sys.version
    for name in _distribution_names(package) if file else ():
        for distribution in metadata.distributions(name=name):
            folder = Path(str(distribution.locate_file(""))).resolve()
            # The code of an editable installation lies elsewhere, and may change while its version does not.
            if distribution.read_text("INSTALLER") and Path(file).parent.resolve().is_relative_to(folder):
                return distribution.version
    return ""


def _distribution_names(package: str) -> Iterator[str]:
    yield package
    yield from _distributions_by_package().get(package, ())  # this is slow, and seldom needed


_distributions_by_package = cache(metadata.packages_distributions)


def is_students(module: str) -> bool:
    return not is_library(module) and module.partition(".")[0] not in ("labkit", "labkit_exercises")


def source_of(function: FunctionType) -> Source:
    """Return the source of a function that was defined in a file or in a notebook cell."""
    return _source_of(function.__code__, function.__code__.co_filename)  # code compares equal across files


@lru_cache(maxsize=4096)
def _source_of(code: CodeType, file: str) -> Source:
    flags = code.co_flags & __future__.annotations.compiler_flag
    place = code.co_firstlineno, code.co_name
    for text in _texts(file):
        definitions, compiled = _compile(text, flags)
        on_line = [other for other in compiled if (other.co_firstlineno, other.co_name) == place]
        if code in on_line:  # a file may have been edited since it was imported
            break
    else:
        raise Untrackable(f"{code.co_qualname} (its source is missing or out of date)")
    nodes = [node for node in definitions if _place(node) == place]  # several lambdas can share a line
    used = names.of(ast.Module(nodes, []))
    inner = [each for node in nodes for each in ast.walk(node)]
    return Source(
        text=f"{on_line.index(code)} of {[ast.unparse(node) for node in nodes]}",
        globals=sorted((used.reads_later | used.writes_later) - set(code.co_freevars)),
        attributes=[ast.unparse(each).split(".") for each in inner if isinstance(each, ast.Attribute)],
        imports=[ast.unparse(each) for each in inner if isinstance(each, ast.Import | ast.ImportFrom)],
    )


def _texts(file: str) -> Iterator[str]:
    """Yield the texts that code from `file` may have been compiled from."""
    linecache.checkcache(file)
    yield "".join(linecache.getlines(file))
    if file.startswith("<timed") and (shell := get_ipython()):  # `%%time` keeps no source of its own
        for cell in reversed(shell.history_manager.input_hist_raw):
            if "%time" in cell and names.parse(cell):
                yield names.python_source(cell)


@lru_cache(maxsize=128)
def _compile(text: str, flags: int) -> tuple[list, list[CodeType]]:
    """Return the function definitions in `text`, and what they compile to as a module or as a notebook cell."""
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(text)
        units = [tree, *(ast.Module([statement], []) for statement in tree.body)]
        flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        modules = [compile(unit, "", "exec", flags, dont_inherit=True) for unit in units]
    definitions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.Lambda)]
    return definitions, [code for module in modules for code in names.code_within(module)]


def _place(node: ast.FunctionDef | ast.Lambda) -> tuple[int, str]:
    if isinstance(node, ast.Lambda):
        return node.lineno, "<lambda>"
    first = node.decorator_list[0] if node.decorator_list else node
    return first.lineno, node.name
