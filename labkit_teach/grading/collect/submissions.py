"""Find a submission for each part in each notebook, and one for each student who sent something else."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

from labkit.session import lesson_copy
from labkit.settings import LabkitError, UsageError
from labkit_teach.course import Course
from labkit_teach.course.parts import Part
from labkit_teach.grading import parts
from labkit_teach.grading.collect import helpers, lookalikes, names, owners, packed
from labkit_teach.grading.collect.owners import Owned
from labkit_teach.grading.collect.sharing import Sharing
from labkit_teach.grading.collect.unpack import Entry, Unpacker
from labkit_teach.grading.limits import Limits
from labkit_teach.grading.records import HandIn
from labkit_teach.saved_notebooks import reader

WHOLE_CLASS = re.compile(r"(submissions|class|students|export|hand-?ins)(\b.*|_.*)?", re.IGNORECASE)
PAPERWORK = re.compile(r".*\.(csv|tsv|xlsx|toml)|(readme|requirements|agents)(\.\w+)?", re.IGNORECASE)
MAX_TEXT_BYTES = 1e5  # a longer text file is only named


class NoNotebooks(UsageError):
    pass


@dataclass(frozen=True)
class Submission:
    """An entry for the record, with the files that it was made from."""

    hand_in: HandIn
    edition: Part | None = None
    path: Path | None = None
    files: dict[str, Path] = field(default_factory=dict)  # to put beside it, by relative path
    modules: dict[str, Path] = field(default_factory=dict)  # Python files that are certainly their own
    texts: dict[str, Path] = field(default_factory=dict)  # what they wrote outside the notebook, by file name


@dataclass(frozen=True)
class _Notebook:
    held: list[Part] = field(default_factory=list)
    untouched: list[str] = field(default_factory=list)
    code: str = ""
    fault: str = ""
    is_guide: bool = False


def collect(
    course: Course,
    path: Path,
    out: Path,
    staging: Path,
    limits: Limits,
    enrolled: Collection[str] = (),
    assigned: Collection[str] = (),
) -> list[Submission]:
    """Return the submissions in `path`. Archives are extracted into `staging`.

    `enrolled` holds the user ids in Canvas's gradebook, and `assigned` the parts that the instructor has named.
    """
    cleaner = names.NameCleaner(course)
    recogniser = parts.Recogniser(course)
    is_archive = path.is_file() and path.suffix.lower() == ".zip"
    is_lone = not (path.is_dir() or is_archive)
    entries, container, common = _listed(path, out.resolve(), Unpacker(staging, limits))
    entries, is_packed = packed.apply_lists([entry for entry in entries if not _is_lesson(entry)])
    notebooks = {entry: _read(entry, recogniser) for entry in entries if is_lone or _is_notebook(entry)}
    guides = {entry for entry, notebook in notebooks.items() if notebook.is_guide}
    held = {entry: [part.name for part in x.held] for entry, x in notebooks.items() if entry not in guides}

    with_notebooks = {entry.name.parts[0] for entry in notebooks}
    common += [entry for entry in entries if entry.name.parts[0] not in with_notebooks]
    modules = {entry.name: entry for entry in common if entry.suffix == ".py"}
    imports_module = is_archive and any(helpers.wanted(each.code, modules) for each in notebooks.values())
    if is_archive and (is_packed or owners.is_one_students(entries, held, imports_module, cleaner)):
        student = cleaner.remainder(f"{container}.zip", sum(held.values(), [])) or container
        owned = owners.of_one_student(entries, path.name, student, cleaner)
    else:
        owned = owners.of_a_class(entries, container, held, cleaner)
    if not held and not any(each.origin.user or each.entry.suffix == ".zip" for each in owned):
        raise NoNotebooks(f"{path} holds no notebooks.")
    owned = [x for x in owned if x.entry not in guides or x.origin.user or not x.shared]
    exported = {each.entry for each in owned if each.origin.user}
    people: dict[tuple[str, str], list[Owned]] = defaultdict(list)
    for each in lookalikes.resolve(owned, held, cleaner, enrolled):
        people[each.origin.system, each.person].append(each)

    notebooks = {entry: notebooks[entry] for entry in held}
    notebooks |= _enclosed(course, list(people.values()), notebooks, recogniser, assigned)
    common = [entry for entry in common if entry not in exported]
    return _submissions(list(people.values()), notebooks, common, container)


def _listed(path: Path, out: Path, unpacker: Unpacker) -> tuple[list[Entry], str, list[Entry]]:
    """Return the files in `path`, the student's name for files that name nobody, and a lone notebook's neighbours."""
    if not path.exists():
        raise UsageError(f"{path} does not exist.")
    real = path.resolve()
    if path.is_dir():
        return _without_wrapper(list(unpacker.folder(real, out)), False)[0], real.name, []
    if path.is_file() and path.suffix.lower() == ".zip":
        entries, wrapper = _without_wrapper(list(unpacker.archive(real, str(path))), True)
        return entries, names.stem(path.name) if names.is_generic(wrapper) else wrapper, []
    notebook = replace(unpacker.file(real, real.parent), name=PurePosixPath(path.name))
    tops = (p for p in sorted(real.parent.iterdir()) if p.is_file() or (p / "__init__.py").is_file())
    neighbours = [e for top in tops for e in unpacker.walk(top, real.parent, out) if e.suffix != ".ipynb"]
    return [notebook], real.parent.name, neighbours


def _is_notebook(entry: Entry) -> bool:
    """Recognise a notebook by its name, or by how it begins, because browsers may add `.json` or `.txt`."""
    if entry.is_needed:
        return False
    if entry.path and entry.suffix in ("", ".json", ".txt"):
        with entry.path.open("rb") as file:
            return bool(re.match(rb'(?s)\W*\{.*"(cell_type|nbformat)"\s*:', file.read(400)))
    return entry.suffix == ".ipynb"


def _read(entry: Entry, recogniser: parts.Recogniser) -> _Notebook:
    if not entry.path:
        return _Notebook(fault=entry.fault)
    try:
        notebook = reader.parse(entry.path.read_bytes())
    except LabkitError as error:
        return _Notebook(fault=f"{entry.name.name}, {error}")
    held = recogniser.parts_in(notebook)
    return _Notebook(
        held,
        [part.name for part in held if parts.is_untouched(notebook, part)],
        "\n".join(reader.code_in(notebook)),
        is_guide=not held and recogniser.is_guide(notebook),
    )


def _without_wrapper(entries: list[Entry], is_archive: bool) -> tuple[list[Entry], str]:
    """Remove a top folder that names no student: one that was zipped whole, or one such as `submissions`."""
    tops = {entry.name.parts[0] for entry in entries}
    if len(tops) != 1 or any(len(entry.name.parts) < 2 for entry in entries):
        return entries, ""
    top = tops.pop()
    is_zipped_folder = is_archive and "_assignsubmission_" not in top and not top.lower().endswith(".zip")
    if not (is_zipped_folder or WHOLE_CLASS.fullmatch(top)):
        return entries, ""
    inside = [replace(entry, name=entry.name.relative_to(top)) for entry in entries]
    return _without_wrapper(inside, False)[0], top


def _is_lesson(entry: Entry) -> bool:
    """Return whether a file belongs to the copy of labkit's own code that comes with the hand-outs."""
    copies = [(lesson_copy.FOLDER, name) for name in lesson_copy.PACKAGES]
    return entry.suffix == ".py" and entry.name.parts[-3:-1] in copies


