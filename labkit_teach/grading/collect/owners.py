"""Decide which student each file belongs to."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from unicodedata import normalize

from labkit_teach.grading.collect import exports, names
from labkit_teach.grading.collect.unpack import Entry
from labkit_teach.grading.rows import Origin

Held = Mapping[Entry, Sequence[str]]  # the parts that each notebook holds
DOCUMENTS = (".pdf", ".doc", ".docx", ".odt", ".html", ".pages", ".rtf")


@dataclass(frozen=True)
class Owned:
    """A file, with the student to whom it belongs."""

    entry: Entry
    student: str
    origin: Origin
    within: PurePosixPath  # its path in the student's own folder
    shared: bool = False  # it was in a flat folder, among other students' files
    warning: str = ""  # why a person should check the owner

    @property
    def person(self) -> str:
        return self.origin.user or self.student


def _labels(entries: Sequence[Entry], cleaner: names.NameCleaner) -> dict[PurePosixPath, exports.Label]:
    """Find the names that an export gave. Below the top level, a single name like Canvas's is not enough."""
    listings: dict[PurePosixPath, set[str]] = defaultdict(set)
    for entry in entries:
        for path in (entry.name, *entry.name.parents[:-1]):
            if path.suffix or "_assignsubmission_" in path.name:
                listings[path.parent].add(path.name)
    labels: dict[PurePosixPath, exports.Label] = {}
    for folder, listing in listings.items():
        found = exports.read(sorted(listing), cleaner)
        sure = not folder.parts or len({label.origin.user for label in found.values()}) > 1
        labels |= {folder / name: x for name, x in found.items() if sure or x.origin.system == "moodle"}
    return labels


def _exported(entry: Entry, labels: Mapping[PurePosixPath, exports.Label]) -> Owned | None:
    for path in (*reversed(entry.name.parents), entry.name):
        if label := labels.get(path):
            within = PurePosixPath(label.original, entry.name.relative_to(path))
            return Owned(entry, label.student, label.origin, within, warning=label.warning)
    return None


def _named(entry: Entry, container: str, held: Held, cleaner: names.NameCleaner) -> Owned:
    top, *rest = entry.name.parts
    origin, is_archive = Origin(name=top), top.lower().endswith(".zip")
    if (rest or entry.is_folder) and not is_archive:
        return Owned(entry, normalize("NFC", top), origin, PurePosixPath(*rest))
    inside = [part for each in held if each.name.parts[0] == top for part in held[each]]
    return Owned(entry, cleaner.remainder(top, inside) or container, origin, entry.name, shared=not rest)


def _separate_numbered_copies(owned: list[Owned], container: str, held: Held) -> list[Owned]:
    """Treat `2a.ipynb` and `2a (1).ipynb` as two students' files, which a browser has numbered."""

    def is_nameless(each: Owned) -> bool:
        is_file = each.shared or each.origin.name.lower().endswith(".zip")
        names_nobody = each.student == container or names.is_generic(each.student)
        return is_file and names_nobody and not each.origin.user

    nameless = [each for each in owned if is_nameless(each) and held.get(each.entry)]
    attempts = Counter((each.person, part) for each in nameless for part in held[each.entry])
    repeated = {person for (person, _), number in attempts.items() if number > 1}
    uncertain = repeated & {each.person for each in nameless if names.is_numbered(each.origin.name)}
    warning = "the file's name does not say whose it is, so it is treated as a separate student"
    return [
        replace(each, student=names.stem(each.origin.name), warning=warning)
        if each.person in uncertain and is_nameless(each)
        else each
        for each in owned
    ]


def of_a_class(
    entries: Sequence[Entry], container: str, held: Held, cleaner: names.NameCleaner
) -> list[Owned]:
    """Find each file's owner from an export's name, a folder's name or the file's own name."""
    labels = _labels(entries, cleaner)
    owned = [_exported(entry, labels) or _named(entry, container, held, cleaner) for entry in entries]
    if any(each.person == container and each.entry in held for each in owned):
        owned = [
            replace(each, student=container)
            if each.shared and each.entry not in held and names.is_generic(each.student)
            else each
            for each in owned
        ]
    return _separate_numbered_copies(owned, container, held)


def of_one_student(
    entries: Sequence[Entry], archive_name: str, student: str, cleaner: names.NameCleaner
) -> list[Owned]:
    """Give every file to one student. `archive_name` is the archive's name, which an export may have given it."""
    label = exports.read([archive_name], cleaner).get(archive_name)
    student, origin = (label.student, label.origin) if label else (student, Origin(name=archive_name))
    return [Owned(entry, student, origin, entry.name) for entry in entries]


def is_one_students(
    entries: Sequence[Entry], held: Held, imports_module: bool, cleaner: names.NameCleaner
) -> bool:
    """Return whether an archive is one student's. `imports_module` says that a notebook imports a file in it."""
    if not held or _labels(entries, cleaner):
        return False

    def title(entry: Entry) -> str:
        return cleaner.remainder(entry.name.parts[0], held.get(entry, ()))

    def could_be_anothers(entry: Entry) -> bool:
        has_number = names.is_numbered(entry.name.name) or bool(re.search(r"\d", title(entry)))
        return has_number or len(entry.name.parts) > 1

    parts = [part for each in held.values() for part in each]
    if len(set(parts)) < len(parts) and any(map(could_be_anothers, held)):
        return False
    named = [e for e in entries if len(e.name.parts) == 1 and e.suffix in (*DOCUMENTS, ".zip")]
    if not (imports_module and len(held) == 1 and len(next(iter(held)).name.parts) == 1):
        named += held
    return all(names.is_generic(title(entry)) for entry in named)
