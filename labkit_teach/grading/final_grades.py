"""The final grades, which the gradebook computes and the pages and uploads show."""

from dataclasses import dataclass, field
from typing import NamedTuple

from labkit_teach.grading.rows import Row


def format_points(points: float, decimal: str = ".") -> str:
    return f"{points:.2f}".rstrip("0").rstrip(".").replace(".", decimal)


def format_share(points: float, maximum: float) -> str:
    return f"{format_points(points)} of {format_points(maximum)}"


@dataclass(frozen=True)
class Adjustment:
    """A change to a grade. The student reads all of it."""

    what: str  # such as "Late by 2 days"
    reason: str
    change: float = 0  # in the grade's points

    def __str__(self) -> str:
        change = f" ({round(self.change, 2):+g})" if round(self.change, 2) else ""
        return f"{self.what}{change}: {self.reason}"


class Item(NamedTuple):
    """One exercise or written question of a grade, before any override."""

    part: str
    name: str
    earned: float
    out_of: float
    work: str  # a digest of what the student submitted for it, or "" for nothing
    verdict: str  # the check's; "" for a written question


@dataclass
class Grade:
    """One student's grade for one assignment."""

    person: str  # the roster's id, or `Row.person` without a roster
    student: str
    assignment: str  # its title
    rows: list[Row] = field(default_factory=list)  # those that count
    earned: float = 0  # before the adjustments
    points: float | None = None  # after them; None if the grade is excused or held
    out_of: float = 0
    adjustments: list[Adjustment] = field(default_factory=list)
    excused: bool = False
    unscored: int = 0  # written answers that `points` does not include yet
    held: str = ""  # why a person must decide; students never see it
    senders: set[str] = field(default_factory=set)  # `Row.person` of everything that the student submitted
    overridden: bool = False
    shared: bool = False  # a group's submission, whose feedback must show no member's grade
    items: list[Item] = field(default_factory=list)

    def adjust(self, what: str, reason: str, change: float) -> None:
        self.adjustments.append(Adjustment(what, reason, change))
        self.points = (self.points or 0) + change

    def hold(self, why: str) -> None:
        self.held = self.held or why

    def scaled(self, maximum: float | None) -> float:
        """Return the points on the scale of the course gradebook's column, if that has a maximum."""
        return (self.points or 0) * (maximum / self.out_of if maximum and self.out_of else 1)

    def __str__(self) -> str:
        if self.points is None:
            return "excused" if self.excused else "held"
        return format_share(self.points, self.out_of)


class Change(NamedTuple):
    student: str
    id: str
    assignment: str
    before: str
    after: str
    why: str

    def __str__(self) -> str:
        return f"{self.student}, {self.assignment}: was {self.before}, now {self.after}. Why: {self.why}"


@dataclass
class Gradebook:
    """Every grade, and the messages for the instructor."""

    grades: list[Grade] = field(default_factory=list)
    absent: list[str] = field(default_factory=list)  # students on the roster who submitted nothing
    unmatched: list[str] = field(default_factory=list)  # submissions that match no student
    problems: list[str] = field(default_factory=list)  # whatever else needs a person
    notes: list[str] = field(default_factory=list)  # what was done, such as which column was filled
    changes: list[Change] = field(default_factory=list)  # since the instructor was last told

    def of(self, person: str) -> list[Grade]:
        """Return the grades that this person's feedback shows."""
        return [grade for grade in self.grades if not grade.shared and person in grade.senders]

    @property
    def sections(self) -> dict[str, list[str]]:
        sections = {
            "Grades that changed": list(map(str, self.changes)),
            "Handed in nothing": self.absent,
            "Matches nobody on the roster": self.unmatched,
            "In the gradebook": self.problems,
        }
        return {heading: lines for heading, lines in sections.items() if lines}

    def __str__(self) -> str:
        lines = list(self.notes)
        for heading, section in self.sections.items():
            lines += [f"{heading} ({len(section)}):", *(f"  {line}" for line in section)]
        return "\n".join("".join(c if c.isprintable() else " " for c in line) for line in lines)
