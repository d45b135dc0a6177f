"""Layouts, attempts, written scores and resuming. Kernels are replaced here: test_fairness.py runs real ones."""

import csv
import io
import json
import zipfile

import pytest

from labkit.support import outputs
from labkit_teach.course import Course, notebooks
from labkit_teach.course.parts import part_of
from labkit_teach.grading import autograder, batch, parts
from labkit_teach.grading.limits import Limits
from labkit_teach.grading.options import Options
from labkit_teach.grading.running import saved_outputs
from labkit_teach.saved_notebooks import reader
from tests.labkit_teach.grading.classroom import COURSE, Work, code, grade, sheet
from tests.sandbox import HAS_SANDBOX, labkit_grade


@pytest.fixture(autouse=True)
def ran(monkeypatch):
    """The jobs that were run. Every exercise comes out as correct."""
    jobs = []

    def mark_code(job, part, code):
        jobs.append(job)
        return {
            task.exercise: {"verdict": "correct", "mistakes": [], "message": ""} for task in part.tasks
        }, {}

    monkeypatch.setattr(autograder, "_grade_code", mark_code)
    return jobs


def archive(files, path=None):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as made:
        for name, content in files.items():
            made.writestr(name, content)
    return (path.write_bytes(buffer.getvalue()) and path) if path else buffer.getvalue()


@pytest.mark.parametrize("path", COURSE.find(), ids=part_of)
def test_a_part_is_known_by_its_text_or_by_its_answers_alone(path):
    part, work = COURSE.parts[part_of(path)], Work(part_of(path)).strip()
    notebook = reader.parse(work.bytes())
    assert parts.recognise(notebook, COURSE) is part
    notebook.cells = [
        cell for cell in notebook.cells if cell.cell_type == "code" and "SOLUTION" in cell.source
    ]
    assert parts.recognise(notebook, COURSE) is part


@pytest.mark.parametrize(
    "names, students",
    [
        (["doejane_101_5001_lab.ipynb", "roerick_LATE_102_5002_my lab-1.ipynb"], ["doejane", "roerick"]),
        (["Zoë Åm_7_assignsubmission_file_/a.ipynb", "Li_8_assignsubmission_file_b.ipynb"], ["Li", "Zoë Åm"]),
        (
            ["Li_7_assignsubmission_file_/a.ipynb", "Li_8_assignsubmission_file_/a.ipynb"],
            ["Li (7)", "Li (8)"],
        ),
        (["class/ann/x/a.ipynb", "class/bo/b.ipynb", "__MACOSX/class/ann/._a.ipynb"], ["ann", "bo"]),
        (
            ["ann_3a_what_attention_can_do.ipynb", "3a-bo (1).ipynb", ".ipynb_checkpoints/c.ipynb"],
            ["ann", "bo"],
        ),
        (["ann\\a.ipynb", "bo\\b.ipynb"], ["ann", "bo"]),
    ],
)
def test_exports_and_layouts(tmp_path, names, students):
    rows = grade(archive(dict.fromkeys(names, Work().bytes()), tmp_path / "all.zip"), tmp_path / "out")
    assert [(name, row["part"], row["points"]) for name, row in rows.items()] == [
        (s, "3a", "5") for s in students
    ]


def test_bad_files_cost_one_row_each_and_nothing_escapes(tmp_path, ran):
    files = {
        "../../escape.ipynb": Work().bytes(),
        "nested/work.zip": archive({"a.ipynb": b"\xef\xbb\xbf" + Work().bytes(), "helper.py": "x = 1"}),
        "badzip/work.zip": b"not a zip",
        "huge/a.ipynb": b" " * 2_000_000,
        "binary/a.ipynb": b"\x89PNG\xff",
        "json/a.ipynb": b"[1]",
        "other/a.ipynb": b'{"cells": [{"cell_type": "code", "source": "1"}]}',
        "pdf/report.pdf": b"%PDF",
    }
    (tmp_path / "a/b").mkdir(parents=True)
    path = archive(files, tmp_path / "a/b/all.zip")
    statuses = {
        name: row["status"] for name, row in grade(path, path.parent / "out", "--file-mb", "1").items()
    }
    unreadable = dict.fromkeys(("badzip", "huge", "binary", "json"), "unreadable")
    assert statuses == {
        "..": "graded",
        "nested": "graded",
        "other": "unrecognised",
        "pdf": "missing",
        **unreadable,
    }
    assert not list(tmp_path.rglob("escape*")) and {"helper.py": b"x = 1"} in [job.modules for job in ran]
    assert labkit_grade(path, "--out", tmp_path / "o", "--archive-mb", "0.1") == 1


def test_the_latest_attempt_that_was_worked_on_counts(tmp_path):
    works = {
        "ann_1_20_cell.ipynb": Work(),
        "ann_1_100_cell-1.ipynb": Work().strip(),
        "ann_1_101_cell_new.ipynb": Work(answered=False),
    }
    row = grade(
        archive({name: w.bytes() for name, w in works.items()}, tmp_path / "c.zip"), tmp_path / "out"
    )["ann"]
    assert row["file"] == "ann_1_100_cell-1.ipynb" and "3 attempts" in row["remark"]
    assert [row["total"] for row in sheet(tmp_path / "out/grades.csv")] == ["5", "", ""]


