"""Put a course's chosen parts, their checks and an index into a folder for students."""

import copy
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from textwrap import shorten
from typing import NamedTuple

from nbformat import NotebookNode

from labkit.session import lesson_copy
from labkit.settings import LabkitError, UsageError
from labkit.support import files
from labkit_teach.course import Course, extra_files, handouts, headings, index, installer, notebooks
from labkit_teach.course.parts import Part, part_of
from labkit_teach.course.updates.notebook_file import MERGED, NotebookUpdate, worked_on

NAMED = re.compile(
    r"""^[^#\n]*\b(?:labkit\.check\(|lab\.use\(|lab\.earlier\(\s*["']\w+["']\s*,)\s*["']([^"']+)["']""",
    re.MULTILINE,
)
DEFINED = re.compile(r"^(?:def +|class +|(?=\w+ *=))(\w+)", re.MULTILINE)
OUTSIDE = re.compile(r"\.\./\w[\w./-]{0,200}")
RECORD = ".handed-out"  # in checks/: each exercise's files
NO_ADDRESS = 'For hand-outs that install labkit on Colab, set install = "pip install git+URL" in course.toml.'
UNLINKED = "left out, since it is not named like 9a_title.ipynb and nothing links to it"

Checks = dict[str, dict[str, bytes]]  # the files that students need, by exercise and then by name
PartTest = Callable[[Course, Path, Part], None]  # raises LabkitError if the part must not be handed out


class Ready(NamedTuple):
    """A part that can be handed out, with its own exercises' checks."""

    part: Part
    checks: Checks


@dataclass
class Release:
    ready: dict[Path, Ready]
    faults: dict[Path, str]  # the parts that were left out, and why
    written: list[str] = field(default_factory=list)  # a line for each file
    remarks: list[str] = field(default_factory=list)


def _refuse_unmarked(path: Path, part: Part) -> None:
    """Require solution markers in the cell of each answer, or in one that defines something that it uses."""
    code = {n: cell.source for n, cell in notebooks.code_cells(part.worked).items()}
    defined = {n: set(DEFINED.findall(source)) for n, source in code.items()}
    marked = {name for n, source in code.items() if handouts.BEGIN in source for name in defined[n]}
    for task in part.tasks:
        cells = [n for n in code if task.answer in defined[n]]
        if task.points and cells and not any(marked & set(re.findall(r"\w+", code[n])) for n in cells):
            raise LabkitError(
                f"{path.name}, cell {cells[0]}: {task.answer} earns points but has no {handouts.BEGIN}, "
                "so students would be given the answer."
            )


def _own_checks(course: Course, path: Path, part: Part) -> Checks:
    from labkit_teach.course import check_release  # only now, since it imports torch

    worked = set(map(str.strip, notebooks.code_of(part.worked).split("\n")))
    given = set(map(str.strip, notebooks.code_of(part.handout).split("\n")))
    found: Checks = {}
    for number, cell in notebooks.code_cells(part.worked).items():
        for name in NAMED.findall(cell.source):
            try:
                if name not in found:
                    found[name] = check_release.for_students(course.checks, name, answers=worked - given)
            except LabkitError as error:
                raise LabkitError(f"{path.name}, cell {number}: {error}") from None
    return {name: contents for name, contents in found.items() if contents}


def prepare(course: Course, path: Path, test: PartTest | None = None) -> Ready:
    """Read a part and make its checks for students, or raise its author's error."""
    part, checks = course.part(path), Checks()
    if part.fault:
        raise LabkitError(part.fault)
    if not course.is_built_in:
        _refuse_unmarked(path, part)
        extra_files.refuse_answers(part, course.notebooks)
        checks = _own_checks(course, path, part)
    if test:
        test(course, path, part)
    return Ready(part, checks)


def _deliver_checks(checks: Checks, folder: Path) -> Iterator[str]:
    """Write the checks, and yield a line for each. Only files that an earlier hand-out wrote are replaced."""
    record = folder / RECORD
    before: dict[str, list[str]] = extra_files.read_record(record)
    after = before | {name: sorted(given) for name, given in checks.items()}
    ours, wanted = ({file for listed in each.values() for file in listed} for each in (before, after))
    contents = {file: content for given in checks.values() for file, content in given.items()}
    there = {file: (folder / file).read_bytes() for file in contents if (folder / file).exists()}
    due = [file for file in contents if there.get(file) != contents[file]]
    for file in (file for file in due if file in there and file not in ours):
        raise LabkitError(f"{folder / file} is in the way of a check; move it, or choose another folder.")
    if after != before:
        files.write_text(record, json.dumps(after))
    for file in due:
        files.write_text(folder / file, contents[file].decode())
        yield f"checks/{file}: {'updated' if file in ours else 'new'}"
    for file in ours - wanted:
        if (folder / file).resolve().is_relative_to(folder.resolve()):
            (folder / file).unlink(missing_ok=True)


