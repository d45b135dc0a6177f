"""A table of an exercise's messages, from which its mistakes and findings are made."""

from collections.abc import Callable, Collection
from typing import Any

from labkit.checks import Cases, Failure, Mistake, Trial, difference
from labkit.checks.arguments import copy_all, describe
from labkit.checks.comparison import TOLERANCE
from labkit.checks.report import Level

COMMON = {
    "argument_ignored__size": "Changing {name} changes none of your layers. Which layers should depend on it?",
    "not_per_cent": "Your result is a fraction of 1, but the exercise asks for a percentage.",
    "softmax_before_ce": "Your logits have passed through a softmax, but cross-entropy applies its own.",
    "sum_not_mean": "Your result is a sum, but the exercise asks for a mean. What should you divide by?",
}
COMMON_OFF_SPEC = ("argument_ignored__size", "not_per_cent")


class Feedback:
    """The messages that students read, by tag. A message may have `str.format` fields.

    A tag with several messages has one key for each, written `tag__variant`. The keywords `off_spec` and
    `warnings` list the keys that have those levels. The field `seen` is a sentence to put before any message.
    """

    def __init__(
        self, *, off_spec: Collection[str] = (), warnings: Collection[str] = (), **messages: str
    ) -> None:
        self.messages = messages
        self.levels: dict[str, Level] = dict.fromkeys([*off_spec, *COMMON_OFF_SPEC], "off-spec")
        self.levels.update(dict.fromkeys(warnings, "warning"))

    def finding(self, key: str, /, seen: str = "", **fields: Any) -> tuple[str, str]:
        """Return the tag and the message for a key."""
        message = self.messages.get(key) or COMMON[key]
        return key.partition("__")[0], f"{seen} {message.format(**fields)}".strip()

    def failure(self, key: str, /, **fields: Any) -> Failure:
        """Return the exception that ends the check with this message."""
        return Failure(*self.finding(key, **fields))

    def stop(self, key: str, /, **fields: Any) -> None:
        """End the check with this message. An empty key lets the check continue."""
        if key:
            raise self.failure(key, **fields)

    def report(self, trial: Trial, key: str, level: Level | None = None, /, **fields: Any) -> None:
        """Add this message to the findings, and let the check continue. An empty key adds nothing."""
        if key:
            trial.add(level or self.levels.get(key, "wrong"), *self.finding(key, **fields))

    def explain(self, trial: Trial, key: str) -> None:
        """Give this tag and advice to a difference that `Cases` found, if no known mistake explained it."""
        if finding := trial.findings.pop("wrong_values", None):
            self.report(trial, key, seen=finding.text)

    def mistakes(self, level: Level | None = None, /, seen: Any = "", **formulas: Any) -> list[Mistake]:
        """Pair each key's formula, or each of a list of formulas, with its message."""
        mistakes = []
        for key, entry in formulas.items():
            tag, text = self.finding(key, seen)
            its_level = level or self.levels.get(key, "wrong")
            for formula in entry if isinstance(entry, list) else [entry]:
                mistakes.append(Mistake(tag, _as_function(formula), text, its_level))
        return mistakes


def _as_function(formula: Any) -> Callable[..., Any]:
    """Turn a precomputed result into a function that returns it."""
    return formula if callable(formula) else lambda *_: formula


def wrong_return(result: Any, wanted: str) -> Failure:
    """Return the failure for a result that is not of the kind that `wanted` describes."""
    return Failure("wrong_return", f"It returned {describe(result)}, but should return {wanted}.")


def first(**symptoms: object) -> str:
    """Return the first key whose symptom is present, or an empty string."""
    return next((key for key, is_present in symptoms.items() if is_present), "")


def compare(
    trial: Trial,
    actual: Any,
    expected: Any,
    mistakes: list[Mistake],
    otherwise: tuple[str, str],
    tolerance: float = TOLERANCE,
) -> bool:
    """Run `Cases` on one value that a probe has already observed, and return whether it is right.

    The mistakes' formulas take no arguments. If none matches, the tag and message `otherwise` are reported.
    """
    fallback = Mistake(otherwise[0], lambda: actual, otherwise[1])
    return Cases([()], [*mistakes, fallback], tolerance=tolerance)(trial, lambda: expected, lambda: actual)


def agrees(trial: Trial, *case: Any, reference: Any = None, tolerance: float = TOLERANCE) -> bool:
    """Return whether the answer matches the reference on a case that has its own tag. A crash does not match."""
    expected = (reference or trial.reference)(*copy_all(case))
    try:
        return difference(expected, trial.call(trial.answer, *case), tolerance=tolerance) is None
    except Failure:
        return False
