"""Parse the file names that Canvas and Moodle give, and reject those that only look like them."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from statistics import median
from unicodedata import normalize

from labkit_teach.grading.collect import names
from labkit_teach.grading.rows import Origin

MOODLE = re.compile(r"(?P<name>.*?)_(?P<user>\d+)_assignsubmission_(?:[a-z]+(?:_|$))?(?P<rest>.*)")
ANONYMOUS = re.compile(r"(?P<late>LATE_)?anon_(?P<user>[A-Za-z0-9]+)_(?:(?P<upload>\d+)_|(?=text\.|link\.))")
IDS = re.compile(
    r"(?:^|_)(?P<late>LATE_)?(?P<user>[1-9]\d*)_(?:(?P<upload>[1-9]\d+)_(?=.)|(?=(?:text|link)\.html$))",
    re.IGNORECASE,
)
COURSEWORK = re.compile(
    r"(lab|hw|homework|assignment|part|week|exercise|sheet|pset|task|quiz)(_?\d+[a-z]?)?(_.*\d)?|\d+[a-z](_.*)?",
    re.IGNORECASE,
)
MONTH, DAY = r"(0[1-9]|1[0-2])", r"(0[1-9]|[12]\d|3[01])"
DATE = re.compile(rf"20[1-4]\d_({MONTH}{DAY}?|{DAY}{MONTH}?)|20[1-4]\d{MONTH}{DAY}_\d{{2,6}}|\d\d?_20[1-4]\d")
DATED = re.compile(rf"^20[1-4]\d_|_(20)?[2-4]\d{MONTH}{DAY}$")
UNCERTAIN = "only their names show that these notebooks are one Canvas user's"


@dataclass(frozen=True)
class Label:
    """One way to parse a file name."""

    student: str
    origin: Origin
    original: str  # the student's own name for the file, or "" for a Moodle folder
    warning: str = ""


def _moodle(name: str) -> Label | None:
    if not (found := MOODLE.fullmatch(name)):
        return None
    origin = Origin("moodle", found["user"], name=name)
    return Label(normalize("NFC", found["name"]) or found["user"], origin, found["rest"])


def _parses(name: str) -> Iterator[Label]:
    """Yield each way to parse a Canvas name. Digits in a group's name or the file's own name can allow several."""

    def label(student: str, found: re.Match[str], anonymous: bool) -> Label:
        origin = Origin("canvas", found["user"], found["upload"] or "", bool(found["late"]), name, anonymous)
        return Label(normalize("NFC", student) or found["user"], origin, name[found.end() :])

    if found := ANONYMOUS.match(name):
        yield label(f"anon_{found['user']}", found, True)
        return
    matches = [found for start in range(len(name)) if (found := IDS.match(name, start))]
    for found in [found for found in matches if found["late"]][:1] or matches:
        student, ids = name[: found.start()], f"{found['user']}_{found['upload']}"
        is_lookalike = COURSEWORK.fullmatch(student) or DATE.fullmatch(ids) or not (student or name[0] == "_")
        if found["late"] or not is_lookalike:
            yield label(student, found, False)


def _most_likely(parses: dict[str, list[Label]]) -> list[Label]:
    """Choose one parse of each name. In an export, every file has its own attachment id, all of similar length."""
    sure = [labels[0] for labels in parses.values() if len(labels) == 1]
    known = {(label.student, label.origin.user) for label in sure}
    lengths = [len(label.origin.attachment) for label in sure if label.origin.attachment]
    usual = median(lengths) if lengths else 0
    uses = Counter((x.origin.user, x.origin.attachment) for labels in parses.values() for x in labels)

    def likelihood(label: Label) -> tuple[float, ...]:
        user, upload = label.origin.user, label.origin.attachment
        return (
            not upload,
            (label.student, user) in known,
            uses[user, upload] == 1,
            not re.search(r"(group|team|pair|table)$", label.student),
            -abs(len(upload) - usual) if usual else 0,
            int(upload or 0) > int(user) > 9,
        )

    return [max(each, key=likelihood) if each[1:] else each[0] for each in parses.values() if each]


def _titles(own: Iterable[Label], cleaner: names.NameCleaner) -> set[str]:
    return {cleaner.title(label.original) for label in own} - {""}


def _has_several_titles(own: Iterable[Label], cleaner: names.NameCleaner) -> bool:
    works = (label for label in own if label.original.lower().endswith((".ipynb", ".zip")))
    return len(_titles(works, cleaner)) > 1


def _is_one_person(own: list[Label], alone: bool, cleaner: names.NameCleaner) -> bool:
    """Return whether Canvas can have given these files one user id. `alone` means that there is no other user."""
    student = own[0].student
    if any(label.student != student for label in own):
        return False
    uploads = {label.origin.attachment for label in own} - {""}
    if any(len(_titles((x for x in own if x.origin.attachment == each), cleaner)) > 1 for each in uploads):
        return False
    if not _has_several_titles(own, cleaner) or any(x.origin.late or x.origin.anonymous for x in own):
        return True
    is_dated = all(DATED.search(f"{x.origin.user}_{x.origin.attachment}") for x in own)
    is_course_code = re.fullmatch(r"(?!group|team)\D*\d\w*", student)
    is_typed = student != student.lower() or re.search(r"[ .,()]", student)
    return not (is_typed or (alone and (is_dated or is_course_code)))


def read(listing: Collection[str], cleaner: names.NameCleaner) -> dict[str, Label]:
    """Parse those names in one folder that an export gave."""
    labels = {name: label for name in listing if (label := _moodle(name))}
    users: dict[str, list[Label]] = defaultdict(list)
    for label in _most_likely({name: list(_parses(name)) for name in listing if name not in labels}):
        users[label.origin.user].append(label)
    alone = len(users) == 1
    for own in (own for own in users.values() if _is_one_person(own, alone, cleaner)):
        warning = UNCERTAIN if alone and _has_several_titles(own, cleaner) else ""
        labels |= {label.origin.name: replace(label, warning=warning) for label in own}
    return labels
