"""Grade a course's worked notebook as if a student had submitted it, with the held-back cases."""

import sys
from dataclasses import replace
from pathlib import Path

from labkit.checks import lookup
from labkit.settings import LabkitError
from labkit_teach.course import Course, extra_files
from labkit_teach.course.parts import Part
from labkit_teach.grading import autograder
from labkit_teach.grading.jobs import Job
from labkit_teach.grading.running.held_back import may_apply
from labkit_teach.grading.student.dependencies import Dependencies

ENVIRONMENT = ("module", "file", "gpu", "input", "timeout", "memory", "undefined")  # keys of `review.REASONS`


def require_full_points(course: Course, path: Path, part: Part) -> None:
    """Raise LabkitError if the worked notebook fails one of the course's own checks or held-back cases.

    The worked answer and the reference are written separately, so a bug in either one makes them disagree.
    """
    checks = course.checks
    tasks = [t for t in part.tasks if lookup.locate(checks, t.exercise)[1] or may_apply(checks, t.exercise)]
    if not tasks:
        return
    files = extra_files.used_by([part.handout], course.notebooks) | Dependencies(path).files
    job = Job(replace(part, tasks=tasks), checks, path.read_bytes(), files, sandbox=False)
    for exercise, result in autograder.grade(job)["exercises"].items():
        if result["verdict"] == "correct":
            continue
        cases = [case for case, passed in result.get("held_back_cases", {}).items() if not passed]
        reason = result["message"]
        if cases:
            reason = f"It fails {'; '.join(cases)}. Either it or the reference is wrong."
        text = f"{path.name}: the grader does not accept the worked answer to {exercise}. {reason}"
        if cases or result.get("review") not in ENVIRONMENT:
            raise LabkitError(text)
        print(f"WARNING: {text}", file=sys.stderr)
