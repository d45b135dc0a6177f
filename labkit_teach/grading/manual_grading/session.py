"""What the grading page shows: one answer with its question and scores, but not the student's name."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from labkit.settings import LabkitError
from labkit_teach.course import markup
from labkit_teach.course.parts import Question, part_order
from labkit_teach.grading.manual_grading import slots
from labkit_teach.grading.manual_grading.anonymity import without_name
from labkit_teach.grading.manual_grading.grader import ACTIONS, Grader
from labkit_teach.grading.manual_grading.log import Log
from labkit_teach.grading.manual_grading.scores import Score, Slot, joined
from labkit_teach.grading.rows import Row, digest


@dataclass(eq=False)
class Answer:
    row: Row
    question: Question
    slot: Slot
    cached_state: tuple[int, str] = (-1, "")  # the log's revision, and the state at that revision

    @cached_property
    def id(self) -> str:
        """Sorting by this gives a stable order that is unrelated to names."""
        return digest("paper", self.slot.keys[0])

    @property
    def version(self) -> str:
        return digest(self.slot.answer, str(self.slot.most))

    def texts(self, previous: str) -> dict[str, str]:
        cells = self.row.edition.worked.cells if self.row.edition else []
        own = [c for c in cells if c.get("id") == self.question.cell_id or self.question.text in c.source]
        figures = {name: bundle for cell in own for name, bundle in cell.get("attachments", {}).items()}
        written = {"answer": self.slot.answer, "extra": self.row.extra, "earlier": previous}
        written = {name: without_name(text, self.row) for name, text in written.items()}
        return {name: markup.to_html(text, self.row.attachments) for name, text in written.items()} | {
            "asked": markup.to_html(self.question.text, figures),
            "model": markup.to_html(self.question.model_answer, figures),
            "figures": markup.to_html(self.row.figures),
            "source": written["answer"],
        }


class Session:
    """One grader's session. It handles the page's requests."""

    def __init__(self, out: Path, name: str, rows: Sequence[Row]) -> None:
        self.log = Log(out, name)
        self.grader = Grader(self.log, name)
        self.load(rows)
        if not self.by_question:
            raise LabkitError(f"There are no written answers to score in {out}.")

    def load(self, rows: Sequence[Row]) -> None:
        self.log.refresh()
        known = slots.by_owner(self.log)
        groups = defaultdict(list)
        for row in sorted(rows, key=lambda row: part_order(row.part)):
            for question in row.questions if row.counts else []:
                slot = known[row.person, row.part, question.name]
                groups[row.part, question.name].append(Answer(row, question, slot))
        self.by_question = [sorted(group, key=lambda answer: answer.id) for group in groups.values()]
        with self.log.saving():
            for answer in (answer for group in self.by_question for answer in group):
                self._load_rubric(answer.slot.rubric_key, answer.question)

    def _load_rubric(self, key: str, question: Question) -> None:
        """Give a question its notebook's rubric, unless it has ever had items. Every copy makes the same ids."""
        if any(self.log.fields.get(key, {}).values()):
            return
        worth = [points for _, points in question.rubric]
        out_of = sum(worth) if all(points > 0 for points in worth) else question.points
        for number, (label, points) in enumerate(question.rubric):
            value = {"label": label, "points": points, "retired": False, "out_of": out_of}
            self.log.add(key, f"ready-{number:02}", value, "labkit", id=digest(key, str(number), str(value)))

    def _state(self, answer: Answer) -> str:
        revision = sum(self.log.revisions[key] for key in (answer.slot.rubric_key, *answer.slot.keys))
        if revision != answer.cached_state[0]:
            score = Score(self.log, answer.slot)
            if score.dispute or score.is_stale:
                state = "look"
            elif score.points is not None:
                state = "marked"
            else:
                state = "unmarked" if answer.slot.answer or answer.row.extra else "blank"
            answer.cached_state = revision, state
        return answer.cached_state[1]

    def _next_waiting(self, after: Answer | None) -> Answer:
        """Return the next answer that needs a score, in the same question if possible."""
        start = next((i for i, group in enumerate(self.by_question) if after in group), 0)
        first, *rest = self.by_question[start:] + self.by_question[:start]
        index = first.index(after) + 1 if after else 0
        answers = first[index:] + first[:index] + [answer for group in rest for answer in group]
        waiting = (x for x in answers if x is not after and self._state(x) in ("unmarked", "look"))
        return next(waiting, after or answers[0])

    def handle(self, act: str, paper: str = "", version: str = "", **details: Any) -> dict[str, Any]:
        """Apply an action to the answer whose id is `paper`, and return what the page should show."""
        self.log.refresh()
        answer = next((each for group in self.by_question for each in group if each.id == paper), None)
        if act not in ACTIONS:
            return self._view(answer if answer and act == "show" else self._next_waiting(answer))
        if not answer:
            raise LabkitError("This answer is no longer in the class. Reload the page.")
        if version not in ("", answer.version):
            raise LabkitError(
                "This answer or its points have just changed, so that was not saved. Look again."
            )
        with self.log.saving():
            getattr(self.grader, act)(Score(self.log, answer.slot), **details)
        return self._view(answer)

    def _view(self, answer: Answer) -> dict[str, Any]:
        group = next(group for group in self.by_question if answer in group)
        scores = [Score(self.log, each.slot) for each in group]
        score = scores[group.index(answer)]
        own_score = self.grader.own(score.entries)
        own_comment = self.grader.own(score.all_comments)
        comments = Counter(text for each in scores for text in joined(each.comments).split("\n\n") if text)
        uses = Counter(item.id for each in scores for item in each.items_of(each.best))
        return {
            "paper": answer.id,
            "version": answer.version,
            "texts": answer.texts(score.previous_answer),
            "piles": [
                {
                    "title": f"{answers[0].slot.part}: {answers[0].slot.question}",
                    "papers": [{"id": each.id, "state": self._state(each)} for each in answers],
                }
                for answers in self.by_question
            ],
            "most": answer.slot.most,
            "points": score.points,
            "free": score.renewed(own_score)["points"],
            "stale": score.is_stale,
            "disputed": bool(score.dispute),
            "seen": [entry.id for entry in score.entries],
            "marks": [
                {
                    "id": entry.id,
                    "by": entry.by,
                    "points": points,
                    "mine": entry is own_score,
                    "items": [item.label for item in score.items_of(entry)],
                }
                for entry, points in score.given
            ],
            "items": [
                {
                    "id": item.id,
                    "label": item.label,
                    "html": markup.to_html(item.label),
                    "points": item.points,
                    "chosen": item in score.items_of(own_score),
                    "uses": uses[item.id],
                    "dispute": item.dispute,
                    "seen": [entry.id for entry in item.versions],
                }
                for item in score.rubric
            ],
            "comment": own_comment.value if own_comment else "",
            "comments": [
                {"id": entry.id, "by": entry.by, "text": entry.value}
                for entry in score.comments
                if entry.value and entry is not own_comment
            ],
            "reusable": [text for text, _ in comments.most_common(30)],
        }