def _enclosed(
    course: Course,
    people: list[list[Owned]],
    notebooks: dict[Entry, _Notebook],
    recogniser: parts.Recogniser,
    assigned: Collection[str],
) -> dict[Entry, _Notebook]:
    """Return the earlier notebooks in `labkit hand-in`'s zips that are to be graded too.

    One is graded if its part is being collected now, and the student did not submit that part by itself. The
    others only support the main notebook, because they must not replace the work of an earlier assignment.
    """
    direct = [
        {part.name for x in own if x.entry in notebooks for part in notebooks[x.entry].held} for own in people
    ]
    usual = {name for name in course.editions if 2 * sum(name in each for each in direct) >= len(people)}
    found = {}
    for own, submitted in zip(people, direct, strict=True):
        together = {name for each in course.assignments if submitted & set(each.parts) for name in each.parts}
        wanted = {*together, *assigned, *usual} - submitted
        for entry in (x.entry for x in own if x.entry.is_needed and x.entry.suffix == ".ipynb"):
            notebook = _read(entry, recogniser)
            if held := [part for part in notebook.held if part.name in wanted]:
                found[entry] = replace(notebook, held=held)
    return found


def _submissions(
    people: list[list[Owned]], notebooks: dict[Entry, _Notebook], common: list[Entry], container: str
) -> list[Submission]:
    code = {entry: notebook.code for entry, notebook in notebooks.items()}
    sharing = Sharing(people, code, common, container)
    found: list[Submission] = []
    for own in people:
        others = [each for each in own if each.entry not in notebooks]
        for each in (each for each in own if each.entry in notebooks):
            found += _of_notebook(each, notebooks[each.entry], others, sharing)
    present = {submission.hand_in.person for submission in found}
    for own in people:
        faulty = [each for each in own if each.entry.suffix == ".zip"]
        found += [Submission(_ungraded(each, "unreadable", each.entry.fault)) for each in faulty]
        rest = [x for x in own if x.origin.user or not _is_nobodys(x, sharing.used, present, container)]
        if rest and not faulty and not any(each.entry in notebooks for each in own):
            sent = ", ".join(each.entry.name.name for each in rest[:5] if not each.entry.is_folder)
            remark = f"No notebook was handed in, only {sent}." if sent else "The folder is empty."
            hand_in = _ungraded(rest[0], "missing", remark)
            found.append(Submission(hand_in, texts=_texts(rest, PurePosixPath())))
    return found


