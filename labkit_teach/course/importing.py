"""Convert an nbgrader source notebook into a part of a course, with its checks."""

import re
from collections.abc import Iterator
from pathlib import Path

from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, writes

from labkit.settings import LabkitError, UsageError
from labkit.support import names
from labkit_teach.course import Course, extra_files, notebooks, trees
from labkit_teach.course.headings import HEADING, nbgrader_metadata
from labkit_teach.course.parts import Part, part_of
from labkit_teach.saved_notebooks.markdown import fenced
from labkit_teach.saved_notebooks.tasks import BEGIN, END

MARKER = re.compile(r"^([ \t]*).*\b(BEGIN|END) SOLUTION\b.*", re.MULTILINE)
HIDDEN, SCHEME = (
    re.compile(rf"^.*BEGIN {words}.*\n((?s:.*?))^.*END {words}.*\n?", re.MULTILINE)
    for words in ("HIDDEN TESTS", "MARK SCHEME")
)
AUTOTEST = re.compile(r"^\s*#+ *(HASHED +)?AUTOTEST\b", re.MULTILINE)
START = 'import labkit\n\nlab = labkit.start(needs="0.4")'
KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}


def _literal(code: str) -> str:
    return repr(code) if "'''" in code else f"r'''\n{code.strip()}\n'''"


class _Conversion:
    """The cells and checks of the new part, which grow as the source's cells are added in order."""

    def __init__(self, part: str) -> None:
        self.part = part
        self.cells: list[NotebookNode] = []
        self.public: list[str] = []
        self.hidden: list[str] = []
        self.questions = 0

    def add(self, cell: NotebookNode) -> None:
        facts = nbgrader_metadata(cell)
        scheme = "\n".join(SCHEME.findall(cell.source)).strip()
        cell.source = MARKER.sub(r"\1### \2 SOLUTION", SCHEME.sub("", cell.source))
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = [], None
        if not (facts.get("grade") or facts.get("task")):
            facts.pop("points", None)  # nbgrader ignores them here
        if facts.get("task"):
            del cell.metadata["nbgrader"]
            self.cells.append(cell)
            facts = facts | {"task": False, "locked": False, "grade": True, "solution": True}
            cell = new_markdown_cell("", metadata={"nbgrader": facts})
        if not facts.get("solution"):
            self.cells += self._test(cell) if facts.get("grade") and cell.cell_type == "code" else [cell]
            return
        if BEGIN not in cell.source:
            cell.source = f"{BEGIN}\n{cell.source}\n{END}"
        if facts.get("grade") or cell.cell_type == "markdown":
            self._ask(cell.metadata.nbgrader.setdefault("points", 0))
            notes = re.sub(r"(?m)^(?=.)", "# ", scheme) if cell.cell_type == "code" else scheme
            cell.source = cell.source.replace(END, f"\n{notes}\n{END}", 1) if scheme else cell.source
        self.cells.append(cell)

    def _ask(self, points: float) -> None:
        """Label the text before a hand-graded answer as its question."""
        self.questions += 1
        label = f"**Question {self.questions} ({points} point{'' if points == 1 else 's'}).**"
        last = self.cells[-1] if self.cells else None
        if not last or last.cell_type != "markdown" or nbgrader_metadata(last).get("solution"):
            self.cells.append(new_markdown_cell(f"{label} Answer in the next cell."))
        elif "**Question" not in last.source:
            headings = HEADING.finditer(last.source.partition("```")[0])
            start = max((heading.end() for heading in headings), default=0)
            last.source = f"{last.source[:start]}\n\n{label}\n\n{last.source[start:].lstrip()}".strip()

    def _answer_of(self, tests: str) -> str:
        """Return a name that the tests use, from the nearest solution cell that defines one."""
        used = names.of(tests).all_reads
        answers = (cell for cell in reversed(self.cells) if cell.cell_type == "code" and BEGIN in cell.source)
        return next((name for cell in answers for name in sorted(names.of(cell.source).sets & used)), "lab")

    def _test(self, cell: NotebookNode) -> Iterator[NotebookNode]:
        """Move a test cell's code into the checks. Yield a cell that shows its visible tests, and one that checks."""
        name = f"{self.part}-{nbgrader_metadata(cell).get('grade_id')}"
        visible, answer = HIDDEN.sub("", cell.source).strip(), self._answer_of(cell.source)
        if AUTOTEST.search(cell.source) or "HIDDEN TESTS" in visible:
            raise LabkitError(f"{name} has an AUTOTEST directive, or a HIDDEN TESTS marker without its pair.")
        self.public.append(f'Exercise("{name}", "value", None, Asserts({_literal(visible)}), any_value=True)')
        if first := HIDDEN.search(cell.source):
            rest = cell.source[first.start() :]  # the visible tests have already run, so avoid repeating them
            is_nested = first[1].lstrip("\n")[:1].isspace() or names.parse(rest) is None
            self.hidden.append(f'HeldBack("{name}", Asserts({_literal(cell.source if is_nested else rest)}))')
        if visible:
            yield new_markdown_cell(f"The next cell runs these tests:\n\n{fenced(visible, 'python')}")
        cell.source = f'labkit.check("{name}", {answer})'
        yield cell

    def files(self) -> Iterator[tuple[str, bytes]]:
        for folder, kind, entries in (("", "Exercise", self.public), ("held_back/", "HeldBack", self.hidden)):
            listed = "".join(f"    {entry},\n" for entry in entries)
            text = f"from labkit.checks import Asserts, {kind}\n\nTESTS = [\n{listed}]\n"
            if entries:
                yield f"checks/{folder}part_{self.part}.py", text.encode()


