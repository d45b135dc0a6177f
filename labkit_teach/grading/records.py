"""class.json: everything that has been graded into a folder. The reports are made from it."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from labkit.settings import LabkitError
from labkit.support import files
from labkit_teach.grading.rows import Origin

FORMAT = 2  # format 1 has no "settings"
NAME = "class.json"


@dataclass
class HandIn:
    """One part of one notebook, or a file that could not be graded. `Row` explains the fields that it shares."""

    student: str
    person: str
    origin: Origin
    file: str
    part: str = ""
    edition: str = ""
    status: str = "graded"
    remark: str = ""
    looks: list[str] = field(default_factory=list)
    notebook: str = ""
    helpers: dict[str, str] = field(default_factory=dict)  # the stored copies of their modules, by name
    modified: float = 0
    is_worked: bool = True
    source: str = ""  # the PATH that it came from
    among: list[str] = field(default_factory=list)
    arrival: int = 0  # the number of the run that first saw it
    off_spec: float = 0
    key: str = ""
    result: dict[str, Any] = field(default_factory=dict)  # without its cells, which are only in the cache
    is_gone: bool = False
    is_recent: bool = True
    texts: dict[str, str] = field(default_factory=dict)  # the stored copies of other writing, by name
    checks: dict[str, str] = field(default_factory=dict)  # a digest of each exercise's check when it was run


def main_parts(parts: Iterable[str]) -> set[str]:
    """Return the parts that occur more than half as often as the commonest, which leaves out stray notebooks."""
    counts = Counter(filter(None, parts))
    return {part for part, count in counts.items() if 2 * count > max(counts.values())}


@dataclass
class Record:
    course: str = ""  # its folder; empty for the built-in course
    protocols: dict[str, str] = field(default_factory=dict)  # how each part was graded, as a sentence
    hand_ins: list[HandIn] = field(default_factory=list)
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)  # by part; the last run's are under ""

    def settings_of(self, part: str) -> dict[str, Any]:
        return self.settings.get(part) or self.settings.get("", {})

    def main_parts(self) -> set[str]:
        return main_parts(each.part for each in self.hand_ins if each.is_recent)


def exists(out: Path) -> bool:
    return (out / NAME).exists()


def _recover_settings(record: Record) -> None:
    """Recover the settings of format 1 from its protocols and hand-ins. It did not record the limits."""
    for each in sorted(record.hand_ins, key=lambda each: each.is_recent):
        if found := re.match(r"Budget (\w+), seed (\d+)", record.protocols.get(each.part, "")):
            settings = {"budget": found[1], "seed": int(found[2]), "off_spec": each.off_spec}
            record.settings[each.part] = record.settings[""] = settings


def read(out: Path) -> Record:
    path = out / NAME
    if not path.exists():
        raise LabkitError(
            f"{out} has no {NAME}. Run `labkit grade PATH --out {out}` first; its scores are kept."
        )
    try:
        raw = json.loads(path.read_bytes())
        if raw["format"] not in (1, FORMAT):
            raise LabkitError(
                f"{path} has format {raw['format']}, and this labkit reads formats up to {FORMAT}."
            )
        hand_ins = [HandIn(**each | {"origin": Origin(**each["origin"])}) for each in raw["hand_ins"]]
        record = Record(raw["course"], raw["protocols"], hand_ins, raw.get("settings", {}))
    except (ValueError, KeyError, TypeError):
        raise LabkitError(
            f"{path} is damaged. Move it away and grade each batch again; written scores are stored elsewhere."
        ) from None
    if raw["format"] == 1:
        _recover_settings(record)
    return record


def write(out: Path, record: Record) -> None:
    files.write_text(out / NAME, json.dumps({"format": FORMAT} | asdict(record), indent=1))


def store(out: Path, path: Path, suffix: str) -> str:
    """Store a copy of a file under a digest of its content, and return its path relative to `out`."""
    content = path.read_bytes()
    name = f"handed-in/{hashlib.sha256(content).hexdigest()[:20]}{suffix}"
    if not (out / name).exists():
        with files.replacing(out / name) as draft:
            draft.write_bytes(content)
    return name
