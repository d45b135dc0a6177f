"""Merge a whole notebook, by placing the student's cells among those of the new edition."""

import ast
import copy
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from nbformat import NotebookNode

from labkit.support import names
from labkit_teach.course.updates import cells, notes, pairing
from labkit_teach.course.updates.cells import Placed
from labkit_teach.course.updates.pairing import Cells, is_answer
from labkit_teach.saved_notebooks.reader import NOTE, without_installer

Work = list[tuple[NotebookNode, int | None]]  # the student's cells, each with the index of its original


def _is_split(first: NotebookNode, second: NotebookNode, piece: NotebookNode, original: NotebookNode) -> bool:
    """Return whether two adjacent cells were once one. `piece` is the one that was not paired with `original`."""
    if not first.cell_type == second.cell_type == original.cell_type or NOTE.match(piece.source):
        return False
    if original.cell_type == "code" and re.match(r"\n*[ \t]+\S", second.source):
        return True
    rest = (second if piece is first else first).source
    lines = map(str.strip, original.source.split("\n"))
    lacking = [line for line in lines if len(line) > 8 and line not in rest]
    return any(line in piece.source for line in lacking if "NotImplementedError" not in line)


def _rejoined(work: Work, base: Cells) -> Work:
    """Join the cells that the student has split."""
    joined: Work = []
    for cell, index in work:
        while joined and (joined[-1][1] is None) != (index is None):
            first, other = joined[-1]
            known = index if other is None else other
            if known is None or not _is_split(first, cell, first if other is None else cell, base[known]):
                break
            whole = cells.fresh(first, f"{first.source}\n{cell.source}")
            whole.attachments = cells.attached(first) | cells.attached(cell)
            if any(whole.attachments[name] != data for name, data in cells.attached(first).items()):
                break  # two pictures of one name
            joined.pop()
            cell, index = whole, known
        joined.append((cell, index))
    return joined


def _dropped(base: Cells, index: int, cell: NotebookNode, taken: set[str]) -> list[Placed]:
    """Keep the student's work in a cell that the course has dropped. `taken` holds the new edition's names."""
    placed = cells.own(cell)
    placed.cell.metadata = NotebookNode()
    if cell.cell_type != "code":
        asked = f"\n\n{notes.prompt(base, index)}" if is_answer(base[index]) else ""
        words = f"You wrote in the cell below, which the course has dropped.{asked}"
        return [Placed(notes.note(words)), placed]
    if is_answer(base[index]) and not names.of(cell.source).sets & taken:
        return [Placed(notes.note("The exercise that you answered below is no longer asked.")), placed]
    return [Placed(notes.note("The course has dropped this cell, which you had changed.", cell.source))]


def _arranged(base: Cells, new: Cells, work: Work, now: dict[int, int], is_sure: bool) -> list[Placed]:
    """Order the cells. A student's cell follows the cell that it followed, but stays above an answer below it."""
    merged = {index: [Placed(cells.fresh(cell))] for index, cell in enumerate(new)}
    below: dict[int, list[Placed]] = defaultdict(list)
    taken = {name for cell in new if cell.cell_type == "code" for name in names.of(cell.source).sets}
    waiting: list[Placed] = []
    last, is_orphaned = -1, False
    for cell, index in work:
        if index is None:
            if is_orphaned and not waiting:
                waiting = [Placed(notes.note("What follows was under a cell that the course has dropped."))]
            waiting.append(cells.own(cell))
        elif index not in now:
            is_orphaned = True
            waiting += _dropped(base, index, cell, taken) if cells.is_edited(base[index], cell) else []
        else:
            place = now[index]
            is_needed = is_answer(base[index]) and base[index].cell_type == "code" and place < last
            below[place - 1 if is_needed else last] += waiting
            merged[place] = cells.merge(base[index], new[place], cell, is_sure)
            waiting, last, is_orphaned = [], place, False
    below[last] += waiting
    return [each for index in range(-1, len(new)) for each in (*merged.get(index, ()), *below[index])]


def _definitions(source: str) -> dict[str, str]:
    """Return the code of each import, function, class and constant in a cell, by its name."""
    found: dict[str, str] = {}
    for statement in names.parse(source) or []:
        is_constant = isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Constant)
        if is_constant or isinstance(statement, ast.Import | ast.ImportFrom | ast.FunctionDef | ast.ClassDef):
            found |= dict.fromkeys(names.of(statement).sets, ast.unparse(statement))
    return found


