"""Grade the code of one submission."""

import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from labkit.settings import LabkitError
from labkit_teach.course import notebooks
from labkit_teach.course.parts import Part
from labkit_teach.grading import cells
from labkit_teach.grading.jobs import Job, labkit_fingerprint
from labkit_teach.grading.running import held_back, review, sandbox, saved_outputs
from labkit_teach.grading.running.execution import Execution
from labkit_teach.grading.running.kernel import Outcome
from labkit_teach.grading.running.results import LIMITS, Result, hit_a_limit, is_answered
from labkit_teach.grading.running.script import Script
from labkit_teach.grading.running.workspace import opened
from labkit_teach.saved_notebooks import reader
from labkit_teach.saved_notebooks.reader import Node

Results = dict[str, Result]  # by exercise
Outcomes = dict[int, Outcome]  # by cell number


def grade(job: Job) -> dict[str, Any]:
    """Run a submission and check its answers.

    Returns a dictionary with each exercise's result ("exercises"), the reasons for a person to review the work
    ("looks"), the cells with their new outputs ("cells"), and why there was no sandbox, if so ("exposed").
    Every output and message comes from a kernel that never had the held-back cases.
    """
    if job.labkit != labkit_fingerprint():
        raise LabkitError("A worker has another version of labkit than the grader. Install the same on all.")
    if job.sandbox:
        sandbox.require()
    public, notebook = replace(job, checks=job.checks.public), reader.parse(job.content)
    code = cells.code_of(notebook, job.part)
    results, outcomes = _grade_code(public, job.part, code)
    own_cells = {n: outcomes[n] for n in cells.own(code, job.part) if n in outcomes}
    figures = []
    if job.budget != "smoke" and all(result["verdict"] != "failed" for result in results.values()):
        outcomes = _rerun(public, code, results, outcomes)
        fresh = [{"outputs": outcome.outputs} for outcome in outcomes.values()]
        figures = saved_outputs.unreproduced(notebook, fresh, job.part.worked)
    results |= _with_held_back_cases(job, code, results)
    looks = [*review.reasons(results, own_cells), *saved_outputs.false_passes(notebook, results), *figures]
    looks += [f"cell {n + 1} {LIMITS[o.limit].split('.')[0]}" for n, o in outcomes.items() if o.limit]
    exposed = None if job.sandbox else sandbox.unavailable_reason() or "--no-sandbox was given"
    shown = _cells(notebook, code, outcomes)
    return {"exercises": results, "looks": looks, "cells": shown, "exposed": exposed}


def _grade_code(
    job: Job, part: Part, code: dict[int, str], answered: Iterable[str] = ()
) -> tuple[Results, Outcomes]:
    """Run the code at the smoke budget, and check the exercises of `part`. The notebook's own checks are skipped."""
    script, whole = Script(code, reader.parse(job.content), part), "\n".join(code.values())
    as_saved, in_colab = script.in_saved_order(), "google.colab" in whole
    has_earlier = ".earlier(" in whole and any(name.endswith(".ipynb") for name in job.modules)
    could_differ = list(as_saved.code) != list(code) or in_colab or has_earlier
    with opened(job, "smoke", [task.exercise for task in job.part.tasks], whole) as workspace:
        for exercise in answered:
            workspace.note_answered(exercise)
        execution = Execution(workspace, script)
        skipped = script.irrelevant()
        execution.run(script, skipped)
        if skipped and execution.had_trouble():  # a skipped cell may have written a file, for example
            execution.run(script)
        if could_differ and any(_deserves_second_try(execution, e) for e in execution.open_exercises()):
            workspace.relax(in_colab)
            execution.run(as_saved)
    return execution.final_results(), dict(sorted(execution.outcomes.items()))


def _deserves_second_try(execution: Execution, exercise: str) -> bool:
    script = execution.script
    return (
        execution.is_blocked(exercise)
        or saved_outputs.shows_a_pass(script.notebook, exercise)
        or any(map(script.builds_on_earlier, script.candidates[exercise]))
    )


def _with_held_back_cases(job: Job, code: dict[int, str], public: Results) -> Results:
    """Grade the answers that have held-back cases again, in a new workspace whose outputs are discarded.

    Each result keeps the one that it replaces under the key "public".
    """
    answered = [e for e, result in public.items() if is_answered(result)]
    wanted = [e for e in answered if held_back.may_apply(job.checks, e)]
    if not wanted:
        return {}
    part = replace(job.part, tasks=[task for task in job.part.tasks if task.exercise in wanted])
    full, _ = _grade_code(job, part, code, answered)
    return {e: held_back.combine(e, public[e], full[e]) | {"public": public[e]} for e in wanted}


def _rerun(job: Job, code: dict[int, str], results: Results, first: Outcomes) -> Outcomes:
    """Run the whole notebook at the job's budget, without the code that has already hung or ended a kernel."""
    notebooks.fetch_data([job.part.worked], job.budget)
    withheld = [exercise for exercise, result in results.items() if hit_a_limit(result)]
    outcomes = {}
    with opened(job, job.budget, withheld, "\n".join(code.values())) as workspace:
        deadline = time.monotonic() + job.limits.rerun_seconds
        for number, source in code.items():
            if number in first and first[number].limit:
                outcomes[number] = first[number]
                source = cells.salvage(source, with_calls=False)
            outcome = workspace.run(source, deadline - time.monotonic())
            outcomes.setdefault(number, outcome)
            if outcome.limit:
                break
    if workspace.machine_fault:
        raise RuntimeError(f"the grader's machine had a fault during the re-run: {workspace.machine_fault}")
    return outcomes


def _cells(notebook: Node, code: dict[int, str], outcomes: Outcomes) -> list[dict[str, Any]]:
    """Return the cells as the feedback page shows them. A cell that did not run has None for its outputs."""
    shown: list[dict[str, Any]] = []
    for number, cell in enumerate(notebook.cells):
        if number in code:
            outputs = outcomes[number].outputs if number in outcomes else None
            shown.append({"kind": "code", "source": code[number], "outputs": outputs})
        elif cell.cell_type != "code":
            shown.append({"kind": "text", "source": cell.source, "attachments": cell.attachments})
    return shown
