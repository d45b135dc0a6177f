"""Take an answer out of a student's earlier notebook, running only the statements that it needs."""

import ast
import dis
import io
import json
import linecache
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from pathlib import Path
from types import CodeType
from typing import Any

from IPython.core.inputtransformer2 import TransformerManager

BINDINGS = (
    ast.Import,
    ast.ImportFrom,
    ast.FunctionDef,
    ast.ClassDef,
    ast.Assign,
    ast.AnnAssign,
    ast.If,
    ast.Try,
)


def copies_of(folder: Path, part: str) -> list[Path]:
    return [path for path in folder.glob(f"{part}*.ipynb") if not path.name[len(part)].isalnum()]


def answers(folder: Path, part: str, exercise: str, lab: Any) -> Iterator[Any]:
    """What each copy of the part in `folder` passes to the exercise's check, the latest saved first."""
    for path in sorted(copies_of(folder, part), key=lambda path: -path.stat().st_mtime):
        statements = list(_statements(path))
        names = [name for _, statement in statements for name in _checked(statement, exercise)]
        if names:
            yield _define(names[-1], statements, lab)


def _statements(path: Path) -> Iterator[tuple[str, ast.stmt]]:
    """Each top-level statement, with a name for its cell. What cannot be read has none."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        for number, cell in enumerate(json.loads(path.read_bytes())["cells"], 1):
            if cell["cell_type"] == "code":
                source = TransformerManager().transform_cell("".join(cell["source"]))
                where = f"{path.name}, cell {number}"
                linecache.cache[where] = len(source), None, source.splitlines(True), where  # for tracebacks
                with suppress(SyntaxError):
                    yield from ((where, statement) for statement in ast.parse(source).body)


def _checked(statement: ast.stmt, exercise: str) -> Iterator[str]:
    for node in ast.walk(statement):
        match node:
            case ast.Call(ast.Attribute(attr="check" | "use"), [ast.Constant(name), ast.Name(answer), *_]):
                if name == exercise:
                    yield answer


def _names(code: CodeType, *operations: str) -> set[str]:
    return {step.argval for step in dis.get_instructions(code) if step.opname in operations}


def _read(code: CodeType) -> set[str]:
    inner = (_read(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return _names(code, "LOAD_NAME", "LOAD_GLOBAL").union(*inner)


def _define(name: str, statements: list[tuple[str, ast.stmt]], lab: Any) -> Any:
    """None, if its definition fails."""
    compiled = []
    for where, statement in statements:
        if isinstance(statement, BINDINGS):
            with suppress(SyntaxError):
                is_import = isinstance(statement, ast.Import | ast.ImportFrom)
                compiled.append((compile(ast.Module([statement], []), where, "exec"), is_import))

    needed: set[str] = set()
    wanted = {name}
    while wanted != needed:
        needed = wanted
        chosen = [code for code, is_import in compiled if is_import or _names(code, "STORE_NAME") & needed]
        wanted = needed.union(*map(_read, chosen)) - {"lab"}

    variables = {"__name__": "__main__", "lab": lab}
    for code in chosen:
        with suppress(Exception), redirect_stdout(io.StringIO()):
            exec(code, variables)
    return variables.get(name)
