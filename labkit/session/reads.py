"""Which of a notebook's names a piece of code reads, from its text alone."""

import ast
import dis
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from types import CodeType
from typing import Any

ALL = object()
Read = tuple[str, Any]
"""A name, and which item of it: a constant key, or `ALL`."""


def reads(node: ast.AST) -> list[Read]:
    """What `node` reads as it runs. A definition's body has not run yet."""
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            return [read for part in (*node.decorator_list, node.args) for read in reads(part)]
        case ast.ClassDef():
            return [read for part in ast.iter_child_nodes(node) for read in reads(part)]
    return list(_reads(node, set()))


def _reads(node: ast.AST, bound: set[str]) -> Iterator[Read]:
    """In the order of running, so that what an earlier cell left in a loop's variable does not count."""
    parts: list[Any] = list(ast.iter_child_nodes(node))
    match node:
        case ast.Name(name, ast.Store()) | ast.arg(name) | ast.alias(name):
            bound.add(name)
        case ast.Name(name, ast.Load()) | ast.AugAssign(ast.Name(name)) if name not in bound:
            yield name, ALL
        case ast.Subscript(ast.Name(name), ast.Constant(key), ast.Load()) if name not in bound:
            yield name, key
            return
        case ast.Subscript(ast.Name(), index, ast.Store()):
            parts = [index]
        case ast.For() | ast.comprehension():
            parts[:2] = node.iter, node.target
        case ast.Assign() | ast.AnnAssign() | ast.NamedExpr():
            parts.reverse()
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            parts, bound = sorted(parts, key=lambda part: part not in node.generators), set(bound)
        case ast.Lambda(arguments) | ast.FunctionDef(_, arguments):
            parts, bound = [*arguments.defaults, *parts], set(bound)
        case ast.If(test, body, otherwise):
            yield from _reads(test, bound)
            for branch in (body, otherwise):
                yield from _reads(ast.Module(branch, []), set(bound))
            return
        case ast.Call(ast.Attribute(attr="run_cell_magic" | "run_line_magic")):
            parts = list(_within_magic(node))
    for part in parts:
        yield from _reads(part, bound)


def _within_magic(call: ast.Call) -> Iterator[ast.AST]:
    """The code that a magic such as `%%time` is given as text. Where that is no Python, each word of it."""
    for text in (each.value for each in call.args[1:] if isinstance(each, ast.Constant)):
        with suppress(SyntaxError, ValueError):
            yield ast.parse(str(text))
            continue
        words = "".join(c if c.isalnum() or c == "_" else " " for c in str(text)).split()
        yield from (ast.Name(word, ast.Load()) for word in words)


def assigned_into(node: ast.AST) -> set[str]:
    """The names under `x[i] = ...` and `x.a = ...`."""
    found = set()
    for part in ast.walk(node):
        if isinstance(part, ast.Subscript | ast.Attribute) and isinstance(part.ctx, ast.Store):
            while isinstance(part, ast.Subscript | ast.Attribute):
                part = part.value
            if isinstance(part, ast.Name):
                found.add(part.id)
    return found


def counters(node: ast.AST) -> set[str]:
    """The variables of its loops, apart from those under a condition. A second run may end on the same objects."""
    if not isinstance(node, ast.For | ast.With):
        return set()
    own = ast.walk(node.target) if isinstance(node, ast.For) else ()
    names = {part.id for part in own if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)}
    return names.union(*map(counters, node.body))


def touched(node: ast.AST) -> list[Read]:
    return reads(node) + [(name, ALL) for name in assigned_into(node)]


def row_by_row(node: ast.AST) -> tuple[ast.AST, ast.AST] | None:
    """Of `{key: ... for key, value in rows.items()}`, the `rows` and all the rest."""
    match node:
        case ast.DictComp(ast.Name(key), value, [ast.comprehension(ast.Tuple([ast.Name(first), _])) as loop]):
            match loop.iter:
                case ast.Call(ast.Attribute(rows, "items")) if key == first:
                    bare = ast.comprehension(loop.target, ast.Constant(None), loop.ifs, 0)
                    return rows, ast.ListComp(value, [bare])
    return None


def sources(node: ast.AST) -> dict[str, ast.AST]:
    """For a plain assignment, the expression that each name is given."""

    def pairs(target: ast.AST, value: ast.AST) -> Iterator[tuple[str, ast.AST]]:
        if isinstance(target, ast.Name):
            yield target.id, value
        elif isinstance(target, ast.Tuple):
            values = value.elts if isinstance(value, ast.Tuple) else []
            apart = len(values) == len(target.elts) and not any(isinstance(v, ast.Starred) for v in values)
            for place, each in enumerate(target.elts):
                yield from pairs(each, values[place] if apart else ast.Expr(value))  # type: ignore[arg-type]

    targets = node.targets if isinstance(node, ast.Assign) else []
    return dict(pair for target in targets for pair in pairs(target, node.value))  # type: ignore[attr-defined]


def constants(node: ast.AST) -> set[Any]:
    return {part.value for part in ast.walk(node) if isinstance(part, ast.Constant)}


@lru_cache(maxsize=1024)
def globals_read(code: CodeType) -> frozenset[str]:
    own = (step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_NAME", "LOAD_GLOBAL"))
    return frozenset(own).union(*(globals_read(c) for c in code.co_consts if isinstance(c, CodeType)))
