"""`course.toml`: a course's title, how labkit is installed for it, and its assignments."""

import math
import tomllib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo
from difflib import get_close_matches
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from labkit.settings import LabkitError
from labkit_teach.course.parts import select

FORMAT = 1
COURSE_KEYS = ("format", "title", "install", "timezone", "personal_seeds", "assignments")
ASSIGNMENT_KEYS = ("name", "title", "parts", "points", "deadline", "late")


@dataclass(frozen=True)
class LateRule:
    per_day: float  # the share that is lost for each day begun
    grace_minutes: float = 0
    most: float = 1  # the largest share that can be lost


@dataclass(frozen=True)
class Assignment:
    name: str
    title: str  # the gradebook's column
    parts: tuple[str, ...]
    points: float | None = None  # what it is scaled to; None for the sum of its parts
    deadline: datetime | None = None
    late: LateRule | None = None  # None deducts nothing


@dataclass(frozen=True)
class Syllabus:
    title: str
    install: str = ""  # the shell command that installs labkit, if the course gives one
    timezone: tzinfo | None = None
    assignments: tuple[Assignment, ...] = ()
    personal_seeds: bool = False


class _Table:
    """A TOML table whose errors are reported by file and key."""

    def __init__(self, values: Any, where: str, keys: Collection[str]) -> None:
        self.values, self.where = values, where
        if not isinstance(values, dict):
            raise LabkitError(f"{where} must be a table of {', '.join(keys)}.")
        for key in (key for key in values if key not in keys):
            close = get_close_matches(key.lower(), keys, 1)
            hint = f"did you mean `{close[0]}`?" if close else f"choose from {', '.join(keys)}."
            raise LabkitError(f"{where}: there is no setting `{key}`; {hint}")

    def fault(self, key: str, wanted: str) -> LabkitError:
        found = f"is {self.values[key]!s:.60}" if key in self.values else "is missing"
        return LabkitError(f"{self.where}: `{key}` {found}; it must be {wanted}.")

    def text(self, key: str, default: str | None = None) -> str:
        value = self.values.get(key, default)
        if not isinstance(value, str) or not (value.strip() or default == ""):
            raise self.fault(key, "some text, in quotes")
        return value.strip()

    def number(self, key: str, wanted: str, default: float | None = None, most: float = math.inf) -> float:
        value = self.values.get(key, default)
        if type(value) not in (int, float) or not math.isfinite(value) or not 0 <= value <= most:
            raise self.fault(key, wanted)
        return value


def _late_rule(values: Any, where: str) -> LateRule:
    table, share = _Table(values, where, ("per_day", "grace_minutes", "most")), "from 0 to 1 (0.1 is 10%)"
    return LateRule(
        table.number("per_day", share, most=1),
        table.number("grace_minutes", "a number, 0 or more", 0),
        table.number("most", share, 1, most=1),
    )


def _deadline(table: _Table, zone: tzinfo | None) -> datetime | None:
    value = table.values.get("deadline")
    if value is None:
        return None
    if not isinstance(value, datetime):
        raise table.fault("deadline", "a date and time without quotes, such as 2027-02-05T17:00:00+01:00")
    if not (value.tzinfo or zone):
        raise table.fault("deadline", "followed by an offset such as +01:00, unless `timezone` is set")
    return value if value.tzinfo else value.replace(tzinfo=zone)


def _assignment(table: _Table, zone: tzinfo | None, paths: Sequence[Path]) -> Assignment:
    name, wanted = table.text("name"), table.values.get("parts")
    if not isinstance(wanted, list) or not wanted:
        raise table.fault("parts", 'a list such as ["3a", "3b"]')
    try:
        parts = tuple(select(paths, [str(part) for part in wanted]))
    except LabkitError as error:
        raise LabkitError(f"{table.where}, `parts`: {error}") from None
    points = table.number("points", "a number above 0") if "points" in table.values else None
    if points == 0:
        raise table.fault("points", "a number above 0")
    late = _late_rule(table.values["late"], f"{table.where}, `late`") if "late" in table.values else None
    return Assignment(name, table.text("title", name), parts, points, _deadline(table, zone), late)


def _timezone(top: _Table) -> tzinfo | None:
    try:
        return ZoneInfo(top.text("timezone")) if "timezone" in top.values else None
    except (KeyError, ValueError, OSError):
        raise top.fault("timezone", 'a name such as "Europe/London"') from None


def read(path: Path, notebooks: Sequence[Path]) -> Syllabus:
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise LabkitError(f"{path} must be saved as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise LabkitError(f"{path}: {error}.") from None
    top = _Table(values, str(path), COURSE_KEYS)
    top.number("format", f"{FORMAT}; a later format needs a later labkit", FORMAT, most=FORMAT)
    listed, zone = values.get("assignments", []), _timezone(top)
    if not isinstance(listed, list):
        raise top.fault("assignments", "written as one [[assignments]] table for each")
    found: list[Assignment] = []
    for number, each in enumerate(listed, 1):
        label = repr(each["name"]) if isinstance(each, dict) and "name" in each else number
        table = _Table(each, f"{path}, assignment {label}", ASSIGNMENT_KEYS)
        new = _assignment(table, zone, notebooks)
        for old in found:
            if shared := [part for part in new.parts if part in old.parts]:
                raise LabkitError(f"{table.where}, `parts`: {shared[0]} is in {old.name!r} already.")
            for key in ("name", "title"):
                if getattr(old, key).casefold() == getattr(new, key).casefold():
                    raise table.fault(key, "different for each assignment")
        found.append(new)
    if not isinstance(personal_seeds := values.get("personal_seeds", False), bool):
        raise top.fault("personal_seeds", "true or false, without quotes")
    return Syllabus(top.text("title"), top.text("install", ""), zone, tuple(found), personal_seeds)
