import re
import shutil

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook

import labkit
from labkit_teach import cli
from labkit_teach.course import Course, handouts, notebooks
from labkit_teach.course.handouts import BEGIN, END
from labkit_teach.course.parts import part_of
from tests.labkit_teach.handing_out import hand_out

NAME = "3b_german_to_english.ipynb"


@pytest.mark.parametrize("path", Course.built_in().find(), ids=part_of)
def test_a_handout_has_no_answer_and_every_exercise_is_unanswered(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    worked = notebooks.read(path)
    handout = handouts.derive(worked, path.name)
    nbformat.validate(handout)
    assert "SOLUTION" not in nbformat.writes(handout) and "seeds" not in handout.metadata.labkit
    names = dict(vars(labkit.models))  # a default argument may name a layer that a given cell borrows
    exec(next(cell.source for cell in worked.cells if cell.cell_type == "code"), names)
    for before, after in zip(worked.cells, handout.cells, strict=True):
        assert not after.get("outputs") and not after.get("execution_count")
        if BEGIN in before.source and after.cell_type == "markdown":
            assert after.source == ""
        elif BEGIN in before.source:
            exec(f"from __future__ import annotations\n{after.source}", names)  # their types may come later
        elif facts := after.metadata.get("labkit"):
            assert labkit.check(facts.exercise, names[facts.answer]).verdict == "unanswered"
            assert (
                f'"{facts.exercise}", {facts.answer}' in after.source and after.metadata.nbgrader.points > 0
            )
    assert f"({path.name})" in nbformat.writes(notebooks.read(Course.built_in().notebooks / "index.ipynb"))


@pytest.mark.slow
def test_an_untouched_handout_runs_to_its_end_on_borrowed_parts():
    handout = handouts.derive(notebooks.read(Course.built_in().notebooks / NAME), NAME)
    assert notebooks.execute(handout, notebooks.kernel_environment("smoke")) is None
    assert re.search(
        r"Test BLEU \[labkit's own [\w-]+ \(and \d+ more\); starter data\]", nbformat.writes(handout)
    )


@pytest.mark.parametrize(
    "lines",
    [
        [BEGIN, "secret"],
        ["secret", END],
        [BEGIN, BEGIN, "secret", END],
        ["## BEGIN SOLUTION", "secret", "## END SOLUTION"],
        ["### begin solution", "secret", "### end solution"],
        ["### BEGIN SOLUTON", "secret", "### END SOLUTOIN"],
        [f"secret = 1  {BEGIN}", f"more = 2  {END}"],
    ],
)
def test_a_faulty_marker_is_an_error(lines):
    with pytest.raises(labkit.LabkitError, match=r"x.ipynb, cell 1, line \d"):
        handouts.derive(new_notebook(cells=[new_code_cell("\n".join(lines))]), "x.ipynb")


def test_an_answer_cell_without_markers_is_an_error():
    cell = new_code_cell("secret", metadata={"nbgrader": {"solution": True}})
    with pytest.raises(labkit.LabkitError, match="answer cell"):
        handouts.derive(new_notebook(cells=[cell]), "x.ipynb")


def append(path, source):
    notebook = notebooks.read(path)
    notebook.cells.append(new_code_cell(source))
    notebooks.write(notebook, path)


@pytest.mark.parametrize("theirs", ["untouched", "edited", "damaged"])
def test_a_course_update_never_overwrites_work(theirs, tmp_path, monkeypatch):
    own, work = Course(tmp_path / "course"), tmp_path / "my wörk"
    (course := own.notebooks).mkdir(parents=True)
    shutil.copy(Course.built_in().notebooks / NAME, course)
    monkeypatch.setattr(Course, "built_in", lambda: own)
    assert cli.main(["handout", str(work)]) == 0 and cli.main(["handout", str(course)]) == 2
    if theirs == "edited":
        append(work / NAME, "mine")
        assert hand_out(own, work) == []
    if theirs == "damaged":
        (work / NAME).write_bytes(b'{"cells": ["mine')
    before = (work / NAME).read_bytes()
    append(course / NAME, "a new cell")
    assert len(hand_out(own, work)) == 1 and hand_out(own, work) == []
    assert (before in [path.read_bytes() for path in work.rglob("*.ipynb")]) == (theirs != "untouched")
    assert (b'"mine' in (work / NAME).read_bytes()) == (theirs != "untouched")
    assert sum(b"a new cell" in path.read_bytes() for path in work.glob("*.ipynb")) == 1


@pytest.mark.parametrize("tried", [NAME, "3b-Copy1.ipynb", ".ipynb_checkpoints/3b-checkpoint.ipynb"])
def test_handout_names_a_notebook_that_was_tried_in_place_and_fails(tried, tmp_path, capsys):
    command = ["handout", str(tmp_path), "3b"]
    assert cli.main(command) == cli.main(command) == 0 and "up to date" in capsys.readouterr().out
    notebooks.write(notebooks.read(tmp_path / NAME), tmp_path / tried)
    append(tmp_path / tried, "answer = 42")
    assert cli.main(command) == 1
    said = capsys.readouterr()
    assert str(tmp_path / tried) in said.err and "up to date" not in said.out
    (tmp_path / tried).unlink()
    assert cli.main(command) == 0