def _runnable(placed: Sequence[Placed], before: Cells) -> Iterator[NotebookNode]:
    """Yield the cells, allowing for student code that uses something that the course has dropped.

    A dropped definition is restored. Code that needs any other dropped variable is shown in a note, and not run.
    """
    old = [cell.source for cell in before if cell.cell_type == "code"]
    once = {name for source in old for name in names.of(source).sets}
    definitions = {name: code for source in old for name, code in _definitions(source).items()}
    sources = [each.cell.source if each.cell.cell_type == "code" else "" for each in placed]
    anywhere = {name for source in sources for name in names.of(source).sets}
    known: set[str] = set()
    for each, source in zip(placed, sources, strict=True):
        used = names.of(source)
        is_lazy = used.sets and used.sets <= _definitions(source).keys()  # it reads names only when called
        available = known | anywhere if is_lazy else known
        lost = (cells.needed_by(source) & once) - available if each.theirs else set()
        revived: list[str] = []
        while back := sorted((lost & definitions.keys()) - known):
            known.update(back)
            revived = [*(definitions[name] for name in back), *revived]
            lost |= {name for code in revived for name in cells.needed_by(code) & once}
        if (lost := lost - known) and not each.is_answer:
            known -= {name for code in revived for name in names.of(code).sets}
            anywhere -= used.sets
            if each.fallback:
                yield each.fallback
                known |= names.of(each.fallback.source).sets
                anywhere |= known
            lacking = ", ".join(f"`{name}`" for name in sorted(lost))
            words = f"This code of yours is not run, since there is no longer {lacking} here."
            yield notes.note(words, each.theirs)
            continue
        if revived:
            code = "\n".join(["# From the earlier edition, since your code uses it", *dict.fromkeys(revived)])
            yield cells.fresh(NotebookNode(cell_type="code", metadata=NotebookNode()), code)
        known |= used.sets
        yield each.cell


def _keep_outputs(merged: Cells, before: Cells) -> bool:
    """Keep the outputs of the cells above the first change to the code. Return whether there is no such change."""

    def code_cells(notebook: Cells) -> list[NotebookNode]:
        return [c for c in notebook if c.cell_type == "code" and without_installer(c.source).strip()]

    def syntax(cell: NotebookNode) -> list[str]:
        statements = names.parse(without_installer(cell.source))
        return [cell.source] if statements is None else list(map(ast.dump, statements))

    for new, old in zip_longest(code_cells(merged), code_cells(before)):
        if new is None or old is None or syntax(new) != syntax(old):
            return False
        new.outputs, new.execution_count = old.get("outputs") or [], old.get("execution_count")
    return True


def _with_ids(merged: Cells) -> None:
    """Give each cell a valid and unique id, keeping its own where possible."""
    seen: set[str] = set()
    for number, cell in enumerate(merged):
        name = cell.id if isinstance(cell.id, str) and re.fullmatch(r"[\w-]{1,64}", cell.id, re.ASCII) else ""
        while not name or name in seen:
            name, number = f"yours-{number}", number + len(merged)
        cell.id = name
        seen.add(name)


def merge(
    base: Cells, new: NotebookNode, theirs: NotebookNode, kept: str, is_sure: bool = True
) -> tuple[NotebookNode, list[str]]:
    """Return the new edition with the student's work in it, and a list of changes. `kept` is the old file's path."""
    was = pairing.pair(base, new.cells, by_course=True)
    now = {old: index for index, old in was.items()}
    own = [copy.copy(cell) for cell in theirs.cells if not notes.is_old_news(cell)]
    origin = pairing.pair(base, own)
    given = {cell.get("id") for cell in new.cells}
    for cell in own:
        cell["id"] = None if str(cell.get("id")) in given else cell.get("id")
    work = [(cell, origin.get(n)) for n, cell in enumerate(own) if n in origin or cell.source.strip()]
    merged = list(_runnable(_arranged(base, new.cells, _rejoined(work, base), now, is_sure), own))

    changes = list(notes.changes(base, new.cells, was)) or [notes.NO_CHANGES]
    earlier = {cell.source for cell in own}
    if count := sum(bool(NOTE.match(cell.source)) and cell.source not in earlier for cell in merged):
        noun = "note" if count == 1 else "notes"
        changes.append(f'{notes.TO_LOOK_AT} {count} {noun} on your work, headed "Course update".')
    titles = (n for n, cell in enumerate(merged) if cell.source.startswith("# ") and cell.cell_type != "code")
    merged.insert(next(titles, -1) + 1, notes.news(changes, kept, _keep_outputs(merged, own), theirs.cells))
    _with_ids(merged)
    settings = {key: value for key, value in theirs.metadata.items() if key not in ("widgets", "labkit")}
    metadata = NotebookNode(new.metadata | settings)
    return NotebookNode(nbformat=4, nbformat_minor=5, metadata=metadata, cells=merged), changes
