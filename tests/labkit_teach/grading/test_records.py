"""Batch after batch into one folder of marks. Kernels are replaced: an answer is right unless it says otherwise."""

import shutil
from pathlib import Path

import pytest

from labkit_teach import course
from labkit_teach.grading import autograder, batch
from tests.labkit_teach.grading.classroom import COURSE, Work, code, sheet
from tests.sandbox import labkit_grade


@pytest.fixture
def grade(tmp_path, monkeypatch):
    def mark(job):
        verdict = next(
            (each for each in ("wrong", "failed") if f"# {each}!".encode() in job.content), "correct"
        )
        results = {
            task.exercise: {"verdict": verdict, "mistakes": [], "message": "."} for task in job.part.tasks
        }
        return {"exercises": results, "looks": [], "cells": [], "exposed": None}

    monkeypatch.setattr(autograder, "grade", mark)
    monkeypatch.setattr(course.Course, "built_in", lambda: COURSE)

    def graded(folder, works, status=0):
        for name, work in works.items():
            work.save(tmp_path / folder / name)
        assert labkit_grade(tmp_path / folder, "--out", tmp_path / "out", "--budget", "smoke") == status
        return sheet(tmp_path / "out/grades.csv")

    return graded


def saying(words):
    return Work().insert("import", code(f"# {words}!"))


def test_later_batches_add_to_the_marks_and_a_namesake_changes_no_id(grade, tmp_path):
    (first,) = grade("in", {"lili_11_9001_3a.ipynb": Work()})
    grade("late", {"lili_LATE_12_9002_3a.ipynb": Work(), "lili_LATE_11_9003_3a-1.ipynb": saying("wrong")})
    shutil.rmtree(tmp_path / "in")
    rows = grade("in", {"lili_11_9004_1a.ipynb": Work("1a")})
    assert [(row["student"], row["id"], row["part"], row["status"]) for row in rows] == [
        ("lili (11)", "11", "1a", "graded"),
        ("lili (11)", "11", "3a", "graded"),
        ("lili (11)", "11", "3a", "superseded"),
        ("lili (12)", "12", "3a", "graded"),
    ]
    assert "uploaded last" in rows[1]["remark"] and "earns more" in rows[1]["needs_a_look"]
    assert rows[1]["feedback"] == first["feedback"] != rows[3]["feedback"]
    for folder in ("in", "late", "out/.cache"):
        shutil.rmtree(tmp_path / folder)
    batch.report(batch.course_of(tmp_path / "out"), tmp_path / "out")
    assert sheet(tmp_path / "out/grades.csv") == rows


def test_a_renamed_folder_is_one_row_and_a_removed_one_is_kept(grade, tmp_path):
    grade("in", {"ann/a.ipynb": Work(), "bo/a.ipynb": saying("mine")})
    (tmp_path / "in/ann").rename(tmp_path / "in/anne")
    shutil.rmtree(tmp_path / "in/bo")
    anne, bo = grade("in", {})
    assert (anne["student"], bo["points"]) == ("anne", "5") and "no longer" in bo["needs_a_look"]


def test_moodles_number_in_another_assignment_joins_nobody(grade):
    grade("one", {"Ann_7_assignsubmission_file/a.ipynb": Work()})
    rows = grade("two", {"Bo_7_assignsubmission_file/a.ipynb": Work("1a")})
    assert [row["student"] for row in rows] == ["Ann", "Bo"] and rows[0]["id"] != rows[1]["id"]


def test_a_failure_is_no_zero_and_is_not_cached(grade, tmp_path):
    (row,) = grade("in", {"ann.ipynb": saying("failed")}, status=1)
    assert (row["status"], row["points"], row["total"]) == ("failed", "", "") and row["needs_a_look"]
    notes = row["needs_a_look"] + row["remark"]
    assert [notes.count(words) for words in ("fault", "could not be graded", "copy-query")] == [1, 1, 1]
    assert not list((tmp_path / "out/.cache").glob("*.json"))


def test_a_locked_sheet_is_named_and_nothing_is_lost(grade, tmp_path, monkeypatch, capsys):
    before, replace = grade("in", {"ann.ipynb": Work()}), Path.replace

    def locked(draft, target):
        if target.name == "grades.csv":
            raise PermissionError(13, "Access is denied", str(draft))
        return replace(draft, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", locked)
        assert grade("late", {"bo.ipynb": Work()}, status=1) == before
    message = capsys.readouterr().err
    assert str(tmp_path / "out/grades.csv") in message and "close it" in message and "draft" not in message
    assert [row.student for row in batch.report(COURSE, tmp_path / "out")] == ["ann", "bo"]
