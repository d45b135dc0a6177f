"""Find what a file's name says about its owner, after removing the part's name and suffixes such as "(1)"."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath
from unicodedata import normalize

from labkit_teach.course import Course

COPY = re.compile(
    r"(\.update-\w+|\s*\(\d+\)|-Copy\d+|( -)? [Cc]opy( \d+)?|[ _-](v\d+|final|report|answers))+$"
)
COMMON = "my|lab|labs|labkit|part|hw|homework|assignment|work|notebooks?|untitled|submissions?|solutions?"
COMMON += (
    "|answers?|final|report|write-?up|hand-?in|earlier|copy|of|src|code|main|archive|old|new|draft|backup"
)
GENERIC = re.compile(rf"({COMMON}|\d{{1,2}}[a-z]?(?![a-z\d])|[\W_])*", re.IGNORECASE)


def stem(name: str) -> str:
    return PurePosixPath(re.sub(r"(?i)(?<=\.ipynb)\.\w+$", "", normalize("NFC", name))).stem


def is_generic(name: str) -> bool:
    """Return whether any student might have given their work this name."""
    return bool(GENERIC.fullmatch(name))


def is_numbered(name: str) -> bool:
    """Return whether the name ends in a number, as a browser adds to a second download of the same name."""
    return bool(re.search(r"(\(\d+\)|-\d+)$", stem(name)))


def copy_number(name: str) -> list[int]:
    return [int(number) for number in re.findall(r"(?:\(|-|Copy|_v)(\d{1,9})\)?$", stem(name))]


def before_resubmission(name: str) -> str:
    """Return `cell.py` for `cell-1.py` and `cell (1).py`, as Canvas and browsers rename a second copy."""
    return re.sub(r"(?<=.)(-\d+| ?\(\d+\))+(?=\.\w+$|$)", "", name)


class NameCleaner:
    """Removes the names and titles of a course's parts from file names."""

    def __init__(self, course: Course) -> None:
        self.parts = list(course.editions)
        self.titles = [re.escape(path.stem) for path in course.find()]

    def remainder(self, name: str, held: Iterable[str] = ()) -> str:
        """Return what is left of a name. Only `held` parts go, if given: `seat_2a` and `seat_2b` may be two people."""
        parts = "|".join(map(re.escape, list(held) or self.parts))
        patterns = [*self.titles, rf"(?<![^\W_])(?:lab|part)?[ _-]?(?:{parts})(?![^\W_])"]
        text = COPY.sub("", stem(name)).removeprefix("Copy of ")
        text = re.sub(rf"(?:{'|'.join(patterns)})(-\d{{1,2}}$)?", "", text, flags=re.IGNORECASE)
        return text.strip(" _-.")

    def title(self, name: str) -> str:
        """Return the words of an uploaded file's own name that could be a person's name, if there are any."""
        title = self.remainder(before_resubmission(name))
        return title if title.isdigit() or not is_generic(title) else ""
