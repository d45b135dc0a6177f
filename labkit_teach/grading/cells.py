"""Turn a submission's cells, however they were rearranged, into code to run."""

import ast
import re
from collections.abc import Iterator

from labkit.support import names
from labkit_teach.course.handouts import STUB
from labkit_teach.course.parts import Part
from labkit_teach.saved_notebooks.reader import Node, code_in, defines

IMPORTS = (ast.Import, ast.ImportFrom)
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
ASSIGNMENTS = (ast.Assign, ast.AnnAssign, ast.AugAssign)
EARLIER_CALL = re.compile(r"""\.earlier\(\s*["'](\w+)["'],\s*["']([^"']+)""")  # its part and exercise
COMMENTS_ABOVE_MAGIC = re.compile(r"\A(\s*#.*\n)+\s*(?=%%)")  # Colab allows them, and IPython does not
# The body of any other cell magic need not be Python.
OTHER_LANGUAGE = re.compile(r"(\s*%%(time|capture|prun)\b.*\n)*+\s*%%")


def readable(source: str) -> list[ast.stmt]:
    """Return a cell's statements, without the top-level blocks that have a syntax error."""
    blocks = re.split(r"\n(?=[^\s#)\]}])(?!(?:else|elif|except|finally)\b)", source)
    return names.parse(source) or [statement for block in blocks for statement in names.parse(block) or []]


def code_of(notebook: Node, part: Part) -> dict[int, str]:
    """Return the code to run, by cell number. A split definition is joined, and one in a text cell is included."""
    written = [source for source in code_in(notebook) if STUB[1] not in source]
    given = [source for source in code_in(part.handout) if STUB[1] not in source]
    missing = [task.answer for task in part.tasks if not any(defines(each, task.answer) for each in written)]
    code: dict[int, str] = {}
    for number, cell in enumerate(notebook.cells):
        source = COMMENTS_ABOVE_MAGIC.sub("", cell.source)
        if cell.cell_type != "code" and source not in given:
            source = re.sub(r"(?m)^```.*$", "", source)
            if not (any(defines(source, name) for name in missing) and names.parse(source)):
                continue
        if not source.strip():
            continue
        last = next(reversed(code), None)
        if last is not None and _continues(code[last], source):
            code[last] += f"\n{source}"
        else:
            code[number] = source
    return code


def own(code: dict[int, str], part: Part) -> list[int]:
    """Return the numbers of the cells that the student wrote or changed."""
    given = {cell.source.strip() for cell in part.handout.cells}
    return [number for number, source in code.items() if source.strip() not in given]


def _continues(before: str, source: str) -> bool:
    """Return whether a cell is the second half of a statement that begins in the cell before it."""
    if OTHER_LANGUAGE.match(before):
        return False
    first_line = next((line for line in source.split("\n") if line.strip() and line.strip()[0] != "#"), "")
    is_split = first_line[:1].isspace() or names.parse(before) is None or names.parse(source) is None
    return is_split and bool(names.parse(f"{before}\n{source}"))


def salvage(source: str, with_calls: bool) -> str:
    """Return the imports, definitions and assignments of a cell that hung or ended the kernel.

    They stay inside their `if`, `try` and `with` statements. Unless `with_calls` is true, whatever could itself
    run for ever is left out.
    """

    def is_safe(*nodes: ast.AST) -> bool:
        risks = ast.Call | ast.comprehension | ast.Await
        return with_calls or not any(isinstance(inner, risks) for node in nodes for inner in ast.walk(node))

    def kept(body: list[ast.stmt]) -> Iterator[ast.stmt]:
        for statement in body:
            match statement:
                case ast.If(test, yes, no) if is_safe(test):
                    yield ast.If(test, [*kept(yes), ast.Pass()], list(kept(no)))
                case ast.Try():
                    statement.body = [*kept(statement.body), ast.Pass()]
                    for handler in statement.handlers:
                        handler.body = [*kept(handler.body), ast.Pass()]
                    statement.orelse = list(kept(statement.orelse))
                    statement.finalbody = [*kept(statement.finalbody), ast.Pass()]
                    yield statement
                case ast.With(items, inner) if is_safe(*items):
                    statement.body = [*kept(inner), ast.Pass()]
                    yield statement
                case ast.With(_, inner):
                    yield from kept(inner)
                case _ if isinstance(statement, IMPORTS + DEFINITIONS):
                    yield statement
                case _ if isinstance(statement, ASSIGNMENTS) and is_safe(statement):
                    yield statement

    return "\n".join(map(ast.unparse, kept(readable(source))))
