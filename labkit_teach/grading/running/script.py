"""Find what to check for each exercise in a submission's code, and after which cells."""

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import filterfalse

from labkit.support import names
from labkit_teach.course.handouts import STUB
from labkit_teach.course.parts import Part, Task
from labkit_teach.grading import cells
from labkit_teach.grading.cells import DEFINITIONS, IMPORTS
from labkit_teach.saved_notebooks.reader import Node, defines, execution_count

LIBRARY = re.compile(
    r"(from|import) (labkit|torch|numpy|matplotlib|transformers|math|random|statistics"
    r"|collections|functools|itertools|dataclasses|typing|copy|re|time)\b"
)
SETTINGS = re.compile(r"(?m)^\s*[%!]|import \*|set_default|sys\.path|chdir|environ")  # may affect any cell


@dataclass(frozen=True)
class Candidate:
    """Something that may be the answer to an exercise. The lists hold cell numbers."""

    expression: str  # the exercise's own name for it, or whatever the student passed to the check
    definitions: list[int]  # where the student defined it
    checks: list[int]  # where the student checked it
    check_after: set[int]  # those checks, its last definition, and each later cell that may change it


class Script:
    """A submission's code by cell number, in the order in which it is to run."""

    def __init__(self, code: dict[int, str], notebook: Node, part: Part) -> None:
        self.code = code
        self.notebook = notebook
        self.part = part
        self.own = cells.own(code, part)
        self.trees = {number: ast.Module(cells.readable(source), []) for number, source in code.items()}
        self.names = {number: names.of(tree) for number, tree in self.trees.items()}
        # In `f = lab.use("x", f)` the name is set, but no answer is defined.
        self.defined = {
            number: _set_by(filterfalse(_assigns_part, tree.body)) for number, tree in self.trees.items()
        }
        self.candidates = {task.exercise: self._candidates(task) for task in part.tasks}

    def in_saved_order(self) -> "Script":
        """Return the script in the order of its saved execution counts, after the cells that have none."""
        order = sorted(self.code, key=lambda number: execution_count(self.notebook.cells[number]))
        return Script({number: self.code[number] for number in order}, self.notebook, self.part)

    def dependencies(self, expression: str) -> set[int]:
        """Return the cells that set a name on which the expression depends, directly or not."""
        needed, found = names.of(expression).all_reads, set[int]()
        while more := {number for number, used in self.names.items() if used.sets & needed} - found:
            found |= more
            needed = needed.union(*(self.names[number].all_reads for number in more))
        return found

    def irrelevant(self) -> set[int]:
        """Return the given cells on which none of the student's code depends, such as those that train and plot."""
        statements = [node for tree in self.trees.values() for node in tree.body]
        imports = [
            each for each in statements if isinstance(each, IMPORTS) and LIBRARY.match(ast.unparse(each))
        ]
        libraries = {"lab", *_set_by(imports)}
        functions = {node.name for node in statements if isinstance(node, DEFINITIONS)}
        functions |= _set_by(filter(_assigns_part, statements))

        def is_relevant(number: int) -> bool:
            used = self.names[number]
            may_change = used.mutates | used.writes_later | (used.all_reads - functions)
            changed = self.defined[number] | (may_change - libraries)
            return bool(read & used.sets or (read | answers) & changed)

        assigned = set().union(*(used.sets | used.writes_later for used in self.names.values()))
        answers = {task.answer for task in self.part.tasks} & assigned
        relevant = {*self.own, *(number for number, source in self.code.items() if SETTINGS.search(source))}
        while True:
            read = set().union(*(self.names[number].all_reads for number in relevant)) & assigned
            if not (more := set(filter(is_relevant, self.code)) - relevant):
                return set(self.code) - relevant
            relevant |= more

    def builds_on_earlier(self, candidate: Candidate) -> bool:
        """Return whether the candidate depends on something that `lab.earlier` fetched."""
        return any(".earlier(" in self.code[number] for number in self.dependencies(candidate.expression))

    def _candidates(self, task: Task) -> list[Candidate]:
        checks: dict[str, list[int]] = {task.answer: []}
        for number, tree in self.trees.items():
            for expression, is_use in _arguments_for(task.exercise, tree):
                is_check = not is_use if expression == task.answer else number in self.own
                if is_check:
                    checks.setdefault(expression, []).append(number)
        if not self._definitions(task.answer):
            checks |= {name: [] for name in self._renamed(task) if name not in checks}
        return [self._candidate(expression, numbers) for expression, numbers in checks.items()]

    def _definitions(self, name: str) -> list[int]:
        def is_definition(number: int) -> bool:
            source = self.code[number]
            is_broken = name.isidentifier() and defines(source, name) and names.parse(source) is None
            return name in self.defined[number] or is_broken

        found = list(filter(is_definition, self.own))
        return [number for number in found if STUB[1] not in self.code[number]] or found

    def _renamed(self, task: Task) -> list[str]:
        """Return the name of the last class or function in the exercise's own cell, if there is one."""
        ids = {cell.get("id") for cell in self.part.handout.cells if defines(cell.source, task.answer)}
        bodies = [self.trees[n].body for n in self.own if self.notebook.cells[n].id in ids]
        return [node.name for body in bodies for node in body if isinstance(node, DEFINITIONS)][-1:]

    def _candidate(self, expression: str, checks: list[int]) -> Candidate:
        definitions = self._definitions(expression)
        later = self.own[self.own.index(definitions[-1]) :] if definitions else self.own
        needed = {*definitions, *self.dependencies(expression)}
        relevant = (number for number in later if number in needed or not self._only_defines(number))
        return Candidate(expression, definitions, checks, {*checks, *relevant})

    def _only_defines(self, number: int) -> bool:
        """Return whether a cell only defines classes and functions, and so changes nothing that does not use them."""
        body = self.trees[number].body
        return bool(body) and all(isinstance(node, DEFINITIONS) and not node.decorator_list for node in body)


def _set_by(statements: Iterable[ast.stmt]) -> set[str]:
    return names.of(ast.Module(list(statements), [])).sets


def _assigns_part(statement: ast.stmt) -> bool:
    """Return whether a statement assigns the result of `lab.use` or `lab.earlier` to a name."""
    match statement:
        case ast.Assign(value=ast.Call(func=ast.Attribute(value=ast.Name(id="lab"), attr="use" | "earlier"))):
            return True
    return False


def _arguments_for(exercise: str, tree: ast.AST) -> Iterator[tuple[str, bool]]:
    """Yield what any call passes after the exercise's name, and whether that call is `lab.use`."""
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        keywords = {keyword.arg: keyword.value for keyword in call.keywords}
        given = [*call.args, *(keywords[name] for name in ("name", "answer") if name in keywords)]
        if len(given) > 1 and isinstance(given[0], ast.Constant) and given[0].value == exercise:
            yield ast.unparse(given[1]), getattr(call.func, "attr", "") == "use"