def refuse_sources(course: Course, folder: Path) -> None:
    private = (course.notebooks.resolve(), (course.folder / "checks").resolve())
    if any(map(folder.resolve().is_relative_to, private)) or (folder / "course.toml").exists():
        raise UsageError(f"{folder} holds the worked notebooks or checks; choose another folder.")


def _guides(course: Course, folder: Path, ready: Mapping[Path, Ready]) -> dict[str, NotebookNode]:
    """Return the index of these parts and of those released before, and any other notebook that they link to."""
    there = {path.name: course.part(path).worked for path in course.find() if (folder / path.name).exists()}
    there |= {path.name: each.part.worked for path, each in ready.items()}
    listing = index.listing(course.guides.get(index.NAME), course.title, there, course.syllabus.install)
    text = "\n".join(cell.source for each in (listing, *there.values()) for cell in each.cells)
    return {name: guide for name, guide in course.guides.items() if f"]({name}" in text} | {
        index.NAME: listing
    }


def _earlier(course: Course, name: str) -> list[NotebookNode]:
    paths = sorted(course.editions_folder.glob("*/*.ipynb"), reverse=True)
    editions = (course.part(path) for path in paths if part_of(path) == part_of(Path(name)))
    return [edition.handout for edition in editions if not edition.fault]


def _installing(ready: Ready, source: list[str]) -> NotebookNode:
    """Return the part's hand-out, with a first cell that installs labkit."""
    handout = copy.deepcopy(ready.part.handout)
    handout.cells.insert(0, installer.cell(source, has_checks=bool(ready.checks)))
    if handout.nbformat_minor < 5:  # which has no ids
        del handout.cells[0]["id"]
    return handout


def _left_behind(course: Course, extras: Collection[str], derived: Iterable[NotebookNode]) -> Iterator[str]:
    """Yield a remark on the files that no part hands out, and on those that are used but out of reach."""
    used = {*extras, *extra_files.used_by((part.handout for part in course.parts.values()), course.notebooks)}
    if unused := [str(name) for name in extra_files.available(course.notebooks) if str(name) not in used]:
        yield f"{shorten(', '.join(unused), 300)}: left out, since no hand-out names it"
    text = "\n".join(cell.source for handout in derived for cell in handout.cells)
    for name in sorted(set(OUTSIDE.findall(text))):
        if (course.notebooks / name).exists():
            yield f"{name}: left out, since it is not in notebooks/"


def leaks(course: Course, folder: Path, done: Release) -> list[str]:
    """Return a sentence for each notebook in the folder that would give somebody's answers to the students.

    A merge of the built-in course has none, because that is how a student updates their own folder.
    """
    if course.is_built_in and any(MERGED in line for line in done.written):
        return []
    return [
        f"{path} has been edited or run, so it may hold answers. "
        "Move it out of the folder and run `handout` again before you give the folder to students."
        for path in worked_on(folder)
    ]


def hand_out(
    course: Course, folder: Path, parts: Sequence[str] = (), test: PartTest | None = None
) -> Release:
    """Write these parts into a folder. A faulty part is left out, and the others are still written."""
    refuse_sources(course, folder)
    done = Release(*course.read_each(parts, partial(prepare, course, test=test)))
    if not done.ready:
        return done
    guides, source = _guides(course, folder, done.ready), installer.source(course.syllabus.install)
    derived = {path.name: _installing(each, source) for path, each in done.ready.items()}
    derived |= {name: handouts.derive(guide, name) for name, guide in guides.items()}
    checks = {name: contents for each in done.ready.values() for name, contents in each.checks.items()}
    done.written += [*_deliver_checks(checks, folder / "checks"), *lesson_copy.copy_lesson(folder)]
    for name, handout in derived.items():
        if words := NotebookUpdate(handout, folder / name, partial(_earlier, course, name)).run():
            done.written.append(f"{name}: {words}")
    extras = {} if course.is_built_in else extra_files.used_by(derived.values(), course.notebooks)
    extras[extra_files.AGENTS] = extra_files.agents_file(course.notebooks)
    done.written += extra_files.deliver(extras, folder)

    if not course.is_built_in:
        done.remarks += _left_behind(course, extras, derived.values())
        if done.written and not source:
            done.remarks.append(NO_ADDRESS)
    for path, (part, _) in done.ready.items():
        corrections = headings.restate(copy.deepcopy(part.worked.cells))
        done.remarks += [f"{path.name}: {words}" for words in corrections]
    if not parts:
        done.remarks += [f"{name}: {UNLINKED}" for name in course.guides if name not in guides]
    return done
