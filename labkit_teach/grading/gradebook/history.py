"""history.json: what each decision was about, and each grade as the instructor was last told it."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Self

from labkit.settings import LabkitError
from labkit.support import files, sheets
from labkit_teach.grading.final_grades import Change, Grade, Item, format_share
from labkit_teach.grading.gradebook import tables

FORMAT = 1
NAME = "gradebook/history.json"


@dataclass
class Basis:
    """What one decision was about when labkit first read it."""

    parts: list[str]  # those of its assignment
    note: str  # its reason and notes; editing them confirms the decision for the present facts
    facts: dict[str, str] = field(default_factory=dict)
    out_of: float = 0  # the maximum that an override's points refer to


@dataclass(frozen=True)
class Snapshot:
    """A grade, with everything that can explain a later change to it."""

    student: str
    person: str
    assignment: str
    grade: str
    adjustments: str
    held: str
    items: list[Item]

    @classmethod
    def of(cls, grade: Grade) -> Self:
        adjustments = "; ".join(map(str, grade.adjustments))
        return cls(
            grade.student, grade.person, grade.assignment, str(grade), adjustments, grade.held, grade.items
        )


def _reasons(old: Snapshot, new: Snapshot) -> Iterator[str]:
    if new.held:
        yield new.held
        return
    if old.held:
        yield "the cause of the hold is gone"
    before = {(item.part, item.name): item for item in old.items}
    for item in new.items:
        was = before.pop((item.part, item.name), None)
        if not was:
            yield f"{item.name} is new"
        elif (was.earned, was.out_of) != (item.earned, item.out_of):
            causes = ["its points changed, so it was rescaled"] if was.out_of != item.out_of else []
            if was.work != item.work:
                causes.append("a new submission")
            elif was.verdict != item.verdict:
                causes.append(f"the same code was {was.verdict} and is now {item.verdict}")
            cause = ", and ".join(causes) or ("--off-spec changed" if item.verdict else "it was scored")
            scores = (format_share(each.earned, each.out_of) for each in (was, item))
            yield f"{item.name} went from {' to '.join(scores)} ({cause})"
    yield from (f"{name} is no longer counted" for _, name in before)
    if old.adjustments != new.adjustments:
        yield f"the adjustments were [{old.adjustments or 'none'}] and are now [{new.adjustments or 'none'}]"


def _read_csv(path: Path, columns: Sequence[str]) -> list[list[str]]:
    """Return these columns of a sheet that labkit wrote, and that a spreadsheet may have saved again."""
    if not tables.has_text(path):
        return []
    table = tables.read(path, lambda cells: "student" in cells, "the header is missing. Move the file away.")
    return [[sheets.unescape(table.cell(line, name)) for name in columns] for line in table.lines]


class History:
    def __init__(self, out: Path) -> None:
        self.out = out
        self.exists = (out / NAME).exists()
        self.bases: dict[str, Basis] = {}
        self.reported: dict[tuple[str, str], Snapshot] = {}
        if self.exists:
            self._restore()
        else:
            self._import_final_grades()

    def _restore(self) -> None:
        try:
            saved = json.loads((self.out / NAME).read_bytes())
            if saved["format"] != FORMAT:
                raise ValueError(saved["format"])
            self.bases = {key: Basis(**basis) for key, basis in saved["decisions"].items()}
            for each in saved["grades"]:
                items = [Item(*item) for item in each["items"]]
                self.reported[each["person"], each["assignment"]] = Snapshot(**each | {"items": items})
        except (ValueError, KeyError, TypeError):
            raise LabkitError(
                f"{self.out / NAME} is damaged, or from a later labkit. If you delete it, every line in gradebook/ "
                "is taken to be about the present submissions."
            ) from None

    def _import_final_grades(self) -> None:
        """Start from final-grades.csv, which is all that 0.3.0 recorded of the grades."""
        columns = ("student", "id", "assignment", "grade", "out_of", "adjustments", "held")
        lines = _read_csv(self.out / "final-grades.csv", columns)
        for student, person, title, points, out_of, adjustments, held in lines:
            grade = {"": "held", "EX": "excused"}.get(points, f"{points} of {out_of}")
            self.reported[person, title] = Snapshot(student, person, title, grade, adjustments, held, [])

    def save(self) -> None:
        decisions = {key: asdict(basis) for key, basis in self.bases.items()}
        grades = list(map(asdict, self.reported.values()))
        saved = {"format": FORMAT, "decisions": decisions, "grades": grades}
        files.write_text(self.out / NAME, json.dumps(saved))

    def changes(self, grades: Sequence[Grade]) -> Iterator[Change]:
        """Yield every difference from the reported grades. An assignment's first grades are not changes."""
        current = {(grade.person, grade.assignment): Snapshot.of(grade) for grade in grades}
        titles = {title for _, title in self.reported}
        for key, new in current.items():
            if old := self.reported.get(key):
                cause = "the points of the assignment or a part changed"
                if not old.items:  # 0.3.0 recorded none
                    cause = "a score, a verdict or the points possible changed"
                    old = self.reported[key] = replace(old, items=new.items)
                is_rescaled = [item.out_of for item in old.items] != [item.out_of for item in new.items]
                if old.grade != new.grade or (is_rescaled and not new.held):
                    why = "; ".join(_reasons(old, new)) or cause
                    yield Change(new.student, *key, old.grade, new.grade, why)
            elif new.assignment in titles:
                yield Change(new.student, *key, "absent", new.grade, new.held or "this is their first grade")
        for key, old in self.reported.items():
            if key not in current:
                yield Change(old.student, *key, old.grade, "absent", "the class or the assignments changed")

    def acknowledge(self, grades: Sequence[Grade], changes: Sequence[Change]) -> None:
        """Record that the instructor has been shown these changes, and append them to changes.csv."""
        if changes:
            path, columns = self.out / "changes.csv", ["when", *Change._fields, "format"]
            added = [[f"{datetime.now():%Y-%m-%d %H:%M}", *each, FORMAT] for each in changes]
            sheets.write(path, columns, [*_read_csv(path, columns), *added])
        self.reported = {(grade.person, grade.assignment): Snapshot.of(grade) for grade in grades}
        self.save()
