"""A notebook that an earlier release handed out still runs, and earns the same marks."""

import json

import pytest

import labkit
from labkit_teach.course import Course
from labkit_teach.grading import parts
from labkit_teach.saved_notebooks import reader
from tests.labkit_teach.grading.classroom import grade

COURSE = Course.built_in()
EVERY = [part for editions in COURSE.editions.values() for part in editions]
EARLIER = [part for part in EVERY if part.edition != "current"]


def named(part):
    return f"{part.name} of {part.edition}"


def submitted(notebook, keep=lambda cell: True):
    """Without ids or metadata, as after a hosted service or copy and paste."""
    cells = [{"cell_type": cell.cell_type, "source": cell.source} for cell in notebook.cells if keep(cell)]
    return json.dumps({"cells": cells}).encode()


@pytest.mark.parametrize("part", EARLIER, ids=named)
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:__array__ implementation")  # 8a and 8b of 0.3.0 give tensors to imshow
def test_it_runs_and_its_worked_answers_pass(part, run_here, monkeypatch):
    edition = COURSE.notebooks / "editions" / part.edition
    monkeypatch.setenv("LABKIT_NOTEBOOKS", str(edition))  # where `lab.earlier` finds the other parts
    variables = run_here(part.worked)
    assert variables["lab"].borrowed == set()
    for task in part.tasks:
        assert labkit.check(task.exercise, variables[task.answer]).passed, task.exercise


@pytest.mark.parametrize("part", EARLIER, ids=named)
def test_its_exercises_keep_their_names_and_points(part):
    assert set(part.tasks) <= set(COURSE.parts[part.name].tasks)


@pytest.fixture(scope="module")
def recogniser():
    return parts.Recogniser(COURSE)


@pytest.mark.parametrize("part", EVERY, ids=named)
def test_each_edition_is_told_from_the_others(part, recogniser):
    for content in (submitted(part.handout), submitted(part.worked, lambda cell: cell.cell_type == "code")):
        assert recogniser.parts_in(reader.parse(content))[0] is part


@pytest.mark.slow
def test_a_mixed_class_is_marked_by_edition_and_the_page_says_so(tmp_path):
    (tmp_path / "in").mkdir()
    newest, *_, oldest = COURSE.editions["1a"]
    for student, part in {"new": newest, "old": oldest}.items():
        (tmp_path / "in" / f"{student}.ipynb").write_bytes(submitted(part.worked))
    rows = grade(tmp_path / "in", tmp_path / "out")
    assert [rows["old"][name] for name in ("points", "max_points", "edition")] == ["8", "8", "0.2.0"]
    assert rows["new"]["points"] == rows["new"]["max_points"] != "8"
    assert "mixes editions of part 1a" in (tmp_path / "out" / "index.html").read_text(encoding="utf-8")
