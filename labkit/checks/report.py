"""The result of a check, and how a notebook displays it."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from labkit.support import outputs

Level = Literal["unanswered", "wrong", "off-spec", "warning"]
UNDECIDED = "undecided"


@dataclass(frozen=True)
class Finding:
    """One thing that a check found: how serious it is, a short name for it, and what the student is told."""

    level: Level
    tag: str
    text: str


def undecided(reason: str) -> Finding:
    """Return the finding of a probe that cannot decide. The answer does not pass, and the grader asks a person."""
    text = f"{reason} The check cannot tell whether that is right, so a person will decide."
    return Finding("off-spec", UNDECIDED, text)


class CaseResult(NamedTuple):
    """Whether the answer passed one case in the grader. `points` is None if the author gave the case none."""

    label: str
    passed: bool
    points: float | None
    is_held_back: bool


@dataclass(frozen=True, repr=False)
class Report:
    """The result of `labkit.check`: a verdict, and the findings that led to it.

    >>> report = labkit.check("sinusoidal-positions", None)
    >>> report.verdict, report.passed, report.mistakes
    ('unanswered', False, ())
    """

    exercise: str
    findings: tuple[Finding, ...] = ()
    raised: frozenset[type[BaseException]] = frozenset()  # the classes of the errors that the answer met
    uses_labkit: bool = False  # whether the answer runs a finished part of labkit's
    cells: tuple[str, ...] = field(default=(), compare=False)  # hashes of the cells that define the answer
    cases: tuple[CaseResult, ...] = ()  # only in the grader

    @property
    def verdict(self) -> str:
        levels = {finding.level for finding in self.findings}
        return next((level for level in ("unanswered", "wrong", "off-spec") if level in levels), "correct")

    @property
    def passed(self) -> bool:
        return self.verdict == "correct"

    @property
    def mistakes(self) -> tuple[str, ...]:
        """The tags of what is wrong, then of what is off-spec."""
        return tuple(finding.tag for finding in self._at("wrong", "off-spec"))

    @property
    def warnings(self) -> tuple[str, ...]:
        """The tags of remarks that leave the verdict alone."""
        return tuple(finding.tag for finding in self._at("warning"))

    def _at(self, *levels: Level) -> list[Finding]:
        return [finding for level in levels for finding in self.findings if finding.level == level]

    def __str__(self) -> str:
        lines = [outputs.VERDICTS[self.verdict][0].format(self.exercise)]
        lines += [finding.text for finding in self._at("unanswered") if finding.text]
        lines += [f"• {finding.text} [{finding.tag}]" for finding in self._at("wrong", "off-spec")]
        lines += [f"• Note: {finding.text} [{finding.tag}]" for finding in self._at("warning")]
        return "\n".join(lines)

    __repr__ = __str__

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        facts = {"exercise": self.exercise, "verdict": self.verdict, "mistakes": list(self.mistakes)}
        if self.cells:
            facts["cells"] = list(self.cells)
        return {
            "text/plain": str(self),
            "text/html": outputs.banner(str(self), outputs.VERDICTS[self.verdict][1]),
            **outputs.declare("check", **facts),
        }


class Withheld(Report):
    """The placeholder that a notebook's own check returns while the grader checks that exercise separately."""

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        return {"text/plain": "(The grader's own check is reported at the top of this page.)"}
