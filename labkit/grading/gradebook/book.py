"""Work out every grade."""

from collections.abc import Sequence
from pathlib import Path

from labkit.course import Course
from labkit.grading.gradebook.grades import Gradebook
from labkit.grading.rows import Row


def apply(course: Course, out: Path, rows: Sequence[Row]) -> Gradebook:
    return Gradebook()
