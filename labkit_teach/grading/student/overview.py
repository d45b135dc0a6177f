"""`labkit status`: report on every part in a student's folder, from the saved notebooks. Nothing is run."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from labkit.settings import LabkitError, UsageError
from labkit_teach.course import Course, index
from labkit_teach.course.parts import in_order, part_of
from labkit_teach.saved_notebooks import progress, reader
from labkit_teach.saved_notebooks.outline import Outline, outline_of
from labkit_teach.saved_notebooks.progress import Progress
from labkit_teach.saved_notebooks.reader import Node


@dataclass(frozen=True)
class Copy:
    path: Path
    notebook: Node
    outline: Outline
    now: Progress


def _is_older(copy: Copy, course: Course) -> bool:
    """Return whether the copy is of an older edition. For an instructor's hand-out, this needs `--course`."""
    theirs = copy.notebook.labkit.get("handout")
    paths = [p for p in course.find() if part_of(p) == copy.outline.name]
    is_instructors = course.is_built_in and (copy.path.with_name("checks").exists() or not paths)
    if copy.outline.release or is_instructors or not (theirs and paths and copy.now.is_begun):
        return bool(copy.outline.release)
    today = course.part(paths[0])
    asked = {task.exercise for task in copy.outline.tasks} | {each.name for each in copy.outline.questions}
    if course.is_built_in:  # if nothing is shared, it is an instructor's part
        return asked != today.asks and bool(asked & today.asks)
    return not today.fault and theirs != today.handout.metadata.labkit.handout


def _part(name: str, copies: list[Copy], course: Course) -> tuple[Copy, list[str]]:
    """Return the copy of a part that was worked on last, and its lines of the report."""
    *others, copy = sorted(copies, key=lambda each: (each.now.is_begun, each.path.stat().st_mtime))
    words = copy.now.summary() if copy.now.is_begun else f"not started ({copy.now.most:g} points for code)"
    details = list(copy.now.details(everything=False)) if copy.now.is_begun else []
    if _is_older(copy, course):
        details.append("This is an older edition of the part. It is graded out of what it asks.")
    if others:
        details.append(f"Not counted: {', '.join(each.path.name for each in others)}")
    return copy, [f"{name}  {copy.path.name}: {words}", *(f"      {line}" for line in details)]


def overview(folder: Path, course: Course) -> Iterator[str]:
    if not folder.is_dir():
        raise UsageError(
            f"{folder} is not a folder. Run `labkit` to get your notebooks, or name their folder."
        )
    copies, listed = defaultdict(list), [] if course.is_built_in else course.find()
    unreadable: dict[str, str] = {}
    for path in sorted(path for path in folder.glob("*.ipynb") if not path.name.startswith(".")):
        try:
            notebook = reader.parse(path.read_bytes())
        except (LabkitError, OSError) as error:
            why = f"{error.strerror or error}." if isinstance(error, OSError) else str(error)
            unreadable[path.name] = why
            continue
        if path.name == index.NAME:
            links = (index.ENTRY.match(line) for cell in notebook.cells for line in cell.source.split("\n"))
            listed = [Path(unquote(link[2])) for link in links if link]
        elif outline := outline_of(notebook, path):
            copies[outline.name].append(Copy(path, notebook, outline, progress.of_file(notebook, outline)))
    if not (copies or unreadable):
        raise UsageError(f"{folder} holds no notebook of the course.")
    names = in_order(Path(f"{name}.ipynb") for name in {*copies, *map(part_of, listed)})
    counted = []
    for name in dict.fromkeys([*map(part_of, names), *copies]):
        if name in copies:
            copy, lines = _part(name, copies[name], course)
            counted.append(copy)
            yield from lines
        elif name not in (part_of(Path(file)) for file in unreadable):
            yield f"{name}  not started; its notebook is not in this folder"
    yield from (f"!   {name} cannot be read: {why}" for name, why in unreadable.items())
    points, most = sum(each.now.points for each in counted), sum(each.now.most for each in counted)
    yield f"\nSo far: {points:g} of {most:g} points for code, by the checks saved in these notebooks."
    yield f"Next: {_next_step(counted, list(unreadable))}."


def _next_step(copies: list[Copy], unreadable: list[str]) -> str:
    if unreadable:
        return f"repair {unreadable[0]}; JupyterLab may have an earlier copy of it in .ipynb_checkpoints"
    for copy in sorted(copies, key=lambda each: not each.now.is_begun):
        if step := copy.now.next_step():
            return f"in {copy.path.name}, {step}" if copy.now.is_begun else f"start {copy.path.name}"
    return "hand in each part, with `labkit hand-in NOTEBOOK --out FILE.zip`"
