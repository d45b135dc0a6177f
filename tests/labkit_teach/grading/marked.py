"""Rows as the grader leaves them, made without a kernel."""

from labkit_teach.grading.rows import Row
from labkit_teach.saved_notebooks import reader
from tests.labkit_teach.grading.classroom import COURSE, Work

RIGHT = {"verdict": "correct", "mistakes": [], "message": "✓ correct."}
BLANK = {"verdict": "unanswered", "mistakes": [], "message": "○ not answered yet.", "points": 0}


def row_of(out, student, work=None, part="3a", **fields):
    """Every exercise is right, unless `fields` say otherwise."""
    work, edition = work or Work(part, answered=False), COURSE.parts[part]
    kept = f"kept/{fields.get('person', student)}.ipynb"
    cells = [
        {"kind": "code" if cell.cell_type == "code" else "text", "source": cell.source, "outputs": None}
        for cell in reader.parse(work.save(out / kept).read_bytes()).cells
    ]
    exercises = {task.exercise: RIGHT | {"points": task.points} for task in edition.tasks}
    usual = {"exercises": exercises, "points": sum(task.points for task in edition.tasks), "cells": cells}
    return Row(student, f"{part}.ipynb", edition, notebook=kept, **usual | fields)
