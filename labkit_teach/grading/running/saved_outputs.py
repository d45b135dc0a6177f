"""Compare a submission's saved outputs with what the grader found. This never changes a grade."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nbformat import NotebookNode

from labkit.support import outputs
from labkit_teach.course import stored
from labkit_teach.course.measurements import figures_of, is_shown_faithfully, numbers_in, tolerance_of
from labkit_teach.saved_notebooks.reader import Node, declared_in


def shows_a_pass(notebook: Node, exercise: str) -> bool:
    """Return whether a saved output declares that the check passed, or looks like one that does."""
    for _, facts, _ in declared_in(notebook.cells):
        if (facts.get("kind"), facts.get("exercise"), facts.get("verdict")) == ("check", exercise, "correct"):
            return True
    words = outputs.VERDICTS["correct"][0].format(exercise)
    return any(words in str(cell.outputs) for cell in notebook.cells)


def false_passes(notebook: Node, results: Mapping[str, dict]) -> Iterator[str]:
    """Yield a note for each saved pass that the grader cannot reproduce, unless a held-back case explains it."""
    for exercise, result in results.items():
        is_expected = result["verdict"] in ("correct", "failed") or "held_back" in result.get("mistakes", ())
        if not is_expected and shows_a_pass(notebook, exercise):
            yield (
                f"the saved output shows {exercise} as correct, but it is {result['verdict']} here: "
                "it may have been edited since, or need something that was not handed in"
            )


def unreproduced(notebook: Node, rerun: Sequence[Mapping[str, Any]], worked: NotebookNode) -> list[str]:
    """Return a note for each submitted figure that differs from the re-run's by more than the course's tolerance."""
    course, spread, found = dict(numbers_in(worked.cells)), stored.spread(worked), []
    try:
        fresh = dict(numbers_in(rerun))
        for output in (output for cell in notebook.cells for output in cell.outputs):
            if not (figures := figures_of(output)):
                continue
            if not is_shown_faithfully(figures, output["data"]):
                found.append(f"the table {figures.title!r} was edited after it was made")
            for name, claimed in figures.named().items():
                if name not in course:
                    continue
                again, tolerance = fresh.get(name), tolerance_of(course[name], spread[name])
                if again is None or again.value is None or claimed.value is None:
                    found.append(f"{name}: submitted {claimed}, but the re-run gave no such figure")
                elif not abs(again.value - claimed.value) <= tolerance:
                    why = f" (submitted with: {'; '.join(figures.caveats)})" if figures.caveats else ""
                    values = f"submitted {claimed}, re-run {again}, tolerance {tolerance:.3g}"
                    found.append(f"{name}: {values}{why}")
    except (KeyError, TypeError, AttributeError, ValueError):
        found.append("a saved table of figures is damaged")
    return found
