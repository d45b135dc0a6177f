"""`labkit hand-in`: grade a notebook with the grader's own code, and pack it."""

import re
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import nbformat

from labkit.settings import LabkitError, UsageError
from labkit.support import files
from labkit.support.check_files import CheckFiles
from labkit_teach.course import Course, personal_seeds
from labkit_teach.course.parts import Part
from labkit_teach.grading import autograder, cells, parts
from labkit_teach.grading.collect import packed
from labkit_teach.grading.collect.unpack import Unpacker
from labkit_teach.grading.jobs import Job
from labkit_teach.grading.limits import Limits
from labkit_teach.grading.running import sandbox
from labkit_teach.grading.student import run_order
from labkit_teach.grading.student.dependencies import Dependencies
from labkit_teach.saved_notebooks import progress, reader
from labkit_teach.saved_notebooks.answers import written_answers
from labkit_teach.saved_notebooks.outline import outline_of
from labkit_teach.saved_notebooks.progress import Item, Progress
from labkit_teach.saved_notebooks.reader import Node

LAST_CELLS = re.compile(r"\blab\.(status|hand_in)\(")
SMOKE = re.compile(r"labkit [\w.]+: smoke budget")  # in the output of `labkit.start`


def _part(path: Path, notebook: Node, course: Course) -> Part:
    """Return the course's part if the student has its folder, or else the part that their hand-out describes."""
    outline = outline_of(notebook, path) if course.is_built_in else None
    describes_itself = outline and "given" in notebook.labkit
    if not describes_itself and (known := parts.recognise(notebook, course)):
        points = {task.exercise: task.points for task in outline.tasks} if outline else {}
        tasks = [replace(task, points=points.get(task.exercise, task.points)) for task in known.tasks]
        return replace(known, tasks=tasks)
    if not outline:
        raise LabkitError(f"{path.name} is like no part of the course.")
    handout = nbformat.from_dict(outline.handout)
    if not describes_itself:  # its answers would pass for the course's own cells
        handout.cells = [
            c for c in handout.cells if not any(reader.defines(c.source, t.answer) for t in outline.tasks)
        ]
    return Part(outline.name, "", outline.tasks, outline.questions, handout, handout)


def _graded(job: Job, notebook: Node) -> Iterator[str]:
    part = job.part
    results, items = autograder.grade(job)["exercises"], []
    warnings = list(run_order.problems(cells.code_of(notebook, part)))
    for task in part.tasks:
        verdict, shown = results[task.exercise]["verdict"], progress.last_check(notebook, task.exercise)[1]
        items.append(Item(task, verdict))
        if shown and verdict not in ("failed", shown["verdict"]):
            warnings.append(
                f"{task.exercise} is {shown['verdict']} in your saved notebook, but {verdict} in a fresh kernel. "
                "Was it edited after its check, or does it need something that is no longer there?"
            )
    now = Progress(items, part.questions, written_answers(notebook, part).blank)
    yield f"Part {part.name}: {now.summary()}."
    yield from now.details()
    yield from (f"\n{results[i.task.exercise]['message']}" for i in items if i.state in ("wrong", "off-spec"))
    if warnings:
        yield "\nWARNING: this notebook may only work out of order. Restart the kernel and run all cells to see."
        yield from (f"  {words}" for words in warnings)
    yield "\nThe grader may also try cases that were held back."


def _omissions(notebook: Node, part: Part) -> Iterator[str]:
    """Yield a sentence for each thing that a person who reads the saved notebook would miss."""
    rerun = "Restart the kernel, run all cells, save, and hand in again."
    code = {n: c for n, c in enumerate(notebook.cells, 1) if c.cell_type == "code" and c.source.strip()}
    not_run = [
        n for n, c in code.items() if not (c.execution_count or c.outputs or LAST_CELLS.search(c.source))
    ]
    if not any(cell.outputs for cell in code.values()):
        yield f"the saved notebook has no outputs, so it shows none of your results. {rerun}"
    elif not_run:
        yield f"{len(not_run)} code cell(s) were saved without being run, starting at cell {not_run[0]}. {rerun}"
    if any(SMOKE.search(str(cell.outputs)) for cell in code.values()):
        yield (
            "the saved results come from the smoke budget, which only tests the code. "
            "Start without `--budget smoke`, run all cells, save, and hand in again."
        )
    needs_id = personal_seeds.STUDENT.search("\n".join(part.text))
    if needs_id and not personal_seeds.id_in(reader.code_in(notebook)):
        yield f"`labkit.start` has no student id. Type yours between its empty quotes. {rerun}"
    if blank := written_answers(notebook, part).blank:
        yield (
            f"{len(blank)} written question(s) have no answer in the saved file. "
            "If you have typed one, save the notebook and hand in again."
        )


def _require_whole(draft: Path, members: dict[str, bytes]) -> None:
    """Read the zip as the grader will, and raise an error if any file is lost."""
    with tempfile.TemporaryDirectory() as staging:
        entries = list(Unpacker(Path(staging), Limits()).archive(draft, draft.name))
        found = {str(entry.name): entry.path.read_bytes() for entry in entries if entry.path}
    if lost := [name for name, content in members.items() if found.get(name) != content]:
        raise LabkitError(
            f"The grader could not read {lost[0]} from the zip, so nothing was written. "
            f"A file must be under {Limits().file_mb:g} MB, and its name must not start with a dot."
        )


def hand_in(path: Path, out: Path, course: Course) -> list[str]:
    """Write the zip, and return the lines to show. An earlier zip is replaced only by a complete new one."""
    if not path.is_file():
        raise UsageError(f"{path} is not a file. Name the notebook that you want to hand in.")
    if out.suffix.lower() != ".zip" or out.is_dir():
        raise UsageError("--out must name a .zip file.")
    path = path.parent.resolve() / path.name
    content = path.read_bytes()
    try:
        notebook = reader.parse(content)
    except LabkitError as error:
        raise LabkitError(f"{path.name}, {error}") from None
    part, needs = _part(path, notebook, course), Dependencies(path)
    checks = CheckFiles.read(path.with_name("checks")) if course.is_built_in else course.checks
    isolated = sandbox.unavailable_reason() is None  # a student's own code does not need a sandbox
    job = Job(part, checks.public, content, needs.given | needs.files, sandbox=isolated)
    with files.replacing(out) as draft:
        _require_whole(draft, packed.write(draft, path.name, content, needs.files))
        try:
            lines = list(_graded(job, notebook))
        except RuntimeError as error:  # the work can be handed in all the same
            lines = [f"WARNING: it could not be graded on this machine: {error}"]
    lines += [f"WARNING: {words}" for words in _omissions(notebook, part)]
    lines += [f"WARNING: {name} is left out: {why}." for name, why in needs.left_out.items()]
    return [*lines, f"Packed {', '.join([path.name, *sorted(needs.files)])}.", f"Hand in {out}"]