def _of_notebook(
    each: Owned, notebook: _Notebook, others: list[Owned], sharing: Sharing
) -> Iterator[Submission]:
    """Yield a submission for each part in a notebook. `others` are the student's files that are not notebooks."""
    path = each.entry.path
    if dispute := sharing.dispute(each, [task.answer for part in notebook.held for task in part.tasks]):
        yield Submission(_ungraded(each, "unreadable", dispute), path=path)
        return
    also = [x for x in others if not (x.entry in sharing.asked[each] or x.entry.is_needed)]
    texts = _texts(also, each.within.parent)
    if notebook.fault:
        yield Submission(_ungraded(each, "unreadable", notebook.fault), texts=texts)
    elif not notebook.held:
        remark = "This notebook is like no part of the course."
        yield Submission(_ungraded(each, "unrecognised", remark), path=path, texts=texts)
    beside = {str(name): entry for name, entry in sorted(sharing.files[each].items())}
    files = {name: entry.path for name, entry in beside.items() if entry.path}
    modules = {
        name: files[name] for name in files if name.endswith(".py") and sharing.is_own(each, beside[name])
    }
    for part in notebook.held:
        hand_in = _hand_in(each, part=part.name, edition=part.edition, modified=each.entry.modified)
        hand_in.is_worked = part.name not in notebook.untouched
        if more := [other.name for other in notebook.held if other is not part]:
            hand_in.remark = f"This notebook also holds part {', '.join(more)}."
        if re.search(r"^<{7} ", notebook.code, re.MULTILINE):
            hand_in.looks.append("a code cell holds the markers of a merge conflict")
        hand_in.looks += _unread([x.entry for x in also if x.entry.path not in texts.values()])
        hand_in.looks += sharing.notes(each)
        yield Submission(hand_in, part, path, files, modules, texts)


def _is_nobodys(each: Owned, used: set[str], present: set[str], container: str) -> bool:
    """Return whether a loose file is a notebook's helper or the instructor's own, and so is not a submission."""
    if each.origin.name in used or (each.shared and PAPERWORK.fullmatch(each.origin.name)):
        return True
    return each.shared and present == {container} and each.entry.suffix not in owners.DOCUMENTS


def _texts(own: list[Owned], folder: PurePosixPath) -> dict[str, Path]:
    """Return Canvas's text and link entries, Moodle's online text, and short text files in the notebook's folder."""
    found = {}
    for each in own:
        name, path = each.within.name, each.entry.path
        is_entry = each.origin.user and name in ("text.html", "link.html", "onlinetext.html")
        is_paperwork = PAPERWORK.fullmatch(name) and (each.shared or not name.lower().startswith("readme"))
        is_note = each.entry.suffix in (".md", ".txt") and each.within.parent == folder and not is_paperwork
        if path and (is_entry or (is_note and path.stat().st_size < MAX_TEXT_BYTES)):
            found[each.entry.name.name] = path
    return found


def _unread(also: list[Entry]) -> list[str]:
    """Return notes about the files that may hold answers, but that the grader cannot read."""
    kinds = (*owners.DOCUMENTS, ".md", ".txt", ".png", ".jpg", ".jpeg", ".heic", ".rar", ".7z", ".gz")
    unread = [e.name.name for e in also if e.suffix in kinds and not PAPERWORK.fullmatch(e.name.name)]
    looks = [f"also handed in, and not graded: {', '.join(unread[:10])}"] if unread else []
    return looks + [f"{e.name.name} was left out: {e.fault}" for e in also if e.fault and e.suffix != ".zip"]


def _hand_in(each: Owned, **fields: Any) -> HandIn:
    looks = [each.warning] if each.warning else []
    return HandIn(each.student, each.person, each.origin, str(each.entry.name), looks=looks, **fields)


def _ungraded(each: Owned, status: str, remark: str) -> HandIn:
    hand_in = _hand_in(each, status=status, remark=remark)
    hand_in.looks.append(f"not graded, so a person must look: {remark}")
    return hand_in
