"""Tell the names that Canvas and Moodle give from those that merely look like them."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from statistics import median
from unicodedata import normalize

from labkit.grading.collect import names
from labkit.grading.rows import Origin

MOODLE = re.compile(r"(?P<name>.*?)_(?P<user>\d+)_assignsubmission_(?:[a-z]+(?:_|$))?(?P<rest>.*)")
ANONYMOUS = re.compile(
    r"(?P<late>LATE_)?anon_(?P<user>[A-Za-z0-9]+)_" r"(?:(?P<upload>\d+)_|(?=text\.|link\.))"
)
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
ENDS_IN_A_DATE = re.compile(rf"20[1-4]\d(_\d+|({MONTH}{DAY}))$")


@dataclass(frozen=True)
class Label:
    """One reading of a name."""

    student: str
    origin: Origin
    original: str  # what the student called the file; nothing, for a folder of Moodle's
    doubt: str = ""


def _moodle(name: str) -> Label | None:
    if not (found := MOODLE.fullmatch(name)):
        return None
    origin = Origin("moodle", found["user"], name=name)
    return Label(normalize("NFC", found["name"]) or found["user"], origin, found["rest"])


def _readings(name: str) -> Iterator[Label]:
    """Digits in a group's name or in the file's own can make more than one."""

    def label(student: str, found: re.Match[str], anonymous: bool) -> Label:
        origin = Origin("canvas", found["user"], found["upload"] or "", bool(found["late"]), name, anonymous)
        return Label(normalize("NFC", student) or found["user"], origin, name[found.end() :])

    if found := ANONYMOUS.match(name):
        yield label(f"anon_{found['user']}", found, True)
        return
    matches = [found for start in range(len(name)) if (found := IDS.match(name, start))]
    for found in [found for found in matches if found["late"]][:1] or matches:
        student, ids = name[: found.start()], f"{found['user']}_{found['upload']}"
        if found["late"] or not (COURSEWORK.fullmatch(student) or DATE.fullmatch(ids)):
            if student or found["late"] or name.startswith("_"):
                yield label(student, found, False)


def _likeliest(readings: dict[str, list[Label]]) -> list[Label]:
    """In one export, every file has its own attachment id, and the ids are of much the same length."""
    sure = [labels[0] for labels in readings.values() if len(labels) == 1]
    known = {(label.student, label.origin.user) for label in sure}
    lengths = [len(label.origin.attachment) for label in sure if label.origin.attachment]
    usual = median(lengths) if lengths else 0
    uses = Counter((x.origin.user, x.origin.attachment) for labels in readings.values() for x in labels)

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

    return [max(each, key=likelihood) if each[1:] else each[0] for each in readings.values() if each]


def _is_one_person(own: list[Label], alone: bool, titles: set[str]) -> bool:
    """Whether Canvas can have given these files one user id. `alone`: no other user is there to bear that out."""
    if len({label.student for label in own}) > 1:
        return False
    if len(titles) < 2 or any(label.origin.late or label.origin.anonymous for label in own):
        return True
    uploads = [label.origin.attachment for label in own if _is_work(label)]
    student, ids = own[0].student, (f"{x.origin.user}_{x.origin.attachment}" for x in own)
    unlike_canvas = student != student.lower() or re.search(r"[ .,()]", student)
    like_a_course = re.fullmatch(r"(?!group|team)\D*\d\w*", student) or all(map(ENDS_IN_A_DATE.search, ids))
    return len(set(uploads)) == len(uploads) and not unlike_canvas and not (alone and like_a_course)


def _is_work(label: Label) -> bool:
    return label.original.lower().endswith((".ipynb", ".zip"))


def read(listing: Collection[str], plain: names.Names) -> dict[str, Label]:
    """Of the names in one folder, those that an export gave."""
    labels = {name: label for name in listing if (label := _moodle(name))}
    users: dict[str, list[Label]] = defaultdict(list)
    for label in _likeliest({name: list(_readings(name)) for name in listing if name not in labels}):
        users[label.origin.user].append(label)
    for own in users.values():
        works = (plain.remainder(names.before_resubmission(x.original)) for x in own if _is_work(x))
        titles, alone = {title for title in works if not names.says_nobody(title)}, len(users) == 1
        if _is_one_person(own, alone, titles):
            doubt = "these files were taken for one Canvas user's, by their names alone"
            for x in own:
                labels[x.origin.name] = Label(
                    x.student, x.origin, x.original, doubt * (alone and len(titles) > 1)
                )
    return labels
