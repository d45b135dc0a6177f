"""From marks to grades: the roster, the instructor's adjustments, and the files to upload. See docs/gradebook.md."""

from labkit.grading.gradebook.book import apply
from labkit.grading.gradebook.choices import Choices
from labkit.grading.gradebook.grades import Adjustment, Grade, Gradebook
from labkit.grading.gradebook.inputs import canvas_ids, prepare

__all__ = ["Adjustment", "Choices", "Grade", "Gradebook", "apply", "canvas_ids", "prepare"]
