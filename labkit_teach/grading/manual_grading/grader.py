"""The actions of one human grader. Each adds entries to the log, so call it inside `Log.saving`."""

import math
import uuid
from collections.abc import Sequence
from typing import Any

from labkit.settings import LabkitError
from labkit_teach.grading.manual_grading.log import COMMENT, SCORE, Entry, Log
from labkit_teach.grading.manual_grading.scores import Score

ACTIONS = ("toggle", "give", "settle", "comment", "drop_comment", "set_item")


def _number(text: str, minimum: float, maximum: float) -> float:
    try:
        points = float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        points = math.nan
    if not minimum <= points <= maximum:
        raise LabkitError(f"{text!r} is not a number from {minimum:g} to {maximum:g}, so it was not saved.")
    return points


class Grader:
    """A grader replaces only their own score. Another's remains beside it until somebody keeps one of them."""

    def __init__(self, log: Log, name: str) -> None:
        self.log = log
        self.name = name

    def own(self, entries: Sequence[Entry]) -> Entry | None:
        return next((entry for entry in reversed(entries) if entry.by == self.name), None)

    def _update(self, score: Score, **changes: Any) -> None:
        value = score.renewed(self.own(score.entries)) | changes
        previous = self.own(self.log.current(score.slot.keys, SCORE))
        self.log.add(score.slot.keys[0], SCORE, value, self.name, [previous] if previous else [])

    def toggle(self, score: Score, item: str) -> None:
        """Give a rubric item, or take it back."""
        chosen = score.renewed(self.own(score.entries))["items"]
        self._update(score, items=sorted(set(chosen) ^ {item}))

    def give(self, score: Score, points: str, alone: bool = False) -> None:
        """Set the base points. With `alone`, also take back every rubric item."""
        base = _number(points, 0, score.slot.most) if points.strip() else None
        self._update(score, points=base, **({"items": []} if alone else {}))

    def settle(self, score: Score, keep: str, seen: Sequence[str]) -> None:
        """Keep one score for the present answer. The others that were `seen` go, with their comments."""
        shown = [entry for entry in score.entries if entry.id in seen]
        kept = next((entry for entry in shown if entry.id == keep), None)
        if not kept:
            raise LabkitError("Somebody has just changed that score. Look again.")
        self.log.add(score.slot.keys[0], SCORE, score.renewed(kept), self.name, shown)
        if overruled := score.overruled_comments(score.points_of(kept)):
            self.log.add(score.slot.keys[0], COMMENT, "", "labkit", overruled)

    def comment(self, score: Score, text: str) -> None:
        previous = self.own(score.all_comments)
        if text.strip() != (previous.value if previous else ""):
            self.log.add(score.slot.keys[0], COMMENT, text.strip(), self.name, [previous] if previous else [])

    def drop_comment(self, score: Score, id: str) -> None:
        dropped = [entry for entry in score.all_comments if entry.id == id]
        self.log.add(score.slot.keys[0], COMMENT, "", "labkit", dropped)

    def set_item(
        self,
        score: Score,
        label: str,
        points: str,
        item: str = "",
        retired: bool = False,
        seen: Sequence[str] = (),
    ) -> None:
        """Add a rubric item, or replace the versions of `item` that were `seen`."""
        if not label.strip():
            raise LabkitError("Give the item a description. The student will read it.")
        slot, item = score.slot, item or uuid.uuid4().hex[:8]
        worth = _number(points, -slot.most, slot.most)
        value = {"label": label.strip(), "points": worth, "retired": bool(retired), "out_of": slot.most}
        replaced = [entry for entry in self.log.current([slot.rubric_key], item) if entry.id in seen]
        self.log.add(slot.rubric_key, item, value, self.name, replaced)
