"""Compute each question's rubric and each answer's score from the log.

A score records the answer and the maximum that it was given for. It is rescaled when the maximum changes, and it is
stale when the answer changes.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from labkit_teach.grading.manual_grading.log import COMMENT, SCORE, SLOT, Entry, Log
from labkit_teach.grading.rows import digest


@dataclass(frozen=True)
class Slot:
    """One student's answer to one question. The fields' names are stored in the log."""

    part: str
    question: str
    student: str
    person: str  # empty if the student is known only from a sheet
    answer: str
    most: float  # the question's points
    has_id: bool = False  # whether an export gave the student's id
    work: str = ""  # a digest of the notebook
    former: str = ""  # the name that the answer was first scored under
    maybe: str = ""  # students with scores who left the class when this one joined
    keys: list[str] = field(default_factory=list, compare=False)  # these survive a change of name

    @property
    def rubric_key(self) -> str:
        return f"rubric {self.part} {self.question}"


@dataclass(frozen=True)
class RubricItem:
    id: str
    label: str
    points: float
    versions: list[Entry]  # the latest one counts
    dispute: str  # describes the versions, if their values differ


def joined(entries: Iterable[Entry]) -> str:
    return "\n\n".join(dict.fromkeys(entry.value for entry in entries if entry.value))


class Score:
    """The score of one answer. While graders disagree, the highest score counts."""

    def __init__(self, log: Log, slot: Slot) -> None:
        self.slot = slot
        self._log = log
        self._slot_history = log.history(slot.keys, SLOT)
        self.rubric = self._read_rubric(log)
        entries = log.current(slot.keys, SCORE)
        answers = [entry.value["answer"] for entry in entries if self.points_of(entry) is not None]
        self.is_stale = bool(answers) and digest(slot.answer) not in answers
        self.scored_answer = answers[-1] if self.is_stale else digest(slot.answer)
        # Scores for any other version of the answer are ignored, and so are their authors' comments.
        self.entries = [entry for entry in entries if entry.value["answer"] == self.scored_answer]
        self.given = [(e, points) for e in self.entries if (points := self.points_of(e)) is not None]
        self.points = max((points for _, points in self.given), default=None)
        self.best = next((entry for entry, points in self.given if points == self.points), None)
        outdated = {e.by for e in entries if self.points_of(e) is not None} - {e.by for e in self.entries}
        self.all_comments = log.current(slot.keys, COMMENT)
        self.comments = [entry for entry in self.all_comments if entry.by not in outdated]

    def _read_rubric(self, log: Log) -> list[RubricItem]:
        key = self.slot.rubric_key
        items = []
        names = [name for name, entries in log.fields.get(key, {}).items() if entries]
        for name in sorted(names, key=lambda name: (log.history([key], name)[0].at, name)):
            versions = log.current([key], name)
            values = {0 if e.value["retired"] else self.rescaled(e): e.by for e in versions}
            dispute = " and ".join(f"{points:g} from {by}" for points, by in values.items())
            latest = versions[-1]
            if not latest.value["retired"]:
                points = self.rescaled(latest)
                dispute = dispute if len(values) > 1 else ""
                items.append(RubricItem(name, latest.value["label"], points, versions, dispute))
        return items

    def maximum_of(self, entry: Entry) -> float:
        """Return the question's points when this entry was made. For format 1, the slot's history has them."""
        if "out_of" in entry.value:
            return entry.value["out_of"]
        slots = self._slot_history
        if slots[0].at > entry.at:  # a rubric item that is older than this student's answer
            others = (each for each in self._log.entries.values() if each.field == SLOT)
            slots = [each for each in others if Slot(**each.value).rubric_key == self.slot.rubric_key]
        earlier = (each for each in slots if each.at <= entry.at)
        return max(earlier, key=lambda each: each.at, default=slots[0]).value["most"]

    def rescaled(self, entry: Entry) -> float:
        """Return the points of a rubric item, or the base points of a score, on the question's present scale."""
        maximum = self.maximum_of(entry)
        return round((entry.value["points"] or 0) * (self.slot.most / maximum if maximum else 1), 6)

    def renewed(self, entry: Entry | None) -> dict:
        """Return the value that gives this entry's score to the present answer."""
        points = self.rescaled(entry) if entry and entry.value["points"] is not None else None
        items = entry.value["items"] if entry else []
        slot = self.slot
        return {"points": points, "items": items, "answer": digest(slot.answer), "out_of": slot.most}

    def items_of(self, entry: Entry | None) -> list[RubricItem]:
        return [item for item in self.rubric if entry and item.id in entry.value["items"]]

    def points_of(self, entry: Entry) -> float | None:
        """Return the base points plus the chosen items, limited to the range from 0 to the question's points."""
        items = self.items_of(entry)
        if entry.value["points"] is None and not items:
            return None
        total = self.rescaled(entry) + sum(item.points for item in items)
        return round(min(max(total, 0), self.slot.most), 5)

    def overruled_comments(self, kept: float | None) -> list[Entry]:
        """Return the comments of the graders who gave a score other than `kept`."""
        agreeing = {entry.by for entry, points in self.given if points == kept}
        overruled = {entry.by for entry, _ in self.given} - agreeing
        return [entry for entry in self.comments if entry.by in overruled]

    @property
    def previous_answer(self) -> str:
        """The text that a stale score was given for."""
        answers = (entry.value["answer"] for entry in self._slot_history)
        return next((text for text in answers if self.is_stale and digest(text) == self.scored_answer), "")

    @property
    def dispute(self) -> str:
        if len({points for _, points in self.given}) < 2:
            return ""
        return " and ".join(f"{points:g} from {entry.by}" for entry, points in self.given)

    @property
    def feedback(self) -> str:
        """What the student reads: the rubric items given, those missed, and the counted score's comments."""
        chosen = self.items_of(self.best)
        lines = [f"{item.label} ({round(item.points, 2):+g})" for item in chosen]
        if self.best and (chosen or not self.points) and self.points != self.slot.most:
            missed = [item for item in self.rubric if item.points > 0 and item not in chosen]
            lines += [f"Not earned: {item.label} (worth {round(item.points, 2):g})" for item in missed]
        overruled = self.overruled_comments(self.points)
        lines.append(joined(entry for entry in self.comments if entry not in overruled))
        return "\n\n".join(filter(None, lines))

    @property
    def flags(self) -> list[str]:
        """The reasons for a person to review this score."""
        name = self.slot.question
        flags = []
        if self.is_stale:
            flags.append(f"the answer to {name} changed after it was scored")
        if self.dispute:
            flags.append(
                f"the scores for {name} disagree: {self.dispute}; the higher counts until one is kept"
            )
        for item in self.items_of(self.best):
            if item.dispute:
                flags.append(
                    f"the rubric item {item.label!r} of {name} has conflicting values: {item.dispute}"
                )
        if self.slot.maybe and not self.given and self.slot.answer:
            flags.append(f"if this is {self.slot.maybe} under a new name, their scores are in written.csv")
        return flags