def _take_title(notebook: NotebookNode) -> str:
    """Remove the notebook's title from its cell and return it, or return "" unless it has exactly one."""
    titled = [cell for cell in notebook.cells if cell.cell_type == "markdown" and cell.source[:2] == "# "]
    if len(titled) != 1 or any(map(nbgrader_metadata(titled[0]).get, ("solution", "task"))):
        return ""
    title, _, titled[0].source = titled[0].source.partition("\n")
    if not titled[0].source.strip():
        notebook.cells.remove(titled[0])
    return title.removeprefix("# ").strip()


def import_notebook(path: Path, part: str, course: Course) -> list[str]:
    """Add a notebook to a course as `part`, and return a line for each file. Nothing is written after an error."""
    if course.is_built_in:
        raise UsageError("Name your course with --course DIR. `labkit new DIR` creates one.")
    if not re.fullmatch(r"[0-9]+[a-z]", part) or part in map(part_of, course.find()):
        raise UsageError("--as needs the name of a part that the course does not have yet, such as 12a.")
    source, conversion = notebooks.read(path), _Conversion(part)
    if (language := source.metadata.get("kernelspec", {}).get("language", "python")).lower() != "python":
        raise LabkitError(f"{path} is in {language}, and labkit can run only Python.")
    words = _take_title(source) or path.stem.replace("_", " ")
    for number, cell in enumerate(source.cells, 1):
        cell.setdefault("id", f"{part}-{number}")
        conversion.add(cell)
    title = new_markdown_cell(f"# {part}. {words}")
    cells = [title, new_code_cell(START), *conversion.cells, new_code_cell("lab.status()")]
    worked = new_notebook(cells=cells, metadata={"kernelspec": KERNEL, "labkit": {"format": 1, "part": part}})
    name = f"notebooks/{part}_{re.sub(r'[^A-Za-z0-9]+', '_', path.stem)}.ipynb"
    if fault := Part.of(worked, Path(name)).fault:
        raise LabkitError(f"{path} cannot be converted. In the converted notebook, {fault}")
    contents = {name: f"{writes(worked)}\n".encode(), **dict(conversion.files())}
    used = extra_files.used_by([notebooks.read(path)], path.parent)
    contents |= {f"notebooks/{file}": content for file, content in used.items()}
    there = {file for file in contents if (course.folder / file).is_file()}
    same = {file for file in there if (course.folder / file).read_bytes() == contents[file]}
    trees.add({file: content for file, content in contents.items() if file not in same}, course.folder)
    summary = f"Part {part} has {len(conversion.public)} test cell(s) and {conversion.questions} hand-graded answer(s)."
    return [*(f"{file}: new" for file in contents), summary]