def test_the_index_is_passed_over_unless_work_was_done_in_it(tmp_path):
    index, work = COURSE.guides["index.ipynb"], Work()
    reworded = [cell | {"source": "Reworded."} for cell in index.cells]
    work.cells[:0] = reworded
    files = {
        "ann/index.ipynb": json.dumps(index | {"cells": reworded}),
        "ann/a.ipynb": Work().bytes(),
        "bo/index.ipynb": work.bytes(),
    }
    grade(archive(files, tmp_path / "all.zip"), tmp_path / "out")
    assert [row["file"] for row in sheet(tmp_path / "out/grades.csv")] == ["ann/a.ipynb", "bo/index.ipynb"]


def test_another_course_is_marked_out_of_its_own_points(tmp_path):
    (path,), course, longest = COURSE.find(["3a"]), Course(tmp_path / "course"), csv.field_size_limit()
    worked = notebooks.read(path)
    for cell in (cell for cell in worked.cells if cell.metadata.get("labkit")):
        cell.metadata.nbgrader.points *= 10
    notebooks.write(worked, course.notebooks / path.name)
    Work().save(tmp_path / "in/ann/a.ipynb")
    options = Options("smoke", 0, 0.5, 1, None, Limits(), sandbox=HAS_SANDBOX)
    rows = [batch.grade(each, tmp_path / "in", tmp_path / "out", options)[0] for each in (course, COURSE)]
    assert [(row.points, row.max_points) for row in rows] == [(50, 50), (5, 5)]
    assert csv.field_size_limit() == longest


def test_a_saved_pass_is_known_by_what_it_declares_or_by_its_look():
    declared = {"data": outputs.declare("check", exercise="copy-query", verdict="correct")}
    printed = {"text": ["✓ copy-query: correct.\n"]}
    for output, flags in ((declared, 1), (printed, 1), ({"data": "odd"}, 0), (7, 0)):
        notebook = reader.parse(json.dumps({"cells": [code("") | {"outputs": [output]}]}).encode())
        assert len(list(saved_outputs.false_passes(notebook, {"copy-query": {"verdict": "wrong"}}))) == flags


def enter(path, mark, delimiter=";"):
    """As a spreadsheet would save it: with its own separator, an added column and an empty row."""
    lines = [
        line | {"mark": mark, "comment": "-1 for the sign", "second marker": "x"} for line in sheet(path)
    ]
    with open(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, lines[0], delimiter=delimiter)
        writer.writeheader()
        writer.writerows([*lines, {}])


def test_written_scores_merge_and_survive_a_regrade(tmp_path, capsys):
    folder, out = tmp_path / "in", tmp_path / "out"
    Work().save(folder / "007/a.ipynb")
    gone = Work().save(folder / "bo/a.ipynb")
    assert grade(folder, out)["007"]["unmarked"] == "3"
    enter(out / "written.csv", "0,5")
    gone.unlink()
    Work().edit("Each head has only", "Changed").save(folder / "007/a.ipynb")
    for _ in range(2):
        row = grade(folder, out)["007"]
        assert (row["points"], row["written_points"], row["total"], row["max_total"]) == (
            "5",
            "1.5",
            "6.5",
            "10",
        )
        assert row["needs_a_look"] == "the answer to two-heads changed after it was scored"
    assert [(line["comment"], line["second marker"]) for line in sheet(out / "written.csv")] == [
        ("'-1 for the sign", "x")
    ] * 6
    assert "Model answer" in (out / "written.html").read_text(encoding="utf-8")

    enter(out / "written.csv", "9")
    before = (out / "written.csv").read_bytes()
    assert labkit_grade(folder, "--out", out) == 1
    assert "the score '9' is not a number from 0 to 2" in capsys.readouterr().err
    assert (out / "written.csv").read_bytes() == before


def test_a_killed_batch_resumes(tmp_path, ran, monkeypatch):
    for student in "abc":
        Work().edit("The score", student).save(tmp_path / "in" / student / "a.ipynb")
    working = autograder._grade_code

    def interrupted(*arguments):
        if len(ran) == 2:
            raise KeyboardInterrupt
        return working(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(autograder, "_grade_code", interrupted)
        assert labkit_grade(tmp_path / "in", "--out", tmp_path / "out", "--workers", "1") == 1
    assert len(grade(tmp_path / "in", tmp_path / "out")) == len(ran) == 3


def test_no_feedback_shows_a_module_that_may_be_another_students(tmp_path):
    for student, module in (("ann", "utils"), ("bo", "utils"), ("cy", "kit"), ("di", "kit"), ("ed", "own")):
        Work().insert("def copy_query", code(f"import {module}")).save(tmp_path / f"in/{student}.ipynb")
    for name in ("utils", "utils (1)", "kit", "own"):
        (tmp_path / f"in/{name}.py").write_text(f"# written in {name}", encoding="utf-8")
    rows = grade(tmp_path / "in", tmp_path / "out")
    assert [row["total"] for row in rows.values()] == ["", "", "5", "5", "5"]
    pages = "".join(path.read_text(encoding="utf-8") for path in tmp_path.glob("out/feedback/*.html"))
    assert pages.count("written in") == pages.count("written in own") == 1
