"""Grade one submission with `labkit grade`'s own code, and write the results."""

import shutil
import sys
import tempfile
import traceback
from contextlib import suppress
from pathlib import Path

from labkit_teach.course import Course
from labkit_teach.grading import batch
from labkit_teach.grading.collect import NoNotebooks, collect
from labkit_teach.grading.gradescope import results, scores
from labkit_teach.grading.gradescope.layout import Layout
from labkit_teach.grading.limits import Limits
from labkit_teach.grading.options import Options
from labkit_teach.grading.rows import Row
from labkit_teach.grading.running import sandbox

STUDENT = "student"  # one folder, so that all of its files are one person's


def _rows(course: Course, layout: Layout) -> list[Row]:
    """Grade the submission. Notebooks of other parts get a row too, but are not run."""
    choices = layout.choices
    limits = Limits(cell_seconds=choices.cell_seconds)
    isolated = not sandbox.unavailable_reason()  # the container is disposable, so it can do without
    only = tuple(choices.parts)
    options = Options("smoke", choices.seed, choices.off_spec, 1, None, limits, only, isolated)
    rows: list[Row] = []
    with tempfile.TemporaryDirectory() as folder:
        handed_in, staging, out = (Path(folder, name) for name in ("in", "staging", "out"))
        (handed_in / STUDENT).mkdir(parents=True)
        if layout.submission.is_dir():
            shutil.copytree(layout.submission, handed_in / STUDENT, symlinks=True, dirs_exist_ok=True)
        staging.mkdir()
        with suppress(NoNotebooks):
            found = collect(course, handed_in, out, staging, limits)
            unasked = [each for each in found if each.hand_in.part not in ("", *only)]
            rows += [Row(STUDENT, each.hand_in.file, each.edition) for each in unasked]
            rows += batch.grade(course, handed_in, out, options)
    for row in rows:
        row.file = row.file.removeprefix(f"{STUDENT}/")
    return rows


def grade(layout: Layout) -> results.Facts:
    folder = layout.source / "course"
    course = Course.open(folder) if folder.is_dir() else Course.built_in()
    return scores.of(course, layout, _rows(course, layout))


if __name__ == "__main__":
    place = Layout(Path(sys.argv[1]))
    try:
        facts = grade(place)
    except Exception:
        facts = results.unfinished(details=traceback.format_exc())
    results.write(place.results, facts)
